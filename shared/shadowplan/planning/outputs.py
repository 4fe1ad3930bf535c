"""The root module's outputs, and all else that is evaluated when a phase has ended."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from shadowplan.addresses import ROOT_INSTANCE, ConfigResource, ModuleInstance
from shadowplan.config.model import Module
from shadowplan.formats.plan_view import OutputValue
from shadowplan.language.problems import ConfigError
from shadowplan.planning.check_results import check_warning
from shadowplan.planning.evaluation.named import Evaluation, qualified
from shadowplan.planning.planner import Planner
from shadowplan.values.bridge import to_typed


class Evaluated(NamedTuple):
    outputs: dict[str, OutputValue]
    errors: list[ConfigError]
    failed_checks: dict[str, str]  # The warning of each, by its address.

    @property
    def warnings(self) -> list[str]:
        return list(self.failed_checks.values())


def evaluate_all(
    planner: Planner, evaluation: Evaluation, unfinished: Collection[ConfigResource]
) -> Evaluated:
    """Evaluate the root outputs whose resources this run has been through.

    If it has been through all resources, also evaluate the checks, and each value that nothing
    refers to, since that too can fail.
    """
    found = Evaluated({}, [], {})
    for name in _ready(planner, evaluation, unfinished):
        with _collecting(found.errors):
            value = to_typed(evaluation.output(ROOT_INSTANCE, name))
            found.outputs[name] = OutputValue(value, planner.config.root.outputs[name].sensitive)
    if evaluation.stage != "prior" and not planner.targets and not unfinished:
        for module in planner.config.modules.values():
            with _collecting(found.errors):  # The module's own instances may not be known.
                for instance in evaluation.module_instances(module.path):
                    _evaluate_rest(evaluation, module, instance, found)
    return found


def _ready(
    planner: Planner, evaluation: Evaluation, unfinished: Collection[ConfigResource]
) -> list[str]:
    """Return the root outputs that rest on nothing which the run left out or failed at."""
    targets, outputs = planner.targets, planner.config.root.outputs

    def is_covered(name: ConfigResource) -> bool:
        if not targets.touches(name):
            return False
        states = planner.states.get(name, {})
        stored = {address for address, state in states.items() if state.current}
        wanted = evaluation.addresses(planner.resources[name])
        return all(address in stored or targets.covers(address) for address in wanted)

    def is_ready(needs: frozenset[ConfigResource]) -> bool:
        # As in OpenTofu, one that refers to no resource is not among the targets.
        if targets and not (needs and all(map(is_covered, needs))):
            return False
        return not unfinished or planner.ancestry.behind(needs).isdisjoint(unfinished)

    return [name for name, output in outputs.items() if is_ready(output.dependencies)]


def _evaluate_rest(
    evaluation: Evaluation, module: Module, instance: ModuleInstance, found: Evaluated
) -> None:
    """Evaluate every named value and check of one module instance, for errors and warnings."""
    for evaluate, names in (
        (evaluation.variable, module.variables),
        (evaluation.local, module.locals),
        (evaluation.output, module.outputs),
    ):
        for name in names:
            try:
                evaluate(instance, name)
            except ConfigError as error:
                found.errors.append(error)
    for resource in module.resources.values():
        if resource.address.mode == "ephemeral" and evaluation.stage == "planned":
            with _collecting(found.errors):
                evaluation.resource(resource, instance)
    for check in module.checks.values():
        with _collecting(found.errors):
            if warning := check_warning(evaluation, instance, check):
                found.failed_checks[qualified(instance, f"check.{check.name}")] = warning


@contextmanager
def _collecting(errors: list[ConfigError]) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        errors.append(error)
