"""What is kept about a stack as a whole. A shadow reads only what `stack_files.py` has."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from shadowplan.config.inputs import unpack_sources
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.keys import ALL_PARTITIONS, partition_of
from shadowplan.journal.store import Journal, pages
from shadowplan.lifecycle.jobs import Stored
from shadowplan.values import exact_json

_NAME = re.compile(r"[^/\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,200}")
_SWAP = Script(Path(__file__).with_name("lua") / "swap_stack_record.lua")


class StackRecord(Stored, frozen=True, kw_only=True):
    lineage: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    sources: bytes = b""  # The msgpack of the Sources last applied or imported with.
    versions: dict[str, str] = {}  # Provider source -> the version last applied with.
    outputs: bytes = b"{}"  # JSON, as in a state file.
    serial_offset: int = 0  # A state file's serial is this plus the journal's count of changes.
    extra: bytes = b""
    recorded: bool = False
    tool_serial: int | None = None  # That of the tool's state, when it was last recorded.
    tool_version: str = ""  # That of terraform or tofu, when the stack was last recorded.
    unit: str = ""  # If Terragrunt ran the tool: the unit's path from the top of its repository.
    written: str = ""  # The bundle of the files that providers wrote.
    writing_run: str = ""  # An apply whose jobs may hold later ones. See fleet/folders/store.py.
    destroyed: bool = False  # Its files are kept only for what is left to resolve.
    secrets: tuple[str, ...] = ()  # Those of its variables and of its providers' settings.
    copied_secrets: tuple[str, ...] = ()  # Each that a provider has ever copied into its state.
    unfinished: bool = False  # The apply of `sources` is under way, failed or was cancelled.
    pushed_serial: int | None = None  # That of the state file, when it was last pushed.
    applied_only_to: tuple[str, ...] | None = None  # Targets, unless `sources` was applied whole.
    applied_in_part: bool = False  # No run has applied all of `sources`, as after a targeted one.
    confined: bool = False  # Its files or variables have come by token, now or earlier.

    @property
    def is_applied_whole(self) -> bool:
        """Whether the apply of its files had no targets, and succeeded."""
        return self.applied_only_to is None and not self.unfinished

    @property
    def every_secret(self) -> tuple[str, ...]:
        """The secrets that the stack remembers, whether or not its state still holds them."""
        return (*self.secrets, *self.copied_secrets)

    @property
    def output_values(self) -> dict[str, Any]:
        outputs: dict[str, Any] = exact_json.loads(self.outputs)
        return outputs


def check_stack_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a stack. Use up to 200 characters, with no slash and no "
            "control character."
        )
    return name


def read_stack_record(journal: Journal, stack: str) -> StackRecord | None:
    sealed = redis_of(journal).hget(partition_of(stack).stack_records, stack)
    return open_stack_record(journal, stack, sealed)


def count_stack_records(journal: Journal) -> int:
    pipeline = redis_of(journal).pipeline(transaction=False)
    for partition in ALL_PARTITIONS:
        pipeline.hlen(partition.stack_records)
    return int(sum(pipeline.execute()))


def all_stack_records(journal: Journal) -> Iterator[tuple[StackRecord, bool]]:
    """Yield each stack's record that opens, with whether the stack holds any state."""
    for partition in ALL_PARTITIONS:
        for page in pages(redis_of(journal).hscan_iter(partition.stack_records, count=100), 100):
            pipeline = redis_of(journal).pipeline(transaction=False)
            for name, _ in page:
                pipeline.hlen(partition.states(name.decode()))
            for (name, sealed), size in zip(page, pipeline.execute(), strict=True):
                with suppress(RecordError, WrongKeyError):
                    yield journal.keyring.open(sealed, name.decode(), StackRecord), bool(size)


def open_stack_record(journal: Journal, stack: str, sealed: bytes | None) -> StackRecord | None:
    return journal.keyring.open(sealed, stack, StackRecord) if sealed else None


def update_stack_record(
    journal: Journal, stack: str, change: Callable[[StackRecord | None], StackRecord]
) -> None:
    """Store what `change` makes of a stack's record. A run writes it with its ending instead.

    `change` is asked again if the record changed meanwhile, or if there is none and a run holds
    the stack's lock. It must then raise, rather than wait for the run.
    """
    partition = partition_of(stack)
    while True:
        old = redis_of(journal).hget(partition.stack_records, stack)
        new = journal.keyring.seal(change(open_stack_record(journal, stack, old)), stack)
        swap = {"stack": stack, "old": old or b"", "new": new, "lock": partition.lock(stack)}
        if _SWAP(redis_of(journal), partition.stack_records, swap):
            return


def stored_version(record: StackRecord | None) -> str:
    """Return a digest that changes when a stack stores other inputs, or is destroyed."""
    if record is None:
        return ""
    content = (unpack_sources(record.sources).inputs, record.destroyed)
    return hashlib.sha256(msgspec.msgpack.encode(content, order="deterministic")).hexdigest()[:32]
