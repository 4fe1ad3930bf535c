"""Which bundles the stacks still need."""

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal import keys
from shadowplan.journal.keys import files_blob
from shadowplan.journal.stack_files import StackFiles
from shadowplan.journal.store import Journal


def cited_bundles(journal: Journal) -> set[str] | None:
    """None if some stack's files do not open, since they may cite any."""
    cited = set()
    for name, sealed in journal.redis.hscan_iter(keys.BLOBS, files_blob("*"), 200):
        try:
            real: StackFiles = journal.keyring.open(sealed, name.decode(), StackFiles)
            copy = journal.keyring.open_copy(sealed, name.decode(), StackFiles)
        except (RecordError, WrongKeyError):
            return None
        for files in filter(None, (real, copy)):
            cited |= {files.written, files.sources.bundle if files.sources else ""}
    return cited
