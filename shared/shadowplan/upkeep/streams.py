"""An instance exactly as Redis holds it, and the scripts that rewrite one."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from shadowplan.journal.connection import Redis, Script
from shadowplan.journal.keys import instance_id, partition_of
from shadowplan.journal.store import Entry, pages, read_entry
from shadowplan.records.events import InstanceState
from shadowplan.records.fold import EMPTY, fold
from shadowplan.records.keyring import Keyring

_INSTANCES_PER_TRIP = 50

Fields = dict[bytes, bytes]


class Stream(NamedTuple):
    """`head` and `state` are the indexes' view, read at the same moment as the entries."""

    stack: str
    address: str
    head: int
    state: bytes
    raw: list[tuple[bytes, Fields]]

    @property
    def instance(self) -> str:
        return instance_id(self.stack, self.address)

    @property
    def key(self) -> str:
        return partition_of(self.stack).events(self.stack, self.address)

    def entries(self) -> list[Entry]:
        return [read_entry(self.instance, one) for one in self.raw]

    def folded(self, keyring: Keyring) -> InstanceState:
        state = EMPTY
        for entry in from_last_snapshot(self.entries()):
            if entry.kind != "look":
                state = fold(state, entry.open(keyring), entry.number)
        return state

    def arguments(self) -> dict[str, Any]:
        """What lua/instance.lua needs, to tell whether the instance has changed since."""
        partition = partition_of(self.stack)
        return {
            "events": self.key,
            "heads": partition.heads(self.stack),
            "states": partition.states(self.stack),
            "address": self.address,
            "head": self.head,
            "length": len(self.raw),
        }


def read_streams(redis: Redis, stack: str, addresses: Iterable[str]) -> Iterator[Stream]:
    partition = partition_of(stack)
    for page in pages(addresses, _INSTANCES_PER_TRIP):
        # Redis 7.0 refuses MULTI when it is full. A head that has not moved proves as much.
        while page:
            pipeline = redis.pipeline(transaction=False)
            pipeline.hmget(partition.heads(stack), page).hmget(partition.states(stack), page)
            for address in page:
                pipeline.xrange(partition.events(stack, address))
            heads, states, *streams, after = pipeline.hmget(partition.heads(stack), page).execute()
            read, page = zip(page, heads, states, streams, after, strict=True), []
            for address, head, state, raw, head_after in read:
                if head == head_after:
                    yield Stream(stack, address, int(head or 0), state or b"", raw)
                else:
                    page.append(address)


def from_last_snapshot(entries: list[Entry]) -> list[Entry]:
    """The entries that state is folded from."""
    starts = [place for place, entry in enumerate(entries) if entry.kind == "snapshot"]
    return entries[starts[-1] if starts else 0 :]


def upkeep_script(*names: str, flags: str = "") -> Script:
    folder = Path(__file__).with_name("lua")
    return Script(*(folder / f"{name}.lua" for name in names), flags=flags)
