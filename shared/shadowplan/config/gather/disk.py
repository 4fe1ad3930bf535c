"""Listing a folder and reading a file, with errors that users can act on."""

import os
from pathlib import Path

from shadowplan.config.bundle import LIMIT_BYTES
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems, printable


def listed(folder: Path) -> list[str]:
    """Return the names of a folder's files, without the hidden ones and editors' copies."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(printable(f"Cannot list {folder}: {error.strerror}.")) from None
    visible = [entry for entry in entries if not entry.name.startswith((".", "#"))]
    return [entry.name for entry in visible if not os.path.isdir(entry)]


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
