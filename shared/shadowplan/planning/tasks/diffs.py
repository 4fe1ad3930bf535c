"""Diff jobs: what the engine needs to plan one object, and what its answer means."""

from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.addresses import Address, ProviderRef, parse_address
from shadowplan.addresses.sources import short_source
from shadowplan.config.model import ResourceBlock
from shadowplan.language.problems import ConfigError
from shadowplan.lifecycle.jobs import (
    Change,
    Diagnostic,
    DiffJob,
    Lifecycle,
    Marked,
    Result,
    StoredAs,
    StoredObject,
)
from shadowplan.planning.evaluation.bodies import (
    config_of,
    provider_meta_of,
    provider_of,
    provisioning,
    setup_of,
)
from shadowplan.planning.evaluation.conditions import verify
from shadowplan.planning.evaluation.repetition import fits
from shadowplan.planning.imports import wanted_imports
from shadowplan.planning.model import Planned
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks.applies import destroy_provisioning
from shadowplan.planning.tasks.messages import outcome_unknown
from shadowplan.planning.tasks.task import Task
from shadowplan.planning.tasks.triggers import is_triggered
from shadowplan.records.events import CURRENT, InstanceState
from shadowplan.values.bridge import from_wire
from shadowplan.values.language_value import DYNAMIC_VAL
from shadowplan.values.wire_value import UNKNOWN, is_known


class Diff(NamedTuple):
    """A diff task, with what is needed to make sense of its result.

    `wanted` is the block that asks for the instance, if the run is to build it. `doomed` says that
    a destroy takes it, and `unverified` that a precondition is not known yet.
    """

    task: Task[DiffJob]
    address: Address
    state: InstanceState
    wanted: ResourceBlock | None = None
    doomed: bool = False
    unverified: bool = False


def require_known_outcome(planner: Planner, address: Address, state: InstanceState) -> None:
    if state.open_creates:
        goal = planner.goal
        raise outcome_unknown(goal.stack, goal.moved_from.get(str(address), str(address)))


def to_diff(planner: Planner, address: Address, slot: str, state: InstanceState) -> Diff | None:
    """Return the diff for one object, or None if there is nothing to plan.

    `state` is that of the address which the instance moves from.
    """
    resource = planner.resources.get(address.config)
    building = planner.goal.mode == "build"
    if building and resource and slot == CURRENT and planner.planned.declares(resource, address):
        return _to_build(planner, resource, address, state)
    doomed = planner.goal.mode == "destroy" and planner.targets.dooms(address, state)
    if not building and resource and (task := _to_read_again(planner, resource, address, state)):
        return Diff(task, address, state, doomed=doomed)
    if state.provider is None or not (building or doomed):
        return None
    job = _job(planner, state.provider, address, slot, state)
    if removed := planner.removal(address):
        job = replace(job, forget=address.mode == "managed" and not removed.destroy)
    if slot == CURRENT and not job.forget:
        job = replace(
            job, provisioners=destroy_provisioning(planner, state.provider, address, job.stored)
        )
    if building and slot == CURRENT:
        job = replace(job, delete_reason=f"delete_because_{_reason(planner, resource, address)}")
    setup = setup_of(planner.planned if building else planner.prior, state.provider)
    schema = planner.basis.schema(state.provider, address)
    return Diff(Task(job, setup, schema), address, state, doomed=doomed)


def planned_by(planner: Planner, diff: Diff, result: Result) -> Planned:
    """Turn a result with no error into a plan, or raise if a postcondition fails.

    The caller decides whether it is `settled`.
    """
    job, address = diff.task.job, diff.address
    found = result.object
    is_declared = job.subject.mode == "managed" and address.config in planner.resources
    if found and is_declared and not job.deposed:
        found = _as_configured(planner, diff, result, found)
    change = result.change
    known_to_hold = _verify_postconditions(planner, diff, change)
    check_failure = ""
    if diff.wanted and diff.wanted.check:
        if change is None:
            check_failure = (
                "\n".join(map(_in_one_message, result.diagnostics)) or "It was not read."
            )
        change = _read_again_by_check(diff, change)
    if diff.doomed and job.config and change:
        change = Change(action="delete", before=change.after)
    return Planned(
        address=str(address),
        slot=job.deposed,
        provider=diff.task.setup.ref,
        schema=diff.task.schema.digest,
        result=replace(result, object=found, change=change, diagnostics=()),
        version=diff.state.version,
        moved_from=planner.goal.moved_from.get(str(address), ""),
        config_digest=config_digest(planner, job.config),
        vanished=job.stored is not None and found is None,
        entering=found is not None and bool(job.stored_as or (job.import_id and not job.stored)),
        unverified=diff.unverified or not known_to_hold,
        check_failure=check_failure,
    )


def _verify_postconditions(planner: Planner, diff: Diff, change: Change | None) -> bool:
    """Raise if a postcondition is false for the planned object, and return whether all
    are known.
    """
    if not (diff.wanted and diff.wanted.postconditions and change):
        return True
    block, after = diff.task.schema.block, change.after
    value = from_wire(block.type, block.codec.decode(after.value), frozenset(after.sensitive))
    scope = planner.planned.instance_scope(diff.wanted, diff.address, " conditions")
    scope = scope.with_self(diff.address, value)
    return verify(diff.wanted.postconditions, scope, "postcondition", diff.address)


def _read_again_by_check(diff: Diff, change: Change | None) -> Change:
    """Return the change of a check's data source, which the apply always reads again."""
    if change and change.action != "no-op":
        return change
    after = change.after if change else Marked(value=diff.task.schema.codec.encode(UNKNOWN))
    return Change(action="read", reason="read_because_check_nested", after=after)


def _in_one_message(diagnostic: Diagnostic) -> str:
    return ": ".join(filter(None, (diagnostic.summary, diagnostic.detail)))


def is_settled(diff: Diff, planned: Planned, *, on_record: bool) -> bool:
    """Return whether the apply has nothing to store for this object.

    `on_record` says that state already has this very config and provider build as the ones last
    applied.
    """
    job, change, found = diff.task.job, planned.result.change, planned.result.object
    if job.config and not diff.wanted:  # Read only to configure a provider.
        return not diff.doomed
    if change is None or found is None:
        return change is None and job.stored is None
    same = found == diff.state.current and diff.state.provider == planned.provider
    return change.action == "no-op" and same and on_record


def excused(planner: Planner, address: Address, result: Result) -> Result:
    """Turn the errors of a check's data source into warnings."""
    resource = planner.resources.get(address.config)
    if not (resource and resource.check and result.errors):
        return result
    warnings = tuple(replace(diagnostic, severity="warning") for diagnostic in result.diagnostics)
    return replace(result, diagnostics=warnings)


def config_digest(planner: Planner, config: Marked | None) -> str:
    return planner.world.digest(config.value) if config else ""


def _job(
    planner: Planner, ref: ProviderRef, address: Address, slot: str, state: InstanceState
) -> DiffJob:
    """Return a diff job with no config, which as it stands plans a delete."""
    resource = planner.resources.get(address.config)
    stored, stored_as = state.objects.get(slot), None
    if stored and state.provider and (old := planner.goal.moved_from.get(str(address))):
        before = StoredAs(type=parse_address(old).type, source=short_source(state.provider.source))
        if before != StoredAs(type=address.type, source=short_source(ref.source)):
            stored_as = before
    return DiffJob(
        subject=planner.basis.subject(ref, address),
        stored=stored,
        stored_as=stored_as,
        deposed=slot,
        lifecycle=planner.lifecycle(resource) if resource and not slot else Lifecycle(),
        refresh=planner.goal.refresh,
        hooks=planner.world.has_hooks,
    )


def _to_build(
    planner: Planner, resource: ResourceBlock, address: Address, state: InstanceState
) -> Diff:
    """Return the diff for an instance that the files ask for."""
    evaluation, verified = planner.planned, True
    if resource.preconditions:
        scope = evaluation.instance_scope(resource, address, " conditions")
        verified = verify(resource.preconditions, scope, "precondition", address)
    ref = provider_of(evaluation, resource, address)
    config, secrets = config_of(evaluation, resource, address)
    reason = ""
    if is_triggered(planner, resource, address):
        reason = "replace_by_triggers"
    elif str(address) in planner.goal.replace:
        reason = "replace_by_request"
    job = replace(
        _job(planner, ref, address, CURRENT, state),
        config=config,
        provider_meta=provider_meta_of(evaluation, resource, address.module),
        replace_reason=reason,
        dependency_pending=planner.is_deferred(resource, address.module),
        provisioners=provisioning(evaluation, resource.provisioners, "create", address, DYNAMIC_VAL)
        + provisioning(evaluation, resource.provisioners, "destroy", address, DYNAMIC_VAL),
    )
    if state.current is None and (wanted := wanted_imports(evaluation, resource).get(address)):
        job = replace(job, import_id=wanted.id, import_by_identity=wanted.block.by_identity)
    task = Task(job, setup_of(evaluation, ref), planner.basis.schema(ref, address), secrets)
    return Diff(task, address, state, resource, unverified=not verified)


def _to_read_again(
    planner: Planner, resource: ResourceBlock, address: Address, state: InstanceState
) -> Task[DiffJob] | None:
    """Return the task that reads a data source for a provider, in a run that builds nothing.

    There is none if what it refers to is gone already. Its last answer then has to do.
    """
    evaluation = planner.prior
    needed = address.mode == "data" and address.config in planner.provider_inputs
    try:
        if not (needed and planner.goal.refresh and evaluation.declares(resource, address)):
            return None
    except ConfigError:
        return None
    ref = provider_of(evaluation, resource, address)
    schema = planner.basis.schema(ref, address)
    config, secrets = config_of(evaluation, resource, address)
    if not is_known(schema.codec.decode(config.value)):
        return None
    job = replace(_job(planner, ref, address, CURRENT, state), config=config)
    return Task(job, setup_of(evaluation, ref), schema, secrets)


def _reason(planner: Planner, resource: ResourceBlock | None, address: Address) -> str:
    """Say why an instance is deleted, in the words of the plan JSON."""
    if resource is None:
        return "no_move_target" if str(address) in planner.goal.moved_from else "no_resource_config"
    if not planner.planned.declares_module(address.module):
        return "no_module"
    if resource.repetition is None or not fits(resource.repetition, address.key):
        return "wrong_repetition"
    reasons = {"count": "count_index", "for_each": "each_key", "enabled": "enabled_false"}
    return reasons[resource.repetition.kind]


def _as_configured(
    planner: Planner, diff: Diff, result: Result, found: StoredObject
) -> StoredObject:
    """Give an object the dependencies and the create_before_destroy that the files now say.

    Until it is changed, it also keeps the dependencies that it had.
    """
    job = diff.task.job
    if job.config is None and planner.goal.mode != "destroy":
        return found
    needs = planner.ancestry.written(diff.address.config)
    if (result.change is None or result.change.action != "no-op") and needs != found.dependencies:
        needs = tuple(sorted({*found.dependencies, *(needs if job.refresh else ())}))
    goes_last = job.lifecycle.create_before_destroy
    return replace(found, dependencies=needs, create_before_destroy=goes_last)
