"""A stack's work folder, whatever its bundle says and whatever its programs leave there."""

import os

import pytest

from shadowplan.config.bundle import Bundle
from shadowplan.config.folders import WorkFolder, scratch_folder
from shadowplan.config.written_files import FileChange, as_bundle, worth_keeping


def contents(folder):
    return {place: folder.read(place) for place, _ in folder.files_at(folder.top)}


def test_no_place_leads_out_of_the_folder(tmp_path):
    up = "../" * 40
    places = [f"{tmp_path}/a", f"{up}{tmp_path}/b", f"x/{up}{tmp_path}/c", "..", ".", "", "../kept"]
    folder = WorkFolder("/../srv/live")
    folder.lay_out(Bundle(dict.fromkeys(places, b"x"), {}, empty_folders=(f"{tmp_path}/d",)), {})
    assert contents(folder) == {"../kept": b"x"}
    assert not list(tmp_path.iterdir())
    assert folder.root.parts[-2:] == ("srv", "live")


def test_a_link_that_a_program_left_is_neither_read_nor_written_through(tmp_path):
    (tmp_path / "own").write_text("the worker's")
    folder = WorkFolder()
    (folder.root / "file").symlink_to(tmp_path / "own")
    (folder.root / "folder").symlink_to(tmp_path)
    os.mkfifo(folder.root / "pipe")
    assert contents(folder) == {}
    assert [folder.read(place) for place in ("file", "folder/own", "pipe")] == [None] * 3
    folder.put("file", FileChange(b"new"))
    folder.put("folder/own", FileChange(b"new"))
    assert contents(folder) == {"file": b"new", "folder/own": b"new"}
    assert (tmp_path / "own").read_text() == "the worker's"


def test_only_its_present_user_empties_a_folder_and_its_root_stays():
    folder, first, second = WorkFolder(), object(), object()
    root = folder.root.stat().st_ino
    folder.lay_out(Bundle({"a": b"1"}, {}), {}, first)
    folder.lay_out(Bundle({"b": b"2"}, {}), {}, second)
    folder.give_back(first)
    assert contents(folder) == {"b": b"2"}
    folder.give_back(second)
    assert contents(folder) == {} and folder.root.stat().st_ino == root


@pytest.mark.parametrize(("proposed", "expected"), [(0o644, 0o664), (0o755, 0o755)])
def test_a_preview_keeps_a_files_permissions_unless_git_would_change_them(proposed, expected):
    usual, given = (Bundle({"a": b""}, {}, modes={"a": mode}) for mode in (0o664, proposed))
    folder = scratch_folder("", given, as_bundle({"b": FileChange(b"written")}), usual)
    assert (folder.root / "a").stat().st_mode & 0o777 == expected
    assert folder.read("b") == b"written"


def test_the_oldest_written_files_are_dropped_first(monkeypatch):
    monkeypatch.setattr("shadowplan.config.written_files.KEPT_BYTES", 5)
    kept, dropped = worth_keeping({name: FileChange(b"xx") for name in "abc"})
    assert (list(kept), dropped) == (["b", "c"], ["a"])
