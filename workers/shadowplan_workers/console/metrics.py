"""Prometheus metrics, read from Redis at each scrape, so that one console speaks for the fleet."""

from collections import Counter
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

from shadowplan.errors import InfrastructureError
from shadowplan.service.attention import CONCERN_KINDS, GetAttention
from shadowplan.service.groups import GroupHealth, ListGroups
from shadowplan.service.operation import Service
from shadowplan.service.stacks import CountStacksBehind
from shadowplan.service.views.fleet import BUCKET_SECONDS, FleetView, GetTotals, ViewFleet

# These come from the feeds, so production has them for staging's groups too.
_OF_A_RUNNING_GROUP: dict[str, tuple[str, Callable[[GroupHealth], float]]] = {
    "shadow_lag_jobs": ("Jobs yet to be replayed.", lambda health: health.lag),
    "shadow_lag_seconds": ("The age of the oldest such job.", lambda health: health.lag_seconds),
    "shadows": ("Live shadows.", lambda health: health.live_shadows),
}


def metrics_text(service: Service | None) -> bytes:
    """Return one scrape. With no service, the journal's Redis did not answer."""
    return generate_latest(_Scrape(service))


class _Scrape(Collector):
    def __init__(self, service: Service | None) -> None:
        self._service = service

    def collect(self) -> Iterable[Metric]:
        """Return what can be read. The rest is left out, since a zero would look like health."""
        sources: dict[str, Callable[[Service], Iterator[Metric]]] = {
            "journal": _journal,
            "findings": _shadows,
        }
        metrics: list[Metric] = []
        up = dict.fromkeys(sources, 0)
        for name, read in sources.items():
            try:
                if self._service:
                    metrics += list(read(self._service))
                    up[name] = 1
            except InfrastructureError:
                continue
        return [_gauge("up", "Whether this source could be read.", "source", up), *metrics]


def _journal(service: Service) -> Iterator[Metric]:
    attention, fleet = service.call(GetAttention()), service.call(ViewFleet())
    text = "1 if the overview lists anything that needs a person."
    yield GaugeMetricFamily("shadowplan_needs_attention", text, int(attention.needs_attention))
    counts = Counter(concern.kind for concern in attention.concerns)
    by_kind: dict[str, float] = {kind: counts[kind] for kind in CONCERN_KINDS}
    yield _gauge("concerns", "What the overview lists.", "kind", by_kind)
    text = "Creates to be resolved."
    yield GaugeMetricFamily("shadowplan_outcome_unknown", text, fleet.outcome_unknown)
    if not fleet.is_staging:
        yield from _fleet(fleet)
        yield from _totals(service)
        text = "Stacks that have yet to apply a changed output of a stack that they read."
        yield GaugeMetricFamily("shadowplan_stacks_behind", text, service.call(CountStacksBehind()))


def _fleet(fleet: FleetView) -> Iterator[Metric]:
    waiting = {queue.name: queue.waiting for queue in fleet.queues}
    yield _gauge("queue_depth", "Jobs that are ready and wait for a worker.", "queue", waiting)
    running = {queue.name: queue.running for queue in fleet.queues}
    yield _gauge("jobs_running", "Jobs that a worker has claimed.", "queue", running)
    workers = {queue.name: queue.workers for queue in fleet.queues}
    yield _gauge("workers", "Live workers.", "queue", workers)
    counts = Counter(str(run.status) for run in fleet.open_runs)
    statuses = {status: counts[status] for status in ("queued", "running")}
    yield _gauge("runs_open", "Runs that have not ended.", "status", statuses)
    spooled = sum(worker.spooled for worker in fleet.workers)
    yield GaugeMetricFamily("shadowplan_results_spooled", "Results waiting on disk.", spooled)


def _totals(service: Service) -> Iterator[Metric]:
    totals = service.call(GetTotals())
    if totals is None:
        return
    jobs = CounterMetricFamily("shadowplan_jobs", "Ended jobs.", labels=["operation", "status"])
    for labels, count in sorted(totals.jobs.items()):
        jobs.add_metric(labels, count)
    calls = HistogramMetricFamily("shadowplan_call_seconds", "Provider calls.", labels=["method"])
    bounds = [*(str(float(bound)) for bound in BUCKET_SECONDS), "+Inf"]
    for method, counts in sorted(totals.call_counts.items()):
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        calls.add_metric([method], buckets, totals.call_seconds.get(method, 0))
    yield from (jobs, calls)


def _shadows(service: Service) -> Iterator[Metric]:
    groups = {health.group.name: health for health in service.call(ListGroups()).groups}
    here = {name: health for name, health in groups.items() if not health.is_elsewhere}
    running = {name: health for name, health in groups.items() if not health.group.one_off}
    # A gauge, because a candidate's verdict on an instance is retracted when the instance changes.
    verdicts = GaugeMetricFamily("shadowplan_verdicts", "Verdicts.", labels=["group", "outcome"])
    for name, health in here.items():
        for outcome, count in health.counts.items():
            verdicts.add_metric([name, outcome], count)
    yield verdicts
    causes = {name: len(health.causes) for name, health in here.items()}
    yield _gauge("causes", "Open causes.", "group", causes)
    missed = {name: health.missed for name, health in running.items() if name in here}
    yield _gauge("shadow_missed_jobs", "Jobs that retention dropped unread.", "group", missed)
    for metric, (text, read) in _OF_A_RUNNING_GROUP.items():
        values = {name: read(health) for name, health in running.items()}
        yield _gauge(metric, text, "group", values)


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"shadowplan_{name}", text, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
