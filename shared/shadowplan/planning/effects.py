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
    address: str
    reason: str
    effect: Effect


def opening_edits(changes: Iterable[Planned], read: ReadStates) -> Iterator[Edit]:
    """Moves and imports, so that each job finds its object in state, and in its own type."""
    moved_from: dict[str, str] = {}
    entering: dict[str, list[Planned]] = defaultdict(list)
    for one in changes:
        if one.moved_from:
            moved_from[one.address] = one.moved_from
        if one.entering:
            entering[one.address].append(one)
    addresses = sorted({*moved_from, *moved_from.values(), *entering})
    states = dict(zip(addresses, read(addresses), strict=True)) if addresses else {}
    moved_to = {old: new for new, old in moved_from.items()}
    for address, state in states.items():
        vacated = address in moved_to or address in moved_from
        effect, reason = (
            emptied(state) if vacated else Effect(),
            f"moved to {moved_to.get(address)}",
        )
        if address in moved_from:
            arriving, reason = states[moved_from[address]], f"moved from {moved_from[address]}"
            applied = arriving.applied
            effect = Effect(
                objects=effect.objects | arriving.objects,
                provider=arriving.provider,
                applied=applied
                and replace(applied, subject=replace(applied.subject, address=address)),
            )
        if own := entering.get(address):
            objects = effect.objects | {one.slot: one.result.object for one in own}
            effect = Effect(objects=objects, provider=own[0].provider)
            reason = reason if address in moved_from else "imported"
        yield Edit(address, reason, effect)


def closing_edits(
    run: str, planned: Iterable[Planned], ended: Mapping[JobId, str], read: ReadStates
) -> Iterator[Edit]:
    """What the plan found is saved by each object's job, so here for the jobs that never ran.
    `ended` gives the status of each job that did not succeed."""
    # A create that plainly failed may have returned nothing, and so left the old object unsaved.
    failed = {job[1:] for job, status in ended.items() if (job[0], status) != ("create", "failed")}
    plans: dict[str, list[Planned]] = defaultdict(list)
    for one in planned:
        if not one.settled and (one.slot, one.address) not in failed:
            plans[one.address].append(one)
    for (address, own), state in zip(plans.items(), read(list(plans)), strict=True):
        objects = {one.slot: one.result.object for one in own if _is_newer(one, state, run)}
        if objects and not state.intents:
            provider = state.provider or own[0].provider
            effect = Effect(objects=objects, provider=provider)
            yield Edit(address, "read by the plan", effect)


def emptied(state: InstanceState) -> Effect:
    gone: dict[str, StoredObject | None] = dict.fromkeys(state.objects)
    return Effect(objects=gone)


def _is_newer(planned: Planned, state: InstanceState, run: str) -> bool:
    read, stored = planned.result.object, state.objects.get(planned.slot)
    if read == stored or (planned.slot == CURRENT and state.changed_by.startswith(f"{run} ")):
        return False
    if parse_address(planned.address).mode == "data":
        return planned.action == "no-op"
    return stored is not None and (read is not None or planned.vanished)
