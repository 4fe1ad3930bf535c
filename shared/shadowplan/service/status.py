"""The fleet at a glance: its workers, queues and runs, and what needs a person."""

import msgspec

from shadowplan.fleet.queue.model import QUEUES, Progress
from shadowplan.fleet.queue.workers import TURN, SlowCall, WorkerInfo, live_workers, why_unserved
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.keys import split_instance_id
from shadowplan.service.attention import Concern, GetAttention
from shadowplan.service.backend import Backend
from shadowplan.service.finding import may_see_run
from shadowplan.service.operation import Caller, Operation
from shadowplan.values.globs import matches

__all__ = ["TURN", "SlowCall", "WorkerInfo"]

_RECENT_RUNS = 10
_SEARCHED_RUNS = 1000


class FleetStatus(msgspec.Struct, kw_only=True):
    stacks: list[str]
    workers: list[WorkerInfo]
    queues: dict[str, int]  # The messages that wait on each.
    shadow_lag: dict[str, int]  # The jobs that each group has yet to read.
    runs: list[Progress]  # The open ones, and the last that ended.
    unserved: list[str]  # Why workers decline open runs.
    outcome_unknown: list[str]  # Each is STACK/ADDRESS.
    needs_attention: bool
    concerns: list[Concern]


class GetStatus(Operation[FleetStatus]):
    """Return the fleet's status, with the runs and unknown outcomes of the matching stacks."""

    right = "read"
    route = "GET status"

    pattern: str = "*"

    def perform(self, backend: Backend, caller: Caller) -> FleetStatus:
        def is_wanted(stack: str) -> bool:
            return caller.sees(stack) and matches(stack, self.pattern)

        def is_wanted_run(run: Progress) -> bool:
            return is_wanted(run.stack) and may_see_run(caller, run)

        journal = backend.journal
        broker = backend.broker
        wants_all = caller.has_key and self.pattern == "*"
        ended = backend.runs.listed("ended", _RECENT_RUNS if wants_all else _SEARCHED_RUNS)
        runs = [run for run in backend.runs.listed("open") if is_wanted_run(run)]
        runs += [run for run in ended if is_wanted_run(run)][:_RECENT_RUNS]
        workers = live_workers(journal)
        reasons = [why_unserved(workers, run) for run in runs if run.is_open and run.declined]
        attention = GetAttention(self.pattern).perform(backend, caller)
        return FleetStatus(
            needs_attention=attention.needs_attention,
            concerns=attention.concerns,
            stacks=[stack for stack in journal.stacks() if is_wanted(stack)],
            workers=[_as_seen_by(caller, worker) for worker in workers],
            queues={queue: broker.depth(queue) for queue in QUEUES},
            shadow_lag=Feeds(journal).lags(),
            runs=runs,
            unserved=[reason for reason in reasons if reason],
            outcome_unknown=[
                instance
                for instance in journal.outcome_unknown()
                if is_wanted(split_instance_id(instance)[0])
            ],
        )


def _as_seen_by(caller: Caller, worker: WorkerInfo) -> WorkerInfo:
    slow_calls = tuple(call for call in worker.slow if caller.sees(call.stack))
    return msgspec.structs.replace(worker, slow=slow_calls)
