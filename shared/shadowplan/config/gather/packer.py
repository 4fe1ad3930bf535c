"""Reading files from the disk into a bundle, and deciding which may go in.

What counts is where a file really lies, whatever links say:

    in the root or a module            packed
    under `allow_paths`                packed, unless the stack is only guessed to read it
    elsewhere in the git repository    packed if git tracks it, or if it is named exactly
    anywhere else                      left out

State, backups, keys, settings, untracked variable files, and git's and Terraform's own folders are
left out everywhere. The bundle notes each thing that is left out and why, so that a read of it is
an error and never a missing file.
"""

import os
import posixpath
import re
import stat
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from shadowplan.config.bundle import (
    LIMIT_BYTES,
    Bundle,
    Placed,
    Reason,
    at_and_above,
    is_above_root,
    is_never_packed,
    is_tool_folder,
    is_under,
    is_variable_file,
    nearest,
)
from shadowplan.config.gather.ignore_file import IgnoreFile, ignore_file_in
from shadowplan.config.reach import Reach
from shadowplan.config.repository import Repository
from shadowplan.errors import InputError
from shadowplan.language.problems import printable
from shadowplan.language.syntax.documents import SURROGATE

_OUR_KEY = re.compile(rb"sp(main|shadow)1_[\w-]{48}")
_OUR_FILE = re.compile(rb"shadowplan (backup|export) \d+\n")
_NOT_FILES = ("/proc", "/sys", "/dev")


class Need(IntEnum):
    """How sure it is that the stack reads a place."""

    GUESSED = 1  # It might, with other variables or through a value that could not be followed.
    LIKELY = 2  # It reads or lists something in this folder.
    EXACT = 3  # It names this very file, or gives this folder to a provider.


@dataclass
class _Listing:
    """What a look at the disk found. Nothing has been read yet but the start of each file."""

    files: dict[str, tuple[str, int]] = field(default_factory=dict)  # The real path and the mode.
    left_out: dict[str, tuple[Reason, bool]] = field(default_factory=dict)  # True for a folder.
    folders: list[str] = field(default_factory=list)  # Those that were looked into.
    empty_folders: list[str] = field(default_factory=list)
    sizes: Counter[str] = field(default_factory=Counter)  # Of what is new, by its first folder.
    size: int = 0


class _TooLarge(Exception):
    pass


class Packer:
    def __init__(self, root: Path, reach: Reach, repository: Repository | None) -> None:
        self.root = root
        self.files: dict[str, bytes] = {}
        self._real_root = os.path.realpath(root)
        self._reach = reach
        self._repository = repository
        self._own: set[str] = set()
        self._installed: set[str] = set()
        self._variable_files: set[str] = set()  # The real paths of those whose names do not tell.
        self._allowed = [os.path.realpath(path) for path in reach.allowed]
        self._private = [*_NOT_FILES, *map(os.path.realpath, reach.private)]
        self._packed: dict[str, Need] = {}
        self._modes: dict[str, int] = {}
        self._left_out: dict[str, tuple[Reason, bool]] = {}
        self._entered: set[str] = set()
        self._outputs: set[str] = set()
        self._empty_folders: set[str] = set()
        self._size = 0
        self._view: Bundle | None = None

    def add_module(self, folder: str, *, installed: bool = False) -> None:
        """Let all that lies in the root's or a module's folder be packed."""
        self._own.add(self.real(folder))
        if installed:
            self._installed.add(folder)

    def allow(self, place: str) -> None:
        self._allowed.append(self.real(place))

    def note_variable_file(self, path: str) -> None:
        """Treat a file as a variable file whatever its name. The path is as the user wrote it."""
        self._variable_files.add(os.path.realpath(path))

    def real(self, place: str) -> str:
        return os.path.realpath(os.path.join(self._real_root, place))

    def place_of(self, path: str) -> str:
        """Return where a bundle keeps what a path names."""
        absolute = posixpath.normpath(posixpath.join(self.root, path))
        relative = posixpath.relpath(absolute, self.root)
        if not posixpath.isabs(path) or self.is_in_checkout(relative):
            return relative
        return absolute

    def is_in_checkout(self, place: str) -> bool:
        """Return whether the place is in the repository, the root or a module."""
        location = posixpath.normpath(posixpath.join(self._real_root, place))
        return is_under(location, self._own) or self._in_repository(location) is not None

    def holds_root(self, folder: str) -> bool:
        return is_under(self._real_root, [self.real(folder)])

    def may_read(self, place: str) -> bool:
        """Return whether the place is within the stack's reach."""
        real = self.real(place)
        return self._is_in_reach(real) and not self._is_in_private_folder(real)

    def tracked_variable_files(self) -> list[Path]:
        if self._repository is None:
            return []
        paths = sorted(filter(is_variable_file, self._repository.tracked))
        return [self._repository.top / path for path in paths]

    def add(self, place: str, data: bytes) -> None:
        """Add a file of blocks, which the caller has read."""
        self._size += len(data) - len(self.files.get(place, b""))
        self.files[place] = data
        self._view = None
        if self._size > LIMIT_BYTES:
            raise self._too_large(Counter())

    def pack(self, place: str, need: Need, *, required: bool = True) -> None:
        """Pack a file, a folder with all that is in it, or the fact that there is nothing.

        If it does not fit, it is left out, unless it is `required`.
        """
        if "\0" in place or SURROGATE.search(place) or self._is_packed(place, need):
            return
        listing = _Listing()
        try:
            self._look(place, need, listing, ())
        except _TooLarge:
            if required:
                raise self._too_large(listing.sizes) from None
            if nearest(place, self._packed) is None:
                self._left_out.setdefault(place, ("large", os.path.isdir(self.real(place))))
                self._view = None
            return
        if listing.left_out.get(place, ("",))[0] == "outside" and not self.is_in_checkout(place):
            return  # The bundle must not tell what exists out of reach.
        self._keep(place, need, listing)

    def expect_output(self, place: str) -> None:
        """Note that a provider will write there, so an old copy that is left out hides nothing."""
        self._outputs.add(place)
        if self.view.withheld_by(place) and self.may_read(place):
            self._left_out.pop(place, None)
            self._packed[place] = Need.EXACT
            self._view = None

    @property
    def view(self) -> Bundle:
        """Return what has been packed so far, as a bundle to read from."""
        if self._view is None:
            self._view = Bundle(
                self.files,
                {},
                whole=tuple(self._packed),
                left_out=tuple(self._left_out),
                left_out_folders=self._left_out_folders(),
                reasons={place: reason for place, (reason, _) in self._left_out.items()},
            )
        return self._view

    def bundle(self, modules: dict[str, Placed], in_folder: bool, outputs: set[str]) -> Bundle:
        modes = dict(sorted(self._modes.items()))
        left_out = dict(sorted(self._left_out.items()))
        return Bundle(
            dict(sorted(self.files.items())),
            modules,
            executables=tuple(place for place, mode in modes.items() if mode & stat.S_IXUSR),
            whole=tuple(sorted(filter(self._says_more, self._packed))),
            left_out=tuple(left_out),
            in_folder=in_folder,
            left_out_folders=tuple(sorted(self._left_out_folders())),
            reasons={place: reason for place, (reason, _) in left_out.items()},
            modes={place: mode for place, mode in modes.items() if mode not in (0o644, 0o755)},
            empty_folders=tuple(sorted(self._empty_folders)),
            untracked=tuple(sorted(filter(self._is_untracked, self.files))),
            absolute_outputs=tuple(sorted(outputs)),
            links=self._links(),
        )

    def _links(self) -> dict[str, str]:
        """Return the links at or above what is packed or will be written, with their targets."""
        places: set[str] = set()
        for place in (*self._modes, *self._entered, *self._outputs):
            while not (place in places or is_above_root(place) or posixpath.isabs(place)):
                places.add(place)
                place = posixpath.dirname(place) or "."
        links = {}
        for place in sorted(places):
            if os.path.islink(os.path.join(self._real_root, place)):
                target = printable(os.path.relpath(self.real(place), self._real_root))
                links[place] = target if self.is_in_checkout(target) else ""
        return links

    def _is_packed(self, place: str, need: Need) -> bool:
        """Return whether the place was looked at already, with at least this need."""
        for folder in at_and_above(place):
            if self._packed.get(folder, 0) >= need:
                return True
            if folder in self._left_out:
                return False
            if folder in self._packed and folder != place and place in self._modes:
                return True
        return False

    def _says_more(self, place: str) -> bool:
        """Return whether the place is more than a part of another that is packed whole."""
        for folder in at_and_above(place):
            if folder in self._left_out:
                return True
            if folder != place and folder in self._packed:
                return False
        return True

    def _keep(self, place: str, need: Need, listing: _Listing) -> None:
        for entry, (real, mode) in listing.files.items():
            self._read(entry, real, mode, listing)
        # What one need leaves out, a greater one may pack, before or after.
        self._entered.update(listing.folders)
        for entry in (*listing.files, *listing.folders):
            self._left_out.pop(entry, None)
        for entry, why in listing.left_out.items():
            if entry not in self.files and entry not in self._entered:
                self._left_out[entry] = why
        self._empty_folders.update(listing.empty_folders)
        self._packed[place] = need
        self._view = None

    def _read(self, place: str, real: str, mode: int, listing: _Listing) -> None:
        if place not in self.files:
            try:
                with open(real, "rb") as file:
                    data = file.read(LIMIT_BYTES + 1)
            except OSError:
                listing.left_out[place] = "unreadable", False
                return
            if _OUR_KEY.search(data):
                listing.left_out[place] = "private", False
                return
            self.add(place, data)
        self._modes[place] = mode & 0o777

    def _look(self, place: str, need: Need, listing: _Listing, above: tuple[str, ...]) -> None:
        """Add what is at the place to the listing. `above` are the real folders that led here."""
        real = self.real(place)
        try:
            status = os.stat(real)
        except PermissionError:
            listing.left_out[place] = "unreadable", False
            return
        except OSError:
            is_link = os.path.islink(os.path.join(self._real_root, place))
            if (is_link or not above) and (reason := self._why_unknown(real)):
                listing.left_out[place] = reason, False
            elif is_link and above:
                listing.left_out[place] = "dangling", False
            return
        is_folder = stat.S_ISDIR(status.st_mode)
        reason = "unreadable" if real in above else self._why_left_out(place, real, is_folder, need)
        if is_folder and (reason is None or (reason == "ignored" and self._takes_back)):
            self._look_inside(place, need, listing, (*above, real), reason)
        elif reason:
            listing.left_out[place] = reason, is_folder
        elif stat.S_ISREG(status.st_mode):
            self._list_file(place, real, status, listing)

    def _look_inside(
        self, place: str, need: Need, listing: _Listing, above: tuple[str, ...], why: Reason | None
    ) -> None:
        """List a folder. If there is a reason to leave it out, only parts of it may be packed."""
        try:
            names = sorted(os.listdir(above[-1]))
        except OSError:
            listing.left_out[place] = "unreadable", True
            return
        files_before, left_out_before = len(listing.files), len(listing.left_out)
        for name in names:
            entry = posixpath.normpath(f"{place}/{name}")
            if SURROGATE.search(name):
                shown = os.fsencode(entry).decode(errors="replace")
                listing.left_out[shown] = "name", os.path.isdir(os.path.join(above[-1], name))
                continue
            if place != "." and is_above_root(place):
                entry = self.place_of(entry)  # One of them leads back to the root.
            self._look(entry, need, listing, above)
        has_files = len(listing.files) > files_before
        if why and not has_files:
            while len(listing.left_out) > left_out_before:
                listing.left_out.popitem()
            listing.left_out[place] = why, True
            return
        listing.folders.append(place)
        if not has_files and not is_above_root(place):
            listing.empty_folders.append(place)

    def _list_file(self, place: str, real: str, status: os.stat_result, listing: _Listing) -> None:
        if place not in self.files:
            if _is_backup(real):
                listing.left_out[place] = "private", False
                return
            listing.size += status.st_size + len(place)
            listing.sizes[_first_folder(place)] += status.st_size
            if self._size + listing.size > LIMIT_BYTES:
                raise _TooLarge
        listing.files[place] = real, status.st_mode

    def _why_unknown(self, real: str) -> Reason | None:
        """Return why the bundle must not even say that nothing is at a path."""
        if not self._is_in_reach(real):
            return "outside"
        return "private" if self._is_in_private_folder(real) else None

    def _why_left_out(self, place: str, real: str, is_folder: bool, need: Need) -> Reason | None:
        if reason := self._why_unknown(real):
            return reason
        names = posixpath.basename(place), posixpath.basename(real)
        if real not in self._own and any(map(is_never_packed, names)):
            return "private"
        has_variables = real in self._variable_files or any(map(is_variable_file, names))
        if not is_folder and has_variables and not self._is_code(real, need):
            return "variables"
        heeds_ignore_file = not self._reach.recorded or need == Need.GUESSED
        if heeds_ignore_file and self._is_ignored(place, real, is_folder):
            return "ignored"
        if is_under(real, self._own) or (need > Need.GUESSED and is_under(real, self._allowed)):
            return None
        path = self._in_repository(real)
        if path is None:
            return "outside"
        if need == Need.EXACT or self._is_tracked(path, is_folder) or self.holds_root(place):
            return None
        return "untracked"

    def _is_in_reach(self, real: str) -> bool:
        if is_under(real, self._own) or is_under(real, self._allowed):
            return True
        return self._in_repository(real) is not None

    def _is_in_private_folder(self, real: str) -> bool:
        if is_under(real, self._private) or {".git", ".shadowplan"} & set(real.split("/")):
            return True
        # An installed module lies in `.terraform`, and a Terragrunt unit in its cache.
        inside = real.removeprefix(nearest(real, self._own) or "")
        # Some modules build things in `.terraform`, so a path into it may be named.
        return any(map(is_tool_folder, inside.removeprefix("/.terraform/").split("/")))

    def _is_code(self, real: str, need: Need) -> bool:
        """Return whether a variable file is part of the code, and not one stack's own values."""
        path = self._in_repository(real)
        if path is None or not self._is_tracked(path, is_folder=False):
            return False
        return need > Need.GUESSED or path not in self._uncommitted

    def _is_ignored(self, place: str, real: str, is_folder: bool) -> bool:
        """Ask the root's ignore file about the root, and the repository's about the rest."""
        if is_above_root(place) or is_under(place, self._installed):
            return False
        if is_under(place, ["."]):
            rules, path = self._root_ignore_file, place
        elif is_under(real, self._own):
            return False
        else:
            rules, path = self._top_ignore_file, self._in_repository(real) or ""
        return bool(rules and path and rules.ignores(path, is_folder=is_folder))

    def _is_tracked(self, path: str, is_folder: bool) -> bool:
        assert self._repository
        return path in (self._tracked_folders if is_folder else self._repository.tracked)

    def _is_untracked(self, place: str) -> bool:
        if self._repository is None or is_under(place, self._installed):
            return False
        path = self._in_repository(self.real(place))
        return path is not None and path not in self._repository.tracked

    def _in_repository(self, real: str) -> str | None:
        """Return a real path as seen from the top of the repository, if it lies within."""
        if self._repository and is_under(real, [str(self._repository.top)]):
            return posixpath.relpath(real, self._repository.top)
        return None

    def _left_out_folders(self) -> tuple[str, ...]:
        return tuple(place for place, (_, is_folder) in self._left_out.items() if is_folder)

    def _too_large(self, sizes: Counter[str]) -> InputError:
        for place, data in self.files.items():
            sizes[_first_folder(place)] += len(data)
        largest = sizes.most_common(1)[0][0] or "the dict"
        return InputError(
            printable(
                f"The stack's files are larger than {LIMIT_BYTES >> 20} MiB, the limit, and most "
                f"of that is {largest}. Name what the stack does not read in .terraformignore, or "
                "split the stack."
            )
        )

    @cached_property
    def _tracked_folders(self) -> set[str]:
        assert self._repository
        folders = {"."}
        for path in self._repository.tracked:
            while (path := posixpath.dirname(path)) and path not in folders:
                folders.add(path)
        return folders

    @cached_property
    def _uncommitted(self) -> frozenset[str]:
        assert self._repository
        changed = self._repository.changed_since(self._repository.commit)
        return self._repository.tracked if changed is None else changed

    @cached_property
    def _root_ignore_file(self) -> IgnoreFile | None:
        return ignore_file_in(self.root)

    @cached_property
    def _top_ignore_file(self) -> IgnoreFile | None:
        return ignore_file_in(self._repository.top) if self._repository else None

    @property
    def _takes_back(self) -> bool:
        files = self._root_ignore_file, self._top_ignore_file
        return any(file and file.takes_back for file in files)


def _first_folder(place: str) -> str:
    return re.sub(r"(?<=[^./])/.*", "", place)


def _is_backup(real: str) -> bool:
    try:
        with open(real, "rb", buffering=0) as file:
            return bool(_OUR_FILE.match(file.read(32)))
    except OSError:
        return False
