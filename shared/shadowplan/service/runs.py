"""Looking at runs, waiting for them and cancelling them."""

import re
import time
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec.structs import asdict

from shadowplan.errors import InputError, NotFoundError, ShadowplanError, error_named
from shadowplan.fleet.queue.model import JobReport, Progress, Status
from shadowplan.planning.model import JobId
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run, find_stack, may_see_run
from shadowplan.service.operation import Caller, Operation, Service

__all__ = ["Progress", "Status"]

LONGEST_WAIT_SECONDS = 3600
RUNS_AT_ONCE = 1000
_LONGEST_PAGE = 1000  # Of a run's log, its errors or its events.
_BLOCK_SECONDS = 1
_RUNS_PER_TRIP = 100
_MOST_PASSED_OVER = 20_000  # For one page. A token may see few of a fleet's runs.
_RUNS_CURSOR = re.compile(r"([0-9]{1,15})\.([a-z0-9-]*)")

Position = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
PageSize = Annotated[int, msgspec.Meta(ge=1, le=_LONGEST_PAGE)]


class RunStatus(Progress, frozen=True, kw_only=True):
    """A run, and what holds it up."""

    waiting_for: str = ""  # The run that holds the stack's lock.
    unserved: str = ""  # Why no worker can take it.
    journal_is_full: bool = False  # Then workers cannot even say that they are alive.


def status_of(run: Progress) -> RunStatus:
    """Return the run's status, without looking for what holds it up."""
    return RunStatus(**asdict(run))


def examined(backend: Backend, run: Progress) -> RunStatus:
    """Return the run's status, with what holds it up."""
    if not run.is_open:
        backend.note_end(run)
        return status_of(run)
    unserved = backend.why_unserved(run)
    is_behind_another = run.status == "queued" and not run.has_turn
    return RunStatus(
        **asdict(run),
        waiting_for=backend.runs.lock_holder(run.stack) if is_behind_another else "",
        unserved=unserved,
        journal_is_full=bool(unserved) and backend.journal.is_full(),
    )


class GetRun(Operation[RunStatus]):
    """Return a run, once it has ended or `wait` seconds have passed.

    With `marks`, as an earlier answer had it, the wait also ends when the run changes phase.
    """

    right = "read"
    route = "GET runs/{run_id}"

    run_id: str
    wait: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_WAIT_SECONDS)] = 0
    marks: Position | None = None

    def perform(self, backend: Backend, caller: Caller) -> RunStatus:
        deadline = time.monotonic() + self.wait
        if self.wait and self.marks is not None:  # The caller has just looked, so wait at once.
            backend.runs.await_change(self.run_id, self.marks, min(self.wait, _BLOCK_SECONDS))
        run = find_run(backend, caller, self.run_id)
        while not self.is_answered_by(run) and (left := deadline - time.monotonic()) > 0:
            backend.runs.await_change(run.id, run.marks, min(left, _BLOCK_SECONDS))
            run = find_run(backend, caller, self.run_id)
        return examined(backend, run)

    def longest_wait(self) -> float:
        return self.wait

    def is_answered_by(self, run: Progress) -> bool:
        """Whether there is no more to wait for."""
        return not run.is_open or (self.marks is not None and run.marks != self.marks)


class FindChangedRuns(Operation[dict[str, int]]):
    """Given the `marks` last seen of some runs, return the marks of those that have moved on."""

    seen: dict[str, int]

    def perform(self, backend: Backend, caller: Caller) -> dict[str, int]:
        return backend.runs.marks_after(self.seen)


class RunList(msgspec.Struct):
    runs: list[RunStatus]


class GetRuns(Operation[RunList]):
    """Return many runs at once. One that does not exist is left out."""

    right = "read"
    route = "POST runs/lookup"

    ids: Annotated[list[str], msgspec.Meta(max_length=RUNS_AT_ONCE)]

    def perform(self, backend: Backend, caller: Caller) -> RunList:
        found = backend.runs.progresses(self.ids)
        return RunList(
            [examined(backend, run) for run in found if run and may_see_run(caller, run)]
        )


class RunPage(msgspec.Struct):
    runs: list[RunStatus]
    cursor: str  # Give it as `after` for the next page. It is empty on the last.


class ListStackRuns(Operation[RunPage]):
    """List a stack's runs, the newest first, without those of drift watches."""

    right = "read"
    route = "GET stacks/{stack}/runs"

    stack: str
    limit: Annotated[int, msgspec.Meta(ge=0, le=1 << 20)] = 20
    after: str = ""

    def perform(self, backend: Backend, caller: Caller) -> RunPage:
        ids = backend.runs.ids_of_stack(self.stack)
        if self.after:  # If that run has been dropped, so have the older ones, or soon will be.
            ids = ids[ids.index(self.after) + 1 :] if self.after in ids else []
        found = filter(None, backend.runs.progresses(ids[: self.limit + 1]))
        runs = [status_of(run) for run in found if not run.stack_deleted]
        if not runs and not self.after:
            find_stack(backend, caller, self.stack)
        has_more = 0 < self.limit < len(runs)
        return RunPage(runs[: self.limit], runs[self.limit - 1].id if has_more else "")


class ListRuns(Operation[RunPage]):
    """List the runs of all stacks, without those of drift watches.

    The open runs come first, the newest at the top, and then the others by when they ended. A page
    may be short without being the last.
    """

    right = "read"
    route = "GET runs"

    limit: Annotated[int, msgspec.Meta(ge=1, le=RUNS_AT_ONCE)] = 20
    after: str = ""

    def perform(self, backend: Backend, caller: Caller) -> RunPage:
        listed: list[RunStatus] = []
        passed_over = 0
        for run in self._after_cursor(backend):
            if caller.sees(run.stack) and not (run.background or run.stack_deleted):
                if len(listed) == self.limit:
                    return RunPage(listed, f"{listed[-1].ended}.{listed[-1].id}")
                listed.append(status_of(run))
            elif run.ended:
                passed_over += 1
                # The cursor then has only a time, since this caller may not know the run's id.
                if passed_over > _MOST_PASSED_OVER and not (
                    listed and listed[-1].ended == run.ended
                ):
                    return RunPage(listed, f"{run.ended}.")
        return RunPage(listed, "")

    def _after_cursor(self, backend: Backend) -> Iterator[Progress]:
        cursor = _RUNS_CURSOR.fullmatch(self.after or "0.")
        if cursor is None:
            raise InputError(f"{self.after!r} is not a cursor. Give the one from the last answer.")
        until, last_id = int(cursor[1]), cursor[2]
        if not until:  # The last page ended among the open runs, or this is the first.
            open_runs = backend.runs.listed("open")
            ids = [run.id for run in open_runs]
            yield from open_runs[ids.index(last_id) + 1 if last_id in ids else 0 :]
            until, last_id = backend.journal.now(), ""
        yield from backend.runs.newest_ended(until, last_id, max(self.limit + 1, _RUNS_PER_TRIP))


class GetCurrentRun(Operation[RunStatus]):
    """Return the run that holds a stack's lock."""

    right = "read"
    route = "GET stacks/{stack}/current-run"

    stack: str

    def perform(self, backend: Backend, caller: Caller) -> RunStatus:
        run_id = backend.runs.lock_holder(self.stack)
        if not run_id:
            raise NotFoundError(
                f"The stack {self.stack} has no open run. `shadowplan status` lists them."
            )
        return status_of(find_run(backend, caller, run_id))


class CancelRun(Operation[RunStatus]):
    """Have a run start nothing new. Calls in flight are awaited and saved."""

    right = "plan"
    route = "POST runs/{run_id}/cancel"

    run_id: str

    def perform(self, backend: Backend, caller: Caller) -> RunStatus:
        find_run(backend, caller, self.run_id)
        backend.claims.cancel(self.run_id)
        return status_of(find_run(backend, caller, self.run_id))


class Failure(msgspec.Struct, frozen=True):
    """An error. `kind` is the name of its class in the Python API, such as "ProviderError"."""

    kind: str
    message: str

    @classmethod
    def of(cls, report: JobReport, caller: Caller) -> "Failure":
        return cls(report.error, _text_for(caller, report, report.message))

    def exception(self) -> ShadowplanError:
        return error_named(self.kind)(self.message)


def _text_for(caller: Caller, report: JobReport, text: str) -> str:
    if caller.can("secrets"):
        return text
    from shadowplan.service.printed import public_text

    return public_text(report, text)


class RunErrors(msgspec.Struct):
    errors: dict[str, Failure]  # By address. An error of the run as a whole is under "".
    more_from: int | None  # Give it as `start`, to get the next page.


class GetRunErrors(Operation[RunErrors]):
    """Return a page of a run's errors, with the first one of each instance that failed.

    An instance that failed more than once may come again on a later page.
    """

    right = "read"
    route = "GET runs/{run_id}/errors"

    run_id: str
    start: Position = 0
    limit: PageSize = _LONGEST_PAGE

    def perform(self, backend: Backend, caller: Caller) -> RunErrors:
        end = self.start + self.limit
        reports = backend.runs.reports(self.run_id, self.start, end, part="errors")
        by_address: dict[str, Failure] = {}
        for report in reports[: self.limit]:
            by_address.setdefault(JobId.parse(report.job).address, Failure.of(report, caller))
        more_from = end if len(reports) > self.limit else None
        return RunErrors(dict(sorted(by_address.items())), more_from)


def all_errors(service: Service, run_id: str) -> dict[str, Failure]:
    """Return the first error of each instance that failed in a run, from all pages."""
    by_address: dict[str, Failure] = {}
    start: int | None = 0
    while start is not None:
        page = service.call(GetRunErrors(run_id, start))
        by_address = page.errors | by_address
        start = page.more_from
    return dict(sorted(by_address.items()))


class LogEntry(msgspec.Struct, kw_only=True):
    """What a job had to say when it ended."""

    address: str
    deposed: str  # The key of a deposed object. It is empty for the current one.
    operation: str
    error: Failure | None
    warnings: tuple[str, ...]
    output: str  # Of provisioners.
    seconds: float


class RunLog(msgspec.Struct):
    entries: list[LogEntry]
    more_from: int | None  # Give it as `start`, to get the next page.


class GetRunLog(Operation[RunLog]):
    """Return a page of a run's log, from the entry with the number `start`. The first is 0."""

    right = "read"
    route = "GET runs/{run_id}/log"

    run_id: str
    start: Position = 0
    limit: PageSize = _LONGEST_PAGE

    def perform(self, backend: Backend, caller: Caller) -> RunLog:
        entries, end = [], self.start + self.limit
        reports = backend.runs.reports(self.run_id, self.start, end)  # With the next one, if any.
        for report in reports[: self.limit]:
            job = JobId.parse(report.job)
            entry = LogEntry(
                address=job.address,
                deposed=job.slot,
                operation=job.operation,
                error=Failure.of(report, caller) if report.error else None,
                warnings=tuple(_text_for(caller, report, text) for text in report.warnings),
                # A provisioner can print anything, so no mask is safe for its output.
                output=report.output if caller.can("secrets") else "",
                seconds=report.seconds,
            )
            entries.append(entry)
        return RunLog(entries, end if len(reports) > self.limit else None)


class JobTransition(msgspec.Struct, kw_only=True):
    """A job has started or ended. A job that is tried again starts more than once."""

    job: str
    address: str
    status: Literal["started", "succeeded", "failed"]
    operation: str
    error: Failure | None = None


class EventPage(msgspec.Struct):
    events: list[JobTransition]
    cursor: str  # Give it as `after`, to get the events that follow.
    has_more: bool  # Further events are there already.


class GetRunEvents(Operation[EventPage]):
    """Return a page of a run's events: the first, or the one after an earlier answer's cursor."""

    right = "read"
    route = "GET runs/{run_id}/events"

    run_id: str
    after: str = "0-0"
    limit: PageSize = _LONGEST_PAGE

    def perform(self, backend: Backend, caller: Caller) -> EventPage:
        events_read, errors_read = _parse_cursor(self.after)
        found = backend.runs.events(self.run_id, events_read, events_read + self.limit)
        entries = found[: self.limit]
        failed_jobs = {job for status, job in entries if status == "failed"}
        failures: dict[str, Failure] = {}
        if failed_jobs:
            reports = backend.runs.reports(self.run_id, errors_read, part="errors")
            for number, report in enumerate(reports, start=errors_read + 1):
                if report.job in failed_jobs:
                    failures[report.job] = Failure.of(report, caller)
                    errors_read = number
        events = []
        for status, written in entries:
            job = JobId.parse(written)
            event = JobTransition(
                job=written,
                address=job.address,
                status=status,  # type: ignore[arg-type]
                operation=job.operation,
                error=failures.get(written) if status == "failed" else None,
            )
            events.append(event)
        cursor = f"{events_read + len(entries)}-{errors_read}"
        return EventPage(events, cursor, has_more=len(found) > self.limit)


def _parse_cursor(cursor: str) -> tuple[int, int]:
    """Return how many of a run's events, and how many of its errors, have been read."""
    counts = cursor.split("-")
    if len(counts) != 2 or not all(count.isdecimal() and len(count) < 12 for count in counts):
        raise InputError(f"{cursor!r} is not a cursor. Give the one from the last answer.")
    return int(counts[0]), int(counts[1])
