"""The fleet's stacks as a whole: listing them, and forgetting an empty one."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import msgspec

from shadowplan.errors import InputError
from shadowplan.fleet.drift.store import WATCHED, blind_watches
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.store import last_runs
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.keys import ALL_PARTITIONS, BLOBS, LINKS, files_blob, partition_of
from shadowplan.journal.stacks import StackRecord, open_stack_record
from shadowplan.journal.store import Journal, pages
from shadowplan.values.globs import matches

_DELETE = Script(Path(__file__).with_name("queue") / "lua" / "delete_stack.lua")


class Stack(msgspec.Struct, frozen=True):
    """A summary of one stack.

    `providers` has the version of each, by source. `last_run` leaves out drift watches.
    """

    name: str
    instances: int
    drifted: int
    providers: dict[str, str]
    last_run: Progress | None
    blind: bool  # Its drift watch cannot read, so `drifted` may be too low.
    recorded: bool
    destroyed: bool
    reads: tuple[str, ...] = ()  # The stacks that it reads.
    behind: tuple[str, ...] = ()  # Those of them whose outputs it has yet to apply.


class Trouble(NamedTuple):
    """What is wrong with a stack. `failed` and `blind` are the ids of runs."""

    failed: str = ""
    drifted: int = 0
    blind: str = ""
    behind: bool = False  # It depends on the links that a caller sees, so the service sets it.


def troubles(journal: Journal, names: Sequence[str]) -> dict[str, Trouble]:
    """Return the trouble of each of these stacks that has any. Nothing is decrypted."""
    pipeline, blind = redis_of(journal).pipeline(transaction=False), blind_watches(journal)
    for name in names:
        pipeline.hget(partition_of(name).failing, name).hlen(partition_of(name).drift(name))
    found = {
        name: Trouble((failed or b"").decode(), drifted, blind[name].run if name in blind else "")
        for name, (failed, drifted) in zip(names, pages(pipeline.execute(), 2), strict=True)
    }
    return {name: trouble for name, trouble in found.items() if any(trouble)}


def is_standing_failure(journal: Journal, run: Progress) -> bool:
    """Return whether the run has failed its stack, and no later run has made up for that."""
    if run.status == "succeeded":
        return False
    return bool(
        redis_of(journal).hget(partition_of(run.stack).failing, run.stack) == run.id.encode()
    )


def known_names(journal: Journal) -> list[str]:
    """List the stacks' names, even of one whose first apply failed before it stored anything."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    for partition in ALL_PARTITIONS:
        pipeline.hkeys(partition.stack_records).hkeys(partition.failing)
    names = {name.decode() for page in pipeline.execute() for name in page}
    others = sorted(set(journal.stacks()) - names)
    return sorted(names.union(compress(others, journal.sizes(others))))


def list_stacks(journal: Journal, pattern: str = "*", after: str = "") -> Iterator[Stack]:
    """Yield stacks in order of name, except those that were only planned or were deleted."""
    names = known_names(journal)
    for page in pages((name for name in names if name > after and matches(name, pattern)), 200):
        yield from described_stacks(journal, page)


def delete_stack(journal: Journal, name: str) -> None:
    partition = partition_of(name)
    hashes = (LINKS, partition.stack_records, partition.blind, partition.failing, WATCHED)
    arguments = {
        "lock": partition.lock(name),
        "states": partition.states(name),
        "stack": name,
        "deleted": partition.deleted,
        "idempotency": f"{partition.runs}idempotency",
        "runs_of": partition.runs_of(name),
        "run_prefix": partition.run(""),
        "keys": [partition.drift(name), partition.unchanged(name), partition.versions(name)],
        "fields": [(BLOBS, files_blob(name)), *((key, name) for key in hashes)],
    }
    verdict = _DELETE(redis_of(journal), partition.feed, arguments)
    if verdict == b"busy":
        raise InputError(f"The stack {name} has an open run. Wait for it, or cancel it.")
    if verdict == b"holding":
        raise InputError(
            f"The stack {name} still holds instances. Destroy them, or forget them with "
            "`shadowplan state rm`."
        )


def described_stacks(journal: Journal, names: Sequence[str]) -> Iterator[Stack]:
    """Yield those of these stacks that exist."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    for name in names:
        partition = partition_of(name)
        pipeline.hget(partition.stack_records, name).hlen(partition.states(name))
        pipeline.hlen(partition.drift(name)).hexists(partition.blind, name)
        pipeline.hexists(partition.failing, name)
    rows = pages(pipeline.execute(), 5)
    for name, row, last in zip(names, rows, last_runs(journal, names), strict=True):
        sealed, instances, drifted, blind, failing = row
        if sealed or instances or failing:
            record = open_stack_record(journal, name, sealed) or StackRecord()
            flags = bool(blind), record.recorded, record.destroyed and not instances
            yield Stack(name, instances, drifted, record.versions, last, *flags)
