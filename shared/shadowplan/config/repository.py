"""Facts about the git repository that holds a folder, as the `git` command reports them.

Nothing here writes to a repository or talks to a remote. A folder counts as outside git when git is
not installed or refuses to read the repository, because that is the more cautious case: fewer files
are in reach, and no variable file is taken for the code's.
"""

import logging
import os
import re
import subprocess
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

log = logging.getLogger(__name__)

# Git sets these for its hooks. They would point every command at the hook's repository.
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_COMMIT_ID = re.compile(r"[0-9a-f]{40,64}")
_SCP_ADDRESS = re.compile(r"(?:[^@/]+@)?(?P<host>[^:/]+):(?P<path>.*)")


class RepositoryId(msgspec.Struct, frozen=True, omit_defaults=True):
    """What tells one repository from another. It is stored, and holds no credentials.

    No single fact is shared by all checkouts: a shallow clone lacks the first commit, and the
    original has no remote. So compare two of these with `is_same`, not with `==`.
    """

    first_commit: str = ""
    remotes: tuple[str, ...] = ()  # Each is a host and a path, or a folder of this machine.
    folder: str = ""

    def is_same(self, other: "RepositoryId") -> bool:
        """Return whether the two are checkouts of one repository."""
        if self.first_commit and self.first_commit == other.first_commit:
            return True
        if set(self.remotes) & set(other.remotes):
            return True
        if self.folder in other.remotes or other.folder in self.remotes:
            return True
        # CI checks many repositories out at one path, so the folder decides only as a last resort.
        has_other_facts = (self.first_commit and other.first_commit) or (
            self.remotes and other.remotes
        )
        return not has_other_facts and self.folder == other.folder


class Repository:
    """One checkout. It asks git for each fact once, so make a new one for each command or run.

    A path that is a `str` is relative to `top`, with forward slashes.
    """

    def __init__(self, top: Path, commit: str) -> None:
        self.top = top  # With links resolved.
        self.commit = commit  # Empty before the first commit.

    @cached_property
    def identity(self) -> RepositoryId:
        settings = _git(self.top, "config", "--null", "--get-regexp", r"^remote\..*\.url$")
        urls = [setting.partition("\n")[2] for setting in _names(settings)]
        remotes = {_remote_name(url, self.top) for url in urls}
        first_commit = _first_commit(self.top, self.commit) if self.commit else ""
        return RepositoryId(first_commit, tuple(sorted(remotes)), _folder_name(self.top))

    @cached_property
    def is_clean(self) -> bool:
        """Whether there is a commit, and every tracked file matches it."""
        changes = _git(self.top, "status", "--porcelain", "--untracked-files=no")
        return bool(self.commit) and changes == b""

    @cached_property
    def tracked(self) -> frozenset[str]:
        """The paths of all files and links that git tracks, those of submodules included."""
        return frozenset(_names(_git(self.top, "ls-files", "-z", "--recurse-submodules")))

    def path_of(self, file: str | os.PathLike[str]) -> str | None:
        """Return a file's path from the top, or None if it lies outside.

        Links among the folders above it are resolved. A link in the last place is not.
        """
        folder, name = os.path.split(os.path.abspath(file))
        location = Path(os.path.realpath(folder), name)
        if not location.is_relative_to(self.top):
            return None
        return location.relative_to(self.top).as_posix()

    def is_tracked(self, path: str) -> bool:
        return path in self.tracked

    def matches_commit(self, path: str) -> bool:
        """Return whether the file is in the commit and still has the content that it had there.

        For a link, that must hold for the link and for the file that it leads to. The content is
        hashed, so `git update-index --assume-unchanged` hides no edit.
        """
        file = self.top / path
        owner = find_repository(file.parent) if self._is_in_submodule(file) else self
        if owner is None or not owner.commit or not file.is_file():
            return False
        committed = f"{owner.commit}:{owner.path_of(file)}"
        if file.is_symlink():
            target = self.path_of(file.parent / os.readlink(file))
            same_link = _git(owner.top, "cat-file", "blob", committed) == os.readlink(bytes(file))
            return same_link and target is not None and self.matches_commit(target)
        committed_hash = _git(owner.top, "rev-parse", "--verify", "--quiet", committed)
        if committed_hash is None:
            return False
        return committed_hash == _git(owner.top, "hash-object", "--", str(file))

    def content_ids(self) -> dict[str, str]:
        """Return git's name for the present content of each tracked file, committed or not."""
        ids = {}
        for entry in _names(_git(self.top, "ls-files", "--stage", "-z")):
            facts, _, path = entry.partition("\t")
            ids[path] = facts.split()[1]
        for path in _names(_git(self.top, "diff", "--name-only", "--no-renames", "-z")):
            content_id = _git(self.top, "hash-object", "--", path) or b"not a file"
            ids[path] = content_id.decode().strip()
        return ids

    def files_with(self, texts: Iterable[str]) -> list[str]:
        """Return the paths of the tracked text files that hold any of these texts."""
        patterns = "\n".join(texts).encode(errors="replace")
        if not patterns:
            return []
        search = ("grep", "-lzIF", "--no-color", "-f", "-")
        return _names(_git(self.top, *search, stdin=patterns))

    def has_commit(self, commit: str) -> bool:
        """Return whether this checkout has the commit. A shallow clone lacks most of them."""
        if not _COMMIT_ID.fullmatch(commit):
            return False
        return _git(self.top, "cat-file", "-e", f"{commit}^{{commit}}") is not None

    def content_at(self, commit: str, path: str) -> bytes | None:
        """Return what a checkout of the commit would hold at the path, following links.

        Return None if it had no such file, or if the commit is missing: see `has_commit`.
        """
        if not _COMMIT_ID.fullmatch(commit) or "\n" in path:
            return None
        question = os.fsencode(f"{commit}:{path}\n")
        answer = _git(self.top, "cat-file", "--batch-check", "--follow-symlinks", stdin=question)
        found = re.match(rb"([0-9a-f]+) blob \d+\n", answer or b"")
        if found is None:
            return None
        return _git(self.top, "cat-file", "--filters", f"--path={path}", found[1].decode())

    def changed_since(self, commit: str) -> frozenset[str] | None:
        """Return the tracked paths that differ from the commit, or None if it is missing."""
        if not self.has_commit(commit):
            return None
        changed = _git(self.top, "diff", "--name-only", "--no-renames", "-z", commit, "--")
        return None if changed is None else frozenset(_names(changed))

    def _is_in_submodule(self, file: Path) -> bool:
        return _nearest_checkout(file.parent) != self.top


def find_repository(folder: str | os.PathLike[str]) -> Repository | None:
    """Return the repository that holds the folder, or None if it is outside git."""
    top = _nearest_checkout(folder)
    if top is None:
        return None
    commit = _git(top, "rev-parse", "--verify", "--quiet", "HEAD")
    if commit is None and _git(top, "rev-parse", "--git-dir") is None:
        _warn_unreadable(top)
        return None
    return Repository(top, (commit or b"").decode().strip())


def _nearest_checkout(folder: str | os.PathLike[str]) -> Path | None:
    real = Path(os.path.realpath(folder))
    for candidate in (real, *real.parents):
        if os.path.exists(candidate / ".git"):
            return candidate
    return None


@lru_cache(maxsize=64)
def _warn_unreadable(top: Path) -> None:
    log.warning(
        "git cannot read the repository at %r, so its files count as outside git. "
        "Run `git status` there to see why.",
        str(top),
    )


@lru_cache(maxsize=64)
def _first_commit(top: Path, commit: str) -> str:
    """Return the commit that the history starts with, or nothing in a shallow clone."""
    if _git(top, "rev-parse", "--is-shallow-repository") != b"false\n":
        return ""
    first = _git(top, "rev-list", "--first-parent", "--max-parents=0", commit, "--")
    return (first or b"").decode().strip()


def _remote_name(url: str, top: Path) -> str:
    """Return one name for all the ways to write a remote's address, without user or password."""
    if "://" in url:
        try:
            parts = urlsplit(url)
        except ValueError:
            return url.rpartition("@")[2]
        host, path = parts.hostname or "", parts.path
    elif address := _SCP_ADDRESS.fullmatch(url):
        host, path = address["host"], address["path"]
    else:
        host, path = "", url
    if not host:
        return _folder_name(top / path)
    return f"{host}/{path.strip('/').removesuffix('.git')}".lower()


def _folder_name(folder: Path) -> str:
    name = os.path.realpath(folder).removesuffix("/.git")
    return os.fsencode(name).decode(errors="replace")


def _names(output: bytes | None) -> list[str]:
    return os.fsdecode(output or b"").split("\0")[:-1]


def _git(top: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """Run git in a checkout and return its output, or None if it failed."""
    environment = {key: value for key, value in os.environ.items() if key not in _OTHER_REPOSITORY}
    environment |= {
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_NO_LAZY_FETCH": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CEILING_DIRECTORIES": str(top.parent),
    }
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=top, env=environment, input=stdin, capture_output=True
        )
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None
