"""The body of each kind of job: the task that it gives the engine, and what the result means.

Production, a replay and a preview all run these functions. They differ only in their `Performer`,
which gets each task's result from a live provider, from the journal, or from a candidate.

A body never raises between the result of an apply and its outcome, since the outcome is what gets
stored.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, cast

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import StalePlanError
from shadowplan.language.problems import ConfigError
from shadowplan.lifecycle.jobs import AnyJob, DiffJob, Result, StoredObject
from shadowplan.planning.evaluation.bodies import setup_of
from shadowplan.planning.model import JobId, Planned
from shadowplan.planning.order.apply import deposed_key
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks import applies, diffs, reads
from shadowplan.planning.tasks.task import Task
from shadowplan.planning.world import Setup
from shadowplan.records.events import CURRENT, Effect, InstanceState, Intent
from shadowplan.values import exact_json

NO_EFFECT = Effect()


class JobOutcome(NamedTuple):
    """What a job did. A job that needed no call of the engine has no `task`."""

    task: Task[AnyJob] | None = None
    result: Result = Result()
    effect: Effect | None = None  # Its change to state.
    planned: Planned | None = None  # What it planned or read, for later jobs to refer to.
    failed_condition: ConfigError | None = None
    took_config: bool = False  # The object now stands for the task's config.


class Performer(ABC):
    """Gets the results of tasks."""

    @abstractmethod
    def perform(self, job: JobId, task: Task[AnyJob], before_call: Effect) -> Result:
        """Return the task's result, or raise one of our errors if it has none.

        `before_call` is a change to state that must land before any call with a side effect.
        """

    def shortcut(self, job: JobId, diff: diffs.Diff) -> JobOutcome | None:
        """Return the outcome of a diff job, if it is known without running the engine."""
        return None

    def is_on_record(self, job: JobId, task: Task[DiffJob], state: InstanceState) -> bool:
        """Return whether state has the task's very config and build as the ones last applied."""
        return False


def plan_object(
    planner: Planner, job: JobId, state: InstanceState, performer: Performer
) -> JobOutcome:
    """Plan one object. If the instance moves, `state` is that of the address that it leaves."""
    address = parse_address(job.address)
    diffs.require_known_outcome(planner, address, state)
    diff = diffs.to_diff(planner, address, job.slot, state)
    if diff is None:
        return JobOutcome()
    if (known := performer.shortcut(job, diff)) is not None:
        return known
    result = diffs.excused(planner, address, performer.perform(job, diff.task, NO_EFFECT))
    if result.errors:
        return JobOutcome(diff.task, result)
    try:
        planned = diffs.planned_by(planner, diff, result)
    except ConfigError as error:
        return JobOutcome(diff.task, result, failed_condition=error)
    on_record = planned.action == "no-op" and performer.is_on_record(job, diff.task, state)
    settled = diffs.is_settled(diff, planned, on_record=on_record)
    return JobOutcome(diff.task, result, planned=replace(planned, settled=settled))


def refresh_object(
    planner: Planner,
    job: JobId,
    state: InstanceState,
    performer: Performer,
    recorded_setup: Setup | None = None,
) -> JobOutcome:
    """Read one object again. A drift watch only looks, so it has no effect on state.

    A recorded instance has no files here to configure its provider from, so it needs a
    `recorded_setup`.
    """
    address, provider = parse_address(job.address), state.provider
    if provider is None:
        return JobOutcome()
    request = reads.to_refresh(planner, provider, address, job.slot, state)
    if request is None:
        return JobOutcome()
    refresh_job, schema = request
    task = Task(refresh_job, recorded_setup or setup_of(planner.prior, provider), schema)
    result = performer.perform(job, task, NO_EFFECT)
    if result.errors:
        return JobOutcome(task, result)
    found = reads.found_by(provider, address, job.slot, state, schema, result)
    effect = None
    stores_reads = not (planner.goal.watching or planner.goal.refresh_only)
    if stores_reads and result.object != refresh_job.stored:
        effect = Effect(objects={job.slot: result.object}, quiet=found.result.drift is None)
    return JobOutcome(task, result, effect, found)


def import_object(
    planner: Planner, job: JobId, state: InstanceState, performer: Performer
) -> JobOutcome:
    """Import an object, or take it as the answer to a create whose outcome was unknown."""
    address = parse_address(job.address)
    task = reads.to_import(planner, address, state)
    result = performer.perform(job, task, NO_EFFECT)
    found = result.object
    if found is None or result.errors:
        return JobOutcome(task, result)
    resource = planner.resources.get(address.config)
    if state.open_creates and resource:
        lacks_provisioning = any(step.when == "create" for step in resource.provisioners)
        found = replace(found, tainted=found.tainted or lacks_provisioning)
    objects: dict[str, StoredObject | None] = {CURRENT: found}
    if state.current and not is_same_remote_object(state.current, found):
        objects[deposed_key(planner.goal.run, job.address)] = state.current
    closed: dict[str, Intent | None] = dict.fromkeys(state.open_creates)
    effect = Effect(objects=objects, intents=closed, provider=task.setup.ref)
    return JobOutcome(task, result, effect, took_config=True)


def apply_step(
    planner: Planner, job: JobId, state: InstanceState, planned: Planned, performer: Performer
) -> JobOutcome:
    """Carry out one step of a saved change."""
    if job.operation == "verify":
        applies.verify_instance(planner, parse_address(job.address), planned, state.current)
        return JobOutcome()
    if job.operation in ("delete", "forget"):
        outcome = _delete(planner, job, state, planned, performer)
    elif job.operation == "provision":
        outcome = _provision(planner, job, state, planned, performer)
    else:
        outcome = _create_or_update(planner, job, state, planned, performer)
    if outcome.task and outcome.effect and outcome.effect.objects and job.slot == CURRENT:
        author = changed_by(planner.goal.run, job, failed=bool(outcome.result.errors))
        return outcome._replace(effect=replace(outcome.effect, by=author))
    return outcome


def changed_by(run: str, job: JobId, *, failed: bool) -> str:
    """Return the mark that a job leaves in state, by which it is kept from running twice."""
    return f"{run} {job} failed" if failed else f"{run} {job}"


def is_same_remote_object(first: StoredObject, second: StoredObject) -> bool:
    """Return whether both describe one real object, which must then never be deposed."""
    first_values = exact_json.loads(first.attributes or b"{}")
    second_values = exact_json.loads(second.attributes or b"{}")
    if first_values.get("id") or second_values.get("id"):
        return bool(first_values.get("id") == second_values.get("id"))
    if first.identity:
        return first.identity == second.identity
    return bool(first_values == second_values)


def _create_or_update(
    planner: Planner, job: JobId, state: InstanceState, planned: Planned, performer: Performer
) -> JobOutcome:
    """Create, update, read or keep an object that the stack asks for."""
    if planned.result.change is None:  # It was to be deleted, and the plan found it gone.
        return JobOutcome(effect=Effect(objects={job.slot: None}))
    address, step = parse_address(job.address), cast(applies.Step, job.operation)
    before_call = _make_room(job, state, planned) if step == "create" else NO_EFFECT
    task = applies.to_make(planner, address, planned, step)
    result = diffs.excused(planner, address, performer.perform(job, task, before_call))
    effect = Effect(
        objects=applies.made_objects(planner, planned, step, result),
        provider=planned.provider,
        quiet=address.mode == "data" or (step == "keep" and planned.result.drift is None),
    )
    took_config = result.object is not None and (step == "create" or not result.errors)
    return JobOutcome(task, result, effect, took_config=took_config)


def _make_room(job: JobId, state: InstanceState, planned: Planned) -> Effect:
    """Refuse a create that would take the place of an object that the plan did not account for."""
    if state.current is None:
        return NO_EFFECT
    if planned.vanished:
        return Effect(objects={CURRENT: None})
    if planned.action != "create-delete":
        raise StalePlanError(f"{job.address} changed during the run. Plan again.")
    return NO_EFFECT


def _delete(
    planner: Planner, job: JobId, state: InstanceState, planned: Planned, performer: Performer
) -> JobOutcome:
    """Delete an object, or only drop it from state if the plan forgets it."""
    present = state.objects.get(job.slot)
    if present is None or planned.result.change is None:
        return JobOutcome()
    task = applies.to_delete(planner, parse_address(job.address), planned, job.slot, present)
    result = performer.perform(job, task, NO_EFFECT)
    return JobOutcome(task, result, Effect(objects={job.slot: result.object}))


def _provision(
    planner: Planner, job: JobId, state: InstanceState, planned: Planned, performer: Performer
) -> JobOutcome:
    """Run the provisioners of a new object, which stays tainted until they have succeeded."""
    stored = state.current
    if stored is None or not stored.tainted:
        return JobOutcome()
    task = applies.to_provision(planner, parse_address(job.address), planned, stored)
    result = performer.perform(job, task, NO_EFFECT)
    return JobOutcome(task, result, Effect(objects={CURRENT: result.object or stored}))
