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

from shadowplan.addresses import ROOT_INSTANCE, parse_address
from shadowplan.config.referring import relevant_attributes
from shadowplan.fleet.drift.convergence import NOT_CONVERGING_AFTER
from shadowplan.fleet.drift.judging import is_taken_in, own_drift, referred_drift
from shadowplan.fleet.drift.store import Drift, Swap, forget_drift, read_drift, swap_drift
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.journal.alerts import Alert
from shadowplan.lifecycle.jobs import Change
from shadowplan.planning.model import Planned
from shadowplan.records.events import CURRENT, InstanceState
from shadowplan.values.types import Path

_known_at_start: WeakKeyDictionary[OpenRun, dict[str, Drift]] = WeakKeyDictionary()


def known_drift(run: OpenRun, address: str) -> Drift | None:
    """For a refresh's jobs, which would otherwise each ask Redis."""
    if run not in _known_at_start:
        _known_at_start[run] = read_drift(run.journal, run.name)
    return _known_at_start[run].get(address)


def note_read(run: OpenRun, read: Planned, state: InstanceState, plan: Change | None) -> bool:
    """Whether the instance's own plan has drifted. If not, `after_refresh` has the last word."""
    known = known_drift(run, read.address)
    if found := own_drift(run, read, state, known, plan):
        swap_drift(run.journal, run.name, [_swap(run, read, known, found)])
    return found is not None


def after_refresh(run: OpenRun) -> None:
    known = read_drift(run.journal, run.name)
    reads = {one.address: one for _, one in run.runs.planned(run.id) if _is_object(one)}
    rest = {address: one for address, one in reads.items() if not one.drifted}
    _record(run, rest, known, referred_drift(run, rest, known), clearing=True)
    if known:
        # What the other tool no longer holds is dealt with. Ours is still to be created again.
        present = {
            str(one) for states in run.planner.states.values() for one in states
        } | reads.keys()
        absent = (a for a in known.keys() - present if not (known[a].gone and run.request.sources))
        forget_drift(run.journal, run.name, absent)


def after_plan(run: OpenRun, planned: Iterable[Planned]) -> None:
    """Call before anything that the plan read is stored or moved."""
    if run.request.destroy or not run.request.refresh:
        return
    known = read_drift(run.journal, run.name)
    reads, found = {}, {}
    for read in planned:
        if not _is_object(read) or not (read.result.drift or read.address in known):
            continue
        if read.returned and read.returned.times >= NOT_CONVERGING_AFTER:
            continue  # That has an alert of its own.
        address = parse_address(read.address)
        state = run.planner.states.get(address.config, {}).get(address)
        if not state or not state.current or not read.config_digest:
            continue
        applied = state.applied
        build = run.world.build(read.provider.source).digest
        if applied and applied.subject.build != build and not read.vanished:
            continue  # Another build reads objects in its own way.
        reads[read.address] = read
        config = applied.config if applied else None
        same = config and run.journal.keyring.digest(config.value) == read.config_digest
        change = read.result.change
        plan = change if same and change and not change.reason.startswith("replace_by") else None
        if not config and read.action == "no-op":
            continue
        if drift := own_drift(run, read, state, known.get(read.address), plan):
            found[read.address] = drift
    rest = {address: one for address, one in reads.items() if address not in found}
    found |= referred_drift(run, rest, known)
    # A saved plan may be older than what a watch has found since.
    _record(run, reads, known, found, clearing=run.context.plan_run == run.id)


def after_apply(run: OpenRun, *, failed: bool) -> None:
    journal, request = run.journal, run.request
    known = read_drift(journal, run.name)
    if not known:
        return
    planned = {
        address: one
        for _, one in run.runs.planned(run.context.plan_run)
        for address in (one.address, one.moved_from)
        if one.slot == CURRENT and address in known
    }
    whole = not failed and not request.is_partial
    over = []
    for (address, drift), head in zip(
        known.items(), journal.heads(run.name, list(known)), strict=True
    ):
        one, state = planned.get(address), head.state
        if state.current is None:
            is_over = not failed and (whole or run.planner.targets.covers(parse_address(address)))
        elif one is None or (drift.is_referred and not whole):
            is_over = False
        else:
            saw_it = (
                one.result.drift or is_taken_in(drift, one) or one.action not in ("no-op", "update")
            )
            done = state.changed_by.startswith(f"{run.id} ") and not state.changed_by.endswith(
                " failed"
            )
            is_over = bool(saw_it) and (done or not failed)
        over += [address] if is_over else []
    forget_drift(journal, run.name, over)


def not_found(run: OpenRun, planned: Collection[Planned]) -> tuple[str, ...]:
    """The objects that this plan would delete if they were there."""
    found = {one.address for one in planned if one.vanished and one.result.change is None}
    if run.request.destroy:  # An earlier refresh has dropped these from state.
        covered = {one.address for one in planned}
        for address, drift in read_drift(run.journal, run.name).items():
            if (
                drift.gone
                and address not in covered
                and run.planner.targets.names(parse_address(address))
            ):
                found.add(address)
    return tuple(sorted(found, key=lambda address: parse_address(address).order))


def relevant_drift(
    run: OpenRun, planned: Collection[Planned], outputs: Iterable[str]
) -> dict[str, tuple[Path, ...]]:
    """By drifted instance, the attributes that the changes and the changed `outputs` refer to."""
    drifted = {parse_address(plan.address) for plan in planned if plan.result.drift}
    if not drifted:
        return {}
    changing = [parse_address(plan.address) for plan in planned if plan.action != "no-op"]
    root_outputs = [(ROOT_INSTANCE, name) for name in outputs]
    found: dict[str, set[Path]] = {}
    for address, path in relevant_attributes(run.config, changing, root_outputs):
        if address in drifted:
            found.setdefault(str(address), set()).add(path)
    return {address: tuple(sorted(paths, key=repr)) for address, paths in found.items()}


def _is_object(read: Planned) -> bool:
    return read.slot == CURRENT and parse_address(read.address).mode == "managed"


def _record(
    run: OpenRun,
    reads: Mapping[str, Planned],
    known: Mapping[str, Drift],
    found: Mapping[str, Drift],
    *,
    clearing: bool,
) -> None:
    swaps = [_swap(run, reads[a], known.get(a), drift) for a, drift in found.items()]
    if clearing:
        swaps += [Swap(a, known[a], None) for a in reads if a in known and a not in found]
    swap_drift(run.journal, run.name, swaps)


def _swap(run: OpenRun, read: Planned, known: Drift | None, found: Drift) -> Swap:
    since = known.since if known else run.journal.now()
    swap = Swap(read.address, known, replace(found, since=since))
    if known and found.gone == known.gone and set(found.effects) <= set(known.effects):
        return swap
    subject = run.basis.subject(read.provider, parse_address(read.address))
    alert = Alert(
        kind="drift",
        stack=run.name,
        address=read.address,
        run=run.id,
        type=subject.type,
        source=subject.source,
        version=subject.version,
        action="gone" if found.gone else "changed",
        paths=found.attributes,
    )
    return swap._replace(alert=alert)
