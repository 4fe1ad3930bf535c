"""The folder from which each stack on the embedded default was applied.

That default keeps state where a command runs, and names a stack after the folder of its files. So
the same files, run from elsewhere, would be created again, and another folder of the same name
would replace the stack. Both are refused, unless the stack is named outright.

    .shadowplan/stacks/DIGEST         the stack's folder, relative to the one that holds the state
    .shadowplan/stacks/DIGEST.asked   the same, until the stack is applied

Weak spot: other state is looked for only in the stack's folder and those above it.
"""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

from shadowplan.errors import InputError
from shadowplan.settings import EMBEDDED_FOLDER

_NOTES = Path(EMBEDDED_FOLDER, "stacks")


def check_no_other_state(folder: Path) -> None:
    folder = folder.resolve()
    if folder in _applied_from(Path.cwd()):
        return
    for home in (folder, *folder.parents):
        if folder in _applied_from(home):
            raise InputError(
                f"The state of {folder} is in {home / EMBEDDED_FOLDER}, and from here it would "
                f"look empty. Run this in {home}, or add --stack NAME to keep a second copy here."
            )


def check_no_namesake(stack: str, folder: Path) -> None:
    noted = _read(Path.cwd(), _note(stack))
    if noted and noted.is_dir() and noted != folder.resolve():
        raise InputError(
            f"The stack {stack} was applied from {noted}, and {folder} has the same name. Add "
            "--stack NAME: a new name keeps the two apart, and that one replaces the stack."
        )


def note_asked(stack: str, folder: Path) -> None:
    _NOTES.mkdir(exist_ok=True)
    draft = _note(stack).with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    draft.write_bytes(os.fsencode(os.path.relpath(folder.resolve())))
    draft.replace(draft.with_suffix(".asked"))


def note_applied(stack: str) -> None:
    with suppress(FileNotFoundError):
        _note(stack).with_suffix(".asked").replace(_note(stack))


def _note(stack: str) -> Path:
    return _NOTES / hashlib.sha256(stack.encode()).hexdigest()[:24]


def _applied_from(home: Path) -> list[Path | None]:
    with suppress(OSError):
        return [_read(home, note) for note in (home / _NOTES).iterdir() if not note.suffix]
    return []


def _read(home: Path, note: Path) -> Path | None:
    with suppress(FileNotFoundError):
        return Path(os.path.realpath(home / os.fsdecode(note.read_bytes())))
    return None
