"""When the drift watch refreshes each stack.

Time is cut into slots of a stack's interval, shifted by its name so that stacks are spread out. A
slot's number is its run's idempotency key, so any number of schedulers start one run for it.
"""

import zlib
from collections.abc import Sequence

from shadowplan.errors import InputError
from shadowplan.fleet.drift.blindness import note_blind, note_seeing
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Request
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.keys import ALL_PARTITIONS, FLEET, partition_of
from shadowplan.settings import DriftWatch
from shadowplan.values.globs import matches

SCHEDULER = f"{FLEET}scheduler"  # Exists while one is alive.
WATCHED = f"{FLEET}watched"  # Stack -> "TIME RUN" of its last refresh.
_OVERDUE_SECONDS = 900  # Or the interval, if that is longer.


class Schedule:
    def __init__(self, claims: Claims, watches: Sequence[DriftWatch], fleet: str = "") -> None:
        self.tick = min([5.0, *(watch.interval_seconds / 4 for watch in watches)])
        self._claims = claims
        self._redis = claims.journal.redis
        self._watches = watches
        self._fleet = fleet
        self._runs = Runs(claims.journal)
        self._reviewed: dict[str, str] = {}  # Stack -> its last watch that was seen to have ended.

    def start_due(self) -> dict[str, str]:
        """Stack -> the run started. A busy stack stays due."""
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.set(SCHEDULER, 1, ex=30).time().hgetall(WATCHED)
        for partition in ALL_PARTITIONS:
            pipeline.hkeys(partition.stack_records)
        _, (seconds, micros), watched, *stacks = pipeline.execute()
        now, started = seconds + micros / 1e6, {}
        for name in (name for page in stacks for name in page):
            stack = name.decode()
            watch = next((one for one in self._watches if matches(stack, one.stacks)), None)
            if watch and (
                run := self._visit(stack, watch.interval_seconds, now, watched.get(name))
            ):
                started[stack] = run
        return started

    def _visit(self, stack: str, interval: float, now: float, last: bytes | None) -> str:
        if last is None:  # Its first turn is its next slot, or all would start at once.
            self._redis.hsetnx(WATCHED, stack, f"{now} ")
            return ""
        then, _, earlier_run = last.decode().partition(" ")
        if earlier_run and not self._review(stack, earlier_run, interval, now):
            return ""
        slot = slot_of(stack, interval, now)
        if slot <= slot_of(stack, interval, float(then)):
            return ""
        partition = partition_of(stack)
        if earlier_run and not self._redis.hexists(partition.run(earlier_run), "alerted"):
            self._claims.prune(earlier_run)
        if not self._claims.journal.has_state(stack):
            note_seeing(self._redis, stack)
            self._redis.hset(WATCHED, stack, f"{now} ")
            return ""
        request = Request(kind="refresh", stack=stack, background=True)
        run = self._claims.submit(
            request, fleet=self._fleet, idempotency_key=f"watch {interval} {slot}"
        )
        if run:
            self._redis.hset(WATCHED, stack, f"{now} {run}")
        return run

    def _review(self, stack: str, run: str, interval: float, now: float) -> bool:
        """Whether the watch has ended."""
        if self._reviewed.get(stack) == run:
            return True
        try:
            watch = self._runs.progress(run)
        except InputError:  # It has been pruned.
            return True
        overdue = watch.is_open and now - watch.created / 1000 > max(interval, _OVERDUE_SECONDS)
        if overdue or watch.failed or watch.status == "failed":
            note_blind(self._redis, watch)
        elif watch.status == "succeeded":
            note_seeing(self._redis, stack)
        if not watch.is_open:
            self._reviewed[stack] = run
        return not watch.is_open


def slot_of(stack: str, interval: float, time: float) -> int:
    return int(time / interval + zlib.crc32(stack.encode()) / 2**32)
