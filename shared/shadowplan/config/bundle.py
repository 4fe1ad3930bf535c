"""A stack's files, its modules and the files that they read, packed by content."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal

import msgspec

LIMIT_BYTES = 64 << 20
LOCK_FILE = ".terraform.lock.hcl"

_TOOLS = re.compile(r"\.git|\.shadowplan|\.terraform|\.terragrunt-cache|terraform\.tfstate\.d")
_PRIVATE = re.compile(
    r"shadowplan\.toml|.*\.tfvars(\.(json|ya?ml))?|.*\.tfstate(\..*)?"
    r"|terraform-provider-(?!.*\.(md|txt|html|json|ya?ml|tf|tftpl|tpl)$).*"
)


class Placed(msgspec.Struct, frozen=True, omit_defaults=True):
    """A module: its `path.module`, its files of blocks, and what its call asked for."""

    folder: str
    files: tuple[str, ...]
    source: str = ""
    version: str = ""


class Bundle(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """It is stored. A path is relative to the root module, and a dict's is empty.

    A file from outside that was named by an absolute path keeps that.
    """

    files: dict[str, bytes]
    modules: dict[str, Placed]  # By the names of the calls, joined with dots. The root's is empty.
    executables: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()  # Paths under which all that exists is here, or is `left_out`.
    left_out: tuple[str, ...] = ()
    in_folder: bool = False  # Providers work in the root module's folder, and not in the worker's.
    left_out_folders: tuple[str, ...] = ()  # Those of `left_out` that are folders.

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self, order="deterministic")).hexdigest()[:32]

    @cached_property
    def folders(self) -> frozenset[str]:
        return frozenset(folder for path in self.files for folder in _above(path))

    def holds(self, path: str) -> bool:
        """Whether a path from the root module names one of its files or folders."""
        place = posixpath.normpath(path)
        return not posixpath.isabs(place) and (place in self.files or place in self.folders)

    def withholds(self, place: str) -> bool:
        """The nearest folder decides: a module is whole, though `.terraform` is left out."""
        above = [
            max((len(one) for one in folders if is_under(place, [one])), default=0)
            for folders in (self.left_out, set(self.whole) - {"."})
        ]
        return above[0] > 0 and above[0] >= above[1]

    def __repr__(self) -> str:
        return f"Bundle({len(self.files)} files)"


class BundleFiles:
    """The bundle, as the file functions see it from the client's folder."""

    def __init__(self, bundle: Bundle, cwd: str, home: str) -> None:
        self.cwd = cwd or "/"
        self.home = home or "/"
        self._bundle = bundle

    def read_file(self, path: str) -> bytes:
        kind = self.file_kind(path)
        if kind == "dir":
            raise IsADirectoryError(f"{path} is a folder, not a file.")
        if kind is None:
            raise FileNotFoundError(f"There is no file {path}. Check the path.")
        return self._bundle.files[self.place(path)]

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        bundle, place = self._bundle, self.place(path)
        if place in bundle.files:
            return "file"
        if bundle.withholds(place):
            raise PermissionError(
                f"{path} is left out of the stack's bundle, as state, variable files, settings, "
                "links to elsewhere and what .terraformignore names are. Read another file."
            )
        if not is_under(place, bundle.whole):
            raise PermissionError(
                f"{path} is outside the stack's folder, and is not in its bundle. Move it in, or "
                "name its folder in allow_paths; its path must be known before planning."
            )
        return "dir" if place in bundle.folders or place == "." else None

    def list_files(self, folder: str) -> Iterable[str]:
        return _within(self.place(folder), self._bundle.files)

    def left_out(self, folder: str) -> Iterable[str]:
        files = (
            one + "/" * (one in self._bundle.left_out_folders)
            for one in self._bundle.left_out
            if not _TOOLS.fullmatch(posixpath.basename(one))
        )
        return _within(self.place(folder), files)

    def with_files(self, files: Mapping[str, bytes]) -> "BundleFiles":
        bundle = msgspec.structs.replace(self._bundle, files=self._bundle.files | dict(files))
        return BundleFiles(bundle, self.cwd, self.home)

    def place(self, path: str) -> str:
        absolute = posixpath.normpath(posixpath.join(self.cwd, path))
        relative, bundle = posixpath.relpath(absolute, self.cwd), self._bundle
        known = relative in bundle.files or is_under(relative, bundle.whole)
        return relative if known else absolute


def _within(place: str, paths: Iterable[str]) -> list[str]:
    skipped = 0 if place == "." else len(place) + 1
    return [path[skipped:] for path in paths if path and is_under(path, [place])]


def is_never_packed(name: str) -> bool:
    return bool(_TOOLS.fullmatch(name) or _PRIVATE.fullmatch(name))


def is_under(path: str, folders: Iterable[str]) -> bool:
    """At or beneath any of them. All are normalised."""
    for folder in folders:
        rest = path if folder == "." else path.removeprefix(f"{folder.rstrip('/')}/")
        inside = (folder == "." or rest != path) and not f"{rest}/".startswith(("../", "/"))
        if path == folder or inside:
            return True
    return False


def _above(path: str) -> Iterable[str]:
    while (parent := posixpath.dirname(path)) not in ("", path):
        yield (path := parent)
