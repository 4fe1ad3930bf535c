"""Rebuilding state, heads and the set of unknown outcomes from the streams, beside live workers."""

from typing import Any, NamedTuple

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import ALL_PARTITIONS, instance_id, partition_of, split_instance_id
from shadowplan.journal.store import Journal
from shadowplan.records.events import InstanceState
from shadowplan.upkeep.streams import Stream, read_streams, upkeep_script

_REINDEX = upkeep_script("instance", "reindex")
_CHANGED_MEANWHILE, _MENDED = 0, 2


class Reindexed(NamedTuple):
    instances: int
    mended: list[str]
    problems: list[str]  # Each is about an instance that was left as it was.


def reindex(journal: Journal) -> Reindexed:
    by_stack = _streams_by_stack(journal)
    mended: list[str] = []
    problems: list[str] = []
    for stack, addresses in sorted(by_stack.items()):
        for stream in read_streams(journal.redis, stack, sorted(addresses)):
            try:
                mended += [stream.instance] if _rebuild(journal, stream) else []
            except (RecordError, WrongKeyError) as error:
                problems.append(str(error))
        # A serial must never fall, and a stack has had at most as many changes as events.
        partition = partition_of(stack)
        events = sum(map(int, journal.redis.hvals(partition.heads(stack))))
        journal.redis.hsetnx(partition.serials, stack, events)
    for stream in _indexed_only(journal, by_stack):
        if stream.state and not stream.raw:
            problems.append(
                f"{stream.instance} has state and no events. Its state was kept, since nothing "
                "else records its object. Restore a backup, or `shadowplan state pull` and push it."
            )
        elif not stream.raw:
            removed = journal.redis.srem(partition_of(stream.stack).unknown, stream.instance)
            mended += [stream.instance] if removed else []
    return Reindexed(sum(map(len, by_stack.values())), mended, problems)


def _streams_by_stack(journal: Journal) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    pattern = "sp:journal:{*}:events:*"
    for key in journal.redis.scan_iter(pattern, count=2000, _type="stream"):
        stack, address = split_instance_id(key.decode().partition(":events:")[2])
        found.setdefault(stack, set()).add(address)
    return found


def _rebuild(journal: Journal, stream: Stream) -> bool:
    """Whether an index was wrong."""
    while stream.raw:
        state = stream.folded(journal.keyring)
        arguments: dict[str, Any] = stream.arguments() | {
            "instance": stream.instance,
            "unknown": partition_of(stream.stack).unknown,
            "is_unknown": state.outcome_unknown,
        }
        if state != _cached(journal, stream):
            arguments["state"] = journal.seal_state(stream.instance, state)
        if (verdict := _REINDEX(journal.redis, stream.key, arguments)) != _CHANGED_MEANWHILE:
            return bool(verdict == _MENDED)
        (stream,) = read_streams(journal.redis, stream.stack, [stream.address])
    return _rebuild_emptied(journal, stream)


def _rebuild_emptied(journal: Journal, stream: Stream) -> bool:
    """Retention took its last look, and the stream still remembers that one's number."""
    if stream.state:
        raise RecordError(f"{stream.instance} has state and no events. Restore a backup.")
    if stream.head or not journal.redis.exists(stream.key):
        return False
    unknown = {"instance": stream.instance, "unknown": partition_of(stream.stack).unknown}
    return bool(_REINDEX(journal.redis, stream.key, stream.arguments() | unknown) == _MENDED)


def _cached(journal: Journal, stream: Stream) -> InstanceState | None:
    try:
        return journal.open_state(stream.stack, stream.address, stream.state)
    except (RecordError, WrongKeyError):
        return None


def _indexed_only(journal: Journal, by_stack: dict[str, set[str]]) -> list[Stream]:
    indexed = set(journal.outcome_unknown())
    for partition in ALL_PARTITIONS:
        for stack in (name.decode() for name in journal.redis.hkeys(partition.serials)):
            addresses = journal.redis.hkeys(partition.states(stack))
            indexed.update(instance_id(stack, address.decode()) for address in addresses)
    return [
        stream
        for stack, address in map(split_instance_id, sorted(indexed))
        if address not in by_stack.get(stack, ())
        for stream in read_streams(journal.redis, stack, [address])
    ]
