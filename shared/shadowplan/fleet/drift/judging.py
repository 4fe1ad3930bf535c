"""Whether drift matters: it does if it changes what a plan of the applied files would do.

Providers are asked, since only they know which differences count. Those plans decide nothing but
an alert, so they are not journalled.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from shadowplan.addresses import Address, ConfigResource, Key, parse_address
from shadowplan.config.referring import attributes_used
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.drift.changes import changed, is_respelled, names, sides
from shadowplan.fleet.drift.dependents import Dependent, dependents
from shadowplan.fleet.drift.store import Drift
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.jobs import Change, DiffJob, Lifecycle, Marked, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.planning.evaluation.bodies import setup_of
from shadowplan.planning.model import Planned
from shadowplan.records.events import InstanceState
from shadowplan.values.paths import differences, lookup, touches
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path

# How often the same diff must come back after an apply to raise an alert of its own.
NOT_CONVERGING_AFTER = 2

_UNPLANNABLE = "error"
_Used = dict[tuple[ConfigResource, Key], set[Path]]


def own_drift(
    run: OpenRun, read: Planned, state: InstanceState, known: Drift | None, plan: Change | None
) -> Drift | None:
    """Return the drift that changes an instance's own plan, or None if there is none.

    `known` is the drift that was noted earlier. `plan` is the instance's plan after `read`, if the
    caller has it, and saves asking the provider.
    """
    drift, address = read.result.drift, parse_address(read.address)
    if read.result.object is None:
        return Drift(gone=True, version=read.version)
    earlier = known if known and known.effects and is_taken_in(known, read) else None
    if not drift and not earlier:
        return None
    schema = run.basis.schema(read.provider, address)
    applied, effects = state.applied, set[str]()
    if applied and applied.config and applied.schema == schema.digest:
        asked = (run, address, state, applied.config, applied.lifecycle)
        plan = plan or _plan(*asked, read.result.object)
        if plan and plan.action == "no-op":
            return None
        if drift:  # A perpetual diff is in every plan, so compare with the plan before the drift.
            effects = _added(plan, _plan(*asked, state.current), schema)
        if earlier and _added(plan, None, schema).isdisjoint(earlier.effects):
            earlier = None
    elif drift:
        effects = set(names(_settable(drift, schema), drift, schema))
    if not effects:
        return earlier
    assert drift
    start = earlier or Drift(version=read.version)
    return replace(
        start,
        attributes=tuple(sorted({*start.attributes, *_attributes(drift, schema)})),
        effects=tuple(sorted({*start.effects, *effects})),
    )


def referred_drift(
    run: OpenRun, reads: Mapping[str, Planned], known: Mapping[str, Drift]
) -> dict[str, Drift]:
    """Return the drift of those reads that change the plan of some other instance.

    The reads are those whose own plans are unchanged.
    """
    taken_in, fresh = {}, {}
    for address, read in reads.items():
        earlier = known.get(address)
        if earlier and earlier.is_referred and is_taken_in(earlier, read):
            taken_in[address] = read
        elif read.result.drift:
            fresh[address] = read
    found = {}
    if fresh:
        used = _used_by_moved(run, fresh, since_applied=False)
        for address, read in fresh.items():
            drift = read.result.drift
            schema = run.basis.schema(read.provider, parse_address(address))
            assert drift
            paths = _paths_used(used, address)
            if paths and any(touches(paths, path) for path in changed(drift, schema)):
                found[address] = Drift(attributes=_attributes(drift, schema), version=read.version)
    if taken_in:
        used = _used_by_moved(run, taken_in, since_applied=True)
        found |= {address: known[address] for address in taken_in if _paths_used(used, address)}
    return found


def is_taken_in(known: Drift, read: Planned) -> bool:
    """Whether a refresh has stored the drift, so that the object no longer differs from state."""
    return known.version != read.version


def _used_by_moved(run: OpenRun, reads: Mapping[str, Planned], *, since_applied: bool) -> _Used:
    """Return the attributes that are used by the instances whose plans these reads change."""
    values = {}
    for written, read in reads.items():
        address, drift = parse_address(written), read.result.drift
        schema = run.basis.schema(read.provider, address)
        if drift:
            values[address] = sides(drift, schema)
        elif read.result.object:
            values[address] = (read_object(read.result.object, schema),) * 2
    used: _Used = {}
    for dependent in dependents(run, values):
        state = run.planner.states.get(dependent.address.config, {}).get(
            dependent.address, InstanceState()
        )
        if since_applied:
            dependent = dependent._replace(before=state.applied.config if state.applied else None)
        if _has_moved(run, dependent, state):
            for target in attributes_used(run.config, dependent.address):
                used.setdefault(target[:2], set()).add(target.path)
    return used


def _paths_used(used: _Used, written: str) -> set[Path]:
    address = parse_address(written)
    return {*used.get((address.config, address.key), ()), *used.get((address.config, None), ())}


def _has_moved(run: OpenRun, dependent: Dependent, state: InstanceState) -> bool:
    """Whether the change in a dependent's config adds anything to its plan."""
    address, lifecycle, before, after = dependent
    if before is None or after is None:
        return before is not after
    if before.value == after.value or not state.current or not state.provider:
        return False
    schema = run.basis.schema(state.provider, address)
    if address.mode == "data":  # It cannot be planned without being read.
        old, new = (schema.codec.decode(config.value) for config in (before, after))
        return not all(
            is_respelled(lookup(old, path), lookup(new, path)) for path in differences(old, new)
        )
    plan = _plan(run, address, state, after, lifecycle, state.current)
    if plan and plan.action == "no-op":
        return False
    return bool(_added(plan, _plan(run, address, state, before, lifecycle, state.current), schema))


def _plan(
    run: OpenRun,
    address: Address,
    state: InstanceState,
    config: Marked,
    lifecycle: Lifecycle,
    stored: StoredObject | None,
) -> Change | None:
    """Ask the provider for a plan of this config and object, or return None if that fails."""
    assert state.provider
    job = DiffJob(
        subject=run.basis.subject(state.provider, address),
        stored=stored,
        config=config,
        lifecycle=replace(lifecycle, prevent_destroy=False),
        refresh=False,
        validated=True,
    )
    try:
        if state.recorded and state.applied:
            provider = run.world.provider(run.world.recorded_setup(state.provider, state.applied))
        else:
            provider = run.world.provider(setup_of(run.planner.prior, state.provider))
        schema = run.basis.schema(state.provider, address)
        with provider.lease(run.id, run.folder.visit(job, schema).folder) as process:
            return run_job(job, schema, process, run.plugins.rules).change
    except ShadowplanError:
        return None


def _added(plan: Change | None, usual: Change | None, schema: Schema) -> set[str]:
    """Return the action and the paths by which a plan goes beyond the usual one."""
    if plan is None:
        return {_UNPLANNABLE}
    before = changed(usual, schema) if usual else {}
    paths = [path for path, pair in changed(plan, schema).items() if before.get(path) != pair]
    action = () if usual and usual.action == plan.action else (plan.action,)
    return {*action, *names(paths, plan, schema)}


def _settable(drift: Change, schema: Schema) -> list[Path]:
    """List the drifted paths that a config could set. They count when there is no config."""
    fixed = {
        name
        for name, attribute in schema.block.attributes.items()
        if not (attribute.required or attribute.optional)
    }
    found = changed(drift, schema).items()
    return [path for path, pair in found if path[0] not in fixed and not is_respelled(*pair)]


def _attributes(drift: Change, schema: Schema) -> tuple[str, ...]:
    found = changed(drift, schema)
    real = [path for path, pair in found.items() if not is_respelled(*pair)]
    return names(real or found, drift, schema)
