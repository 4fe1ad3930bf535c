"""Writing a backup or an export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shadowplan.errors import InputError


@contextmanager
def written_whole(path: Path, kind: str, version: int) -> Iterator[BinaryIO]:
    """Write the header line. The file appears whole or not at all, only its owner can read it,
    and it takes the place of nothing but an empty file or another of its kind."""
    magic = f"shadowplan {kind} ".encode()
    target = Path(os.path.realpath(path))
    partial = target.parent / f".shadowplan-{os.urandom(4).hex()}.partial"
    try:
        # Whoever writes "-" expects standard output, and would keep an empty file.
        if str(path) == "-" or (os.path.lexists(target) and not target.is_file()):
            raise InputError(f"{path} is not a regular file. Give the name of a file to write.")
        with suppress(FileNotFoundError), target.open("rb") as old:
            if old.read(len(magic)) not in (magic, b""):
                raise InputError(
                    f"{path} exists and is no {kind}, so it was left alone. Give another name."
                )
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(b"%s%d\n" % (magic, version))
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Check its folder and the free space."
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()
