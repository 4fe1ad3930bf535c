"""What a worker does when a message wakes it: take a run's jobs, one after another.

A job's end and the claim of the next share one round trip, so a large run needs few messages, and
a slow job holds up only the thread that it is on.
"""

import gc
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.access import Access
from shadowplan.addresses import parse_config_resource
from shadowplan.config.safeguards import SafeguardError
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.declining import Declined, Declining
from shadowplan.fleet.driving.open_run import OpenRun, OpenRuns
from shadowplan.fleet.jobs import applies, diffs, reads
from shadowplan.fleet.jobs.attempt import Attempt, Services
from shadowplan.fleet.jobs.messages import problem_of
from shadowplan.fleet.jobs.recent_secrets import RecentSecrets
from shadowplan.fleet.jobs.running import Postponed, Refused, Running
from shadowplan.fleet.large_jobs import LargeJobs
from shadowplan.fleet.metrics import Metrics
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claim, Claims, Ending, Lease
from shadowplan.fleet.queue.model import failure_report
from shadowplan.fleet.queue.nearby import NearbyFirst
from shadowplan.fleet.queue.rate_limits import Draining, RateLimits
from shadowplan.fleet.queue.store import Runs, progress_write
from shadowplan.fleet.recovery.delivery import ResultWriter
from shadowplan.fleet.recovery.interruptions import MAX_INTERRUPTIONS
from shadowplan.fleet.recovery.spool import Spool
from shadowplan.fleet.steps import closing
from shadowplan.fleet.steps.starting import start
from shadowplan.fleet.thread_slots import ThreadSlot
from shadowplan.journal.failures import REDIS_AWAY, RedisError
from shadowplan.journal.store import Head, Journal
from shadowplan.planning.order.plan import expand

# How long a thread stays with one run before other runs' messages get their turn.
_TURN_SECONDS = 4.0

_COLLECT_AFTER_BYTES = 32 << 20

_FORESEEN = (ShadowplanError, RedisError, Refused, Draining, Declined, Postponed)

_JOBS: dict[str, Callable[[Attempt], Ending]] = {
    "diff": diffs.diff,
    "create": applies.apply_step,
    "update": applies.apply_step,
    "read": applies.apply_step,
    "keep": applies.apply_step,
    "delete": applies.apply_step,
    "forget": applies.apply_step,
    "verify": applies.apply_step,
    "provision": applies.apply_step,
    "refresh": reads.refresh,
    "import": reads.adopt,
}

_LOOKING = ("diff", "expand", "planned")

log = logging.getLogger(__name__)


class WorkerIdentity(NamedTuple):
    """Which worker this is, and what it serves."""

    worker: str
    queues: tuple[str, ...]
    fleet: str


class Runner:
    def __init__(
        self, access: Access, identity: WorkerIdentity, on_fault: Callable[[Exception, Lease], None]
    ) -> None:
        settings, self.journal = access.settings, access.journal
        self.identity = identity
        self.broker = Broker.of(access)
        self.nearby = NearbyFirst(self.broker)
        serving = settings.lease_seconds, identity.worker, identity.queues
        # What the sweeper sends again must reach other workers, so only jobs' wakes stay nearby.
        self.claims = Claims(self.journal, self.broker, *serving)
        self._job_claims = Claims(self.journal, self.nearby, *serving)
        self.runs = Runs(self.journal)
        self.plugins = Plugins(settings)
        self.metrics = Metrics()
        self.writer = ResultWriter(
            self._job_claims, Spool(Path(settings.spool_dir), self.journal.keyring)
        )
        self.draining = threading.Event()
        self.held: dict[str, Running] = {}  # By token.
        self._large_jobs = LargeJobs()
        self._declining = Declining(self.claims, self.runs)
        self._open = OpenRuns(self.runs, self.plugins)
        self._limits = RateLimits(self.journal, settings, self.draining)
        self._services = Services(
            self._job_claims,
            self.plugins,
            self.metrics,
            self._limits,
            RecentSecrets(),
            self.draining,
        )
        self._on_fault = on_fault
        self._bytes_when_collected = 0

    def work(self, run: str, queue: str, *, slot: ThreadSlot) -> None:
        """Take the run's ready jobs, one after another, until none is left or the turn is over."""
        turn_ends = time.monotonic() + _TURN_SECONDS
        claim = self._job_claims.claim(run, queue)
        while claim:
            claim = self._serve(Running(claim, slot, self._large_jobs), queue, turn_ends)

    def _serve(self, running: Running, queue: str, turn_ends: float) -> Claim | None:
        """Perform one job and store its ending. Return the claim on the next, if there is one."""
        lease = running.claim.lease
        self.held[lease.token] = running
        try:
            ending, head = self._perform(running)
            if not running.move(ending.status) and running.state == "dropped":
                return None
            stays = time.monotonic() < turn_ends and not self.draining.is_set()
            then = queue if stays and ending.status != "postponed" else None
            following = self.writer.deliver(lease, ending, head, then, self._on_fault)
        finally:
            self.held.pop(lease.token, None)
            self._large_jobs.release(lease)
        if ending.status == "declined":
            self._declining.pass_on(lease.run, queue, self.identity.fleet)
        self._account(running.claim, ending)
        return following

    def release_ended_runs(self) -> None:
        self._open.release_ended()

    def renew_leases(self, through: Journal) -> None:
        """Renew this worker's leases. Abandon each job that has lost its lease or is cancelled."""
        held = self.held.copy()
        leases = [
            *(running.claim.lease for running in held.values()),
            *self.writer.waiting.copy().values(),
        ]
        for token in self.claims.renew(leases, through):
            if token in held and held[token].abandon():
                self.held.pop(token, None)
        self._limits.renew()

    def _perform(self, running: Running) -> tuple[Ending, Head | None]:
        claim, attempt = running.claim, None
        try:
            if claim.job.operation not in _JOBS:
                return self._step(claim), None
            self._large_jobs.expect(claim.lease, running.abandoned)
            attempt = Attempt(running, self._run_of(claim), self._services)
            ending = attempt.with_files(_JOBS[claim.job.operation](attempt))
            for fault in attempt.faults:
                self._on_fault(fault, claim.lease)
            return ending, attempt.head
        except Exception as error:
            if not isinstance(error, _FORESEEN):
                self._on_fault(error, claim.lease)
            return (attempt and attempt.cut_short(error)) or self._undone(claim, error), None

    def _run_of(self, claim: Claim) -> OpenRun:
        """Return a claim's run, or raise unless this worker has the run's rules and builds."""
        if claim.rules not in ("", self.plugins.rules_digest):
            raise Declined(
                "has other customizers, hooks, policies or provisioners than the worker that "
                "started the run. Give all workers the same."
            )
        run = self._open.get(claim.lease.run, claim.epoch)
        run.grants.check()
        for source in run.context.builds:
            run.world.build(source)
        if claim.job.operation not in _LOOKING and run.basis.goal.mode in ("build", "destroy"):
            run.folder.begin_applying()
        return run

    def _undone(self, claim: Claim, error: Exception) -> Ending:
        """Return the ending of a failed job or step that has left nothing in the journal."""
        if isinstance(error, Postponed):
            return Ending(status="postponed")
        if isinstance(error, RedisError):
            if isinstance(error, REDIS_AWAY) and claim.interruptions < MAX_INTERRUPTIONS:
                return Ending(status="retry", interrupted=True)
            raise error
        if reason := self._declining.reason(claim, error):
            return Ending(status="declined", reason=reason)
        ending = Ending(status="failed", report=failure_report(claim.lease.job, problem_of(error)))
        if isinstance(error, SafeguardError):
            ending = replace(ending, writes=(progress_write(claim.lease.run, "refused", "1"),))
        return ending if claim.job.address else replace(ending, close="failed")

    def _step(self, claim: Claim) -> Ending:
        if claim.job.operation == "start":
            ending = start(claim, self._open)
            rules = progress_write(claim.lease.run, "rules", self.plugins.rules_digest)
            return replace(ending, writes=(*ending.writes, rules))
        run = self._run_of(claim)
        if claim.job.operation == "expand":
            resource = run.config.resources[parse_config_resource(claim.job.address)]
            return Ending(added=tuple(expand(run.planner, resource)))
        return closing.close_phase(claim, run)

    def _account(self, claim: Claim, ending: Ending) -> None:
        lease, job = claim.lease, claim.job
        if ending.status in ("declined", "postponed"):
            return  # It has not run, and may be offered again and again.
        if job.operation in _JOBS:
            self.metrics.count_job(job.operation, ending.status)
        level = logging.WARNING if ending.status not in ("done", "cancelled") else logging.DEBUG
        if ending.intended or ending.close:
            level = max(level, logging.INFO)
        if log.isEnabledFor(level):
            outcome = f"run {ending.close}" if ending.close else f"{job.operation} {ending.status}"
            log.log(level, outcome, extra=lease.log_ids)
        if ending.close:
            self._open.release(lease.run)
            self._free_ended_runs()

    def _free_ended_runs(self) -> None:
        """Collect garbage if many bytes have come in since the last time.

        A run's objects refer to each other, so only the collector frees them. It goes by the number
        of objects, and would leave gigabytes that are in a few.
        """
        taken_in = self._open.loaded_bytes + self._large_jobs.admitted_bytes
        if taken_in - self._bytes_when_collected >= _COLLECT_AFTER_BYTES:
            self._bytes_when_collected = taken_in
            gc.collect()
