"""Dropping an instance's old events.

- An event that changed state goes only once a later snapshot stands for it. The snapshot is folded
  from the events, and is not written if the cached state says otherwise.
- An instance with an open intent keeps its history: a person may need it, to find the object.
- A snapshot lists the ids of the last answers before it, so that one which a spool delivers again
  is still known as a duplicate.
"""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Entry, Journal, read_entry
from shadowplan.records.events import JobEvent, SnapshotEvent
from shadowplan.upkeep.streams import Stream, from_last_snapshot, read_streams, upkeep_script

ANSWERS_KEPT = 64

_COMPACT = upkeep_script("instance", "compact", flags="allow-oom")

log = logging.getLogger(__name__)


class Cutoffs(NamedTuple):
    """In milliseconds, by Redis's clock."""

    now: int
    events: int  # Earlier events may go.
    gone: int  # An instance with no state, and no change since, is forgotten.


class Compactor:
    def __init__(
        self, journal: Journal, pinned: Mapping[str, Set[int]], tally: Counter[str]
    ) -> None:
        self._journal = journal
        self._pinned = pinned
        self._tally = tally

    def compact(self, stack: str, addresses: Sequence[str], cutoffs: Cutoffs) -> None:
        redis = self._journal.redis
        for stream in read_streams(redis, stack, self._due(stack, addresses, cutoffs)):
            try:
                change = self._change(stream, cutoffs)
            except (RecordError, WrongKeyError) as error:
                log.warning("%s It is not compacted.", error, extra={"instance": stream.instance})
                self._tally["unreadable"] += 1
                continue
            if change and _COMPACT(redis, stream.key, stream.arguments() | change):
                self._tally["events"] += len(change["dropped"])
                self._tally["instances"] += "forget" in change

    def _due(self, stack: str, addresses: Sequence[str], cutoffs: Cutoffs) -> list[str]:
        """Most instances have nothing old but a snapshot, and their first two entries show it."""
        partition, pipeline = partition_of(stack), self._journal.redis.pipeline(transaction=False)
        for address in addresses:
            pipeline.xrange(partition.events(stack, address), count=2)
            pipeline.hexists(partition.states(stack), address)
        replies, due = pipeline.execute(), []
        for address, raw, has_state in zip(addresses, replies[::2], replies[1::2], strict=True):
            first = [read_entry("", one) for one in raw]
            if first and first[0].kind == "snapshot":
                del first[0]
            if not has_state or (first and first[0].milliseconds < cutoffs.events):
                due.append(address)
        return due

    def _change(self, stream: Stream, cutoffs: Cutoffs) -> dict[str, Any] | None:
        """The arguments of compact.lua."""
        entries, pinned = stream.entries(), self._pinned.get(stream.instance, ())
        old = [e for e in entries if e.milliseconds < cutoffs.events and e.number not in pinned]
        if entries and not old:
            return None
        state = stream.folded(self._journal.keyring)
        if state != self._journal.open_state(stream.stack, stream.address, stream.state):
            raise RecordError(
                f"The state of {stream.instance} differs from its events. Run `shadowplan reindex`."
            )
        history = [entry for entry in entries if entry.kind != "look"]
        is_idle = len(old) == len(entries) and all(e.milliseconds < cutoffs.gone for e in history)
        if state.is_empty and is_idle:
            lock = partition_of(stream.stack).lock(stream.stack)
            return {"forget": True, "lock": lock, "dropped": _ids(old)}
        if state.intents:
            looks = [entry for entry in old if entry.kind == "look"]
            return {"dropped": _ids(looks)} if looks else None
        needed = {entry.number for entry in from_last_snapshot(history)}
        if any(entry.number in needed and entry.kind != "snapshot" for entry in old):
            sealed = self._journal.keyring.seal(SnapshotEvent(state=state), stream.instance)
            fields = ["id", os.urandom(8).hex(), "t", str(cutoffs.now), "k", "snapshot"]
            snapshot = [*fields, "d", sealed, "a", self._answers(stream)]
            return {"snapshot": snapshot, "dropped": _ids(old)}
        spare = [entry for entry in old if entry.number not in needed]
        return {"dropped": _ids(spare)} if spare else None

    def _answers(self, stream: Stream) -> bytes:
        entries, ids = from_last_snapshot(stream.entries()), []
        for entry, (_, fields) in zip(entries, stream.raw[-len(entries) :], strict=True):
            ids += fields.get(b"a", b"").split()
            event = entry.open(self._journal.keyring) if entry.kind == "job" else None
            if isinstance(event, JobEvent) and (
                event.late or (event.effect and event.effect.intents)
            ):
                ids.append(fields[b"id"])
        return b" ".join(ids[-ANSWERS_KEPT:])


def _ids(entries: list[Entry]) -> list[str]:
    return [f"{entry.number}-0" for entry in entries]
