"""What an apply does to state besides its jobs: at its start, and for jobs that never ran."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.planning.model import JobId, Planned
from shadowplan.records.events import CURRENT, Effect, InstanceState

ReadStates = Callable[[Sequence[str]], list[InstanceState]]


class Edit(NamedTuple):
    """A change to an instance's state that no job makes."""

    address: str
    reason: str
    effect: Effect


def opening_edits(changes: Iterable[Planned], read: ReadStates) -> Iterator[Edit]:
    """Yield the moves and imports that let each job find its object in state, in its own type."""
    moved_from: dict[str, str] = {}
    entering: dict[str, list[Planned]] = defaultdict(list)
    for plan in changes:
        if plan.moved_from:
            moved_from[plan.address] = plan.moved_from
        if plan.entering:
            entering[plan.address].append(plan)
    addresses = sorted({*moved_from, *moved_from.values(), *entering})
    if not addresses:
        return
    states = dict(zip(addresses, read(addresses), strict=True))
    moved_to = {old: new for new, old in moved_from.items()}
    for address, state in states.items():
        if address in moved_from:
            reason = f"moved from {moved_from[address]}"
            effect = _arrival(address, state, states[moved_from[address]])
        elif address in moved_to:
            reason, effect = f"moved to {moved_to[address]}", emptied(state)
        else:
            reason, effect = "", Effect()
        if plans := entering.get(address):
            objects = effect.objects | {plan.slot: plan.result.object for plan in plans}
            effect = Effect(objects=objects, provider=plans[0].provider)
            if address not in moved_from:
                reason = "imported"
        yield Edit(address, reason, effect)


def _arrival(address: str, present: InstanceState, arriving: InstanceState) -> Effect:
    """Return the effect that puts a moved instance in the place of what the address holds."""
    applied = arriving.applied
    if applied:
        applied = replace(applied, subject=replace(applied.subject, address=address))
    return Effect(
        objects=emptied(present).objects | arriving.objects,
        provider=arriving.provider,
        applied=applied,
    )


def closing_edits(
    run: str, planned: Iterable[Planned], ended: Mapping[JobId, str], read: ReadStates
) -> Iterator[Edit]:
    """Yield the edits that store what the plan read, for the objects whose jobs never ran.

    Each object's own job would have stored that. `ended` gives the status of each job that did not
    succeed.
    """
    # A create that plainly failed may have returned nothing, and so left the old object unsaved.
    failed = {job[1:] for job, status in ended.items() if (job[0], status) != ("create", "failed")}
    plans: dict[str, list[Planned]] = defaultdict(list)
    for plan in planned:
        if not plan.settled and (plan.slot, plan.address) not in failed:
            plans[plan.address].append(plan)
    for (address, own), state in zip(plans.items(), read(list(plans)), strict=True):
        objects = {plan.slot: plan.result.object for plan in own if _is_newer(plan, state, run)}
        if objects and not state.intents:
            provider = state.provider or own[0].provider
            effect = Effect(objects=objects, provider=provider)
            yield Edit(address, "read by the plan", effect)


def emptied(state: InstanceState) -> Effect:
    """Return the effect that removes all of an instance's objects."""
    gone: dict[str, StoredObject | None] = dict.fromkeys(state.objects)
    return Effect(objects=gone)


def _is_newer(planned: Planned, state: InstanceState, run: str) -> bool:
    """Return whether the object that the plan read should take the place of the stored one."""
    read, stored = planned.result.object, state.objects.get(planned.slot)
    if read == stored or (planned.slot == CURRENT and state.changed_by.startswith(f"{run} ")):
        return False
    if parse_address(planned.address).mode == "data":
        return planned.action == "no-op"
    return stored is not None and (read is not None or planned.vanished)
