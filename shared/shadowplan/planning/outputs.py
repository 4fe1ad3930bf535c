"""The root module's outputs, and all else that is evaluated when a phase has ended."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from shadowplan.addresses import ROOT_INSTANCE, ConfigResource, ModuleInstance
from shadowplan.config.model import CheckBlock, Module
from shadowplan.formats.plan_view import OutputValue
from shadowplan.language.problems import ConfigError
from shadowplan.planning.check_results import check_warning
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.planner import Planner
from shadowplan.values.bridge import to_typed


class Evaluated(NamedTuple):
    outputs: dict[str, OutputValue]
    errors: list[ConfigError]
    warnings: list[str]


def evaluate_all(
    planner: Planner, evaluation: Evaluation, unfinished: Collection[ConfigResource]
) -> Evaluated:
    """The outputs whose resources this run has been through. If that is all of them, also
    each value that nothing refers to, since it too can fail, and the checks."""
    found = Evaluated({}, [], [])
    for name in _ready(planner, evaluation, unfinished):
        try:
            value = to_typed(evaluation.output(ROOT_INSTANCE, name))
        except ConfigError as error:
            found.errors.append(error)
        else:
            sensitive = planner.config.root.outputs[name].sensitive
            found.outputs[name] = OutputValue(value, sensitive)
    if evaluation.stage != "prior" and not planner.targets and not unfinished:
        for module in planner.config.modules.values():
            found.errors.extend(_failures(_named_values(evaluation, module)))
            found.errors.extend(_failures(_checks(evaluation, module, found.warnings)))
    return found


def _ready(
    planner: Planner, evaluation: Evaluation, unfinished: Collection[ConfigResource]
) -> list[str]:
    targets, outputs = planner.targets, planner.config.root.outputs

    def is_covered(name: ConfigResource) -> bool:
        if not targets.touches(name):
            return False
        stored = {a for a, state in planner.states.get(name, {}).items() if state.current}
        wanted = evaluation.addresses(planner.resources[name])
        return all(one in stored or targets.covers(one) for one in wanted)

    def is_ready(needs: frozenset[ConfigResource]) -> bool:
        # As in OpenTofu, one that refers to no resource is not among the targets.
        if targets and not (needs and all(map(is_covered, needs))):
            return False
        return not unfinished or planner.ancestry.behind(needs).isdisjoint(unfinished)

    return [name for name, output in outputs.items() if is_ready(output.dependencies)]


def _named_values(evaluation: Evaluation, module: Module) -> Iterable[Callable[[], object]]:
    ephemerals = [one for one in module.resources.values() if one.address.mode == "ephemeral"]
    for instance in evaluation.module_instances(module.path):
        yield from (partial(evaluation.variable, instance, name) for name in module.variables)
        yield from (partial(evaluation.local, instance, name) for name in module.locals)
        yield from (partial(evaluation.output, instance, name) for name in module.outputs)
        if evaluation.stage == "planned":
            yield from (partial(evaluation.resource, one, instance) for one in ephemerals)


def _checks(
    evaluation: Evaluation, module: Module, warnings: list[str]
) -> Iterable[Callable[[], object]]:
    def run(instance: ModuleInstance, check: CheckBlock) -> None:
        if warning := check_warning(evaluation, instance, check):
            warnings.append(warning)

    for instance in evaluation.module_instances(module.path):
        yield from (partial(run, instance, check) for check in module.checks.values())


def _failures(steps: Iterable[Callable[[], object]]) -> list[ConfigError]:
    errors = []
    try:
        for step in steps:
            try:
                step()
            except ConfigError as error:
                errors.append(error)
    except ConfigError as error:  # The module's own instances are not known.
        errors.append(error)
    return errors
