"""An apply's jobs: what each is given, and what its result does to the instance's objects."""

from typing import Literal

from msgspec.structs import replace

from shadowplan.addresses import Address, ProviderRef
from shadowplan.lifecycle.jobs import ApplyJob, Provisioning, ProvisionJob, Result, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.planning.evaluation.bodies import (
    config_of,
    provider_meta_of,
    provisioning,
    setup_of,
)
from shadowplan.planning.evaluation.conditions import verify
from shadowplan.planning.model import Planned
from shadowplan.planning.order.apply import deposed_key
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import CURRENT
from shadowplan.values.bridge import from_typed

Step = Literal["create", "update", "read", "keep"]
Objects = dict[str, StoredObject | None]


def to_make(planner: Planner, address: Address, planned: Planned, step: Step) -> Task[ApplyJob]:
    """Return the task that creates, updates, reads or keeps an instance's object."""
    assert planned.result.change
    resource, evaluation = planner.resources[address.config], planner.applied
    if step != "keep" and resource.preconditions:
        scope = evaluation.instance_scope(resource, address, " conditions")
        verify(resource.preconditions, scope, "precondition", address)
    config, secrets = config_of(evaluation, resource, address)
    unchanged = planner.world.digest(config.value) == planned.config_digest
    # Hooks saw this very create before the delete. A refusal now would leave it half done.
    heard = unchanged and planned.action == "delete-create"
    job = ApplyJob(
        subject=planner.basis.subject(planned.provider, address),
        stored=None if step == "create" else planned.result.object,
        provider_meta=provider_meta_of(evaluation, resource, address.module),
        step=step,
        change=planned.result.change,
        config=config,
        lifecycle=planner.lifecycle(resource),
        dependencies=planner.ancestry.written(address.config),
        validated=unchanged,
        unprovisioned=step == "create" and resource.provisions_on_create,
        hooks=planner.world.has_hooks and not heard,
    )
    schema = planner.basis.schema(planned.provider, address)
    return Task(job, setup_of(evaluation, planned.provider), schema, secrets)


def made_objects(planner: Planner, planned: Planned, step: Step, result: Result) -> Objects:
    """Return what the result of `to_make` puts in the instance's slots."""
    objects: Objects = {}
    if result.object or step != "create":
        objects[CURRENT] = result.object
    if result.object and planned.action == "create-delete":
        objects[deposed_key(planner.goal.run, planned.address)] = planned.result.object
    return objects


def to_delete(
    planner: Planner, address: Address, planned: Planned, slot: str, present: StoredObject
) -> Task[ApplyJob]:
    """Return the task that deletes or forgets one object.

    `present` is what state has in the slot, where this very run may have deposed it.
    """
    assert planned.result.change
    resource, world = planner.resources.get(address.config), planner.world
    stored = planned.result.object if slot == planned.slot else present
    job = ApplyJob(
        subject=planner.basis.subject(planned.provider, address),
        stored=stored,
        deposed=slot,
        step="forget" if planned.action == "forget" else "delete",
        change=planned.result.change,
    )
    if slot == CURRENT and job.step == "delete":
        steps = destroy_provisioning(planner, planned.provider, address, stored)
        job = replace(job, provisioners=steps)
    secrets: frozenset[str] = frozenset()
    ruled = world.has_hooks or world.customizes(address.type)
    if resource and planned.action == "delete-create" and (ruled or job.change.has_edited_values):
        config, secrets = config_of(planner.planned, resource, address)
        lifecycle = planner.lifecycle(resource)
        job = replace(job, config=config, lifecycle=lifecycle, hooks=world.has_hooks, replan=ruled)
    late = job.step == "delete" and (slot or (stored and stored.create_before_destroy))
    evaluation = planner.standing(planned.provider) if late else planner.prior
    schema = planner.basis.schema(planned.provider, address)
    return Task(job, setup_of(evaluation, planned.provider), schema, secrets)


def destroy_provisioning(
    planner: Planner, ref: ProviderRef, address: Address, stored: StoredObject | None
) -> tuple[Provisioning, ...]:
    """Evaluate the provisioners that run before an object is deleted."""
    block = planner.resources.get(address.config) or planner.removal(address)
    if not (block and stored and block.provisioners):
        return ()
    own = from_typed(read_object(stored, planner.basis.schema(ref, address)))
    return provisioning(planner.prior, block.provisioners, "destroy", address, own)


def to_provision(
    planner: Planner, address: Address, planned: Planned, stored: StoredObject
) -> Task[ProvisionJob]:
    """Return the task that runs a new object's provisioners."""
    resource = planner.resources[address.config]
    schema = planner.basis.schema(planned.provider, address)
    own = from_typed(read_object(stored, schema))
    job = ProvisionJob(
        subject=planner.basis.subject(planned.provider, address),
        stored=stored,
        provisioners=provisioning(planner.applied, resource.provisioners, "create", address, own),
    )
    return Task(job, setup_of(planner.applied, planned.provider), schema)


def verify_instance(
    planner: Planner, address: Address, planned: Planned, stored: StoredObject | None
) -> None:
    """Raise if a condition that had to wait for the apply is false.

    This is a job of its own, so that nothing comes between a provider's answer and its saving.
    """
    resource = planner.resources[address.config]
    scope = planner.applied.instance_scope(resource, address, " conditions")
    if planned.action == "no-op":
        verify(resource.preconditions, scope, "precondition", address)
    if stored:
        own = from_typed(read_object(stored, planner.basis.schema(planned.provider, address)))
        verify(resource.postconditions, scope.with_self(address, own), "postcondition", address)
