"""The per-user cache, which any number of processes share. Deleting it loses nothing."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

_DIGEST_LENGTH = 16


def cache_dir() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base).absolute() / "shadowplan"


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Keep other threads and processes out, through a lock file beside the target."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_name(f".{target.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield an empty folder, which then becomes the target in one step.

    If the target exists by then, it gets the entries that it lacks.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=target.parent) as scratch:
        folder = Path(scratch, "content")
        folder.mkdir()
        yield folder
        try:
            folder.rename(target)
        except OSError:
            if not target.is_dir():
                raise
            for entry in folder.iterdir():
                if not (target / entry.name).exists():
                    entry.rename(target / entry.name)


def remember(path: Path, content: bytes) -> None:
    """Write a file in one step. A cache that cannot be written only costs time."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()


def file_digest(path: str) -> str:
    return file_sha256(path)[:_DIGEST_LENGTH]


def file_sha256(path: str) -> str:
    """Hash a file, unless it is unchanged since it was last hashed: some are over a gigabyte."""
    status = os.stat(path)
    # Whoever overwrites a file can keep its size and modification time, but not its change time.
    return _digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@lru_cache(maxsize=1024)
def _digest(path: str, *stamp: int) -> str:
    note = cache_dir() / "digests" / hashlib.sha256(repr((path, stamp)).encode()).hexdigest()
    with suppress(OSError, ValueError):
        if len(known := note.read_text()) == 64:
            return known
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    remember(note, digest.encode())
    return digest
