"""Whether drift matters: it does if it changes what a plan of the applied files would do.

Providers are asked, since only they know which differences count. Those plans decide nothing but
an alert, so they are not journalled.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from shadowplan.addresses import Address, parse_address
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.drift import referring
from shadowplan.fleet.drift.changes import changed, is_respelled, names, sides
from shadowplan.fleet.drift.store import Drift
from shadowplan.fleet.queue.model import Planned
from shadowplan.fleet.scope import Scope
from shadowplan.journal.events import InstanceState
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.jobs import Change, DiffJob, Lifecycle, Marked, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.values.paths import differences, lookup, touches
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path

_UNPLANNABLE = "error"


def own_drift(
    scope: Scope, read: Planned, state: InstanceState, known: Drift | None, plan: Change | None
) -> Drift | None:
    """Drift that changes the instance's own plan. `plan` spares asking for the one after `read`."""
    drift, address = read.result.drift, parse_address(read.address)
    if read.result.object is None:
        return Drift(gone=True, version=read.version)
    earlier = known if known and known.effects and is_taken_in(known, read) else None
    if not drift and not earlier:
        return None
    schema = scope.schema(read.provider, address)
    applied, effects = state.applied, set[str]()
    if applied and applied.config and applied.schema == schema.digest:
        asked = (scope, address, state, applied.config, applied.lifecycle)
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
    scope: Scope, reads: Mapping[str, Planned], known: Mapping[str, Drift]
) -> dict[str, Drift]:
    """Of reads whose own plans are as they were, those that change another instance's."""
    taken_in = {
        address: read
        for address, read in reads.items()
        if (one := known.get(address)) and one.is_referred and is_taken_in(one, read)
    }
    fresh = {a: read for a, read in reads.items() if read.result.drift and a not in taken_in}
    found = {}
    if fresh:
        used = _used_by_moved(scope, fresh, since_applied=False)
        for address, read in fresh.items():
            drift, schema = read.result.drift, scope.schema(read.provider, parse_address(address))
            assert drift
            paths = _paths_used(used, address)
            if paths and any(touches(paths, path) for path in changed(drift, schema)):
                found[address] = Drift(attributes=_attributes(drift, schema), version=read.version)
    if taken_in:
        used = _used_by_moved(scope, taken_in, since_applied=True)
        found |= {address: known[address] for address in taken_in if _paths_used(used, address)}
    return found


def is_taken_in(known: Drift, read: Planned) -> bool:
    """A refresh has stored it, so the object no longer differs from state."""
    return known.version != read.version


def _used_by_moved(
    scope: Scope, reads: Mapping[str, Planned], *, since_applied: bool
) -> dict[str, set[Path]]:
    """The attributes that are referred to by the instances whose plans these reads change."""
    values = {}
    for written, read in reads.items():
        address, drift = parse_address(written), read.result.drift
        schema = scope.schema(read.provider, address)
        if drift:
            values[address] = sides(drift, schema)
        elif read.result.object:
            values[address] = (read_object(read.result.object, schema),) * 2
    used: dict[str, set[Path]] = {}
    for one in referring.dependents(scope, values):
        state = scope.states.get(str(one.address.config), {}).get(one.address, InstanceState())
        if since_applied:
            one = one._replace(before=state.applied.config if state.applied else None)
        if _has_moved(scope, one, state):
            assert scope.stack
            for target, path in referring.attributes_used(scope.stack, one.address):
                used.setdefault(target, set()).add(path)
    return used


def _paths_used(used: Mapping[str, set[Path]], address: str) -> set[Path]:
    return {*used.get(address, ()), *used.get(str(parse_address(address).config), ())}


def _has_moved(scope: Scope, dependent: referring.Dependent, state: InstanceState) -> bool:
    address, lifecycle, before, after = dependent
    if before is None or after is None:
        return before is not after
    if before.value == after.value or not state.current or not state.provider:
        return False
    schema = scope.schema(state.provider, address)
    if address.mode == "data":  # It cannot be planned without being read.
        old, new = (schema.codec.decode(one.value) for one in (before, after))
        return not all(is_respelled(lookup(old, p), lookup(new, p)) for p in differences(old, new))
    plan = _plan(scope, address, state, after, lifecycle, state.current)
    if plan and plan.action == "no-op":
        return False
    return bool(
        _added(plan, _plan(scope, address, state, before, lifecycle, state.current), schema)
    )


def _plan(
    scope: Scope,
    address: Address,
    state: InstanceState,
    config: Marked,
    lifecycle: Lifecycle,
    stored: StoredObject | None,
) -> Change | None:
    """None if it fails."""
    assert state.provider
    job = DiffJob(
        subject=scope.subject(state.provider, address),
        stored=stored,
        config=config,
        lifecycle=replace(lifecycle, prevent_destroy=False),
        refresh=False,
        validated=True,
    )
    try:
        if state.recorded and state.applied:
            provider = scope.recorded_provider(state.provider, state.applied)
        else:
            provider = scope.provider(state.provider, "early")
        with provider.lease(scope.run) as process:
            schema = scope.schema(state.provider, address)
            return run_job(job, schema, process, scope.plugins.rules).change
    except ShadowplanError:
        return None


def _added(plan: Change | None, usual: Change | None, schema: Schema) -> set[str]:
    """The action and the paths by which a plan goes beyond the usual one."""
    if plan is None:
        return {_UNPLANNABLE}
    before = changed(usual, schema) if usual else {}
    paths = [path for path, pair in changed(plan, schema).items() if before.get(path) != pair]
    action = () if usual and usual.action == plan.action else (plan.action,)
    return {*action, *names(paths, plan, schema)}


def _settable(drift: Change, schema: Schema) -> list[Path]:
    """With no config to plan against, whatever a config could have set counts."""
    fixed = {n for n, one in schema.block.attributes.items() if not (one.required or one.optional)}
    found = changed(drift, schema).items()
    return [path for path, pair in found if path[0] not in fixed and not is_respelled(*pair)]


def _attributes(drift: Change, schema: Schema) -> tuple[str, ...]:
    found = changed(drift, schema)
    real = [path for path, pair in found.items() if not is_respelled(*pair)]
    return names(real or found, drift, schema)
