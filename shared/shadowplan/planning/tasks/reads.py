"""What refresh and import jobs are given."""

from shadowplan.addresses import Address, ProviderRef, parse_address
from shadowplan.errors import InputError, suggestion
from shadowplan.lifecycle.jobs import ImportJob, Lifecycle, RefreshJob, Result
from shadowplan.planning.evaluation.bodies import config_of, provider_of, setup_of
from shadowplan.planning.model import Planned
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import CURRENT, InstanceState
from shadowplan.values.schema import Schema


def to_refresh(
    planner: Planner, ref: ProviderRef, address: Address, slot: str, state: InstanceState
) -> tuple[RefreshJob, Schema] | None:
    """Return the job that reads one object again and its schema, or None if nothing is to be read.

    The caller supplies the provider's setup, since a recorded instance has its own.
    """
    stored, applied = state.objects.get(slot), state.applied
    schema = planner.basis.schema(ref, address)
    # A config is encoded under its schema, so it is no use to a build with another.
    config = applied.config if applied and applied.schema == schema.digest else None
    if stored is None or (address.mode == "data" and config is None):
        return None
    planning = planner.goal.watching and slot == CURRENT and address.mode == "managed"
    job = RefreshJob(
        subject=planner.basis.subject(ref, address),
        stored=stored,
        deposed=slot,
        config=config if planning or address.mode == "data" else None,
        replan=planning and config is not None,
        lifecycle=applied.lifecycle if applied else Lifecycle(),
    )
    return job, schema


def found_by(
    ref: ProviderRef,
    address: Address,
    slot: str,
    state: InstanceState,
    schema: Schema,
    result: Result,
) -> Planned:
    """Return what a refresh job found, in the form of a plan."""
    drift = result.drift if address.mode == "managed" else None
    return Planned(
        address=str(address),
        slot=slot,
        provider=ref,
        schema=schema.digest,
        result=Result(object=result.object, drift=drift),
        version=state.version,
    )


def to_import(planner: Planner, address: Address, state: InstanceState) -> Task[ImportJob]:
    """Return the task that imports an object.

    Its block may be gone, since this also resolves a create whose outcome is unknown.
    """
    evaluation, resource = planner.prior, planner.resources.get(address.config)
    ref, decoded = state.provider, None
    if resource and (ref is None or evaluation.declares(resource, address)):
        ref = provider_of(evaluation, resource, address)
        decoded = config_of(evaluation, resource, address)
    assert ref
    job = ImportJob(
        subject=planner.basis.subject(ref, address),
        id=planner.goal.import_id,
        config=decoded.config if decoded else None,
        lifecycle=planner.lifecycle(resource) if resource else Lifecycle(),
        dependencies=planner.ancestry.written(address.config),
    )
    secrets = decoded.secrets if decoded else frozenset()
    return Task(job, setup_of(evaluation, ref), planner.basis.schema(ref, address), secrets)


def check_importable(planner: Planner, written: str) -> None:
    """Raise unless the address names a managed instance that the files ask for."""
    address = parse_address(written)
    resource = planner.resources.get(address.config)
    if resource is None or address.mode != "managed":
        near = suggestion(str(address.config), map(str, planner.resources))
        raise InputError(
            f"The stack has no managed resource {address.config}.{near or ' Add its block first.'}"
        )
    known = list(map(str, planner.stored.addresses(resource)))
    if written not in known:
        near = suggestion(written, known) or (
            " Check its count or for_each, which must be known from state alone."
        )
        raise InputError(f"The stack has no instance {written}.{near}")
