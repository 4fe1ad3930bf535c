"""Rebuilding state, heads and the set of unknown outcomes from the streams, beside live workers."""

from collections.abc import Iterator
from typing import NamedTuple

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.journal.store import Journal
from shadowplan.journal.streams import (
    Stream,
    find_streams,
    mend_serial,
    read_streams,
    unlist_unknown,
)
from shadowplan.records.events import InstanceState


class Reindexed(NamedTuple):
    instances: int
    mended: list[str]
    problems: list[str]  # Each is about an instance that was left as it was.


def reindex(journal: Journal) -> Reindexed:
    """Bring every index into line with the events, and say which instances needed it."""
    by_stack = find_streams(journal)
    mended: list[str] = []
    problems: list[str] = []
    for stack, addresses in sorted(by_stack.items()):
        for stream in read_streams(journal, stack, sorted(addresses)):
            try:
                if _rebuild(journal, stream):
                    mended.append(stream.instance)
            except (RecordError, WrongKeyError) as error:
                problems.append(str(error))
        mend_serial(journal, stack)
    for stream in _indexed_only(journal, by_stack):
        if stream.length:
            continue
        if stream.state:
            problems.append(
                f"{stream.instance} has state and no events. Its state was kept, since nothing "
                "else records its object. Restore a backup, or `shadowplan state pull` and push it."
            )
        elif unlist_unknown(journal, stream.instance):
            mended.append(stream.instance)
    return Reindexed(sum(map(len, by_stack.values())), mended, problems)


def _rebuild(journal: Journal, stream: Stream) -> bool:
    """Rebuild one instance's indexes, and return whether any was wrong."""
    while stream.length:
        state, sealed = stream.folded(journal.keyring), None
        if state != _cached(journal, stream):
            sealed = journal.seal_state(stream.instance, state)
        verdict = stream.reindex(outcome_unknown=state.outcome_unknown, state=sealed)
        if verdict != "changed":
            return verdict == "mended"
        stream = stream.read_again()
    return _rebuild_emptied(stream)


def _rebuild_emptied(stream: Stream) -> bool:
    """Rebuild the head of a stream that retention has emptied, which remembers its last number."""
    if stream.state:
        raise RecordError(f"{stream.instance} has state and no events. Restore a backup.")
    if stream.head or not stream.exists():
        return False
    return stream.reindex(outcome_unknown=False, state=None) == "mended"


def _cached(journal: Journal, stream: Stream) -> InstanceState | None:
    try:
        return journal.open_state(stream.stack, stream.address, stream.state)
    except (RecordError, WrongKeyError):
        return None


def _indexed_only(journal: Journal, by_stack: dict[str, set[str]]) -> Iterator[Stream]:
    """Yield the instances that an index names, though no stream was found for them."""
    indexed, stacks = set(journal.outcome_unknown()), journal.stacks()
    for stack, addresses in zip(stacks, journal.names(stacks, gone_too=False), strict=True):
        indexed.update(instance_id(stack, address) for address in addresses)
    for stack, address in map(split_instance_id, sorted(indexed)):
        if address not in by_stack.get(stack, ()):
            yield from read_streams(journal, stack, [address])
