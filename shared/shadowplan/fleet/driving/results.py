"""The planner's `Results`, from Redis."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from shadowplan.fleet.queue.snapshot import ReadAhead, Snapshot
from shadowplan.fleet.queue.store import Runs
from shadowplan.planning.model import Planned
from shadowplan.records.events import InstanceState
from shadowplan.records.fold import EMPTY


class _PerThread(threading.local):
    snapshot: Snapshot | None = None


class JournalResults:
    def __init__(self, runs: Runs, stack: str, run: str, plan_run: str) -> None:
        self._runs = runs
        self._stack = stack
        self._run = run
        self._plan_run = plan_run
        # A step that has lost its lease may go on beside later jobs, which must not see its past.
        self._held = _PerThread()

    @contextmanager
    def holding_snapshot(self, read_ahead: ReadAhead) -> Iterator[None]:
        """Answer this thread from one snapshot, for a step during which no job runs."""
        self._held.snapshot = Snapshot(
            self._runs, self._stack, self._run, self._plan_run, read_ahead
        )
        try:
            yield
        finally:
            self._held.snapshot = None

    def snapshot(self) -> Snapshot:
        """Return the snapshot that this thread holds, or else a new one."""
        return self._held.snapshot or Snapshot(self._runs, self._stack, self._run, self._plan_run)

    def states(self) -> Mapping[str, InstanceState]:
        return self.snapshot().states

    def current(self, addresses: Sequence[str]) -> list[InstanceState]:
        if held := self._held.snapshot:
            return [held.states.get(address, EMPTY) for address in addresses]
        return [head.state for head in self._runs.journal.heads(self._stack, addresses)]

    def planned(self, jobs: Sequence[str]) -> list[Planned | None]:
        if (held := self._held.snapshot) and held.has_planned:
            return [held.planned.get(job) for job in jobs]
        return self._runs.results(self._plan_run, jobs, Planned)

    def all_planned(self) -> Mapping[str, Planned]:
        return self.snapshot().planned
