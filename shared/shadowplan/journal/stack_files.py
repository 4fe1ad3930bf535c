"""A stack's files, variables and outputs, where a shadow can read them: among the blobs."""

from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.journal import keys
from shadowplan.journal.connection import redis_of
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
    confined: bool = False
    unit: str = ""
    tool_version: str = ""
    applied_in_part: bool = False

    @classmethod
    def of(cls, record: StackRecord) -> "StackFiles":
        return cls(
            sources=unpack_sources(record.sources) if record.sources else None,
            versions=record.versions,
            outputs=record.outputs,
            written=record.written,
            recorded=record.recorded,
            destroyed=record.destroyed,
            secrets=record.every_secret,
            confined=record.confined,
            unit=record.unit,
            tool_version=record.tool_version,
            applied_in_part=record.applied_in_part or record.unfinished,
        )


def files_write(journal: Journal, stack: str, files: StackFiles) -> tuple[str, str, bytes]:
    """Return the hash's key, the field and the value that store a stack's files."""
    return keys.BLOBS, files_blob(stack), journal.keyring.seal(files, files_blob(stack))


def put_files(journal: Journal, stack: str, files: StackFiles) -> None:
    redis_of(journal).hset(*files_write(journal, stack, files))


def sealed_files(journal: Journal, stack: str) -> bytes | None:
    """Return a stack's sealed `StackFiles`.

    A stack that has not run since format 1 has only its record, which only production can read.
    """
    sealed = journal.sealed_files(stack)
    if sealed is None and not journal.is_shadow_user:
        record = read_stack_record(journal, stack)
        return files_write(journal, stack, StackFiles.of(record))[2] if record else None
    return sealed
