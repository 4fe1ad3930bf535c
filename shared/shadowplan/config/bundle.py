"""A stack's modules and the files that they may read, and how expressions see them.

A *place* is a normalised path from the root module, which may start with `../`. A file that was
named by an absolute path, and lies outside the repository, keeps that path as its place. A stack
that was given as a dict has one file, whose place is empty.
"""

import hashlib
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal

import msgspec

LIMIT_BYTES = 64 << 20
LOCK_FILE = ".terraform.lock.hcl"
_MOST_LEVELS = 16  # Above the root module, at which a folder may be packed whole.

# Why something that exists is not in a bundle.
Reason = Literal[
    "private",
    "variables",
    "ignored",
    "untracked",
    "outside",
    "unreadable",
    "large",
    "dangling",
    "name",
]

_TOOL_FOLDERS = re.compile(
    r"\.git|\.shadowplan|\.terraform|\.terragrunt-cache|terraform\.tfstate\.d"
)
_PRIVATE_FILES = re.compile(
    r"shadowplan\.toml|.*\.tfstate(\..*)?"
    r"|terraform-provider-(?!.*\.(md|txt|html|json|ya?ml|tf|tftpl|tpl)$).*"
)
_VARIABLE_FILES = re.compile(r".*\.tfvars(\.(json|ya?ml))?")

_EXPLANATIONS: dict[Reason, str] = {
    "private": "as git's and Terraform's own folders, state, backups, providers, and our settings "
    "and keys always are",
    "variables": "since it is a variable file that git does not track, or has changes that are "
    "not committed. Commit it if it holds no secret",
    "ignored": "since .terraformignore names it. To take it back, add a line there that starts "
    "with !",
    "untracked": "since git does not track it. Run `git add` on it, or name it in allow_paths",
    "outside": "since it lies, or a link leads, outside the stack's repository and modules. Name "
    "that folder in allow_paths",
    "unreadable": "since it could not be read. Check its permissions, and that it is no link to "
    "a folder above it",
    "dangling": "since it is a link that leads to nothing. Make its target, or remove it",
    "name": "since its name is not UTF-8. Rename it",
    "large": f"since it would take the bundle past {LIMIT_BYTES >> 20} MiB, the limit. Name a "
    "smaller folder, or name what the stack does not read in .terraformignore",
}


class OutOfReachError(PermissionError):
    """A file may exist, but it is not in the bundle."""


class Placed(msgspec.Struct, frozen=True, omit_defaults=True):
    """A module: its `path.module`, its files of blocks, and what its call asked for."""

    folder: str
    files: tuple[str, ...]
    source: str = ""
    version: str = ""


class Bundle(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """A stack's files by place, or the files that its jobs wrote. It is stored."""

    files: dict[str, bytes]
    modules: dict[str, Placed]  # By the names of the calls, joined with dots. The root's is empty.
    executables: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()  # Places under which all that exists is here, or is `left_out`.
    left_out: tuple[str, ...] = ()
    in_folder: bool = False  # Providers work in the root module's folder, and not in the worker's.
    left_out_folders: tuple[str, ...] = ()  # Those of `left_out` that are folders.
    reasons: dict[str, Reason] = {}  # For each of `left_out`. Formats 1 and 2 have none.
    modes: dict[str, int] = {}  # Permissions, where they are neither 644 nor 755.
    empty_folders: tuple[str, ...] = ()
    untracked: tuple[str, ...] = ()  # The files that lie in a repository, and git did not track.
    absolute_outputs: tuple[str, ...] = ()  # Where providers are told to write on a worker's disk.
    # Links are packed as copies. This has each one's target, or nothing if that is in no checkout.
    links: dict[str, str] = {}
    # The last two are only for files that jobs wrote. See `folders.py`.
    removed: tuple[str, ...] = ()
    replaced: dict[str, str] = {}  # The digest of the stack's own file, where it had one.

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self, order="deterministic")).hexdigest()[:32]

    @cached_property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of each file, by place."""
        return {place: digest_of(data) for place, data in self.files.items()}

    @cached_property
    def size(self) -> int:
        return sum(len(place) + len(data) for place, data in self.files.items())

    @cached_property
    def folders(self) -> frozenset[str]:
        above = {folder for place in (*self.files, *self.empty_folders) for folder in _above(place)}
        return frozenset(above.union(self.empty_folders))

    @cached_property
    def _whole(self) -> frozenset[str]:
        return frozenset(self.whole)

    @cached_property
    def _left_out(self) -> frozenset[str]:
        return frozenset(self.left_out)

    @cached_property
    def _executables(self) -> frozenset[str]:
        return frozenset(self.executables)

    def mode_of(self, place: str) -> int:
        usual = 0o755 if place in self._executables else 0o644
        return self.modes.get(place, usual)

    def holds(self, path: str) -> bool:
        """Return whether a path from the root module names one of its files or folders."""
        place = posixpath.normpath(path)
        return not posixpath.isabs(place) and (place in self.files or place in self.folders)

    def covers(self, place: str) -> bool:
        """Return whether the bundle knows what exists at the place."""
        return nearest(place, self._whole) is not None

    def withheld_by(self, place: str) -> str | None:
        """Return the entry of `left_out` that hides the place, if there is one.

        The nearest folder decides, so an installed module is whole though `.terraform` is left out.
        """
        for candidate in at_and_above(place):
            if candidate in self._left_out:
                return candidate
            if candidate in self._whole:
                return None
        return None

    def why_left_out(self, path: str, entry: str) -> str:
        """Explain that a path cannot be read, because an entry of `left_out` hides it."""
        explanation = _EXPLANATIONS[self.reasons.get(entry, "private")]
        return f"{path} is left out of the stack's bundle, {explanation}."

    def __repr__(self) -> str:
        return f"Bundle({len(self.files)} files)"


class BundleFiles:
    """The bundle, as the file functions see it from the stack's folder."""

    def __init__(self, bundle: Bundle, cwd: str, home: str) -> None:
        self.cwd = cwd or "/"
        self.home = home or "/"
        self.bundle = bundle

    def read_file(self, path: str) -> bytes:
        kind = self.file_kind(path)
        if kind == "dir":
            raise IsADirectoryError(f"{path} is a folder, not a file.")
        if kind is None:
            raise FileNotFoundError(f"There is no file {path}. Check the path.")
        return self.bundle.files[self.place(path)]

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        bundle, place = self.bundle, self.place(path)
        if place in bundle.files:
            return "file"
        if entry := bundle.withheld_by(place):
            if bundle.reasons.get(entry) == "dangling":
                return None
            raise OutOfReachError(bundle.why_left_out(path, entry))
        if not bundle.covers(place):
            raise OutOfReachError(why_not_packed(path))
        return "dir" if place in bundle.folders or is_above_root(place) else None

    def list_files(self, folder: str) -> Iterable[str]:
        return self._within(folder, self.bundle.files).values()

    def left_out(self, folder: str) -> Iterable[str]:
        bundle = self.bundle
        folders = set(bundle.left_out_folders)
        for place, name in self._within(folder, bundle.left_out).items():
            if not is_tool_folder(posixpath.basename(place)):
                yield f"{name}/" if place in folders else name

    def with_files(self, files: Mapping[str, bytes]) -> "BundleFiles":
        bundle = msgspec.structs.replace(self.bundle, files=self.bundle.files | dict(files))
        return BundleFiles(bundle, self.cwd, self.home)

    def place(self, path: str) -> str:
        absolute = posixpath.normpath(posixpath.join(self.cwd, path))
        relative, bundle = posixpath.relpath(absolute, self.cwd), self.bundle
        if relative in bundle.files or bundle.covers(relative):
            return relative
        if absolute in bundle.files or bundle.covers(absolute):
            return absolute
        return relative

    def _within(self, folder: str, places: Iterable[str]) -> dict[str, str]:
        return within(self.place(folder), places, self.cwd)


def why_not_packed(path: str) -> str:
    return (
        f"{path} is not in the stack's bundle: it lies outside the stack's repository and modules, "
        "or nothing of its path was known before the run. Name its folder in allow_paths."
    )


def within(folder: str, places: Iterable[str], cwd: str) -> dict[str, str]:
    """Return the places that lie beneath a folder, each with its path from that folder."""
    found = {}
    if folder != "." and is_above_root(folder):
        # The root module's own files lie beneath it too, though their places do not say so.
        top = posixpath.normpath(posixpath.join(cwd, folder))
        for place in places:
            if place and is_under(place, [folder]):
                found[place] = posixpath.relpath(posixpath.join(cwd, place), top)
        return found
    skipped = 0 if folder == "." else len(folder.rstrip("/")) + 1
    for place in places:
        if place and place != folder and is_under(place, [folder]):
            found[place] = place[skipped:]
    return found


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_tool_folder(name: str) -> bool:
    return bool(_TOOL_FOLDERS.fullmatch(name))


def is_never_packed(name: str) -> bool:
    return is_tool_folder(name) or bool(_PRIVATE_FILES.fullmatch(name))


def is_variable_file(name: str) -> bool:
    return bool(_VARIABLE_FILES.fullmatch(name))


def is_above_root(place: str) -> bool:
    """Return whether the place is the root module's folder, or one of those that hold it."""
    return place == "." or place == ".." or place.endswith("/..")


def is_under(place: str, folders: Iterable[str]) -> bool:
    """Return whether the place is at or beneath any of the folders. All are normalised."""
    for folder in folders:
        if is_above_root(folder):
            if not place.startswith("/") and levels_up(place) <= levels_up(folder):
                return True
        elif place == folder or place.startswith(f"{folder.rstrip('/')}/"):
            return True
    return False


def levels_up(place: str) -> int:
    """Return how many folders the place climbs from the root module."""
    return place.split("/").count("..") if place.startswith("..") else 0


def at_and_above(place: str) -> Iterator[str]:
    """Yield the place, and then each folder that holds it, the nearest first."""
    while not is_above_root(place):
        yield place
        if place in ("/", "//"):
            return
        place = posixpath.dirname(place) or "."
    for _ in range(_MOST_LEVELS):
        yield place
        place = ".." if place == "." else f"{place}/.."


def nearest(place: str, folders: Container[str]) -> str | None:
    """Return the nearest of the folders that is or holds the place."""
    return next((folder for folder in at_and_above(place) if folder in folders), None)


def _above(place: str) -> Iterator[str]:
    while (parent := posixpath.dirname(place)) not in ("", place):
        yield parent
        place = parent
