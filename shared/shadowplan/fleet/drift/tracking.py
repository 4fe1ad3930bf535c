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
from shadowplan.fleet.drift.judging import (
    NOT_CONVERGING_AFTER,
    is_taken_in,
    own_drift,
    referred_drift,
)
from shadowplan.fleet.drift.store import (
    Drift,
    Swap,
    decode_drift,
    forget_drift,
    read_drift,
    swap_drift,
)
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.journal.alerts import Alert
from shadowplan.lifecycle.jobs import Change
from shadowplan.planning.model import Planned
from shadowplan.records.events import CURRENT, InstanceState
from shadowplan.values.types import Path

_known_at_start: WeakKeyDictionary[OpenRun, dict[str, Drift]] = WeakKeyDictionary()


def known_drift(run: OpenRun, address: str) -> Drift | None:
    """Return an instance's drift as it was when the run began. Redis is asked once a run."""
    if run not in _known_at_start:
        _known_at_start[run] = read_drift(run.journal, run.name)
    return _known_at_start[run].get(address)


def note_read(run: OpenRun, read: Planned, state: InstanceState, plan: Change | None) -> bool:
    """Store the drift that changes an instance's own plan, and return whether there is any.

    If there is none, `after_refresh` decides whether the read matters to other instances.
    """
    known = known_drift(run, read.address)
    if found := own_drift(run, read, state, known, plan):
        swap_drift(run.journal, run.name, [_swap(run, read, known, found)])
    return found is not None


def after_refresh(run: OpenRun) -> None:
    """Store the drift that matters to other instances, and drop that which is over."""
    known = read_drift(run.journal, run.name)
    reads = {read.address: read for _, read in run.runs.planned(run.id) if _is_object(read)}
    rest = {address: read for address, read in reads.items() if not read.drifted}
    _record(run, rest, known, referred_drift(run, rest, known), clearing=True)
    if known:
        # What the other tool no longer holds is dealt with. Ours is still to be created again.
        present = {
            str(address) for states in run.planner.states.values() for address in states
        } | reads.keys()
        absent = (
            address
            for address in known.keys() - present
            if not (known[address].gone and run.request.sources)
        )
        forget_drift(run.journal, run.name, absent)


def after_plan(run: OpenRun, planned: Iterable[Planned]) -> None:
    """Store the drift that a plan met. Call this before what it read is stored or moved."""
    if run.request.destroy or not run.request.refresh:
        return
    known = _known_to_step(run)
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
    rest = {address: read for address, read in reads.items() if address not in found}
    found |= referred_drift(run, rest, known)
    # A saved plan may be older than what a watch has found since.
    _record(run, reads, known, found, clearing=run.context.plan_run == run.id)


def after_apply(run: OpenRun, *, failed: bool) -> None:
    """Drop the drift that an apply has dealt with."""
    journal, request = run.journal, run.request
    known = _known_to_step(run)
    if not known:
        return
    plans = {}
    for _, plan in run.runs.planned(run.context.plan_run):
        for address in (plan.address, plan.moved_from):
            if plan.slot == CURRENT and address in known:
                plans[address] = plan
    whole = not failed and not request.is_partial
    over = []
    heads = journal.heads(run.name, list(known))
    for (address, drift), head in zip(known.items(), heads, strict=True):
        planned, state = plans.get(address), head.state
        if state.current is None:
            is_over = not failed and (whole or run.planner.targets.covers(parse_address(address)))
        elif planned is None or (drift.is_referred and not whole):
            is_over = False
        else:
            saw_it = (
                planned.result.drift
                or is_taken_in(drift, planned)
                or planned.action not in ("no-op", "update")
            )
            changed_by = state.changed_by
            done = changed_by.startswith(f"{run.id} ") and not changed_by.endswith(" failed")
            is_over = bool(saw_it) and (done or not failed)
        if is_over:
            over.append(address)
    forget_drift(journal, run.name, over)


def not_found(run: OpenRun, planned: Collection[Planned]) -> tuple[str, ...]:
    """List the objects that this plan would delete if they were still there."""
    found = {plan.address for plan in planned if plan.vanished and plan.result.change is None}
    if run.request.destroy:  # An earlier refresh has dropped these from state.
        covered = {plan.address for plan in planned}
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
    """Return, for each drifted instance, the attributes that changes or `outputs` refer to."""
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


def _known_to_step(run: OpenRun) -> dict[str, Drift]:
    packed = run.results.snapshot().packed_drift
    return {address.decode(): decode_drift(drift) for address, drift in packed.items()}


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
    swaps = [
        _swap(run, reads[address], known.get(address), drift) for address, drift in found.items()
    ]
    if clearing:
        swaps += [
            Swap(address, known[address], None)
            for address in reads
            if address in known and address not in found
        ]
    swap_drift(run.journal, run.name, swaps)


def _swap(run: OpenRun, read: Planned, known: Drift | None, found: Drift) -> Swap:
    """Prepare to store an instance's drift, with an alert if it is new or has grown."""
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
