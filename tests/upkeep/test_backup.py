from pathlib import Path

import pytest

from shadowplan import RunFailedError
from shadowplan.errors import InfrastructureError, InputError, RecordError, WrongKeyError
from shadowplan.fleet.drift.store import Drift, Swap, read_drift, swap_drift
from shadowplan.fleet.queue.workers import WorkerInfo, announce_worker
from shadowplan.journal import archive
from shadowplan.journal.connection import connect, redis_of
from shadowplan.journal.keys import IDENTITY, partition_of
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring, new_key
from shadowplan.upkeep import restore
from shadowplan.upkeep.backup import back_up
from shadowplan.upkeep.reindex import reindex
from tests.support.journals import (
    ADDRESS,
    STACK,
    answer,
    everything_in,
    intent,
    look,
    random_strings,
    stored,
)
from tests.support.project import Fleet, Project, attributes


@pytest.fixture
def empty(journal, redis_url):
    return Journal(connect(redis_url.removesuffix("0") + "1"), journal.keyring)


@pytest.fixture
def saved(journal, tmp_path):
    journal.check_key(writing=True)
    journal.append([intent(), answer("planted"), look()])
    journal.append([answer("two", stack="other"), answer(None, stack="other")])
    swap_drift(journal, STACK, [Swap(ADDRESS, None, Drift(since=5, gone=True))])
    assert back_up(journal, tmp_path / "saved") == 1
    return tmp_path / "saved"


def test_a_restored_journal_is_the_same_but_for_its_feeds(journal, empty, saved):
    assert restore.restore(empty, saved).instances == 1

    assert read_drift(empty, STACK) == {ADDRESS: Drift(since=5, gone=True)}
    original = everything_in(redis_of(journal))
    restored = everything_in(redis_of(empty))
    assert restored.pop(IDENTITY.encode()) != original.pop(IDENTITY.encode())
    assert restored == {k: v for k, v in original.items() if b"feed" not in k}
    assert not any(word in saved.read_bytes() for word in (b"planted", ADDRESS.encode()))
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_cut_or_altered_anywhere_is_refused_before_any_write(empty, saved):
    whole, ends, end = saved.read_bytes(), [], 36
    while end < len(whole):
        ends.append(end)
        end += 4 + int.from_bytes(whole[end : end + 4])
    places = sorted({*range(0, len(whole), 13), *ends, len(whole) - 1})
    first, second, third = ends[:3]
    spoiled = [
        whole + b"\n",
        whole[:first] + whole[second:],
        whole[:first] + whole[second:third] + whole[first:second] + whole[third:],
        *(whole[:place] for place in places),
        *(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places),
    ]
    for content in spoiled:
        saved.write_bytes(content)
        with pytest.raises((RecordError, InputError, WrongKeyError), match="saved"):
            restore.restore(empty, saved)
    assert not redis_of(empty).dbsize()


def test_a_restore_needs_the_key_a_known_format_an_empty_journal_and_no_worker(
    journal, empty, saved
):
    with pytest.raises(WrongKeyError, match=f"needs the main key {journal.keyring.ids[0]}"):
        restore.restore(Journal(redis_of(empty), Keyring(new_key())), saved)
    with pytest.raises(InputError, match="not empty"):
        restore.restore(journal, saved)
    announce_worker(empty, WorkerInfo(id="w", host="here", pid=1, queues=()), 60)
    with pytest.raises(InputError, match="Stop every worker"):
        restore.restore(empty, saved)
    saved.write_bytes(saved.read_bytes().replace(b"backup 3", b"backup 4"))
    with pytest.raises(RecordError, match=r"has format 4.*Upgrade"):
        restore.restore(empty, saved)
    assert not empty.stacks()


def test_half_a_restore_is_refused_by_everyone_until_it_is_run_again(empty, saved, monkeypatch):
    def write_then_die(journal, frame, now, write=archive.write_frame):
        write(journal, frame, now)
        if frame.instances:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(archive, "write_frame", write_then_die)
        restore.restore(empty, saved)
    with pytest.raises(InfrastructureError, match="has not finished"):
        empty.check_key(writing=False)

    restore.restore(empty, saved)
    empty.check_key(writing=False)
    assert empty.head(STACK, ADDRESS).state.current == stored("planted")


def test_one_damaged_state_does_not_spoil_a_backup(journal, empty, saved):
    redis_of(journal).hset(partition_of(STACK).states(STACK), ADDRESS, "junk")
    back_up(journal, saved)

    assert restore.restore(empty, saved).damaged == reindex(empty).mended == [f"shop/{ADDRESS}"]
    assert empty.head(STACK, ADDRESS).state.current == stored("planted")


def test_a_backup_that_fails_leaves_the_earlier_file(journal, saved):
    before = saved.read_bytes()
    redis_of(journal).set(partition_of(STACK).events(STACK, ADDRESS), "not a stream")

    with pytest.raises(Exception, match="WRONGTYPE"):
        back_up(journal, saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


@pytest.mark.parametrize("name", [".", "-", "loop"])
def test_a_backup_goes_only_to_a_regular_file(journal, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")

    with pytest.raises(InputError, match="not a regular file"):
        back_up(journal, Path(name))


def test_a_backup_replaces_only_an_empty_file_or_another_backup(journal, tmp_path):
    stack, saved = tmp_path / "main.tf.yaml", tmp_path / "saved"
    stack.write_text("resource: {}")
    saved.touch()

    with pytest.raises(InputError, match="is no backup, so it was left alone"):
        back_up(journal, stack)
    back_up(journal, saved)
    first = saved.read_bytes()
    back_up(journal, saved)

    assert stack.read_text() == "resource: {}"
    assert b"" != first != saved.read_bytes()


def test_an_object_that_moves_during_a_backup_is_saved_once(journal, empty, tmp_path, monkeypatch):
    journal.append([answer("one", address="x.z")])
    moves = [[answer(None, address="x.z"), answer("one", address="x.a")]]

    def move_first(*arguments, read=archive.read_streams):
        journal.append(moves.pop() if moves else [])
        return read(*arguments)

    monkeypatch.setattr(archive, "read_streams", move_first)
    back_up(journal, tmp_path / "saved")
    restore.restore(empty, tmp_path / "saved")

    assert list(dict(empty.states(STACK))) == ["x.a"]


def test_only_an_open_create_is_in_doubt_after_a_restore(journal, empty, tmp_path):
    journal.append([intent(address="x.new"), answer("one"), intent("update")])
    back_up(journal, tmp_path / "saved")

    assert restore.restore(empty, tmp_path / "saved").outcome_unknown == ["shop/x.new"]
    state = empty.head(STACK, ADDRESS).state
    assert (state.current, state.intents) == (stored("one"), {})
    assert redis_of(empty).xlen(partition_of(STACK).alerts) == 1


def test_a_create_in_flight_at_the_backup_is_never_run_again(fleet, api, tmp_path):
    fleet.worker()
    first = fleet.client.apply(api.stack("a"), stack=STACK, idempotency_key="first").wait()
    gate = api.hold("create", "b", after=True)
    run = fleet.client.apply(api.stack("a", "b"), stack=STACK)
    gate.wait()
    fleet.run("backup", tmp_path / "saved")
    gate.open()
    run.wait()

    restored = Fleet(tmp_path / "restored", fleet.url.removesuffix("0") + "1")
    try:
        restored.env["SHADOWPLAN_KEY"] = fleet.key
        said = restored.run("restore", tmp_path / "saved").stdout
        restored.worker()
        with type(fleet.client)(journal_url=restored.url, key=fleet.key) as client:
            assert run.id in said and "shop/restapi_object.b" in said
            assert client.run(run.id).status == "cancelled"
            assert client.apply(api.stack("a"), stack=STACK, idempotency_key="first").id == first.id
            with pytest.raises(Exception, match="outcome unknown"):
                client.apply(api.stack("a", "b"), stack=STACK).wait()
            assert list(attributes(client.state(STACK))) == ["restapi_object.a"]
        assert api.creates == {"a": 1, "b": 1}
    finally:
        restored.close()


def test_the_embedded_default_is_restored_in_another_folder_with_its_key(project, tmp_path):
    assert "Nothing is recorded" in project.run("backup", "saved", code=1).text
    project.write(random_strings(2))
    project.run("apply", "--auto-approve")
    project.run("backup", tmp_path / "saved")

    other = Project(tmp_path / "elsewhere/shop")
    assert "SHADOWPLAN_KEY" in other.run("restore", tmp_path / "saved", code=1).text
    other.env["SHADOWPLAN_KEY"] = (project.folder / ".shadowplan/key").read_text()
    other.run("restore", tmp_path / "saved")

    assert other.json("state", "pull") == project.json("state", "pull")


def test_a_restored_stack_has_its_runs_and_is_still_failing(fleet, api):
    worker = fleet.worker()
    api.fail("create", status=400)
    with pytest.raises(RunFailedError):
        (run := fleet.client.apply(api.stack("a"), stack="s")).wait()
    worker.terminate()
    worker.wait()
    fleet.run("backup", "saved")
    with fleet.journal() as journal:
        redis_of(journal).flushall()
    fleet.run("restore", "saved")
    assert fleet.json("stacks", "--json")["stacks"][0]["last_run"]["id"] == run.id
    with fleet.journal() as journal:
        assert redis_of(journal).hget(partition_of("s").failing, "s") == run.id.encode()
