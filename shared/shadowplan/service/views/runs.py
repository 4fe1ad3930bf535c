"""Pages of runs, and one run with its progress, its failures and a page of its plan."""

from typing import NamedTuple

from shadowplan.errors import NotFoundError
from shadowplan.fleet.queue.model import Progress
from shadowplan.planning.model import JobId
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run, may_see_run
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.views.outcomes import reason_of
from shadowplan.service.views.paging import Pager
from shadowplan.service.views.plans import PlanPage, shown_plan

_ERRORS_PER_PAGE = 10
# Each page of all stacks' runs merges every partition's newest, so the depth is bounded.
_MAX_RUNS = 2000


class RunsView(NamedTuple):
    runs: list[Progress]
    pager: Pager


class ViewRuns(Operation[RunsView]):
    """Return a page of one stack's runs, or of the latest of all. Open runs come first."""

    right = "read"

    stack: str | None = None
    page: int = 1
    size: int = 50

    def perform(self, backend: Backend, caller: Caller) -> RunsView:
        _require_production(backend)
        runs = backend.runs
        if self.stack is not None:
            found = [run for run in runs.of_stack(self.stack, 0) if not run.stack_deleted]
        elif not caller.sees_all:
            listed = runs.listed("open") + runs.listed("ended", _MAX_RUNS)
            found = [run for run in listed if may_see_run(caller, run)]
        else:
            found = runs.listed("open")
            total = len(found) + min(runs.count_ended(), _MAX_RUNS)
            pager = Pager.nearest(self.page, total, self.size)
            if pager.stop > len(found):
                found += runs.listed("ended", pager.stop - len(found))
            return RunsView([run for run in pager.of(found) if may_see_run(caller, run)], pager)
        pager = Pager.nearest(self.page, len(found), self.size)
        return RunsView(list(pager.of(found)), pager)


class ShownFailure(NamedTuple):
    address: str  # It is empty for a failure of the run as a whole.
    has_journal: bool
    status: str
    message: str


class RunView(NamedTuple):
    run: Progress
    failures: list[ShownFailure]
    failures_pager: Pager
    plan: PlanPage | None


class ViewRun(Operation[RunView]):
    """Return a run, with a page of its failures and a page of its changes."""

    right = "read"

    run_id: str
    show: str = ""  # An action, or "held back".
    words: str = ""
    page: int = 1
    failures_page: int = 1

    def perform(self, backend: Backend, caller: Caller) -> RunView:
        _require_production(backend)
        run = find_run(backend, caller, self.run_id)
        (total,) = backend.runs.lengths([run.id], "errors")
        pager = Pager.nearest(self.failures_page, total, _ERRORS_PER_PAGE)
        reports = backend.runs.reports(run.id, pager.start, pager.stop - 1, "errors")
        addresses = [JobId.parse(report.job).address for report in reports]
        heads = backend.journal.head_numbers(run.stack, addresses)
        failures = [
            ShownFailure(address, bool(head), report.status, reason_of(report))
            for address, head, report in zip(addresses, heads, reports, strict=True)
        ]
        plan = shown_plan(backend, run, self.show, self.words, self.page)
        return RunView(run, failures, pager, plan)


def _require_production(backend: Backend) -> None:
    if backend.journal.is_shadow_user:
        raise NotFoundError("This is staging's console. Runs are on production's.")
