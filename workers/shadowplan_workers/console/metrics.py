"""Prometheus metrics, read from Redis at each scrape, so that one console speaks for the fleet."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from shadowplan.fleet.metrics import BUCKET_SECONDS, read_totals
from shadowplan.journal.failures import RedisError
from shadowplan_workers.console.health import GroupHealth, read_fleet, read_groups
from shadowplan_workers.console.stores import Stores

_OF_A_GROUP: dict[str, tuple[str, Callable[[GroupHealth], float]]] = {
    "shadow_lag_jobs": ("Jobs yet to be replayed.", lambda one: one.lag),
    "shadow_lag_seconds": ("The age of the oldest such job.", lambda one: one.lag_seconds),
    "shadow_missed_jobs": ("Jobs that retention dropped unread.", lambda one: one.status.missed),
    "shadows": ("Live shadows.", lambda one: len(one.status.alive)),
}


def metrics_text(stores: Stores) -> bytes:
    return generate_latest(_Scrape(stores))


class _Scrape(Collector):
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    def collect(self) -> Iterable[Metric]:
        """What cannot be read is left out, since a zero would look like health."""
        parts: dict[str, Callable[[Stores], Iterator[Metric]]] = {
            "journal": _journal,
            "findings": _shadows,
        }
        metrics, up = [], {}
        for name, read in parts.items():
            try:
                metrics += list(read(self._stores))
                up[name] = 1
            except RedisError:
                up[name] = 0
        return [_gauge("up", "Whether this source could be read.", "source", up), *metrics]


def _journal(stores: Stores) -> Iterator[Metric]:
    unknown = len(stores.journal.outcome_unknown())
    yield GaugeMetricFamily("shadowplan_outcome_unknown", "Creates to be resolved.", unknown)
    if not stores.staging:
        yield from _fleet(stores)
        yield from _totals(stores)


def _fleet(stores: Stores) -> Iterator[Metric]:
    workers, queues, runs = read_fleet(stores)
    waiting = {queue.name: queue.waiting for queue in queues}
    yield _gauge("queue_depth", "Jobs that are ready and wait for a worker.", "queue", waiting)
    running = {queue.name: queue.running for queue in queues}
    yield _gauge("jobs_running", "Jobs that a worker has claimed.", "queue", running)
    yield _gauge("workers", "Live workers.", "queue", {one.name: one.workers for one in queues})
    statuses = {name: sum(run.status == name for run in runs) for name in ("queued", "running")}
    yield _gauge("runs_open", "Runs that have not ended.", "status", statuses)
    spooled = sum(worker.spooled for worker in workers)
    yield GaugeMetricFamily("shadowplan_results_spooled", "Results waiting on disk.", spooled)


def _totals(stores: Stores) -> Iterator[Metric]:
    totals = read_totals(stores.journal)
    jobs = CounterMetricFamily("shadowplan_jobs", "Ended jobs.", labels=["operation", "status"])
    for labels, count in sorted(totals.jobs.items()):
        jobs.add_metric(labels, count)
    calls = HistogramMetricFamily("shadowplan_call_seconds", "Provider calls.", labels=["method"])
    bounds = [*(str(float(bound)) for bound in BUCKET_SECONDS), "+Inf"]
    for method, counts in sorted(totals.call_counts.items()):
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        calls.add_metric([method], buckets, totals.call_seconds.get(method, 0))
    yield from (jobs, calls)


def _shadows(stores: Stores) -> Iterator[Metric]:
    groups = {one.status.group.name: one for one in read_groups(stores)}
    # A gauge, because a candidate's verdict on an instance is retracted when the instance changes.
    verdicts = GaugeMetricFamily("shadowplan_verdicts", "Verdicts.", labels=["group", "outcome"])
    for name, one in groups.items():
        for outcome, count in one.status.counts.items():
            verdicts.add_metric([name, outcome], count)
    yield verdicts
    yield _gauge("causes", "Open causes.", "group", {n: len(g.causes) for n, g in groups.items()})
    live = {name: one for name, one in groups.items() if not one.status.group.one_off}
    for name, (text, read) in _OF_A_GROUP.items():
        yield _gauge(name, text, "group", {group: read(one) for group, one in live.items()})


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"shadowplan_{name}", text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
