"""Counts of jobs and calls. Workers add them up in Redis, where the console reads them."""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import FLEET
from shadowplan.journal.store import Journal
from shadowplan.records.events import Call

BUCKET_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)
_KEY = f"{FLEET}metrics"


class Totals(NamedTuple):
    jobs: dict[tuple[str, str], int]  # By operation and status.
    call_counts: dict[str, list[int]]  # By method; one per bucket and one beyond, not cumulative.
    call_seconds: dict[str, float]


class Metrics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: Counter[tuple[str, str, str | int]] = Counter()

    def count_job(self, operation: str, status: str) -> None:
        with self._lock:
            self._pending["job", operation, status] += 1

    def count_calls(self, calls: Iterable[Call]) -> None:
        with self._lock:
            for call in calls:
                bucket = bisect_left(BUCKET_SECONDS, call.micros / 1e6)
                self._pending["call", call.method, bucket] += 1
                self._pending["micros", call.method, ""] += call.micros

    def flush(self, journal: Journal) -> None:
        with self._lock:
            pending, self._pending = self._pending, Counter()
        pipeline = redis_of(journal).pipeline(transaction=False)
        for field, amount in pending.items():
            pipeline.hincrby(_KEY, " ".join(map(str, field)), amount)
        pipeline.execute()


def read_totals(journal: Journal) -> Totals:
    totals = Totals({}, {}, {})
    for field, amount in redis_of(journal).hgetall(_KEY).items():
        kind, name, detail = field.decode().split(" ")
        if kind == "job":
            totals.jobs[name, detail] = int(amount)
        elif kind == "call":
            counts = totals.call_counts.setdefault(name, [0] * (len(BUCKET_SECONDS) + 1))
            counts[int(detail)] = int(amount)
        else:
            totals.call_seconds[name] = int(amount) / 1e6
    return totals
