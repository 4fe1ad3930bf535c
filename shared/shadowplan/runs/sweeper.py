"""Recovering what crashes and the broker lose. Every worker sweeps; any number may at once."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from shadowplan.errors import InfrastructureError
from shadowplan.journal.events import JobEvent
from shadowplan.journal.keys import ALL_PARTITIONS, instance_id
from shadowplan.runs.claims import Claim, Claims, Ending
from shadowplan.runs.interruptions import MAX_INTERRUPTIONS, interrupted
from shadowplan.runs.model import failure_report, partition_in

_BATCH = 200
# A message that is merely queued behind others looks lost too, so wait longer if there are others.
_LOST_AFTER_SECONDS, _LOST_IN_BACKLOG_SECONDS = 2, 60

log = logging.getLogger(__name__)


class Sweeper:
    """`is_gone` tells of a fleet that will never serve its queues again."""

    def __init__(self, claims: Claims, is_gone: Callable[[str], bool] = lambda _: False) -> None:
        self._claims = claims
        self._redis = claims.journal.redis
        self._is_gone = is_gone
        self._patient_until = 0.0

    def be_patient(self) -> None:
        """Redis was away, so live workers need a moment to renew leases and empty their spools."""
        self._patient_until = time.monotonic() + self._claims.lease_seconds

    def sweep(self) -> None:
        now = self._now()
        if time.monotonic() >= self._patient_until:
            for member in self._members("leases", now):
                self._recover(*member.split(" ", 1))
        self._tend(self._members("open", now, limit=None), now)

    def prune(self, seconds: float) -> int:
        """Forget the runs that ended longer ago than this, and say how many."""
        old = self._members("ended", self._now() - int(seconds * 1000), limit=None)
        return sum(map(self._claims.prune, old))

    def _tend(self, runs: list[str], now: int) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for run in runs:
            partition = partition_in(run)
            pipeline.hmget(partition.run(run), "queue", "fleet", "woken", "wakes")
        depths: dict[tuple[str, str], int] = {}
        for run, (queue, fleet, woken, wakes) in zip(runs, pipeline.execute(), strict=True):
            if queue is None:
                continue
            lane = queue.decode(), fleet.decode()
            if self._is_gone(lane[1]):
                self._bury(run)
            elif int(wakes) and (waited := (now - int(woken)) / 1000) > _LOST_AFTER_SECONDS:
                if lane not in depths:
                    depths[lane] = self._claims.broker.depth(*lane)
                if not depths[lane] or waited > _LOST_IN_BACKLOG_SECONDS:
                    self._claims.rewake(run, woken)

    def _bury(self, run: str) -> None:
        self._claims.cancel(run)
        for member in self._redis.hkeys(f"{partition_in(run).runs}claims"):
            owner, ticket = member.decode().split(" ", 1)
            if owner == run:
                self._recover(run, ticket, dead=True)

    def _recover(self, run: str, ticket: str, *, dead: bool = False) -> None:
        if claim := self._claims.take_over(run, ticket, dead=dead):
            ending = self._abandon(claim)
            self._claims.end(claim.lease, ending)
            ids = {"run": run, "instance": instance_id(claim.lease.stack, claim.job.address)}
            log.warning("%s lost its worker: %s", claim.job.operation, ending.status, extra=ids)

    def _abandon(self, claim: Claim) -> Ending:
        lease, address = claim.lease, claim.job.address
        error = InfrastructureError(
            f"{address or lease.stack}: the worker stopped in the middle of this job. "
            "See the workers' logs."
        )
        if not address or claim.job.operation == "expand":
            if claim.interruptions < MAX_INTERRUPTIONS:
                return Ending(status="retry", interrupted=True)
            report = failure_report(lease.job, error)
            return Ending(status="failed", report=report, close=None if address else "failed")
        state = self._claims.journal.open_state(lease.stack, address, claim.state)
        intents = {
            token: intent
            for token, intent in state.intents.items()
            if (intent.run, intent.job) == (lease.run, lease.job)
        }
        event = JobEvent(run=lease.run, failure="its worker stopped")
        ending = interrupted(claim, event, error, intents, sent=True)
        return replace(ending, guarded=True)

    def _members(self, key: str, until: int, limit: int | None = _BATCH) -> list[str]:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.zrangebyscore(partition.runs + key, 0, until, 0, limit or -1)
        return [member.decode() for page in pipeline.execute() for member in page]

    def _now(self) -> int:
        seconds, micros = self._redis.time()
        return int(seconds * 1000 + micros // 1000)
