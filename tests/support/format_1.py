"""The journal that is kept in format 1, read with no Redis."""

from pathlib import Path

from shadowplan.records.keyring import Keyring
from shadowplan.upkeep.backup_file import read_frames

FOLDER = Path(__file__).parents[1] / "journal/format_1"
BACKUP = FOLDER / "journal.backup"
KEY = (FOLDER / "test.key").read_text().strip()


def frames():
    with BACKUP.open("rb") as file:
        return list(read_frames(file, BACKUP.name, Keyring(KEY)))
