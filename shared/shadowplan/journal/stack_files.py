"""A stack's files, variables and outputs, where a shadow can read them: among the blobs."""

from contextlib import suppress

from redis.exceptions import NoPermissionError

from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.journal import keys
from shadowplan.journal.keys import files_blob
from shadowplan.journal.stacks import StackRecord, read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import Stored


class StackFiles(Stored, frozen=True, kw_only=True):
    sources: Sources | None = None
    versions: dict[str, str] = {}
    outputs: bytes = b"{}"
    written: str = ""
    recorded: bool = False
    destroyed: bool = False
    secrets: tuple[str, ...] = ()
    stand_ins: bool = False  # It is the copy for the shadow key.

    @classmethod
    def of(cls, record: StackRecord) -> "StackFiles":
        return cls(
            sources=unpack_sources(record.sources) if record.sources else None,
            versions=record.versions,
            outputs=record.outputs,
            written=record.written,
            recorded=record.recorded,
            destroyed=record.destroyed,
            secrets=record.secrets,
        )


def files_write(
    journal: Journal, stack: str, files: StackFiles, copy: StackFiles | None = None
) -> tuple[str, str, bytes]:
    """A hash's key, a field and a value. `copy` is for the shadow key."""
    return keys.BLOBS, files_blob(stack), journal.keyring.seal(files, files_blob(stack), copy=copy)


def put_files(journal: Journal, stack: str, files: StackFiles, copy: StackFiles | None) -> None:
    journal.redis.hset(*files_write(journal, stack, files, copy))


def sealed_files(journal: Journal, stack: str) -> bytes | None:
    """A stack that has not run since format 1 has only its record, which production can read."""
    sealed: bytes | None = journal.redis.hget(keys.BLOBS, files_blob(stack))
    if sealed is None and journal.keyring.is_main:
        with suppress(NoPermissionError):
            record = read_stack_record(journal, stack)
            return files_write(journal, stack, StackFiles.of(record))[2] if record else None
    return sealed
