"""What an apply's jobs are given, from the configuration and the plan. Nothing is written here."""

from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from shadowplan.addresses import Address
from shadowplan.fleet.jobs.configured import ConfiguredProvider
from shadowplan.fleet.jobs.diffs import config_digest
from shadowplan.fleet.queue.model import Planned
from shadowplan.fleet.scope import Scope, View
from shadowplan.journal.events import CURRENT
from shadowplan.lifecycle.jobs import ApplyJob, ProvisionJob, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.values.schema import Schema

Step = Literal["create", "update", "read", "keep"]
J = TypeVar("J", ApplyJob, ProvisionJob)


class Inputs(NamedTuple, Generic[J]):
    job: J
    provider: ConfiguredProvider
    schema: Schema


def to_make(scope: Scope, address: Address, planned: Planned, step: Step) -> Inputs[ApplyJob]:
    assert planned.result.change
    resource, schema = scope.resources[str(address.config)], scope.schema(planned.provider, address)
    config = scope.evaluator("applied").config(resource, address.key, schema.block)
    unchanged = config_digest(scope, config) == planned.config_digest
    # Hooks saw this very create before the delete. A refusal now would leave it half done.
    heard = unchanged and planned.action == "delete-create"
    job = ApplyJob(
        subject=scope.subject(planned.provider, address),
        stored=None if step == "create" else planned.result.object,
        step=step,
        change=planned.result.change,
        config=config,
        lifecycle=resource.lifecycle,
        dependencies=scope.ancestry.of(str(address.config)),
        validated=unchanged,
        unprovisioned=step == "create" and resource.provisions("create"),
        hooks=bool(scope.plugins.hooks) and not heard,
    )
    return Inputs(job, scope.provider(planned.provider, "applied"), schema)


def to_delete(
    scope: Scope, address: Address, planned: Planned, slot: str, stored: StoredObject | None
) -> Inputs[ApplyJob]:
    assert planned.result.change
    resource = scope.resources.get(str(address.config))
    schema = scope.schema(planned.provider, address)
    job = ApplyJob(
        subject=scope.subject(planned.provider, address),
        stored=stored,
        deposed=slot,
        step="delete",
        change=planned.result.change,
    )
    if resource and stored and slot == CURRENT and resource.provisions("destroy"):
        own = read_object(stored, schema)
        steps = scope.evaluator("stored").provisioners(resource, address.key, "destroy", own)
        job = replace(job, provisioners=steps)
    hooks = bool(scope.plugins.hooks)
    ruled = hooks or scope.plugins.rules.customizes(address.type)
    if resource and planned.action == "delete-create" and (ruled or job.change.has_edited_values):
        config = scope.evaluator("planned").config(resource, address.key, schema.block)
        job = replace(job, config=config, lifecycle=resource.lifecycle, hooks=hooks, replan=ruled)
    view: View = "late" if slot or (stored and stored.create_before_destroy) else "early"
    return Inputs(job, scope.provider(planned.provider, view), schema)


def to_provision(scope: Scope, address: Address, stored: StoredObject) -> Inputs[ProvisionJob]:
    resource = scope.resources[str(address.config)]
    schema = scope.schema(resource.provider, address)
    own = read_object(stored, schema)
    job = ProvisionJob(
        subject=scope.subject(resource.provider, address),
        stored=stored,
        provisioners=scope.evaluator("applied").provisioners(resource, address.key, "create", own),
    )
    return Inputs(job, scope.provider(resource.provider, "applied"), schema)
