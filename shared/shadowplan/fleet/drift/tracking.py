"""Keeping each instance's drift up to date, from what any run reads or changes.

    begins   when a watch, a refresh, an apply or a plan of the applied files first meets it
    alerts   then, and again only if it grows: the object goes, or more of a plan changes
    is over  when a read finds that it no longer matters, an apply has dealt with it, or the
             instance is forgotten

A refresh stores what it read, so its jobs note their drift first, in case the run is cancelled.
"""

from collections.abc import Collection, Iterable, Mapping
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.fleet.drift import referring
from shadowplan.fleet.drift.convergence import NOT_CONVERGING_AFTER
from shadowplan.fleet.drift.judging import is_taken_in, own_drift, referred_drift
from shadowplan.fleet.drift.store import Drift, Swap, forget_drift, read_drift, swap_drift
from shadowplan.fleet.queue.model import Planned
from shadowplan.fleet.scope import Scope
from shadowplan.journal.alerts import Alert
from shadowplan.journal.events import CURRENT, InstanceState
from shadowplan.journal.server import now_milliseconds
from shadowplan.lifecycle.jobs import Change
from shadowplan.values.types import Path

_known_at_start: WeakKeyDictionary[Scope, dict[str, Drift]] = WeakKeyDictionary()


def known_drift(scope: Scope, address: str) -> Drift | None:
    """For a refresh's jobs, which would otherwise each ask Redis."""
    if scope not in _known_at_start:
        _known_at_start[scope] = read_drift(scope.journal.redis, scope.name)
    return _known_at_start[scope].get(address)


def note_read(scope: Scope, read: Planned, state: InstanceState, plan: Change | None) -> bool:
    """Whether the instance's own plan has drifted. If not, `after_refresh` has the last word."""
    known = known_drift(scope, read.address)
    if found := own_drift(scope, read, state, known, plan):
        swap_drift(scope.journal.redis, scope.name, [_swap(scope, read, known, found)])
    return found is not None


def after_refresh(scope: Scope) -> None:
    known = read_drift(scope.journal.redis, scope.name)
    reads = {one.address: one for _, one in scope.runs.planned(scope.run) if _is_object(one)}
    rest = {address: one for address, one in reads.items() if not one.drifted}
    _record(scope, rest, known, referred_drift(scope, rest, known), clearing=True)
    if known:
        # What the other tool no longer holds is dealt with. Ours is still to be created again.
        present = {str(one) for states in scope.states.values() for one in states} | reads.keys()
        absent = (a for a in known.keys() - present if not (known[a].gone and scope.stack))
        forget_drift(scope.journal.redis, scope.name, absent)


def after_plan(scope: Scope, planned: Iterable[Planned]) -> None:
    """Call before anything that the plan read is stored or moved."""
    if scope.request.destroy or not scope.request.refresh:
        return
    known = read_drift(scope.journal.redis, scope.name)
    reads, found = {}, {}
    for read in planned:
        if not _is_object(read) or not (read.result.drift or read.address in known):
            continue
        if read.returned and read.returned.times >= NOT_CONVERGING_AFTER:
            continue  # That has an alert of its own.
        address = parse_address(read.address)
        state = scope.states.get(str(address.config), {}).get(address)
        if not state or not state.current or not read.config_digest:
            continue
        applied = state.applied
        build = scope.build(read.provider.source).digest
        if applied and applied.subject.build != build and not read.vanished:
            continue  # Another build reads objects in its own way.
        reads[read.address] = read
        config = applied.config if applied else None
        same = config and scope.journal.keyring.digest(config.value) == read.config_digest
        change = read.result.change
        plan = change if same and change and not change.reason.startswith("replace_by") else None
        if not config and read.action == "no-op":
            continue
        if drift := own_drift(scope, read, state, known.get(read.address), plan):
            found[read.address] = drift
    rest = {address: one for address, one in reads.items() if address not in found}
    found |= referred_drift(scope, rest, known)
    # A saved plan may be older than what a watch has found since.
    _record(scope, reads, known, found, clearing=scope.context.plan_run == scope.run)


def after_apply(scope: Scope, *, failed: bool) -> None:
    journal, request = scope.journal, scope.request
    known = read_drift(journal.redis, scope.name)
    if not known:
        return
    planned = {
        address: one
        for _, one in scope.runs.planned(scope.context.plan_run)
        for address in (one.address, one.moved_from)
        if one.slot == CURRENT and address in known
    }
    whole = not failed and not request.targets
    over = []
    for (address, drift), head in zip(
        known.items(), journal.heads(scope.name, list(known)), strict=True
    ):
        one, state = planned.get(address), head.state
        if state.current is None:
            is_over = not failed and (whole or scope.targets.covers(parse_address(address)))
        elif one is None or (drift.is_referred and not whole):
            is_over = False
        else:
            saw_it = (
                one.result.drift or is_taken_in(drift, one) or one.action not in ("no-op", "update")
            )
            done = state.changed_by.startswith(f"{scope.run} ") and not state.changed_by.endswith(
                " failed"
            )
            is_over = bool(saw_it) and (done or not failed)
        over += [address] if is_over else []
    forget_drift(journal.redis, scope.name, over)


def not_found(scope: Scope, planned: Collection[Planned]) -> tuple[str, ...]:
    """The objects that this plan would delete if they were there."""
    found = {one.address for one in planned if one.vanished and one.result.change is None}
    if scope.request.destroy:  # An earlier refresh has dropped these from state.
        covered = {one.address for one in planned}
        for address, drift in read_drift(scope.journal.redis, scope.name).items():
            if (
                drift.gone
                and address not in covered
                and scope.targets.names(parse_address(address))
            ):
                found.add(address)
    return tuple(sorted(found, key=lambda address: parse_address(address).order))


def relevant_drift(
    scope: Scope, planned: Collection[Planned], outputs: Iterable[str]
) -> dict[str, tuple[Path, ...]]:
    """By drifted instance, the attributes that the changes and the changed `outputs` refer to."""
    drifted = {one.address for one in planned if one.result.drift}
    if not drifted or not scope.stack:
        return {}
    changing = [parse_address(one.address) for one in planned if one.action != "no-op"]
    found: dict[str, list[Path]] = {}
    for address, path in referring.relevant_attributes(scope.stack, changing, outputs):
        if address in drifted:
            found.setdefault(address, []).append(path)
    return {address: tuple(sorted(paths, key=repr)) for address, paths in found.items()}


def _is_object(read: Planned) -> bool:
    return read.slot == CURRENT and parse_address(read.address).mode == "managed"


def _record(
    scope: Scope,
    reads: Mapping[str, Planned],
    known: Mapping[str, Drift],
    found: Mapping[str, Drift],
    *,
    clearing: bool,
) -> None:
    swaps = [_swap(scope, reads[a], known.get(a), drift) for a, drift in found.items()]
    if clearing:
        swaps += [Swap(a, known[a], None) for a in reads if a in known and a not in found]
    swap_drift(scope.journal.redis, scope.name, swaps)


def _swap(scope: Scope, read: Planned, known: Drift | None, found: Drift) -> Swap:
    since = known.since if known else now_milliseconds(scope.journal.redis)
    swap = Swap(read.address, known, replace(found, since=since))
    if known and found.gone == known.gone and set(found.effects) <= set(known.effects):
        return swap
    subject = scope.subject(read.provider, parse_address(read.address))
    alert = Alert(
        kind="drift",
        stack=scope.name,
        address=read.address,
        run=scope.run,
        type=subject.type,
        source=subject.source,
        version=subject.version,
        action="gone" if found.gone else "changed",
        paths=found.attributes,
    )
    return swap._replace(alert=alert)
