"""Driving a run from memory, as a replay and a preview do. The jobs are those of `jobs.py`."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from queue import SimpleQueue

from shadowplan.addresses import parse_config_resource
from shadowplan.errors import OutcomeUnknownError, RecordError, ShadowplanError, WrongKeyError
from shadowplan.planning import jobs
from shadowplan.planning.basis import Basis
from shadowplan.planning.closing import (
    Closed,
    StoredOutputs,
    close_apply,
    close_plan,
    close_refresh,
)
from shadowplan.planning.effects import Edit, closing_edits, opening_edits
from shadowplan.planning.model import Gate, JobId, Phase, Planned, SavedPlan
from shadowplan.planning.opening import check_goal
from shadowplan.planning.order.apply import apply_phase
from shadowplan.planning.order.plan import expand, first_phase
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks.messages import error_of, warnings_of
from shadowplan.records.events import CURRENT, EditEvent, Effect, InstanceState
from shadowplan.records.fold import EMPTY, fold
from shadowplan.values import exact_json

# The jobs that a job adds to its gate, or its error.
_Ended = list[str] | ShadowplanError


class Memory:
    """Holds a run's states and planned changes, as the planner's `Results`."""

    def __init__(self, states: Mapping[str, InstanceState]) -> None:
        self._states = {address: state for address, state in states.items() if not state.is_empty}
        self.plans: dict[str, Planned] = {}

    def states(self) -> Mapping[str, InstanceState]:
        return dict(self._states)

    def current(self, addresses: Sequence[str]) -> list[InstanceState]:
        return [self._states.get(address, EMPTY) for address in addresses]

    def planned(self, jobs: Sequence[str]) -> list[Planned | None]:
        return [self.plans.get(job) for job in jobs]

    def all_planned(self) -> Mapping[str, Planned]:
        return dict(self.plans)

    def change(self, address: str, effect: Effect) -> None:
        before = self._states.pop(address, EMPTY)
        after = fold(before, EditEvent(reason="", effect=effect), before.version + 1)
        if not after.is_empty:
            self._states[address] = after


@dataclass(slots=True)
class Walk:
    """A phase as it went. Its gates have gained the jobs that expansions added."""

    phase: Phase
    errors: dict[JobId, ShadowplanError] = field(default_factory=dict)


class _Schedule:
    """Says which jobs may start. A gate opens as soon as the gates before it have succeeded."""

    def __init__(self, gates: list[Gate]) -> None:
        self.ready: deque[tuple[int, JobId]] = deque()  # Each job, with the number of its gate.
        self._gates = gates
        self._gates_awaited = [len(gate.after) for gate in gates]
        self._jobs_awaited = [len(gate.jobs) for gate in gates]
        self._followers: list[list[int]] = [[] for _ in gates]
        for number, gate in enumerate(gates):
            for earlier in gate.after:
                self._followers[earlier].append(number)
        self._open([number for number, gate in enumerate(gates) if not gate.after])

    def succeed(self, number: int, added_jobs: list[str]) -> None:
        """Note that a job of this gate has succeeded. One that fails keeps later gates shut."""
        self._gates[number].jobs.extend(added_jobs)
        self.ready.extend((number, JobId.parse(job)) for job in added_jobs)
        self._jobs_awaited[number] += len(added_jobs) - 1
        if not self._jobs_awaited[number]:
            self._open(self._passed(number))

    def _open(self, numbers: list[int]) -> None:
        pending = deque(numbers)
        while pending:
            number = pending.popleft()
            self.ready.extend((number, JobId.parse(job)) for job in self._gates[number].jobs)
            if not self._gates[number].jobs:
                pending.extend(self._passed(number))

    def _passed(self, number: int) -> list[int]:
        """Return the gates that were waiting only for this one."""
        for later in self._followers[number]:
            self._gates_awaited[later] -= 1
        return [later for later in self._followers[number] if not self._gates_awaited[later]]


class MemoryRun:
    """One run. Each method raises what would fail the whole run, and a job's error is in its walk.

    With `threads`, each job starts as soon as it is ready, so a slow call holds up only what
    depends on it. Without, the jobs run one after another.
    """

    def __init__(
        self,
        basis: Basis,
        memory: Memory,
        performer: jobs.Performer,
        threads: Executor | None = None,
    ) -> None:
        self.memory = memory
        self.planner = Planner(basis, memory)
        self.warnings: list[str] = []
        self._performer = performer
        self._threads = threads

    def plan(self) -> Walk:
        """Go through the run's first phase: its plan, its refresh or its import."""
        self.warnings += check_goal(self.planner)
        return self._walk(first_phase(self.planner))

    def save_plan(self, walk: Walk, outputs: StoredOutputs) -> SavedPlan | None:
        """Return the plan, or None if a job failed. A held instance only leaves a gap in it."""
        if not all(isinstance(error, OutcomeUnknownError) for error in walk.errors.values()):
            return None
        held = {job.address: str(error) for job, error in walk.errors.items()}
        plan, warnings = close_plan(
            self.planner, self.memory.plans, held, exact_json.dumps(outputs)
        )
        self.warnings += warnings
        return plan

    def apply(self, plan: SavedPlan) -> tuple[Walk, Closed]:
        memory = self.memory
        changes = [memory.plans[job] for job in sorted(memory.plans) if job not in plan.withheld]
        self._edit(opening_edits(changes, memory.current))
        self.planner = planner = Planner(self.planner.basis, memory, applying=True)
        walk = self._walk(apply_phase(planner, changes))
        unfinished = [job.address for job in walk.errors]
        closed = close_apply(planner, plan, exact_json.loads(plan.outputs_before), unfinished)
        if walk.errors:
            ended = dict.fromkeys(walk.errors, "failed")
            self._edit(
                closing_edits(planner.goal.run, memory.plans.values(), ended, memory.current)
            )
        self.warnings += closed.warnings
        return walk, closed

    def finish_refresh(self, walk: Walk, outputs: StoredOutputs) -> Closed:
        return close_refresh(self.planner, outputs, [job.address for job in walk.errors])

    def _walk(self, phase: Phase) -> Walk:
        walk, schedule = Walk(phase), _Schedule(phase.gates)
        running: dict[Future[_Ended], tuple[int, JobId]] = {}
        finished: SimpleQueue[Future[_Ended]] = SimpleQueue()
        while schedule.ready or running:
            if not schedule.ready:
                future = finished.get()
                (gate, job), ended = running.pop(future), future.result()
            else:
                gate, job = schedule.ready.popleft()
                if self._threads and job.operation != "expand" and (schedule.ready or running):
                    future = self._threads.submit(self._attempt, job)
                    running[future] = gate, job
                    future.add_done_callback(finished.put)
                    continue
                ended = self._attempt(job)
            if isinstance(ended, ShadowplanError):
                walk.errors[job] = ended
            else:
                schedule.succeed(gate, ended)
        return walk

    def _attempt(self, job: JobId) -> _Ended:
        try:
            if job.operation == "expand":
                resource = self.planner.resources[parse_config_resource(job.address)]
                return expand(self.planner, resource)
            self._keep(job, self._run(job))
        except (RecordError, WrongKeyError):
            raise
        except ShadowplanError as error:
            return error
        return []

    def _run(self, job: JobId) -> jobs.JobOutcome:
        planner, performer = self.planner, self._performer
        if job.operation == "diff":
            (state,) = self.memory.current([planner.goal.moved_from.get(job.address, job.address)])
            return jobs.plan_object(planner, job, state, performer)
        (state,) = self.memory.current([job.address])
        if job.operation == "refresh":
            return jobs.refresh_object(planner, job, state, performer)
        if job.operation == "import":
            return jobs.import_object(planner, job, state, performer)
        # An object that this run has deposed was planned as the current one.
        planned = self.memory.plans.get(str(JobId("diff", job.slot, job.address)))
        planned = planned or self.memory.plans[str(JobId("diff", CURRENT, job.address))]
        return jobs.apply_step(planner, job, state, planned, performer)

    def _keep(self, job: JobId, outcome: jobs.JobOutcome) -> None:
        """Store what a job did, and then raise its error if it has one."""
        if outcome.effect:
            self.memory.change(job.address, outcome.effect)
        if outcome.planned:
            self.memory.plans[str(job)] = outcome.planned
        if outcome.task and outcome.result.diagnostics:
            schema, config = outcome.task.schema, self.planner.config
            self.warnings += warnings_of(job.address, outcome.result, schema, config)
            if error := error_of(job.address, outcome.result, schema, config):
                raise error
        if outcome.failed_condition:
            raise outcome.failed_condition

    def _edit(self, edits: Iterable[Edit]) -> None:
        for edit in list(edits):
            self.memory.change(edit.address, edit.effect)
