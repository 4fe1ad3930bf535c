"""Which instances have drifted, which watches are blind, and when each stack was last watched.

This is kept beside state and never in it. Like an alert, it holds names and times and no value.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.keys import ALL_PARTITIONS, FLEET, Partition, partition_of
from shadowplan.journal.store import Journal, pages
from shadowplan.lifecycle.jobs import Stored

WATCHED = f"{FLEET}watched"  # Stack -> "TIME RUN" of its last refresh.

_SCHEDULER = f"{FLEET}scheduler"  # Exists while one is alive.
_SCHEDULER_SECONDS = 30
_SWAP = Script(Path(__file__).with_name("swap.lua"))


class Drift(Stored, frozen=True, kw_only=True):
    since: int = 0  # Milliseconds, by Redis's clock.
    gone: bool = False
    attributes: tuple[str, ...] = ()
    # The action and the paths that it adds to the instance's own plan. None if it is gone, or if
    # only other instances' plans change.
    effects: tuple[str, ...] = ()
    version: int = 0  # Of the state that it differs from. A later one has taken the drift in.

    @property
    def is_referred(self) -> bool:
        return not self.gone and not self.effects


class Blindness(Stored, frozen=True, kw_only=True):
    since: int
    run: str  # The first watch that failed. It is kept, with its errors.
    unread: int = 0  # How many objects the last one could not read; 0 if it did not get that far.


class Swap(NamedTuple):
    """A change to one field, with its alert. Neither is made unless the field holds `old`."""

    field: str
    old: Stored | None
    new: Stored | None
    alert: Alert | None = None


def read_drift(journal: Journal, stack: str) -> dict[str, Drift]:
    """Return how the stack's instances have drifted, by address."""
    found = redis_of(journal).hscan_iter(partition_of(stack).drift(stack), count=1000)
    return {address.decode(): decode_drift(packed) for address, packed in found}


def decode_drift(packed: bytes) -> Drift:
    return msgspec.msgpack.decode(packed, type=Drift)


def swap_drift(journal: Journal, stack: str, swaps: Iterable[Swap]) -> None:
    partition = partition_of(stack)
    _swap(journal, partition, partition.drift(stack), swaps)


def forget_drift(journal: Journal, stack: str, addresses: Iterable[str]) -> None:
    for page in pages(addresses):
        redis_of(journal).hdel(partition_of(stack).drift(stack), *page)


def blind_watches(journal: Journal) -> dict[str, Blindness]:
    """Return the watches that cannot read, by stack."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    for partition in ALL_PARTITIONS:
        pipeline.hgetall(partition.blind)
    found = (pair for page in pipeline.execute() for pair in page.items())
    return {stack.decode(): decode_blindness(packed) for stack, packed in found}


def read_blindness(journal: Journal, stack: str) -> Blindness | None:
    packed = redis_of(journal).hget(partition_of(stack).blind, stack)
    return decode_blindness(packed) if packed else None


def decode_blindness(packed: bytes) -> Blindness:
    return msgspec.msgpack.decode(packed, type=Blindness)


def swap_blindness(journal: Journal, swap: Swap) -> None:
    partition = partition_of(swap.field)
    _swap(journal, partition, partition.blind, [swap])


def _swap(journal: Journal, partition: Partition, key: str, swaps: Iterable[Swap]) -> None:
    for page in pages(swap for swap in swaps if swap.old != swap.new):
        changes = []
        for field, old, new, alert in page:
            change = {"field": field, "old": _packed(old), "new": _packed(new)}
            if alert:
                change |= {"alert": _packed(alert), "run": partition.run(alert.run)}
            changes.append(change)
        _SWAP(redis_of(journal), key, {"changes": changes, "alerts": partition.alerts})


def _packed(record: Stored | None) -> bytes:
    return b"" if record is None else msgspec.msgpack.encode(record)


class Drifted(msgspec.Struct, frozen=True):
    """An instance that has drifted. `since` is in milliseconds since the epoch."""

    address: str
    since: int
    gone: bool
    attributes: tuple[str, ...]


def drift_of(journal: Journal, stack: str) -> list[Drifted]:
    """Return the stack's drifted instances, in the order of their addresses."""
    found = [
        Drifted(address, drift.since, drift.gone, drift.attributes)
        for address, drift in read_drift(journal, stack).items()
    ]
    return sorted(found, key=lambda drifted: parse_address(drifted.address).order)


class LastWatch(NamedTuple):
    seconds: float  # Since the epoch.
    run: str  # Empty if there was nothing to refresh.


def begin_round(journal: Journal) -> tuple[float, dict[str, LastWatch | None]]:
    """Say that a scheduler is alive. Returns the time, and every stack with its last watch."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    pipeline.set(_SCHEDULER, 1, ex=_SCHEDULER_SECONDS).time().hgetall(WATCHED)
    for partition in ALL_PARTITIONS:
        pipeline.hkeys(partition.stack_records)
    _, (seconds, micros), watched, *partitions = pipeline.execute()
    stacks: dict[str, LastWatch | None] = {}
    for names in partitions:
        for name in names:
            then, _, run = watched.get(name, b"").decode().partition(" ")
            stacks[name.decode()] = LastWatch(float(then), run) if then else None
    return seconds + micros / 1e6, stacks


def note_watch(
    journal: Journal, stack: str, watch: LastWatch, *, only_if_first: bool = False
) -> None:
    redis = redis_of(journal)
    write = redis.hsetnx if only_if_first else redis.hset
    write(WATCHED, stack, f"{watch.seconds} {watch.run}")


def has_scheduler(journal: Journal) -> bool:
    return bool(redis_of(journal).exists(_SCHEDULER))
