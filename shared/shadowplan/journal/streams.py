"""An instance exactly as Redis holds it, and the writes that change its stream in place.

Each write names the head and the length that were read, and does nothing if either has changed
since. So all of them are safe beside live workers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from shadowplan.journal.connection import Redis, Script, redis_of
from shadowplan.journal.keys import instance_id, partition_of, split_instance_id
from shadowplan.journal.paging import (
    field_names,
    field_sizes,
    fits_a_page,
    key_sizes,
    pages_by_size,
    read_fields,
)
from shadowplan.journal.store import Entry, Journal, pages, read_entry
from shadowplan.records.events import InstanceState, SnapshotEvent
from shadowplan.records.fold import EMPTY, fold
from shadowplan.records.keyring import Keyring, random_bytes

Fields = dict[bytes, bytes]
RawEntry = tuple[bytes, Fields]  # A stream entry's id and its fields.

_INSTANCES_PER_TRIP = 200
_DRAFT_MS = 600_000  # How long a half-written copy of a stream outlives its writer.

_LUA = Path(__file__).with_name("lua")
_COMPACT = Script(_LUA / "instance.lua", _LUA / "compact.lua", flags="allow-oom")
_REINDEX = Script(_LUA / "instance.lua", _LUA / "reindex.lua")
_REWRITE = Script(_LUA / "instance.lua", _LUA / "rewrite.lua", flags="allow-oom")


class HistoryStart(NamedTuple):
    """The oldest state that an instance's events can be folded from."""

    state: InstanceState = EMPTY
    number: int = 0  # Of the last event that it includes.
    earliest: int = 0  # If set, the time before which the instance's state is not known.


@dataclass(frozen=True)
class Stream:
    """One instance. `head` and `state` are what the indexes said when it had `length` entries."""

    _redis: Redis
    stack: str
    address: str
    head: int
    state: bytes
    length: int
    _entries: list[RawEntry] | None  # None if the stream is too large to hold in memory.

    @property
    def instance(self) -> str:
        return instance_id(self.stack, self.address)

    def raw_entries(self) -> Iterator[RawEntry]:
        """Yield the entries in order. A large stream is read from Redis again, entry by entry."""
        if self._entries is not None:
            yield from self._entries
            return
        start = b"-"
        while found := self._redis.xrange(self._key, start, "+", count=1):
            start = b"(" + found[0][0]
            yield found.pop()

    def entries(self) -> Iterator[Entry]:
        return (read_entry(self.instance, raw) for raw in self.raw_entries())

    def outline(self) -> list[Entry]:
        """Return the entries without their events, which is small whatever the events hold."""
        return [entry._replace(sealed=b"") for entry in self.entries()]

    def folded(self, keyring: Keyring) -> InstanceState:
        """Return the state that the events give, starting from the last snapshot."""
        needed = {entry.number for entry in from_last_snapshot(self.outline())}
        state = EMPTY
        for entry in self.entries():
            if entry.number in needed and entry.kind != "look":
                state = fold(state, entry.open(keyring), entry.number)
        return state

    def start_of_history(self, keyring: Keyring) -> HistoryStart:
        """Return the oldest state from which every later change is still kept."""
        snapshot, last_change, last_before_snapshot = None, 0, 0
        for entry in self.entries():
            if entry.kind == "snapshot":
                snapshot, last_before_snapshot = entry, last_change
            elif entry.is_change:
                last_change = entry.number
        event = snapshot and snapshot.open(keyring)
        if not (snapshot and isinstance(event, SnapshotEvent)):
            return HistoryStart()
        if event.earlier is not None:
            return HistoryStart(event.earlier, event.through)
        # Before format 3, a snapshot did not say what the kept events before it had started from.
        earliest = snapshot.milliseconds if last_before_snapshot > event.through else 0
        return HistoryStart(event.state, snapshot.number, earliest)

    def is_of_one_moment(self) -> bool:
        """Whether all that has been read of it belongs to `head`. Ask after reading its entries."""
        if self._entries is not None:
            return True
        heads = partition_of(self.stack).heads(self.stack)
        return int(self._redis.hget(heads, self.address) or 0) == self.head

    def exists(self) -> bool:
        """Whether Redis has the stream, which it may have with no entry left."""
        return bool(self._redis.exists(self._key))

    def read_again(self) -> "Stream":
        (stream,) = _read(self._redis, self.stack, [self.address])
        return stream

    def drop_events(self, entries: Sequence[Entry], snapshot: Fields | None = None) -> bool:
        """Append the snapshot, if any, and drop these events. False if the instance changed."""
        change: dict[str, Any] = {"dropped": [f"{entry.number}-0" for entry in entries]}
        if snapshot:
            change["snapshot"] = _flattened(snapshot)
        return self._compact(entries, change)

    def forget(self, entries: Sequence[Entry]) -> bool:
        """Drop the instance with all its `entries`. False if it changed or its stack is busy."""
        lock = partition_of(self.stack).lock(self.stack)
        return self._compact(entries, {"forget": True, "lock": lock})

    def reindex(
        self, *, outcome_unknown: bool, state: bytes | None
    ) -> Literal["changed", "right", "mended"]:
        """Bring the indexes into line with the stream. With no `state`, the cached one stays."""
        arguments = {
            "instance": self.instance,
            "unknown": partition_of(self.stack).unknown,
            "is_unknown": outcome_unknown,
            "state": state,
        }
        verdicts: tuple[Literal["changed", "right", "mended"], ...] = "changed", "right", "mended"
        return verdicts[int(self._run(_REINDEX, arguments))]

    def rewrite(self, change: Callable[[bytes], bytes]) -> bool:
        """Replace the state and every event by what `change` makes of it, all at one moment.

        Returns False, with nothing replaced, if the instance changed meanwhile.
        """
        draft = f"{partition_of(self.stack).journal}draft:{random_bytes(8).hex()}"

        def changed_entries() -> Iterator[tuple[list[bytes], int]]:
            for entry_id, fields in self.raw_entries():
                if b"d" in fields:
                    fields = fields | {b"d": change(fields[b"d"])}
                yield [entry_id, *_flattened(fields)], entry_size(fields)

        written = 0
        # The empty page at the end is for a stream that has no entries.
        for page in chain(pages_by_size(changed_entries()), [[]]):
            arguments = {"draft": draft, "expiry": _DRAFT_MS, "written": written, "entries": page}
            written += len(page)
            if written == self.length:
                return bool(self._run(_REWRITE, arguments | {"state": change(self.state)}))
            if not self._run(_REWRITE, arguments):
                break
        self._redis.unlink(draft)
        return False

    @property
    def _key(self) -> str:
        return partition_of(self.stack).events(self.stack, self.address)

    def _compact(self, dropped: Sequence[Entry], change: dict[str, Any]) -> bool:
        horizon = max((entry.milliseconds for entry in dropped if entry.is_change), default=0)
        noting = {"horizons": partition_of(self.stack).horizons, "stack": self.stack}
        return bool(self._run(_COMPACT, change | noting | {"horizon": str(horizon)}))

    def _run(self, script: Script, arguments: dict[str, Any]) -> Any:
        partition = partition_of(self.stack)
        instance = {
            "events": self._key,
            "heads": partition.heads(self.stack),
            "states": partition.states(self.stack),
            "address": self.address,
            "head": self.head,
            "length": self.length,
        }
        return script(self._redis, self._key, instance | arguments)


def read_streams(journal: Journal, stack: str, addresses: Iterable[str]) -> Iterator[Stream]:
    """Yield these instances of a stack, holding only a few megabytes of them at a time."""
    return _read(redis_of(journal), stack, addresses)


def read_sealed_states(journal: Journal, stack: str) -> Iterator[tuple[str, bytes]]:
    """Yield a stack's addresses with their states, holding only a few megabytes at a time."""
    key = partition_of(stack).states(stack)
    return read_fields(redis_of(journal), key, field_names(redis_of(journal), key))


def read_chosen_states(
    journal: Journal, chosen: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str, bytes]]:
    """Yield the stack, address and sealed state of the chosen instances of many stacks, in order.

    Small stacks share a round trip, and a large one is read a few megabytes at a time.
    """
    redis = redis_of(journal)
    hashes = {stack: partition_of(stack).states(stack) for stack in chosen}
    sizes = dict(zip(hashes, key_sizes(redis, list(hashes.values())), strict=True))
    for stacks in pages_by_size(sizes.items()):
        if not fits_a_page(sizes[first := stacks[0]]):
            for address, sealed in read_fields(redis, hashes[first], chosen[first]):
                yield first, address, sealed
            continue
        pipeline = redis.pipeline(transaction=False)
        for stack in stacks:
            pipeline.hmget(hashes[stack], chosen[stack])
        for stack, states in zip(stacks, pipeline.execute(), strict=True):
            for address, sealed in zip(chosen[stack], states, strict=True):
                if sealed:
                    yield stack, address, sealed


def find_streams(journal: Journal) -> dict[str, set[str]]:
    """Return the addresses that have a stream, by stack, without trusting any index."""
    found: dict[str, set[str]] = {}
    for key in redis_of(journal).scan_iter("sp:journal:{*}:events:*", count=2000, _type="stream"):
        stack, address = split_instance_id(key.decode().partition(":events:")[2])
        found.setdefault(stack, set()).add(address)
    return found


def mend_serial(journal: Journal, stack: str) -> None:
    """Give a stack that has lost its serial one that is no lower than the lost one."""
    partition = partition_of(stack)
    # A stack has had at most as many changes as events.
    events = sum(map(int, redis_of(journal).hvals(partition.heads(stack))))
    redis_of(journal).hsetnx(partition.serials, stack, events)


def unlist_unknown(journal: Journal, instance: str) -> bool:
    """Take an instance off the list of unknown outcomes, and return whether it was on it."""
    stack, _ = split_instance_id(instance)
    return bool(redis_of(journal).srem(partition_of(stack).unknown, instance))


def from_last_snapshot(entries: list[Entry]) -> list[Entry]:
    """Return the entries that state is folded from."""
    for place in reversed(range(len(entries))):
        if entries[place].kind == "snapshot":
            return entries[place:]
    return entries


def entry_size(fields: Fields) -> int:
    return sum(map(len, fields.values()))


def _flattened(fields: Fields) -> list[bytes]:
    return [part for pair in fields.items() for part in pair]


def _read(redis: Redis, stack: str, addresses: Iterable[str]) -> Iterator[Stream]:
    partition = partition_of(stack)
    for batch in pages(addresses, _INSTANCES_PER_TRIP):
        streams = key_sizes(redis, [partition.events(stack, address) for address in batch])
        states = field_sizes(redis, partition.states(stack), batch)
        sizes = {
            address: stream + state
            for address, stream, state in zip(batch, streams, states, strict=True)
        }
        large = {address for address, size in sizes.items() if not fits_a_page(size)}
        for page in pages_by_size(sizes.items()):
            yield from _read_page(redis, stack, page, large)


def _read_page(redis: Redis, stack: str, page: list[str], large: set[str]) -> Iterator[Stream]:
    partition = partition_of(stack)
    # Redis 7.0 refuses MULTI when it is full. A head that has not moved proves as much.
    while page:
        pipeline = redis.pipeline(transaction=False)
        pipeline.hmget(partition.heads(stack), page).hmget(partition.states(stack), page)
        for address in page:
            read = pipeline.xlen if address in large else pipeline.xrange
            read(partition.events(stack, address))
        heads, states, *replies, after = pipeline.hmget(partition.heads(stack), page).execute()
        rows, page = zip(page, heads, states, replies, after, strict=True), []
        for address, head, state, reply, head_after in rows:
            if head != head_after:
                page.append(address)
            elif address in large:
                yield Stream(redis, stack, address, int(head or 0), state or b"", reply, None)
            else:
                yield Stream(redis, stack, address, int(head or 0), state or b"", len(reply), reply)
