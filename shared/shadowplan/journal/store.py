"""Reading and appending to instances' journals.

An append is atomic and idempotent. It names the head that its new state was folded from, and is
refused if another append came first; an event that has already landed is recognised by its id.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from redis.exceptions import NoPermissionError

from shadowplan.errors import InfrastructureError, RecordError, WrongKeyError
from shadowplan.journal import keys
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import (
    SOCKET_TIMEOUT_SECONDS,
    Redis,
    RedisHolder,
    connect,
    redis_of,
)
from shadowplan.journal.durability import Durability, guarded
from shadowplan.journal.identity import Identity
from shadowplan.journal.keys import Partition, instance_id, partition_of
from shadowplan.journal.large_values import LargeValues
from shadowplan.journal.server import is_full, now_milliseconds
from shadowplan.lifecycle.jobs import Stored
from shadowplan.records.events import (
    RUNS,
    AnyEvent,
    InstanceState,
    JobEvent,
    ProviderSetup,
    RunEvent,
)
from shadowplan.records.fold import EMPTY, fold
from shadowplan.records.keyring import Keyring, random_bytes
from shadowplan.values.globs import matches
from shadowplan.values.schema import Schema

APPEND_LUA = Path(__file__).with_name("lua") / "append.lua"
_APPEND = guarded(APPEND_LUA, APPEND_LUA.with_name("append_only.lua"))
_PAGE = 1000
_INSTANCES_PER_TRIP = 200
_ENTRIES_PER_INSTANCE = 50
# Stands among the key ids, which every process reads first, while state is incomplete.
RESTORING = "restoring"

T = TypeVar("T")


class Head(NamedTuple):
    """An instance's state, and the number of the last event folded into it."""

    number: int = 0
    state: InstanceState = EMPTY


class Append(Stored, frozen=True, kw_only=True):
    """An event on its way in. `since` is any head from before the first attempt to append it."""

    stack: str
    address: str
    event: AnyEvent
    alert: Alert | None = None
    since: int = 0
    id: str = msgspec.field(default_factory=lambda: random_bytes(8).hex())


class Entry(NamedTuple):
    """A stream entry, still sealed. `kind` is the event's name, or "look" for a job that had no
    effect on state, so that retention needs no key."""

    instance: str
    number: int
    milliseconds: int
    kind: str
    sealed: bytes

    @property
    def job_id(self) -> str:
        return f"{self.instance}@{self.number}"

    @property
    def is_change(self) -> bool:
        """Whether the event may change state. A snapshot only repeats what others did."""
        return self.kind not in ("look", "snapshot")

    def open(self, keyring: Keyring) -> AnyEvent:
        return keyring.open(self.sealed, self.instance, AnyEvent)


class Journal(RedisHolder):
    """The instances of all stacks in one Redis, with the keys that open them."""

    def __init__(self, redis: Redis, keyring: Keyring) -> None:
        keyring.require_main()
        super().__init__(redis)
        self.identity = Identity(redis)
        self.durability = Durability(redis, self.identity)
        self.keyring = keyring.citing(LargeValues(redis, self.durability, keyring))
        self._blobs: dict[str, Any] = {}

    @classmethod
    def connect(
        cls, url: str, keyring: Keyring, timeout: float = SOCKET_TIMEOUT_SECONDS
    ) -> "Journal":
        """Return the journal at a URL. Nothing is sent until it is first used."""
        return cls(connect(url, timeout=timeout), keyring)

    @classmethod
    def beside(cls, holder: RedisHolder, keyring: Keyring) -> "Journal":
        """Return the journal in the Redis that something else is already connected to."""
        return cls(redis_of(holder), keyring)

    def check_key(self, *, writing: bool) -> None:
        """Refuse another journal's key at once, so that it never looks like an empty state."""
        self.identity.require_whole()
        used = self.key_ids()
        if RESTORING in used:
            raise InfrastructureError(
                "A restore into this journal has not finished. Wait for it, or run "
                "`shadowplan restore` again."
            )
        if used and used.isdisjoint(self.keyring.ids):
            raise WrongKeyError(
                f"This journal was written with key {', '.join(sorted(used))}, and SHADOWPLAN_KEY "
                f"holds {', '.join(self.keyring.ids)}. Set it to the journal's key; to rotate, "
                "give both, the new one first, separated by a comma."
            )
        if writing and self.keyring.ids[0] not in used:
            self._redis.sadd(keys.KEY_IDS, self.keyring.ids[0])

    @cached_property
    def is_shadow_user(self) -> bool:
        """Whether this Redis user is named "shadow", or is shut out of runs as that one is."""
        if self._redis.get_connection_kwargs().get("username") == "shadow":
            return True
        try:
            self._redis.hget(keys.ALL_PARTITIONS[0].stack_records, "")
        except NoPermissionError:
            return True
        return False

    def key_ids(self) -> set[str]:
        """Return the ids of the keys that have written here."""
        return {key_id.decode() for key_id in self._redis.smembers(keys.KEY_IDS)}

    def forget_other_keys(self) -> None:
        """Strike all but the first key off the list of those that records may be sealed with."""
        for key_id in self.key_ids() - {self.keyring.ids[0]}:
            self._redis.srem(keys.KEY_IDS, key_id)

    def now(self) -> int:
        """Return the time in milliseconds by Redis's clock, which the whole fleet shares."""
        return now_milliseconds(self._redis)

    def is_full(self) -> bool:
        """Whether Redis is at its memory limit, or close enough to refuse some writes."""
        return is_full(self._redis)

    def stacks(self, pattern: str = "*") -> list[str]:
        """List the stacks that match and have ever had an event, in order."""
        found = self._from_each_partition("hkeys", "serials")
        return [name for name in found if matches(name, pattern)]

    def outcome_unknown(self) -> list[str]:
        """List the ids of the instances whose create was sent and never answered."""
        return self._from_each_partition("smembers", "unknown")

    def serial(self, stack: str) -> int:
        """Return how many times the stack's objects have changed."""
        return int(self._redis.hget(partition_of(stack).serials, stack) or 0)

    def addresses(self, stack: str) -> list[str]:
        """List every instance that has events, also those that were only planned or are gone."""
        return [address for address, _ in self._scan(partition_of(stack).heads(stack))]

    def states(self, stack: str) -> Iterator[tuple[str, InstanceState]]:
        for address, sealed in self.sealed_states(stack):
            yield address, self.open_state(stack, address, sealed)

    def has_state(self, stack: str) -> bool:
        return bool(self._redis.hlen(partition_of(stack).states(stack)))

    def sealed_states(self, stack: str) -> Iterator[tuple[str, bytes]]:
        return self._scan(partition_of(stack).states(stack))

    def open_state(self, stack: str, address: str, sealed: bytes | None) -> InstanceState:
        if not sealed:
            return EMPTY
        return self.keyring.open(sealed, instance_id(stack, address), InstanceState)

    def head(self, stack: str, address: str) -> Head:
        return self.heads(stack, [address])[0]

    def heads(self, stack: str, addresses: Sequence[str]) -> list[Head]:
        partition = partition_of(stack)
        found: list[Head] = []
        for page in pages(addresses):
            # Heads are read first: a state newer than its head only makes the append conflict.
            pipeline = self._redis.pipeline(transaction=False)
            pipeline.hmget(partition.heads(stack), page).hmget(partition.states(stack), page)
            found += [
                Head(int(number or 0), self.open_state(stack, address, sealed))
                for address, number, sealed in zip(page, *pipeline.execute(), strict=True)
            ]
        return found

    def names(self, stacks: Sequence[str], *, gone_too: bool) -> list[list[str]]:
        """List each stack's addresses: those with state, or with `gone_too` all with events."""
        pipeline = self._redis.pipeline(transaction=False)
        for stack in stacks:
            partition = partition_of(stack)
            pipeline.hkeys(partition.heads(stack) if gone_too else partition.states(stack))
        found = []
        for fields in pipeline.execute():
            addresses = (field.decode() for field in fields)
            found.append([address for address in addresses if address != RUNS])
        return found

    def sizes(self, stacks: Sequence[str]) -> list[int]:
        """Return how many instances each stack has in state."""
        pipeline = self._redis.pipeline(transaction=False)
        for stack in stacks:
            pipeline.hlen(partition_of(stack).states(stack))
        return list(pipeline.execute())

    def sealed_heads(self, instances: Sequence[str]) -> list[tuple[int, bytes | None]]:
        """Return each instance's last event number and its sealed state."""
        pipeline = self._redis.pipeline(transaction=False)
        for stack, address in map(keys.split_instance_id, instances):
            pipeline.hget(partition_of(stack).heads(stack), address)
            pipeline.hget(partition_of(stack).states(stack), address)
        return [(int(number or 0), sealed) for number, sealed in pages(pipeline.execute(), 2)]

    def entries_from(self, stack: str, starts: Mapping[str, int], count: int) -> list[list[Entry]]:
        """Return, for each address, up to `count` entries from its number on."""
        pipeline = self._redis.pipeline(transaction=False)
        for address, start in starts.items():
            pipeline.xrange(partition_of(stack).events(stack, address), start, "+", count)
        return [
            [read_entry(instance_id(stack, address), raw) for raw in found]
            for address, found in zip(starts, pipeline.execute(), strict=True)
        ]

    def entries_after(self, stack: str, seen: Mapping[str, int]) -> Iterator[Entry]:
        """Yield the stack's events that follow the numbers in `seen`, which is by instance id."""
        behind = {}
        for address, head in self._scan(partition_of(stack).heads(stack)):
            last_seen = seen.get(instance_id(stack, address), 0)
            if int(head) > last_seen:
                behind[address] = last_seen + 1
        for page in pages(sorted(behind.items()), _INSTANCES_PER_TRIP):
            yield from self.entries_onwards(stack, dict(page))

    def entries_onwards(self, stack: str, starts: Mapping[str, int]) -> Iterator[Entry]:
        """Yield every entry of each address from its number on, a few of each in one round trip."""
        while starts:
            found = self.entries_from(stack, starts, _ENTRIES_PER_INSTANCE)
            unfinished = {}
            for address, entries in zip(starts, found, strict=True):
                yield from entries
                if len(entries) == _ENTRIES_PER_INSTANCE:
                    unfinished[address] = entries[-1].number + 1
            starts = unfinished

    def sealed_files(self, stack: str) -> bytes | None:
        sealed: bytes | None = self._redis.hget(keys.BLOBS, keys.files_blob(stack))
        return sealed

    def head_numbers(self, stack: str, addresses: Sequence[str]) -> list[int]:
        """Return the number of each instance's last event, or 0 if it has none."""
        key = partition_of(stack).heads(stack)
        numbers: list[int] = []
        for page in pages(addresses):
            numbers += [int(number or 0) for number in self._redis.hmget(key, page)]
        return numbers

    def history(self, stack: str, address: str) -> Iterator[Entry]:
        """Yield an instance's entries, the oldest first."""
        key, after = partition_of(stack).events(stack, address), 0
        while page := self._redis.xrange(key, after + 1, "+", _PAGE):
            entries = [read_entry(instance_id(stack, address), raw) for raw in page]
            yield from entries
            after = entries[-1].number

    def latest(self, stack: str, address: str, count: int) -> list[Entry]:
        """Return an instance's last entries, the newest first."""
        page = self._redis.xrevrange(partition_of(stack).events(stack, address), count=count)
        return [read_entry(instance_id(stack, address), raw) for raw in page]

    def entries(self, wanted: Sequence[tuple[str, int]]) -> list[Entry | None]:
        """Return entries by instance id and number, with None for each that is gone."""
        pipeline = self._redis.pipeline(transaction=False)
        for instance, number in wanted:
            stack, address = keys.split_instance_id(instance)
            pipeline.xrange(partition_of(stack).events(stack, address), number, number)
        return [
            read_entry(instance, found[0]) if found else None
            for (instance, _), found in zip(wanted, pipeline.execute(), strict=True)
        ]

    def append(self, appends: Sequence[Append]) -> None:
        """Append events of one stack, all or none. An instance's events keep their order."""
        if not appends:
            return
        stack = appends[0].stack
        while not self._try(stack, self.prepare_all(stack, appends)):
            pass

    def append_after(self, head: Head, append: Append) -> bool:
        """Append only if nothing has followed `head`. True also if the event had landed before."""
        return self._try(append.stack, [self.prepare(append, head)[0]])

    def _try(self, stack: str, prepared: list[dict[str, Any]]) -> bool:
        partition = partition_of(stack)
        arguments = {**script_keys(partition), "appends": prepared}
        return bool(self.durability.run(_APPEND, partition.feed, arguments) != b"conflict")

    def prepare_all(self, stack: str, appends: Sequence[Append]) -> list[dict[str, Any]]:
        """Seal events against the present heads, and return their arguments for append.lua."""
        addresses = list({append.address: None for append in appends})
        heads = dict(zip(addresses, self.heads(stack, addresses), strict=True))
        prepared, seen = [], set()
        for append in appends:
            arguments, heads[append.address] = self.prepare(append, heads[append.address])
            prepared.append(arguments | {"follows": append.address in seen})
            seen.add(append.address)
        return prepared

    def prepare(self, append: Append, head: Head) -> tuple[dict[str, Any], Head]:
        """Seal an event. Returns the arguments of append.lua, and the head that they lead to."""
        place, event, before = instance_id(append.stack, append.address), append.event, head.state
        after = fold(before, event, head.number + 1)
        is_job = isinstance(event, JobEvent | RunEvent)
        # A late answer may be delivered again, and an alert sends a person to its event.
        notable = after != before or append.alert or getattr(event, "late", False)
        look = is_job and not notable
        arguments: dict[str, Any] = {
            "stack": append.stack,
            "address": append.address,
            "id": append.id,
            "since": append.since,
            "head": head.number,
            "kind": "look" if look else event.__struct_config__.tag,
            "event": self.keyring.seal(
                event,
                place,
                cite=look and isinstance(event, JobEvent),
                compress=isinstance(event, RunEvent) or None,
            ),
            "announce": is_job,
        }
        if after != before:
            arguments["state"] = self.seal_state(place, after)
            arguments["changed"] = after.objects != before.objects
        if after.outcome_unknown != before.outcome_unknown:
            arguments["unknown"] = after.outcome_unknown
        if append.alert:
            arguments["alert"] = msgspec.msgpack.encode(append.alert)
        return arguments, Head(head.number + 1, after)

    def seal_state(self, instance: str, state: InstanceState) -> bytes:
        return b"" if state.is_empty else self.keyring.seal(state, instance)

    def put_schema(self, schema: Schema) -> str:
        """Store a schema and return its digest."""
        return self._put_blob(schema.digest, schema)

    def put_provider_setup(self, setup: ProviderSetup) -> str:
        """Store a setup and return its digest. Its calls must carry no timing, or that varies."""
        encoded = msgspec.msgpack.encode(setup, order="deterministic")
        return self._put_blob(hashlib.sha256(encoded).hexdigest()[:24], setup)

    def schema(self, digest: str) -> Schema:
        return self._blob(digest, Schema)

    def provider_setup(self, digest: str) -> ProviderSetup:
        return self._blob(digest, ProviderSetup)

    def remembers(self, digest: str) -> bool:
        """Whether this process has stored or read the blob since it last forgot them."""
        return digest in self._blobs

    def forget_blobs(self) -> None:
        """Store each blob again when it is next used, since Redis may have lost its last writes."""
        self._blobs = {}

    def _put_blob(self, digest: str, blob: object) -> str:
        if digest not in self._blobs:
            self.durability.put_blob(digest, self.keyring.seal(blob, digest))
            self._blobs[digest] = blob
        return digest

    def _blob(self, digest: str, type_: type[T]) -> T:
        blob: T | None = self._blobs.get(digest)
        if blob is None:
            sealed = self._redis.hget(keys.BLOBS, digest)
            if sealed is None:
                raise RecordError(f"The journal lacks {digest}, which a record cites. Restore it.")
            blob = self._blobs[digest] = self.keyring.open(sealed, digest, type_)
        return blob

    def _scan(self, key: str) -> Iterator[tuple[str, bytes]]:
        seen = set()  # HSCAN may repeat a field.
        for field, value in self._redis.hscan_iter(key, count=_PAGE):
            if field not in seen:
                seen.add(field)
                yield field.decode(), value

    def _from_each_partition(self, command: str, key: str) -> list[str]:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in keys.ALL_PARTITIONS:
            getattr(pipeline, command)(getattr(partition, key))
        return sorted(name.decode() for names in pipeline.execute() for name in names)


def script_keys(partition: Partition) -> dict[str, Any]:
    return {"journal": partition.journal, "feed": partition.feed, "alerts": partition.alerts}


def read_entry(instance: str, raw: tuple[bytes, dict[bytes, bytes]]) -> Entry:
    entry_id, fields = raw
    time = fields.get(b"t", b"")
    return Entry(
        instance,
        int(entry_id.partition(b"-")[0]),
        int(time) if time.isdigit() else 0,
        fields.get(b"k", b"job").decode(errors="replace"),
        fields.get(b"d", b""),
    )


def pages(items: Iterable[T], size: int = _PAGE) -> Iterator[list[T]]:
    """Group items into lists of at most `size`."""
    page: list[T] = []
    for item in items:
        page.append(item)
        if len(page) == size:
            yield page
            page = []
    if page:
        yield page
