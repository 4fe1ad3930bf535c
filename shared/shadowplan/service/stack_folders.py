"""The folder from which each stack on the embedded default was applied.

That default keeps state where a command runs, and names a stack after the folder of its files. So
the same files, run from elsewhere, would be created again, and another folder of the same name
would replace the stack. Both are refused, unless the stack is named outright.

    .shadowplan/stacks/DIGEST   the stack's folder, relative to the one that holds the state

Weak spot: other state is looked for only in the stack's folder and those above it.
"""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

from shadowplan.errors import InputError
from shadowplan.journal.stacks import check_stack_name
from shadowplan.settings import EMBEDDED_FOLDER


class StackFolders:
    """The notes of one embedded journal. `home` is the folder that holds its `.shadowplan`."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._notes = home / EMBEDDED_FOLDER / "stacks"

    def usual_name(self, folder: Path) -> str:
        """Return the name that a stack in this folder has when none is given."""
        if folder.resolve() != self._home:
            return folder.name
        # Noted when the state was made, so that a renamed folder keeps its stack.
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self._home / EMBEDDED_FOLDER / "name").read_text().removesuffix("\n")
        return self._home.name or "default"

    def checked_name(self, folder: Path, suffix: str) -> str:
        """Return the folder's usual name with the suffix, unless that would mix up two stacks."""
        stack = check_stack_name(self.usual_name(folder) + suffix)
        folder = folder.resolve()
        noted = self._read(self._note(stack))
        if noted and noted != folder and noted.is_dir():
            raise InputError(
                f"The stack {stack} was applied from {noted}, and {folder} has the same name. Add "
                "--stack NAME: a new name keeps the two apart, and that one replaces the stack."
            )
        if noted == folder:
            return stack
        for home in (folder, *folder.parents):
            if home != self._home and StackFolders(home)._has_applied(folder):
                raise InputError(
                    f"The state of {folder} is in {home / EMBEDDED_FOLDER}, and from here it would "
                    f"look empty. Run this in {home}, or add --stack NAME to keep a second copy "
                    "here."
                )
        return stack

    def written(self, folder: Path) -> bytes:
        """Return a folder as a note holds it."""
        return os.fsencode(os.path.relpath(folder.resolve(), self._home))

    def note(self, stack: str, written: bytes) -> None:
        self._notes.mkdir(exist_ok=True)
        draft = self._note(stack).with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_bytes(written)
        draft.replace(self._note(stack))

    def forget(self, stack: str) -> None:
        self._note(stack).unlink(missing_ok=True)

    def _note(self, stack: str) -> Path:
        return self._notes / hashlib.sha256(stack.encode()).hexdigest()[:24]

    def _has_applied(self, folder: Path) -> bool:
        with suppress(OSError):
            return folder in map(self._read, self._notes.iterdir())
        return False

    def _read(self, note: Path) -> Path | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path(os.path.realpath(self._home / os.fsdecode(note.read_bytes())))
        return None
