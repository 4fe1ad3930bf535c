"""What follows from a phase as a whole: the plan, what enters state with it, and the outputs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from shadowplan.addresses import ConfigResource, parse_config_resource
from shadowplan.errors import InputError, OutcomeUnknownError, suggestion
from shadowplan.formats.plan_view import OutputValue
from shadowplan.formats.state_file import output_from_state, output_to_state
from shadowplan.language.problems import ConfigError
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.check_results import check_results
from shadowplan.planning.model import Planned, PlannedOutput, SavedPlan
from shadowplan.planning.outputs import evaluate_all
from shadowplan.planning.planner import Planner
from shadowplan.planning.selection import stored_needs
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import Dynamic, Typed, is_known

StoredOutputs = dict[str, Any]  # As in a state file.

_DYNAMIC = Codec(DYNAMIC)


class Closed(NamedTuple):
    """`error` fails the run, and the other outputs are stored all the same."""

    outputs: StoredOutputs
    error: ConfigError | None = None
    warnings: tuple[str, ...] = ()


def close_plan(
    planner: Planner, planned: Mapping[str, Planned], held: dict[str, str], outputs: bytes
) -> tuple[SavedPlan, tuple[str, ...]]:
    """The plan, with no id yet, and warnings. `held` are the instances that it had to leave out,
    and `outputs` the stored ones."""
    withheld = _withheld(planner, planned) if held else frozenset()
    addresses = {one.address for job, one in planned.items() if job not in withheld}
    for address in () if held else sorted(set(planner.goal.replace) - addresses):
        near = suggestion(address, addresses) or " Name one instance, with its key."
        raise InputError(f"There is no instance {address} to replace.{near}")
    before = exact_json.loads(outputs)
    after = {name: output_from_state(before[name]) for name in _lasting(planner, before, planned)}
    warnings: tuple[str, ...] = ()
    if planner.goal.mode == "build":
        evaluated = evaluate_all(planner, planner.planned, blocks_of(held))
        if evaluated.errors:
            raise planner.basis.joined(evaluated.errors)
        after, warnings = after | evaluated.outputs, tuple(evaluated.warnings)
    whole = planner.goal.mode == "build" and not planner.targets and not held
    plan = SavedPlan(
        outputs_before=outputs,
        outputs_after={name: planned_output(output) for name, output in after.items()},
        withheld=withheld,
        held=held,
        checks=check_results(planner, planned, whole=whole),
    )
    return plan, warnings


def close_apply(
    planner: Planner, plan: SavedPlan, stored: StoredOutputs, unfinished: Iterable[str]
) -> Closed:
    """`unfinished` are the addresses of the jobs that did not succeed."""
    kept = {name: one for name, one in stored.items() if name in plan.outputs_after}
    if planner.goal.mode == "destroy":
        return Closed(_stored(kept))
    evaluated = evaluate_all(planner, planner.applied, blocks_of([*plan.held, *unfinished]))
    error = planner.basis.joined(evaluated.errors) if evaluated.errors else None
    return Closed(_stored(kept | _known(evaluated.outputs)), error, tuple(evaluated.warnings))


def close_refresh(planner: Planner, stored: StoredOutputs, unfinished: Iterable[str]) -> Closed:
    """An output that now fails keeps its value: what it refers to has vanished, and the next apply
    mends both."""
    if not stored or planner.goal.watching:
        return Closed(stored)
    afresh = Planner(planner.basis, planner.results, applying=True)
    found = _known(evaluate_all(afresh, afresh.stored, blocks_of(unfinished)).outputs)
    return Closed(_stored(stored | {name: found[name] for name in stored.keys() & found.keys()}))


def planned_output(output: OutputValue) -> PlannedOutput:
    typed = output.value
    value = typed.value if typed.type == DYNAMIC else Dynamic(typed.type, typed.value)
    return PlannedOutput(value=_DYNAMIC.encode(value), sensitive=output.sensitive)


def output_of(planned: PlannedOutput) -> OutputValue:
    value = _DYNAMIC.decode(planned.value)
    typed = Typed(value.type, value.value) if isinstance(value, Dynamic) else Typed(DYNAMIC, value)
    return OutputValue(typed, planned.sensitive)


def blocks_of(addresses: Iterable[str]) -> set[ConfigResource]:
    return {parse_config_resource(address) for address in addresses if address}


def _withheld(planner: Planner, planned: Mapping[str, Planned]) -> frozenset[str]:
    """Nothing is deleted from under an instance that the plan had to leave out."""
    covered = {one.address for one in planned.values()}
    needed = {
        need
        for states in planner.states.values()
        for address, state in states.items()
        if str(address) not in covered
        for need in stored_needs(state)
    }
    going = {
        job: one
        for job, one in planned.items()
        if one.action in ("delete", *REPLACEMENTS) and parse_config_resource(one.address) in needed
    }
    for one in (one for one in going.values() if one.action != "delete"):
        raise OutcomeUnknownError(
            f"{one.address} would be replaced under an instance whose outcome is unknown. First "
            "resolve that one, which `shadowplan status` lists."
        )
    return frozenset(going)


def _lasting(planner: Planner, before: StoredOutputs, planned: Mapping[str, Planned]) -> list[str]:
    """The stored outputs that outlive this plan, if it gives them no new value."""
    declared, targeted = planner.config.root.outputs, bool(planner.targets)
    if planner.goal.mode != "destroy":
        return [name for name in before if name in declared or targeted]
    doomed = blocks_of(one.address for one in planned.values())
    return [
        name
        for name in before
        if targeted and (name not in declared or doomed.isdisjoint(declared[name].dependencies))
    ]


def _known(outputs: Mapping[str, OutputValue]) -> StoredOutputs:
    return {
        name: output_to_state(one) for name, one in outputs.items() if is_known(one.value.value)
    }


def _stored(outputs: StoredOutputs) -> StoredOutputs:
    """As in OpenTofu, a null output is not stored."""
    return {name: one for name, one in sorted(outputs.items()) if one["value"] is not None}
