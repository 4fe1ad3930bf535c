"""What both clients do while they wait for a run: keep patience, and read its events."""

import time
from collections.abc import Mapping
from typing import Literal, NamedTuple

from shadowplan.errors import InfrastructureError, NoWorkerError, RunFailedError, ShadowplanError
from shadowplan.service.operation import Service
from shadowplan.service.runs import GetRunEvents, JobTransition, Progress, RunStatus

# How long a wait puts up with no worker, and with no service: enough for either to restart.
WORKER_GRACE_SECONDS = 10
OUTAGE_GRACE_SECONDS = 20
_ERRORS_IN_MESSAGE = 20


class Event(NamedTuple):
    """An instance's job has started or ended.

    `operation` is the job's, such as "create", "update", "delete", "diff" or "refresh".
    """

    address: str
    status: Literal["started", "succeeded", "failed"]
    operation: str
    error: ShadowplanError | None = None


class RunWaiter:
    """Decides when one wait for one run has been in vain for too long."""

    def __init__(self) -> None:
        self.seen: RunStatus | None = None
        self._served_at = self._reached_at = time.monotonic()

    def note(self, run: RunStatus) -> None:
        """Take the run's latest status, and raise if no worker has served it for too long."""
        before, self.seen = self.seen, run
        self._reached_at = time.monotonic()
        # A job that every worker declines is offered again every few seconds, which is no progress.
        is_stalled = before and _steps(before) == _steps(run) and (before.unserved or run.unserved)
        if not is_stalled:
            self._served_at = self._reached_at
        elif run.unserved and self._reached_at - self._served_at > WORKER_GRACE_SECONDS:
            if run.journal_is_full:
                raise InfrastructureError(
                    "The journal's Redis is full. Raise its maxmemory, or run `shadowplan compact`."
                )
            raise NoWorkerError(run.unserved)

    def outlasts_outage(self) -> bool:
        """Whether to go on waiting, now that the service could not be reached."""
        self._served_at = time.monotonic()
        if self.seen is None:
            return False
        return self._served_at - self._reached_at <= OUTAGE_GRACE_SECONDS


def _steps(run: Progress) -> tuple[object, ...]:
    return run.status, run.phase, run.queue, run.has_turn, run.total, run.done, run.failed


class EventReader:
    """Reads a run's events, each of them once."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._cursor = GetRunEvents(run_id).after
        self._count = 0
        self._started_jobs: set[str] = set()

    def is_behind(self, run: Progress) -> bool:
        return run.events > self._count

    def read_new(self, service: Service) -> list[Event]:
        """Return the events since the last call. A job that is tried again starts only once."""
        events = []
        for event in self._unread(service):
            if event.status != "started" or event.job not in self._started_jobs:
                error = event.error.exception() if event.error else None
                events.append(Event(event.address, event.status, event.operation, error))
            self._started_jobs.add(event.job)
        return events

    def _unread(self, service: Service) -> list[JobTransition]:
        unread: list[JobTransition] = []
        cursor, has_more = self._cursor, True
        while has_more:
            page = service.call(GetRunEvents(self._run_id, cursor))
            unread += page.events
            cursor, has_more = page.cursor, page.has_more
        self._cursor = cursor
        self._count += len(unread)
        return unread


def failure_of(run: Progress, errors: Mapping[str, ShadowplanError]) -> RunFailedError:
    """Make the error that a wait raises for a run that did not succeed."""
    verb = "was cancelled" if run.status == "cancelled" else "failed"
    messages = list(dict.fromkeys(map(str, errors.values())))
    lines = [f"The {run.kind} of {run.stack} {verb} ({run.id})."]
    lines += messages[:_ERRORS_IN_MESSAGE]
    if len(messages) > _ERRORS_IN_MESSAGE:
        lines.append(f"… and {len(messages) - _ERRORS_IN_MESSAGE:,} more.")
    return RunFailedError("\n".join(lines), run.id, dict(errors))
