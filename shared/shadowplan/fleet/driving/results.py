"""The planner's `Results`, from Redis."""

from collections.abc import Mapping, Sequence

from shadowplan.fleet.queue.store import Runs
from shadowplan.planning.model import Planned
from shadowplan.records.events import InstanceState


class JournalResults:
    def __init__(self, runs: Runs, stack: str, plan_run: str) -> None:
        self._runs = runs
        self._stack = stack
        self._plan_run = plan_run

    def states(self) -> Mapping[str, InstanceState]:
        return dict(self._runs.journal.states(self._stack))

    def current(self, addresses: Sequence[str]) -> list[InstanceState]:
        return [head.state for head in self._runs.journal.heads(self._stack, addresses)]

    def planned(self, jobs: Sequence[str]) -> list[Planned | None]:
        return self._runs.results(self._plan_run, jobs, Planned)

    def all_planned(self) -> Mapping[str, Planned]:
        return dict(self._runs.planned(self._plan_run))
