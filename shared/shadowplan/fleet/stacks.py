"""The fleet's stacks as a whole: listing them, and forgetting an empty one."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.drift.schedule import WATCHED
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.store import last_runs
from shadowplan.journal.connection import Script
from shadowplan.journal.keys import BLOBS, partition_of
from shadowplan.journal.stack_files import blob_name
from shadowplan.journal.stacks import StackRecord, open_stack_record, recorded_names
from shadowplan.journal.store import Journal, pages
from shadowplan.values.globs import matches

_DELETE = Script(Path(__file__).with_name("queue") / "lua" / "delete_stack.lua")


class Stack(NamedTuple):
    """`providers` has the version of each, by source. `last_run` leaves out drift watches."""

    name: str
    instances: int
    drifted: int
    providers: dict[str, str]
    last_run: Progress | None
    blind: bool  # Its drift watch cannot read, so `drifted` may be too low.
    recorded: bool
    destroyed: bool


def list_stacks(journal: Journal, pattern: str = "*", after: str = "") -> Iterator[Stack]:
    """By name. One that was only planned, or was deleted, is none."""
    names = sorted({*journal.stacks(), *recorded_names(journal)})
    for page in pages((one for one in names if one > after and matches(one, pattern)), 200):
        yield from _described(journal, page)


def require_stack(journal: Journal, name: str) -> Stack:
    if found := next(_described(journal, [name]), None):
        return found
    near = suggestion(name, (one.name for one in list_stacks(journal)))
    advice = near or " Check its name, or apply it first."
    raise InputError(f"There is no stack {name} in this journal.{advice}")


def delete_stack(journal: Journal, name: str) -> None:
    require_stack(journal, name)
    partition = partition_of(name)
    hashes = (partition.stack_records, partition.blind, WATCHED)
    arguments = {
        "lock": partition.lock(name),
        "states": partition.states(name),
        "drift": partition.drift(name),
        "fields": [(BLOBS, blob_name(name)), *((key, name) for key in hashes)],
    }
    verdict = _DELETE(journal.redis, partition.feed, arguments)
    if verdict == b"busy":
        raise InputError(f"The stack {name} has an open run. Wait for it, or cancel it.")
    if verdict == b"holding":
        raise InputError(
            f"The stack {name} still holds instances. Destroy them, or forget them with "
            "`shadowplan state rm`."
        )


def _described(journal: Journal, names: Sequence[str]) -> Iterator[Stack]:
    pipeline = journal.redis.pipeline(transaction=False)
    for name in names:
        partition = partition_of(name)
        pipeline.hget(partition.stack_records, name).hlen(partition.states(name))
        pipeline.hlen(partition.drift(name)).hexists(partition.blind, name)
    rows = pages(pipeline.execute(), 4)
    for name, row, last in zip(names, rows, last_runs(journal.redis, names), strict=True):
        sealed, instances, drifted, blind = row
        if sealed or instances:
            record = open_stack_record(journal, name, sealed) or StackRecord()
            flags = bool(blind), record.recorded, record.destroyed and not instances
            yield Stack(name, instances, drifted, record.versions, last, *flags)
