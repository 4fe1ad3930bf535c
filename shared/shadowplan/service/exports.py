"""Writing recorded jobs and states to a file that replays with no Redis. It needs the key."""

from pathlib import Path

import msgspec

from shadowplan.records.keyring import Keyring, new_key
from shadowplan.replay.exports import export
from shadowplan.replay.filters import Filters
from shadowplan.replay.records import JournalRecords
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Operation


class Exported(msgspec.Struct):
    counts: dict[str, int]  # Of "job", "state" and "left out".
    key: str  # The file's own key, if it has one.


class ExportJournal(Operation[Exported]):
    """Export what the filters of the `[shadow]` settings let through."""

    file: str
    own_key: bool = False  # Seal it with a new key, which opens nothing else.

    def perform(self, backend: Backend, caller: Caller) -> Exported:
        key = new_key() if self.own_key else ""
        keyring = Keyring(key) if key else backend.journal.keyring
        filters = Filters(backend.settings.shadow)
        counts = export(JournalRecords(backend.journal), filters, Path(self.file), keyring)
        return Exported(dict(counts), key)
