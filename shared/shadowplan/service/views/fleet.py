"""The fleet in figures, for the overview and for the metrics."""

from collections import Counter
from typing import NamedTuple

from shadowplan.fleet.metrics import BUCKET_SECONDS, Totals, read_totals
from shadowplan.fleet.queue.model import QUEUES, Progress
from shadowplan.fleet.queue.workers import WorkerInfo, live_workers
from shadowplan.journal.keys import split_instance_id
from shadowplan.service.backend import Backend
from shadowplan.service.finding import visible_names
from shadowplan.service.operation import Caller, Operation

__all__ = ["BUCKET_SECONDS"]


class QueueLoad(NamedTuple):
    name: str
    waiting: int  # Jobs that may start. The broker holds only a few messages for each run.
    running: int
    workers: int


class FleetView(NamedTuple):
    """The fleet's state in a few figures.

    With a shadow's Redis user it `is_staging`, and has only the first two figures.
    """

    stacks: int
    outcome_unknown: int
    is_staging: bool
    workers: list[WorkerInfo]
    queues: list[QueueLoad]
    open_runs: list[Progress]


class ViewFleet(Operation[FleetView]):
    """Return how many stacks, workers and open runs there are, and each queue's load."""

    right = "read"

    def perform(self, backend: Backend, caller: Caller) -> FleetView:
        journal = backend.journal
        stacks = len(visible_names(backend, caller))
        unknown = sum(
            caller.sees(split_instance_id(instance)[0]) for instance in journal.outcome_unknown()
        )
        if journal.is_shadow_user:
            return FleetView(stacks, unknown, True, [], [], [])
        workers = live_workers(journal)
        open_runs = [run for run in backend.runs.listed("open") if caller.sees(run.stack)]
        queues = _queue_loads(backend, open_runs, workers)
        return FleetView(stacks, unknown, False, workers, queues, open_runs)


class GetTotals(Operation[Totals | None]):
    """Return the counts of all jobs and calls. Only a caller who sees every stack gets them."""

    right = "read"

    def perform(self, backend: Backend, caller: Caller) -> Totals | None:
        if backend.journal.is_shadow_user or not caller.sees_all:
            return None
        return read_totals(backend.journal)


def _queue_loads(
    backend: Backend, open_runs: list[Progress], workers: list[WorkerInfo]
) -> list[QueueLoad]:
    begun = [run for run in open_runs if run.status == "running" or run.has_turn]
    lengths = backend.runs.lengths([run.id for run in begun], "ready")
    waiting: Counter[str] = Counter()
    claimed: Counter[str] = Counter()
    for run, ready in zip(begun, lengths, strict=True):
        waiting[run.queue] += ready
        claimed[run.queue] += run.claimed
    served = Counter(queue for worker in workers for queue in worker.queues)
    return [QueueLoad(name, waiting[name], claimed[name], served[name]) for name in QUEUES]
