"""A saved plan: its id, how it is shown, and whether it still holds."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.errors import StalePlanError
from shadowplan.fleet.queue.model import (
    Context,
    Planned,
    PlannedOutput,
    Progress,
    SavedPlan,
    make_id,
)
from shadowplan.fleet.queue.store import Runs
from shadowplan.formats.plan_view import PlannedChange, PlanView
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.events import InstanceState
from shadowplan.journal.keyring import Keyring
from shadowplan.lifecycle.jobs import Change
from shadowplan.stack.model import Output
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.types import DYNAMIC
from shadowplan.values.value import Dynamic, Typed

_DYNAMIC = Codec(DYNAMIC)
_NAMED_IN_MESSAGE = 10


def plan_id(
    keyring: Keyring, context: Context, plan: SavedPlan, planned: Mapping[str, Planned]
) -> str:
    """Bound to the files, the provider builds, the state versions read and every change."""
    request = context.request
    content = hashlib.sha256()
    parts = [request.stack, request.sources, request.destroy, request.targets, context.builds, plan]
    parts += [] if context.applied_only_to is None else [context.applied_only_to]
    for part in (*parts, *(planned[job] for job in sorted(planned))):
        content.update(msgspec.msgpack.encode(part, order="deterministic"))
    return make_id("plan", request.stack, keyring.digest(content.digest()))


def planned_output(output: Output) -> PlannedOutput:
    typed = output.value
    value = typed.value if typed.type == DYNAMIC else Dynamic(typed.type, typed.value)
    return PlannedOutput(value=_DYNAMIC.encode(value), sensitive=output.sensitive)


def plan_view(runs: Runs, progress: Progress) -> PlanView | None:
    """The run's plan, or the drift that its refresh found. None until there is one."""
    if progress.kind == "refresh" and progress.phase:
        plan, run = SavedPlan(), progress.id
    elif progress.plan_id:
        plan, run = runs.saved_plan(progress.plan_run), progress.plan_run
    else:
        return None
    changes, drift = [], []
    for job, one in runs.planned(run):
        if one.result.drift:
            drift.append(shown_change(runs, one, one.result.drift))
        if one.result.change and progress.plan_id and job not in plan.withheld:
            changes.append(shown_change(runs, one, one.result.change))
    return dataclasses.replace(
        outputs_view(plan),
        changes=_in_order(changes),
        drift=_in_order(drift),
        relevant=plan.relevant,
        not_found=plan.not_found,
        refreshed=None if progress.plan_id else (progress.done, progress.total),
    )


def outputs_view(plan: SavedPlan) -> PlanView:
    before = exact_json.loads(plan.outputs_before)
    return PlanView(
        changes=[],
        outputs_before={name: output_from_state(one) for name, one in before.items()},
        outputs_after={name: _output(one) for name, one in plan.outputs_after.items()},
    )


def check_fresh(
    plan: SavedPlan,
    planned: Collection[Planned],
    states: Mapping[str, InstanceState],
    *,
    whole_stack: bool,
) -> None:
    read = {one.moved_from or one.address: one.version for one in planned}
    moved = {
        address
        for address, version in read.items()
        if address in states
        if states[address].version != version or states[address].open_creates
    }
    moved |= {address for address, version in read.items() if version and address not in states}
    moved |= {one.address for one in planned if one.moved_from and one.address in states}
    if whole_stack and not plan.held:
        moved |= states.keys() - read.keys()
    moved = {address for address in moved if parse_address(address).mode == "managed"}
    if moved:
        raise stale(plan, f"the state of {some_of(moved)} changed")


def stale(plan: SavedPlan, what: str) -> StalePlanError:
    return StalePlanError(f"The plan {plan.id} is stale: {what} after it was made. Plan again.")


def some_of(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _NAMED_IN_MESSAGE
    return ", ".join(ordered[:_NAMED_IN_MESSAGE]) + (f" and {more:,} more" if more > 0 else "")


def shown_change(runs: Runs, planned: Planned, change: Change) -> PlannedChange:
    return PlannedChange(
        address=parse_address(planned.address),
        provider=planned.provider,
        schema=runs.journal.schema(planned.schema),
        change=change,
        deposed=planned.slot,
        previous_address=planned.moved_from,
    )


def _in_order(changes: list[PlannedChange]) -> list[PlannedChange]:
    return sorted(changes, key=lambda one: (one.address.order, one.deposed))


def _output(planned: PlannedOutput) -> Output:
    value = _DYNAMIC.decode(planned.value)
    typed = Typed(value.type, value.value) if isinstance(value, Dynamic) else Typed(DYNAMIC, value)
    return Output(typed, planned.sensitive)
