"""Reading files into a bundle, and what never goes into one."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shadowplan.config.bundle import LIMIT_BYTES, is_never_packed, is_under
from shadowplan.encoding import as_text
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems, printable
from shadowplan.language.syntax.documents import SURROGATE

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_OUR_KEY = re.compile(rb"spmain1_[\w-]{48}")
_NOT_FILES = ("/proc", "/sys", "/dev")


def listed(folder: Path) -> list[str]:
    """Its files' names. Hidden files and editors' copies are left out, as OpenTofu leaves them."""
    try:
        entries = sorted(os.scandir(folder), key=lambda one: one.name)
    except OSError as error:
        raise InputError(printable(f"Cannot list {folder}: {error.strerror}.")) from None
    return [
        one.name
        for one in entries
        if not one.name.startswith((".", "#")) and not os.path.isdir(one)
    ]


def read_bytes(path: Path, problems: Problems) -> bytes | None:
    try:
        with path.open("rb") as file:
            data = file.read(LIMIT_BYTES + 1)
        if len(data) <= LIMIT_BYTES:
            return data
        message = f"The file is larger than {LIMIT_BYTES >> 20} MiB, the limit. Split the stack."
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is not a file's name"
        message = f"Cannot read this file: {reason}. Check the path."
    problems.add(None, message, str(path))
    return None


class Packer:
    """Only what really lies under `roots` is packed, whatever links say, and nothing `private`."""

    def __init__(self, root: Path, roots: Iterable[Path], private: Iterable[Path]) -> None:
        self.root = root
        self.files: dict[str, bytes] = {}
        self.executables: set[str] = set()
        self.whole: set[str] = set()
        self.left_out: set[str] = set()
        self.left_out_folders: set[str] = set()
        self._roots = [os.path.realpath(one) for one in roots]
        self._private = [*_NOT_FILES, *map(os.path.realpath, private)]
        self._size = 0

    def allow(self, folder: str) -> None:
        self._roots.append(os.path.realpath(self.root / folder))

    def lies_within(self, folder: str) -> bool:
        return is_under(os.path.realpath(self.root), [os.path.realpath(self.root / folder)])

    def may_read(self, place: str) -> bool:
        real = os.path.realpath(self.root / place)
        return is_under(real, self._roots) and not is_under(real, self._private)

    def add(self, place: str, data: bytes) -> None:
        self._size += len(data) - len(self.files.get(place, b""))
        self.files[place] = data
        if self._size > LIMIT_BYTES:
            sizes: dict[str, int] = {}
            for path, one in self.files.items():
                top = re.match(r"[./]*[^/]*", path)[0]  # type: ignore[index]
                sizes[top] = sizes.get(top, 0) + len(one)
            raise InputError(
                printable(
                    f"The stack's files are larger than {LIMIT_BYTES >> 20} MiB, the limit, and "
                    f"most of that is {max(sizes, key=sizes.__getitem__) or 'the dict'}. Name what "
                    "the stack does not read in .terraformignore, or split the stack."
                )
            )

    def add_whole(self, place: str) -> None:
        """A file, a folder with all that is in it, or the fact that there is nothing."""
        if not is_under(place, self.whole) or is_under(place, [".terraform"]):
            self.whole.add(place)
            self._add_entry(place, ())

    def _add_entry(self, place: str, above: tuple[str, ...]) -> None:
        path = self.root / place
        try:
            mode, real = path.stat().st_mode, os.path.realpath(path)
            is_folder = stat.S_ISDIR(mode)
            if self._is_withheld(place, real, is_folder) or real in above:
                self.left_out |= set() if place in self.files else {place}
                self.left_out_folders |= {place} if is_folder else set()
            elif is_folder:
                for name in sorted(os.listdir(path)):
                    if not SURROGATE.search(name):
                        self._add_entry(posixpath.normpath(f"{place}/{name}"), (*above, real))
            elif stat.S_ISREG(mode):
                self._add_file(place, path, mode)
        except PermissionError:
            self.left_out.add(place)
        except (OSError, ValueError):
            return

    def _add_file(self, place: str, path: Path, mode: int) -> None:
        with path.open("rb") as file:
            data = file.read(LIMIT_BYTES + 1)
        if _OUR_KEY.search(data) and place not in self.files:
            self.left_out.add(place)
            return
        self.add(place, data)
        self.executables |= {place} if mode & stat.S_IXUSR else set()

    def _is_withheld(self, place: str, real: str, is_folder: bool) -> bool:
        if any(is_never_packed(posixpath.basename(one)) for one in (place, real)):
            return True
        if not self.may_read(place) or {".git", ".shadowplan"} & set(real.split("/")):
            return True
        inside = place != "." and is_under(place, ["."]) and not is_under(place, [".terraform"])
        return bool(inside and self._ignored and self._ignored.match_file(place + "/" * is_folder))

    @cached_property
    def _ignored(self) -> "GitIgnoreSpec | None":
        path = self.root / ".terraformignore"
        if not path.is_file():
            return None
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(as_text(path.read_bytes(), "replace").splitlines())
