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
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan.planning.outputs import evaluate_all
from shadowplan.planning.planned_outputs import planned_output
from shadowplan.planning.planner import Planner
from shadowplan.planning.selection import stored_needs
from shadowplan.values import exact_json
from shadowplan.values.wire_value import is_known

StoredOutputs = dict[str, Any]  # As in a state file.


class Closed(NamedTuple):
    """The end of an apply or a refresh. `error` fails the run, but `outputs` are still stored."""

    outputs: StoredOutputs
    error: ConfigError | None = None
    warnings: tuple[str, ...] = ()


def close_plan(
    planner: Planner, planned: Mapping[str, Planned], held: dict[str, str], outputs: bytes
) -> tuple[SavedPlan, tuple[str, ...]]:
    """Return the plan, which has no id yet, and its warnings.

    `held` says why each instance that it had to leave out is held. `outputs` are the stored ones.
    """
    withheld: frozenset[str] = frozenset()
    if held:
        withheld = _withheld(planner, planned)
    else:
        _check_replaced_exist(planner, planned.values())
    before = exact_json.loads(outputs)
    after = {name: output_from_state(before[name]) for name in _lasting(planner, before, planned)}
    warnings: tuple[str, ...] = ()
    if planner.goal.mode == "build":
        evaluated = evaluate_all(planner, planner.planned, blocks_of(held))
        if evaluated.errors:
            raise planner.basis.joined(evaluated.errors)
        after |= evaluated.outputs
        warnings = tuple(evaluated.warnings)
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
    """Evaluate the outputs after an apply, whose jobs at the `unfinished` addresses failed."""
    kept = {name: output for name, output in stored.items() if name in plan.outputs_after}
    if planner.goal.mode == "destroy":
        return Closed(_stored(kept))
    evaluated = evaluate_all(planner, planner.applied, blocks_of([*plan.held, *unfinished]))
    error = planner.basis.joined(evaluated.errors) if evaluated.errors else None
    return Closed(_stored(kept | _known(evaluated.outputs)), error, tuple(evaluated.warnings))


def close_refresh(planner: Planner, stored: StoredOutputs, unfinished: Iterable[str]) -> Closed:
    """Evaluate the stored outputs again after a refresh.

    An output that now fails keeps its value. What it refers to has vanished, and the next apply
    mends both.
    """
    if not stored or planner.goal.watching:
        return Closed(stored)
    if planner.goal.refresh_only:  # What it read is only among its results.
        evaluated = evaluate_all(planner, planner.prior, blocks_of(unfinished))
    else:
        afresh = Planner(planner.basis, planner.results, applying=True)
        evaluated = evaluate_all(afresh, afresh.stored, blocks_of(unfinished))
    found = _known(evaluated.outputs)
    return Closed(_stored(stored | {name: found[name] for name in stored.keys() & found.keys()}))


def blocks_of(addresses: Iterable[str]) -> set[ConfigResource]:
    """Return the blocks that these instances belong to."""
    return {parse_config_resource(address) for address in addresses if address}


def _check_replaced_exist(planner: Planner, planned: Iterable[Planned]) -> None:
    addresses = {plan.address for plan in planned}
    if missing := sorted(set(planner.goal.replace) - addresses):
        near = suggestion(missing[0], addresses) or " Name one instance, with its key."
        raise InputError(f"There is no instance {missing[0]} to replace.{near}")


def _withheld(planner: Planner, planned: Mapping[str, Planned]) -> frozenset[str]:
    """Return the jobs that would delete something which a held instance depends on."""
    covered = {plan.address for plan in planned.values()}
    needed: set[ConfigResource] = set()
    for states in planner.states.values():
        for address, state in states.items():
            if str(address) not in covered:
                needed |= stored_needs(state)
    withheld = set()
    for job, plan in planned.items():
        if parse_config_resource(plan.address) not in needed:
            continue
        if plan.action in REPLACEMENTS:
            raise OutcomeUnknownError(
                f"{plan.address} would be replaced under an instance whose outcome is unknown. "
                "First resolve that one, which `shadowplan status` lists."
            )
        if plan.action == "delete":
            withheld.add(job)
    return frozenset(withheld)


def _lasting(planner: Planner, before: StoredOutputs, planned: Mapping[str, Planned]) -> list[str]:
    """Return the stored outputs that outlive this plan, unless it gives them a new value."""
    declared = planner.config.root.outputs
    destroying = planner.goal.mode == "destroy"
    if not planner.targets:
        return [] if destroying else [name for name in before if name in declared]
    doomed = blocks_of(plan.address for plan in planned.values()) if destroying else set()
    return [
        name
        for name in before
        if name not in declared or doomed.isdisjoint(declared[name].dependencies)
    ]


def _known(outputs: Mapping[str, OutputValue]) -> StoredOutputs:
    """Return the outputs that are wholly known, as a state file holds them."""
    return {
        name: output_to_state(output)
        for name, output in outputs.items()
        if is_known(output.value.value)
    }


def _stored(outputs: StoredOutputs) -> StoredOutputs:
    """Return the outputs to store, in order. As in OpenTofu, a null output is not stored."""
    return {name: output for name, output in sorted(outputs.items()) if output["value"] is not None}
