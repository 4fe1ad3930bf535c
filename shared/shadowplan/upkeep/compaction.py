"""Dropping an instance's old events.

- An event that changed state goes only once a later snapshot stands for it. The snapshot is folded
  from the events, and is not written if the cached state says otherwise.
- If newer changes are kept, the snapshot also has the state that they started from, so that state
  can still be folded up to any time since.
- An instance with an open intent keeps its history: a person may need it, to find the object.
- A snapshot lists the ids of the last answers before it, so that one which a spool delivers again
  is still known as a duplicate.
"""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.store import Entry, Journal, read_entry
from shadowplan.journal.streams import (
    Fields,
    HistoryStart,
    Stream,
    read_streams,
)
from shadowplan.journal.trimming import Trimming
from shadowplan.records.events import InstanceState, JobEvent, SnapshotEvent
from shadowplan.records.fold import fold

ANSWERS_KEPT = 64

log = logging.getLogger(__name__)


class Cutoffs(NamedTuple):
    """Times in milliseconds, by Redis's clock."""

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
        """Drop the old events of these instances, and count them in the tally."""
        for stream in read_streams(self._journal, stack, self._due(stack, addresses, cutoffs)):
            try:
                self._compact(stream, cutoffs)
            except (RecordError, WrongKeyError) as error:
                log.warning("%s It is not compacted.", error, extra={"instance": stream.instance})
                self._tally["unreadable"] += 1

    def _due(self, stack: str, addresses: Sequence[str], cutoffs: Cutoffs) -> list[str]:
        """Return the addresses that may have something to drop.

        Most instances have nothing old but a snapshot, and their first two entries show it.
        """
        due = []
        for address, first, has_state in Trimming(self._journal).first_entries(stack, addresses):
            if first and first[0].kind == "snapshot":
                del first[0]
            if not has_state or (first and first[0].milliseconds < cutoffs.events):
                due.append(address)
        return due

    def _compact(self, stream: Stream, cutoffs: Cutoffs) -> None:
        entries, pinned = stream.outline(), self._pinned.get(stream.instance, ())
        old = [
            entry
            for entry in entries
            if entry.milliseconds < cutoffs.events and entry.number not in pinned
        ]
        if entries and not old:
            return
        state = stream.folded(self._journal.keyring)
        if not stream.is_of_one_moment():
            return
        if state != self._journal.open_state(stream.stack, stream.address, stream.state):
            raise RecordError(
                f"The state of {stream.instance} differs from its events. Run `shadowplan reindex`."
            )
        changes = [entry for entry in entries if entry.kind != "look"]
        long_unchanged = all(entry.milliseconds < cutoffs.gone for entry in changes)
        if state.is_empty and len(old) == len(entries) and long_unchanged:
            if stream.forget(entries):
                self._tally["events"] += len(old)
                self._tally["instances"] += 1
        elif state.intents:
            self._drop(stream, [entry for entry in old if entry.kind == "look"])
        else:
            self._drop_history(stream, entries, old, state, cutoffs.now)

    def _drop_history(
        self, stream: Stream, entries: list[Entry], old: list[Entry], state: InstanceState, now: int
    ) -> None:
        """Drop the `old` among the entries, behind a new snapshot if state still needs them."""
        start = stream.start_of_history(self._journal.keyring)
        snapshots = [entry for entry in entries if entry.kind == "snapshot"]
        old = [entry for entry in old if entry.kind != "snapshot"]
        through = max((entry.number for entry in old if entry.is_change), default=0)
        if through <= start.number:
            self._drop(stream, old + snapshots[:-1])
            return
        snapshot = SnapshotEvent(state=state, through=through)
        if any(entry.is_change and entry.number > through for entry in entries):
            snapshot = replace(snapshot, earlier=self._state_after(stream, start, through))
        fields = {
            b"id": os.urandom(8).hex().encode(),
            b"t": str(now).encode(),
            b"k": b"snapshot",
            b"d": self._journal.keyring.seal(snapshot, stream.instance),
            b"a": b" ".join(self._answer_ids(stream)[-ANSWERS_KEPT:]),
        }
        self._drop(stream, old + snapshots, fields)

    def _state_after(self, stream: Stream, start: HistoryStart, number: int) -> InstanceState:
        state = start.state
        for entry in stream.entries():
            if entry.is_change and start.number < entry.number <= number:
                state = fold(state, entry.open(self._journal.keyring), entry.number)
        return state

    def _drop(self, stream: Stream, entries: list[Entry], snapshot: Fields | None = None) -> None:
        if entries and stream.drop_events(entries, snapshot):
            self._tally["events"] += len(entries)

    def _answer_ids(self, stream: Stream) -> list[bytes]:
        """Return the ids of the events that a spool could deliver again, the oldest first."""
        ids: list[bytes] = []
        for raw in stream.raw_entries():
            entry, fields = read_entry(stream.instance, raw), raw[1]
            if entry.kind == "snapshot":
                ids = fields.get(b"a", b"").split()
            elif entry.kind == "job" and _is_answer(entry.open(self._journal.keyring)):
                ids.append(fields[b"id"])
        return ids


def _is_answer(event: object) -> bool:
    if not isinstance(event, JobEvent):
        return False
    return event.late or bool(event.effect and event.effect.intents)
