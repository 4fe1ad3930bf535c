"""How the fleet and the shadows are doing, for the overview and for the metrics."""

import time
from collections import Counter
from typing import NamedTuple

from shadowplan.fleet.queue.model import QUEUES, Progress
from shadowplan.fleet.queue.workers import WorkerInfo, live_workers
from shadowplan.journal.feeds import Feeds
from shadowplan.replay.findings.store import GroupStatus, OpenCause
from shadowplan_workers.console.stores import Stores


class Queue(NamedTuple):
    name: str
    waiting: int  # Jobs that may start. The broker holds only a few messages for each run.
    running: int
    workers: int


class Fleet(NamedTuple):
    workers: list[WorkerInfo]
    queues: list[Queue]
    open_runs: list[Progress]


class GroupHealth(NamedTuple):
    status: GroupStatus
    causes: list[OpenCause]
    lag: int
    lag_seconds: float
    max_lag_seconds: float

    @property
    def condition(self) -> str:
        if self.status.group.one_off:
            return "one-off"
        if not self.status.alive:
            return "no shadow"
        return "lagging" if self.lag_seconds > self.max_lag_seconds else "live"


def read_fleet(stores: Stores) -> Fleet:
    redis = stores.journal.redis
    workers, open_runs = live_workers(redis), stores.runs.listed("open")
    running = [run for run in open_runs if run.status == "running" or run.has_turn]
    lengths = stores.runs.lengths([run.id for run in running], "ready")
    waiting: Counter[str] = Counter()
    claimed: Counter[str] = Counter()
    for run, ready in zip(running, lengths, strict=True):
        waiting[run.queue] += ready
        claimed[run.queue] += run.claimed
    queues = [
        Queue(name, waiting[name], claimed[name], sum(name in one.queues for one in workers))
        for name in QUEUES
    ]
    return Fleet(workers, queues, open_runs)


def read_groups(stores: Stores, only: GroupStatus | None = None) -> list[GroupHealth]:
    """Lag comes from the feeds and not from heartbeats, so it is true when every shadow is dead."""
    feeds = Feeds(stores.journal.redis)
    statuses = [only] if only else stores.findings.groups()
    positions = feeds.positions() if any(not one.group.one_off for one in statuses) else {}
    groups, limit = [], stores.settings.shadow.max_lag_seconds
    for status in sorted(statuses, key=lambda one: one.group.one_off):
        own = {} if status.group.one_off else positions.get(status.group.name, {})
        oldest = feeds.oldest_waiting(own)
        seconds = max(0.0, time.time() - oldest / 1000) if oldest else 0.0
        lag = sum(position.lag for position in own.values())
        causes = stores.findings.causes(status.group.name)
        groups.append(GroupHealth(status, causes, lag, seconds, limit))
    return groups
