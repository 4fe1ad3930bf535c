"""Recovering what crashes and the broker lose. Every worker sweeps; any number may at once.

A sweep that comes too early is safe, since a late answer settles its doubt, but it is a false
alarm. So a lease must be seen to have run out twice, a moment apart: when Redis or the network
comes back, every lease looks dead until its worker gets a turn.
"""

import logging
import time
from collections.abc import Callable
from functools import cache

from shadowplan.errors import InfrastructureError, RecordError, WrongKeyError
from shadowplan.fleet.queue.claims import Claim, Claims, Ending, Lease
from shadowplan.fleet.queue.model import failure_report
from shadowplan.fleet.queue.store import Routing, Runs
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.fleet.recovery.interruptions import MAX_INTERRUPTIONS, interrupted
from shadowplan.journal.failures import RedisError
from shadowplan.journal.store import Head
from shadowplan.lifecycle.jobs import ApplyJob
from shadowplan.records.events import JobEvent

_CLOCK_SLACK_MS = 1000
_SECOND_LOOK_SECONDS = 2.0
_RECENT_EVENTS = 16
_RUNS_TENDED_PER_SECOND = 200  # Or watching a long backlog would slow the work on it.
# A message that is merely queued behind others looks lost too, so wait longer if there are others.
_LOST_AFTER_SECONDS, _LOST_IN_BACKLOG_SECONDS = 2, 60
_REPEATS_PER_SECOND = 10  # At most, or the repeats of a long backlog would make it longer still.

log = logging.getLogger(__name__)


def seconds_until_lost(queued: int) -> float:
    """Return how long a message may stay away while its queue holds this many."""
    if not queued:
        return _LOST_AFTER_SECONDS
    return max(_LOST_IN_BACKLOG_SECONDS, queued / _REPEATS_PER_SECOND)


class Sweeper:
    """Recovers lost jobs and messages. `is_gone` says whether a fleet will never serve again."""

    def __init__(self, claims: Claims, is_gone: Callable[[str], bool] = lambda _: False) -> None:
        self._claims = claims
        self._journal = claims.journal
        self._runs = Runs(claims.journal)
        self._is_gone = is_gone
        self._missed: dict[str, float] = {}  # A silent worker -> when to unpin its runs.
        self._due: dict[str, float] = {}  # A lease that has run out -> when to take it over.
        self._patient_until = 0.0
        self._next_tending = 0.0

    def expire_leases(self) -> None:
        """Take over the jobs whose leases have been seen twice to have run out."""
        try:
            clock, now = self._journal.now(), time.monotonic()
            # One that lies further ahead than a lease may be from before the clock stepped back.
            ahead = clock + int(self._claims.lease_seconds * 1000) + _CLOCK_SLACK_MS
            expired, later = self._runs.leases_outside(clock, ahead), self._second_look()
            self._due = {member: self._due.get(member, later) for member in expired}
            for member in [member for member, due in self._due.items() if due <= now]:
                del self._due[member]
                self._recover(*member.split(" ", 1))
        except RedisError:
            # Live workers may need a whole lease to notice that their connections are dead.
            self._due, self._patient_until = {}, time.monotonic() + self._claims.lease_seconds
            raise

    def tend_runs(self) -> None:
        """Publish lost messages again, and free runs from workers and fleets that are gone."""
        if time.monotonic() < self._next_tending:
            return
        routings, now = self._runs.routings(), self._journal.now()
        self._next_tending = time.monotonic() + len(routings) / _RUNS_TENDED_PER_SECOND
        self._unpin([routing for routing in routings if routing.worker])
        depth = cache(self._claims.broker.depth)
        open_runs = {routing.run for routing in routings}
        for run, queue, fleet, _, wakes, woken, awaits in routings:
            if self._is_gone(fleet):
                self._claims.cancel(run)
                self._release(run)
            elif awaits:
                if awaits not in open_runs:
                    self._claims.rewake(run, woken)
            elif wakes:
                waited = abs(now - int(woken)) / 1000  # The clock may have stepped back.
                if waited > _LOST_AFTER_SECONDS and waited > seconds_until_lost(
                    depth(queue, fleet)
                ):
                    self._claims.rewake(run, woken)

    def release_dead(self) -> None:
        """Recover the jobs of fleets that are gone, from a process that is no worker.

        The runs of a command's own fleet are cancelled. Those of the shared fleet stay open for its
        return.
        """
        for run in self._runs.listed("open"):
            if self._is_gone(run.fleet):
                if run.fleet:
                    self._claims.cancel(run.id)
                self._release(run.id)

    def _second_look(self) -> float:
        wait = min(_SECOND_LOOK_SECONDS, self._claims.lease_seconds / 2)
        return max(time.monotonic() + wait, self._patient_until)

    def _unpin(self, pinned: list[Routing]) -> None:
        """Free the runs that are pinned to a worker which is draining, or has stayed silent."""
        workers = live_workers(self._journal) if pinned else []
        draining = {worker.id for worker in workers if worker.draining}
        consuming = {worker.id for worker in workers if worker.consuming}
        silent = {routing.worker for routing in pinned} - consuming
        self._missed = {worker: self._missed.get(worker, self._second_look()) for worker in silent}
        gone = draining | {
            worker for worker, due in self._missed.items() if due <= time.monotonic()
        }
        for routing in pinned:
            if routing.worker in gone:
                self._claims.unpin(routing.run, routing.worker)

    def _release(self, run: str) -> None:
        for ticket in self._runs.claimed_tickets(run):
            self._recover(run, ticket, dead=True)

    def _recover(self, run: str, ticket: str, *, dead: bool = False) -> None:
        claim = self._claims.take_over(run, ticket, dead=dead)
        if claim is None:
            return
        lease, job = claim.lease, claim.job
        if not job.address or job.operation == "expand":
            ending = _abandoned_step(claim)
            self._claims.end(lease, ending)
        else:
            ending = self._end_job(claim)
        log.warning("%s lost its worker: %s", job.operation, ending.status, extra=lease.log_ids)

    def _end_job(self, claim: Claim) -> Ending:
        """End a job that lost its worker. If a late answer lands meanwhile, judge it again."""
        lease = claim.lease
        try:
            while True:
                head = self._journal.head(lease.stack, claim.job.address)
                ending = self._abandoned_job(claim, head)
                if self._claims.end_after(head, lease, ending):
                    return ending
        except (RecordError, WrongKeyError) as error:
            # Any open intent stays open, and so holds the instance back.
            ending = Ending(status="failed", report=failure_report(lease.job, error))
            self._claims.end(lease, ending)
            return ending

    def _abandoned_job(self, claim: Claim, head: Head) -> Ending:
        lease = claim.lease
        intents = {
            token: intent
            for token, intent in head.state.intents.items()
            if (intent.run, intent.job) == (lease.run, lease.job)
        }
        if claim.job.operation == "create" and not intents and self._failed_late(claim):
            error = InfrastructureError(
                f"{claim.job.address}: the create failed on a worker that had lost its lease. "
                "See `shadowplan history`, and plan again."
            )
            return Ending(status="failed", report=failure_report(lease.job, error))
        event = JobEvent(run=lease.run, failure="its worker stopped")
        return interrupted(claim, event, _stopped(lease, claim.job.address), intents, sent=True)

    def _failed_late(self, claim: Claim) -> bool:
        """Whether this create has answered late with an error.

        A create that fails leaves no trace in state, and yet may have made an object.
        """
        entries = self._journal.latest(claim.lease.stack, claim.job.address, _RECENT_EVENTS)
        return any(
            isinstance(event, JobEvent)
            and event.run == claim.lease.run
            and isinstance(event.job, ApplyJob)
            and event.job.step == "create"
            and event.result is not None
            and bool(event.result.errors)
            for event in (entry.open(self._journal.keyring) for entry in entries)
        )


def _abandoned_step(claim: Claim) -> Ending:
    if claim.interruptions < MAX_INTERRUPTIONS:
        return Ending(status="retry", interrupted=True)
    address = claim.job.address
    report = failure_report(claim.lease.job, _stopped(claim.lease, address))
    return Ending(status="failed", report=report, close=None if address else "failed")


def _stopped(lease: Lease, address: str) -> InfrastructureError:
    return InfrastructureError(
        f"{address or lease.stack}: the worker stopped in the middle of this job. "
        "See the workers' logs."
    )
