"""The folder in which one stack's providers work, on a machine that has only the bundle."""

import fcntl
import os
import posixpath
import re
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import filterfalse
from pathlib import Path

from msgspec.structs import replace

from shadowplan.config.bundle import (
    LIMIT_BYTES,
    Bundle,
    at_and_above,
    is_never_packed,
    levels_up,
)
from shadowplan.config.model import Config
from shadowplan.config.path_arguments import FILE_PROVIDERS
from shadowplan.config.written_files import FileChange, changes_in, still_standing
from shadowplan.errors import InputError
from shadowplan.language.syntax.documents import SURROGATE

_PREFIX = "shadowplan-work-"
_LEAST_DEPTH = 8  # Room for paths that start with "../".
_MOST_DEPTH = 32
_PLAIN_NAME = re.compile(r"(?!\.\.?$)[^\0]{1,60}")
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class WorkFolder:
    """A temporary folder that only this user can enter. It goes once nothing refers to it.

    `root` ends with the names of the stack's own folder, `cwd`, so that a path which leaves the
    root and comes back by name still works. It stays the same folder while files come and go,
    because a warm provider is working in it.

    The bundle may be a stranger's, and their programs may plant links here at any moment. So no
    place leads out of the folder, and files are opened one name at a time, following no link.
    """

    def __init__(self, cwd: str = "") -> None:
        names = [name for name in cwd.split("/") if _PLAIN_NAME.fullmatch(name)][-_MOST_DEPTH:]
        self._names = ["_"] * (_LEAST_DEPTH - len(names)) + names
        self._top = _locked_folder(self)
        self._lock = threading.Lock()
        self._user: object = None
        self.top = "/".join([".."] * len(self._names))  # As a place.
        self.root = self._top.joinpath(*self._names)
        self.root.mkdir(parents=True)

    def lay_out(
        self, given: Bundle, changes: Mapping[str, FileChange], user: object = None
    ) -> None:
        """Make the folder hold the stack's files with these changes, and nothing else."""
        with self._lock:
            self._user = user
            self._empty()
            for place in given.empty_folders:
                if names := self._names_of(place):
                    os.close(self._open_folder(names, create=True))
            # Where a folder has become a file, or a file a folder, the stack's own files win.
            for place, change in changes.items():
                if change.data is not None:
                    self.put(place, change)
            for place, data in given.files.items():
                if place not in changes:
                    self.put(place, FileChange(data, given.mode_of(place)))

    def give_back(self, user: object) -> None:
        """Empty the folder, unless it has been laid out for another user since."""
        with self._lock:
            if self._user is user:
                self._user = None
                self._empty()

    def put(self, place: str, change: FileChange) -> None:
        """Write or remove a file. Whatever is in its way is removed."""
        names = self._names_of(place)
        if not names or names == self._names[: len(names)]:
            return
        folder = self._open_folder(names[:-1], create=True)
        try:
            _remove(names[-1], folder)
            if change.data is not None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(names[-1], flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(change.data)
                    os.fchmod(file.fileno(), change.mode & 0o777)
        finally:
            os.close(folder)

    def read(self, place: str) -> bytes | None:
        """Return a regular file's content, or None if there is none or it is too large."""
        names = self._names_of(place)
        with suppress(OSError), ExitStack() as closing:
            folder = self._open_folder(names[:-1])
            closing.callback(os.close, folder)
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            file = closing.enter_context(open(os.open(names[-1], flags, dir_fd=folder), "rb"))
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size <= LIMIT_BYTES:
                return file.read(status.st_size)
        return None

    def files_at(self, place: str) -> Iterator[tuple[str, os.stat_result]]:
        is_inside = place == self.top or self._names_of(place)
        return files_at(self.root, place) if is_inside else iter(())

    def _names_of(self, place: str) -> list[str]:
        """Return the names that lead from the top to a place, or none if it lies outside."""
        path = posixpath.normpath(posixpath.join(*self._names, place))
        if not place or path == "." or path.startswith("/") or levels_up(path):
            return []
        return path.split("/")

    def _open_folder(self, names: Sequence[str], *, create: bool = False) -> int:
        folder = os.open(self._top, _FOLDER_FLAGS)
        for name in names:
            try:
                if create and not _is_folder(name, folder):
                    _remove(name, folder)
                    os.mkdir(name, dir_fd=folder)
                inner = os.open(name, _FOLDER_FLAGS, dir_fd=folder)
            finally:
                os.close(folder)
            folder = inner
        return folder

    def _empty(self) -> None:
        for depth in range(len(self._names) + 1):
            folder = self._open_folder(self._names[:depth], create=True)
            try:
                for name in os.listdir(folder):
                    if [name] != self._names[depth : depth + 1]:
                        _remove(name, folder)
            finally:
                os.close(folder)


def scratch_folder(
    cwd: str, given: Bundle, written: Bundle | None, usual: Bundle | None = None
) -> WorkFolder:
    """Return a new folder with a stack's files and what its jobs wrote, as a preview needs it.

    `usual` is the stack's present bundle. A file keeps the permissions that it has there, since git
    keeps only whether a file is executable, and the rest differs from checkout to checkout.
    """
    if usual:
        modes = dict(given.modes)
        for place in given.files:
            same_kind = (given.mode_of(place) ^ usual.mode_of(place)) & stat.S_IXUSR == 0
            if place in usual.files and same_kind:
                modes[place] = usual.mode_of(place)
        given = replace(given, modes=modes)
    folder = WorkFolder(cwd)
    folder.lay_out(given, still_standing(changes_in(written), given) if written else {})
    return folder


def needs_folder(config: Config) -> bool:
    """Return whether any of a stack's providers may find a file to read, or is sure to use one."""
    bundle = config.bundle
    return bundle.in_folder and bool(bundle.whole or FILE_PROVIDERS & config.requirements.keys())


def files_at(root: Path, place: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each regular file at or under a place. No link is followed."""
    real_root = os.path.realpath(root)
    start = os.path.normpath(os.path.join(real_root, place))
    pending = [start] if os.path.realpath(start) == start else []
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                names = filterfalse(SURROGATE.search, os.listdir(path))  # A place must be UTF-8.
                pending += [os.path.join(path, name) for name in names]
            elif stat.S_ISREG(status.st_mode):
                yield os.path.relpath(path, real_root), status


def written_at(
    root: Path, place: str, given: Bundle, is_new: Callable[[float], bool] = lambda _: True
) -> dict[str, bytes]:
    """Return the files at or under a place that differ from the bundle's and whose time `is_new`.

    Nothing is read that the bundle itself could not have held.
    """
    if posixpath.isabs(place) or "\0" in place or not given.covers(place):
        return {}
    found, whole = {}, frozenset(given.whole)
    for file, status in files_at(root, place):
        if given.withheld_by(file) or _is_private(file, whole) or not is_new(status.st_mtime):
            continue
        if status.st_size > LIMIT_BYTES:
            raise InputError(f"{file} is larger than {LIMIT_BYTES >> 20} MiB, the limit.")
        with suppress(OSError):
            data = (root / file).read_bytes()
            if data != given.files.get(file):
                found[file] = data
    return found


def remove_abandoned_folders() -> None:
    """Remove the work folders of this user's processes that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, _FOLDER_FLAGS)
            try:
                if os.fstat(descriptor).st_uid == os.getuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(str(folder))
            finally:
                os.close(descriptor)


def _is_private(place: str, whole: frozenset[str]) -> bool:
    for folder in at_and_above(place):
        if is_never_packed(posixpath.basename(folder)):
            return True
        if folder in whole:
            break
    return False


def top_of(root: Path) -> Path:
    """Return the private folder that holds a `WorkFolder`'s root, and nothing of other stacks."""
    temporary = Path(os.path.realpath(tempfile.gettempdir()))
    return temporary / root.relative_to(temporary).parts[0]


def _locked_folder(owner: object) -> Path:
    """Make a folder that lasts as long as its owner. Its lock says that the owner is alive."""
    unlocked = Path(os.path.realpath(tempfile.mkdtemp(prefix="shadowplan-new-")))
    descriptor = os.open(unlocked, os.O_RDONLY | os.O_DIRECTORY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    folder = unlocked.rename(unlocked.with_name(_PREFIX + os.urandom(8).hex()))
    weakref.finalize(owner, _discard, folder, descriptor)
    return folder


def _discard(folder: Path, descriptor: int) -> None:
    with suppress(OSError):
        _remove(str(folder))
    os.close(descriptor)


def _is_folder(name: str, parent: int | None) -> bool:
    with suppress(FileNotFoundError):
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    return False


def _remove(name: str, parent: int | None = None) -> None:
    if not _is_folder(name, parent):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        return
    try:
        shutil.rmtree(name, dir_fd=parent)
    except PermissionError:  # A program has left folders that cannot be written to, as Go does.
        for _, _, _, folder in os.fwalk(name, dir_fd=parent):
            os.fchmod(folder, 0o700)
        shutil.rmtree(name, dir_fd=parent)
