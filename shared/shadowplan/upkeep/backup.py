"""Writing a journal to a file, beside live workers."""

from collections.abc import Iterator
from pathlib import Path

from shadowplan.journal.archive import BackupFrame, read_journal
from shadowplan.journal.store import Journal
from shadowplan.upkeep.backup_file import write_frames


def back_up(journal: Journal, path: Path) -> int:
    """Write a backup, and return the number of instances in it that have state."""
    present: set[tuple[str, str]] = set()

    def counted() -> Iterator[BackupFrame]:
        for frame in read_journal(journal):
            for saved in frame.instances:
                if saved.state:
                    present.add((saved.stack, saved.address))
                elif not saved.continues:
                    present.discard((saved.stack, saved.address))
            yield frame

    write_frames(path, journal.keyring, counted())
    return len(present)
