"""What both clients do while they wait for a run: keep patience, and read its events."""

import time
from typing import TYPE_CHECKING, Literal, NamedTuple

import redis

from shadowplan.errors import NoWorkerError, RunFailedError, ShadowplanError
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.server import is_full
from shadowplan.planning.model import JobId

if TYPE_CHECKING:
    from shadowplan.client.session import Session

# How long a wait puts up with no worker, and with no Redis: enough for either to restart.
_WORKER_GRACE_SECONDS = 10
_REDIS_GRACE_SECONDS = 20
_ERRORS_IN_MESSAGE = 20
AWAY = (redis.ConnectionError, redis.TimeoutError)


class Event(NamedTuple):
    """`operation` is the job's, such as "create", "update", "delete", "diff" or "refresh"."""

    address: str
    status: Literal["started", "succeeded", "failed"]
    operation: str
    error: ShadowplanError | None = None


class Vigil:
    """One wait for one run."""

    def __init__(self, session: "Session") -> None:
        self.seen: Progress | None = None
        self._session = session
        self._served = self._reached = time.monotonic()

    def saw(self, progress: Progress) -> Progress:
        """Raises if no worker has served it for too long."""
        before, self.seen, self._reached = self.seen, progress, time.monotonic()
        if not progress.is_open:
            self._session.note_end(progress)
        why = progress == before and progress.is_open and self._session.why_unserved(progress)
        if not why:
            self._served = self._reached
        elif self._reached - self._served > _WORKER_GRACE_SECONDS:
            if is_full(self._session.access.journal.redis):  # Workers cannot say that they live.
                raise redis.OutOfMemoryError
            raise NoWorkerError(why)
        return progress

    def outlasts_outage(self) -> bool:
        self._served = time.monotonic()
        return self.seen is not None and self._served - self._reached <= _REDIS_GRACE_SECONDS


class EventReader:
    def __init__(self, run: str) -> None:
        self._run = run
        self._read = 0
        self._started: set[str] = set()
        self._errors: dict[str, ShadowplanError] = {}
        self._errors_read = 0

    def is_behind(self, progress: Progress) -> bool:
        return progress.events > self._read

    def take(self, runs: Runs) -> list[Event]:
        """Those that are new. A job that is tried again starts once."""
        entries, events = runs.events(self._run, self._read), []
        if any(status == "failed" for status, _ in entries):
            reports = runs.reports(self._run, self._errors_read, part="errors")
            self._errors |= {one.job: one.exception() for one in reports}
            self._errors_read += len(reports)
        self._read += len(entries)
        for status, written in entries:
            job = JobId.parse(written)
            if status != "started" or written not in self._started:
                error = self._errors.get(written) if status == "failed" else None
                events.append(Event(job.address, status, job.operation, error))  # type: ignore[arg-type]
            self._started.add(written)
        return events


def errors_of(runs: Runs, run: str) -> dict[str, ShadowplanError]:
    reports = reversed(runs.errors(run))
    return dict(sorted({JobId.parse(one.job).address: one.exception() for one in reports}.items()))


def failure_of(progress: Progress, errors: dict[str, ShadowplanError]) -> RunFailedError:
    verb = "was cancelled" if progress.status == "cancelled" else "failed"
    messages = list(dict.fromkeys(map(str, errors.values())))
    lines = [f"The {progress.kind} of {progress.stack} {verb} ({progress.id})."]
    lines += messages[:_ERRORS_IN_MESSAGE]
    if len(messages) > _ERRORS_IN_MESSAGE:
        lines.append(f"… and {len(messages) - _ERRORS_IN_MESSAGE:,} more.")
    return RunFailedError("\n".join(lines), progress.id, errors)
