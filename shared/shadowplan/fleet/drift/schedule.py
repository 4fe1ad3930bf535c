"""When the drift watch refreshes each stack.

Time is cut into slots of a stack's interval, shifted by its name so that stacks are spread out. A
slot's number is its run's idempotency key, so any number of schedulers start one run for it.
"""

import zlib
from collections.abc import Sequence

from shadowplan.errors import InputError
from shadowplan.fleet.drift.blindness import note_blind, note_seeing
from shadowplan.fleet.drift.store import LastWatch, begin_round, note_watch
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Request
from shadowplan.fleet.queue.store import Runs
from shadowplan.settings import DriftWatch
from shadowplan.values.globs import matches

_WATCHER = "drift watch"  # In place of the name of whoever asked for a run.
_OVERDUE_SECONDS = 900  # Or the interval, if that is longer.


class Schedule:
    def __init__(self, claims: Claims, watches: Sequence[DriftWatch], fleet: str = "") -> None:
        self.tick = min([5.0, *(watch.interval_seconds / 4 for watch in watches)])
        self._claims = claims
        self._journal = claims.journal
        self._watches = watches
        self._fleet = fleet
        self._runs = Runs(claims.journal)
        self._reviewed: dict[str, str] = {}  # Stack -> its last watch that was seen to have ended.

    def start_due(self) -> dict[str, str]:
        """Start the watches that are due, and return their runs by stack. Busy stacks stay due."""
        now, stacks = begin_round(self._journal)
        started = {}
        for stack, last in stacks.items():
            interval = self._interval_of(stack)
            if interval and (run := self._visit(stack, interval, now, last)):
                started[stack] = run
        return started

    def _interval_of(self, stack: str) -> float | None:
        for watch in self._watches:
            if matches(stack, watch.stacks):
                return watch.interval_seconds
        return None

    def _visit(self, stack: str, interval: float, now: float, last: LastWatch | None) -> str:
        """Start the stack's watch if it is due, and return its run."""
        if last is None:  # Its first turn is its next slot, or all would start at once.
            note_watch(self._journal, stack, LastWatch(now, ""), only_if_first=True)
            return ""
        if last.run and not self._review(stack, last.run, interval, now):
            return ""
        slot = slot_of(stack, interval, now)
        if slot <= slot_of(stack, interval, last.seconds):
            return ""
        if last.run:
            self._drop_if_uneventful(last.run)
        if not self._journal.has_state(stack):
            note_seeing(self._journal, stack)
            note_watch(self._journal, stack, LastWatch(now, ""))
            return ""
        request = Request(kind="refresh", stack=stack, background=True, by=_WATCHER)
        run = self._claims.submit(
            request, fleet=self._fleet, idempotency_key=f"watch {interval} {slot}"
        )
        if run is None:
            return ""
        note_watch(self._journal, stack, LastWatch(now, run.id))
        return run.id

    def _drop_if_uneventful(self, run: str) -> None:
        (watch,) = self._runs.progresses([run])
        if watch and not watch.alerted:
            self._claims.prune(run)

    def _review(self, stack: str, run: str, interval: float, now: float) -> bool:
        """Note whether a watch could read its stack, and return whether it has ended."""
        if self._reviewed.get(stack) == run:
            return True
        try:
            watch = self._runs.progress(run)
        except InputError:  # It has been pruned.
            return True
        overdue = watch.is_open and now - watch.created / 1000 > max(interval, _OVERDUE_SECONDS)
        if overdue or watch.failed or watch.status == "failed":
            note_blind(self._journal, watch)
        elif watch.status == "succeeded":
            note_seeing(self._journal, stack)
        if not watch.is_open:
            self._reviewed[stack] = run
        return not watch.is_open


def slot_of(stack: str, interval: float, time: float) -> int:
    return int(time / interval + zlib.crc32(stack.encode()) / 2**32)
