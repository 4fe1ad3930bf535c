"""Driving a run from memory. A `Performer` says what becomes of each job."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from msgspec.structs import replace

from shadowplan.addresses import Address, parse_address, parse_config_resource
from shadowplan.errors import OutcomeUnknownError, RecordError, ShadowplanError, WrongKeyError
from shadowplan.lifecycle.jobs import AnyJob, DiffJob, Result
from shadowplan.planning.basis import Basis
from shadowplan.planning.closing import (
    Closed,
    StoredOutputs,
    close_apply,
    close_plan,
    close_refresh,
)
from shadowplan.planning.effects import Edit, closing_edits, opening_edits
from shadowplan.planning.evaluation.bodies import setup_of
from shadowplan.planning.model import JobId, Phase, Planned, SavedPlan
from shadowplan.planning.opening import check_goal
from shadowplan.planning.order.apply import apply_phase
from shadowplan.planning.order.plan import expand, first_phase
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks import applies, diffs, reads
from shadowplan.planning.tasks.messages import error_of, warnings_of
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import CURRENT, EditEvent, Effect, InstanceState
from shadowplan.records.fold import EMPTY, fold
from shadowplan.values import exact_json

Mapper = Callable[[Callable[[JobId], Any], list[JobId]], Iterable[Any]]


class Performer(Protocol):
    def perform(self, job: JobId, task: Task[AnyJob]) -> Result:
        """Raises one of our errors for a job that has no result."""

    def is_settled(self, job: JobId, task: Task[DiffJob]) -> bool:
        """Whether state has this very config and build as the ones last applied."""


class Memory:
    """The planner's `Results`."""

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
    ran: list[JobId] = field(default_factory=list)
    errors: dict[JobId, ShadowplanError] = field(default_factory=dict)


class MemoryRun:
    """Each step raises what would fail the run as a whole; a job's error is in its walk.

    `each` runs the jobs that are ready together, and may use threads.
    """

    def __init__(
        self, basis: Basis, memory: Memory, performer: Performer, each: Mapper = map
    ) -> None:
        self._each = each
        self.memory = memory
        self.planner = Planner(basis, memory)
        self.warnings: list[str] = []
        self._performer = performer

    def look(self) -> Walk:
        """The run's first phase: its plan, its refresh or its import."""
        self.warnings += check_goal(self.planner)
        return self._walk(first_phase(self.planner))

    def save_plan(self, walk: Walk, outputs: StoredOutputs) -> SavedPlan | None:
        """None if a job failed. A held instance only leaves a gap."""
        if not all(isinstance(one, OutcomeUnknownError) for one in walk.errors.values()):
            return None
        held = {job.address: str(error) for job, error in walk.errors.items()}
        plan, warnings = close_plan(
            self.planner, self.memory.plans, held, exact_json.dumps(outputs)
        )
        self.warnings += warnings
        return plan

    def apply(self, plan: SavedPlan) -> tuple[Walk, Closed]:
        memory = self.memory
        changes = [one for job, one in sorted(memory.plans.items()) if job not in plan.withheld]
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
        walk, gates = Walk(phase), phase.gates
        waiting = [len(gate.after) for gate in gates]
        followers: list[list[int]] = [[] for _ in gates]
        for number, gate in enumerate(gates):
            for earlier in gate.after:
                followers[earlier].append(number)
        ready = [number for number, count in enumerate(waiting) if not count]
        while ready:
            pending = [(number, JobId.parse(job)) for number in ready for job in gates[number].jobs]
            failed = set()
            while pending:
                turn, pending = pending, []
                walk.ran += [job for _, job in turn]
                for (number, job), ended in zip(
                    turn, self._each(self._attempt, [job for _, job in turn]), strict=True
                ):
                    if isinstance(ended, ShadowplanError):
                        walk.errors[job] = ended
                        failed.add(number)
                    else:
                        gates[number].jobs.extend(ended)
                        pending += [(number, JobId.parse(added)) for added in ended]
            passed, ready = [number for number in ready if number not in failed], []
            for later in (later for number in passed for later in followers[number]):
                waiting[later] -= 1
                ready += [] if waiting[later] else [later]
        return walk

    def _attempt(self, job: JobId) -> list[str] | ShadowplanError:
        """The jobs that it adds to its gate, or its error."""
        try:
            if job.operation == "expand":
                return expand(
                    self.planner, self.planner.resources[parse_config_resource(job.address)]
                )
            self._run(job)
        except (RecordError, WrongKeyError):
            raise
        except ShadowplanError as error:
            return error
        return []

    def _run(self, job: JobId) -> None:
        address = parse_address(job.address)
        origin = self.planner.goal.moved_from.get(job.address) if job.operation == "diff" else None
        (state,) = self.memory.current([origin or job.address])
        if job.operation == "diff":
            self._diff(job, address, state)
        elif job.operation == "refresh":
            self._refresh(job, address, state)
        elif job.operation == "import":
            task = reads.to_import(self.planner, address, state)
            found = self._succeeding(task, self._performer.perform(job, task)).object
            effect = Effect(objects={CURRENT: found}, provider=task.setup.ref)
            self.memory.change(job.address, effect)
        else:
            plans = self.memory.plans
            own, current = (str(JobId("diff", slot, job.address)) for slot in (job.slot, CURRENT))
            self._apply(job, address, state, plans.get(own) or plans[current])

    def _diff(self, job: JobId, address: Address, state: InstanceState) -> None:
        diffs.require_known_outcome(self.planner, address, state)
        diff = diffs.to_diff(self.planner, address, job.slot, state)
        if diff is None:
            return
        result = diffs.excused(self.planner, address, self._performer.perform(job, diff.task))
        planned = diffs.planned_by(self.planner, diff, self._succeeding(diff.task, result))
        on_record = self._performer.is_settled(job, diff.task)
        settled = diffs.is_settled(diff, planned, on_record=on_record)
        self.memory.plans[str(job)] = replace(planned, settled=settled)

    def _refresh(self, job: JobId, address: Address, state: InstanceState) -> None:
        ref = state.provider
        asked = ref and reads.to_refresh(self.planner, ref, address, job.slot, state)
        if not ref or not asked:
            return
        task = Task(asked[0], setup_of(self.planner.prior, ref), asked[1])
        result = self._succeeding(task, self._performer.perform(job, task))
        self.memory.plans[str(job)] = reads.found_by(
            ref, address, job.slot, state, task.schema, result
        )
        if not self.planner.goal.watching:
            self.memory.change(job.address, Effect(objects={job.slot: result.object}))

    def _apply(self, job: JobId, address: Address, state: InstanceState, planned: Planned) -> None:
        planner, perform = self.planner, self._performer.perform
        present = state.objects.get(job.slot)
        task: Task[AnyJob]
        if job.operation == "verify":
            return applies.verify_instance(planner, address, planned, present)
        if planned.result.change is None:
            return self.memory.change(job.address, Effect(objects={job.slot: None}))
        if job.operation in ("create", "update", "read", "keep"):
            step = cast(applies.Step, job.operation)
            task = applies.to_make(planner, address, planned, step)
            result = diffs.excused(planner, address, perform(job, task))
            effect = Effect(
                objects=applies.made_objects(planner, planned, step, result),
                provider=planned.provider,
            )
        elif present is None or (job.operation == "provision" and not present.tainted):
            return None
        elif job.operation == "provision":
            task = applies.to_provision(planner, address, planned, present)
            result = perform(job, task)
            effect = Effect(objects={CURRENT: result.object or present})
        else:
            task = applies.to_delete(planner, address, planned, job.slot, present)
            result = perform(job, task)
            effect = Effect(objects={job.slot: result.object})
        by = f"{planner.goal.run} {job}" if job.slot == CURRENT and effect.objects else ""
        self.memory.change(job.address, replace(effect, by=by))
        self._succeeding(task, result)
        return None

    def _succeeding(self, task: Task[AnyJob], result: Result) -> Result:
        config = self.planner.config
        self.warnings += warnings_of(task.job.subject.address, result, task.schema, config)
        if error := error_of(task.job.subject.address, result, task.schema, config):
            raise error
        return result

    def _edit(self, edits: Iterable[Edit]) -> None:
        for edit in list(edits):
            self.memory.change(edit.address, edit.effect)
