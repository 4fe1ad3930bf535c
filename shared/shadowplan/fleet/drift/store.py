"""Which instances have drifted, and which watches are blind.

This is kept beside state and never in it. Like an alert, it holds names and times and no value.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import Redis, Script
from shadowplan.journal.keys import ALL_PARTITIONS, Partition, partition_of
from shadowplan.journal.store import pages
from shadowplan.lifecycle.jobs import Stored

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
    field: str
    old: Stored | None
    new: Stored | None
    alert: Alert | None = None


def read_drift(redis: Redis, stack: str) -> dict[str, Drift]:
    """By address."""
    found = redis.hscan_iter(partition_of(stack).drift(stack), count=1000)
    return {address.decode(): decode_drift(packed) for address, packed in found}


def decode_drift(packed: bytes) -> Drift:
    return msgspec.msgpack.decode(packed, type=Drift)


def swap_drift(redis: Redis, stack: str, swaps: Iterable[Swap]) -> None:
    partition = partition_of(stack)
    _swap(redis, partition, partition.drift(stack), swaps)


def forget_drift(redis: Redis, stack: str, addresses: Iterable[str]) -> None:
    for page in pages(addresses):
        redis.hdel(partition_of(stack).drift(stack), *page)


def blind_watches(redis: Redis) -> dict[str, Blindness]:
    """By stack."""
    pipeline = redis.pipeline(transaction=False)
    for partition in ALL_PARTITIONS:
        pipeline.hgetall(partition.blind)
    found = (pair for page in pipeline.execute() for pair in page.items())
    return {stack.decode(): decode_blindness(packed) for stack, packed in found}


def read_blindness(redis: Redis, stack: str) -> Blindness | None:
    packed = redis.hget(partition_of(stack).blind, stack)
    return decode_blindness(packed) if packed else None


def decode_blindness(packed: bytes) -> Blindness:
    return msgspec.msgpack.decode(packed, type=Blindness)


def swap_blindness(redis: Redis, swap: Swap) -> None:
    partition = partition_of(swap.field)
    _swap(redis, partition, partition.blind, [swap])


def _swap(redis: Redis, partition: Partition, key: str, swaps: Iterable[Swap]) -> None:
    for page in pages(one for one in swaps if one.old != one.new):
        changes = [
            {"field": field, "old": _packed(old), "new": _packed(new)}
            | ({"alert": _packed(alert), "run": partition.run(alert.run)} if alert else {})
            for field, old, new, alert in page
        ]
        _SWAP(redis, key, {"changes": changes, "alerts": partition.alerts})


def _packed(record: Stored | None) -> bytes:
    return b"" if record is None else msgspec.msgpack.encode(record)


class Drifted(msgspec.Struct, frozen=True):
    """`since` is in milliseconds since the epoch."""

    address: str
    since: int
    gone: bool
    attributes: tuple[str, ...]


def drift_of(redis: Redis, stack: str) -> list[Drifted]:
    ordered = sorted(
        read_drift(redis, stack).items(), key=lambda pair: parse_address(pair[0]).order
    )
    return [Drifted(address, one.since, one.gone, one.attributes) for address, one in ordered]
