"""What a caller must know of stacks' variables before it sends its own. No value is in it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from shadowplan.config.ephemeral_variables import ephemeral_names, withheld_names
from shadowplan.config.inputs import Given, Sources, unpack_sources
from shadowplan.errors import InputError
from shadowplan.journal.bundles import bundle_of
from shadowplan.journal.stacks import StackRecord
from shadowplan.language.problems import Problems
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run_of_plan
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.past import inputs_of_run
from shadowplan.service.templates import template_sources

if TYPE_CHECKING:
    from shadowplan.config.model import VariableBlock


class EphemeralVariables(msgspec.Struct):
    names: list[str]


class ListEphemeralVariables(Operation[EphemeralVariables]):
    """List the ephemeral variables that a run without files takes from its caller's environment.

    For a saved plan, they are those that it was given. Otherwise they are those that the template,
    the earlier run or else the stack declares.
    """

    right = "read"
    route = "GET stacks/{stack}/ephemeral-variables"

    stack: str
    plan_id: str | None = None
    template: str | None = None
    from_run: str | None = None

    def perform(self, backend: Backend, caller: Caller) -> EphemeralVariables:
        from shadowplan.config.variables import winners

        if self.plan_id is not None:
            sources = _planned(backend, find_run_of_plan(backend, caller, self.plan_id).id)
            names = withheld_names(sources.variables)
        elif self.template is not None:
            sources = template_sources(backend, self.template)
            # A variable file outranks the environment.
            names = ephemeral_names(_declared(backend, sources)) - winners(sources.variables).keys()
        elif self.from_run is not None:
            sources = inputs_of_run(backend, caller, self.stack, self.from_run).sources
            names = ephemeral_names(_declared(backend, sources))
        elif (record := backend.record(self.stack)) and record.sources and not record.recorded:
            names = ephemeral_names(_declared(backend, unpack_sources(record.sources)))
        else:
            names = set()
        return EphemeralVariables(sorted(names))


def check_variables_of_apply(backend: Backend, plan_run: str, given: tuple[Given, ...]) -> None:
    """Refuse variables that come with a saved plan, but for ephemeral ones.

    A variable file may set others too, if it gives them the values that the plan was made with.
    """
    from shadowplan.config.variables import root_values, written_in

    sources = _planned(backend, plan_run)
    declared = _declared(backend, sources)
    problems = Problems()
    planned = root_values(declared, sources.variables, Problems())
    for value in given:
        others = written_in(value, problems).keys() - ephemeral_names(declared)
        problems.raise_any()
        if value.is_file:
            from_file = root_values(declared, [value], Problems())
            others = {name for name in others & declared.keys() if from_file[name] != planned[name]}
        if others:
            raise InputError(
                "A saved plan is applied as it is, and takes only ephemeral variables. "
                f"To change var.{min(others)}, plan again."
            )


def _declared(backend: Backend, sources: Sources) -> "Mapping[str, VariableBlock]":
    from shadowplan.config.load import load_config

    return load_config(bundle_of(backend.journal, sources), sources.folder).root.variables


def _stored(backend: Backend, stack: str) -> Sources:
    return unpack_sources((backend.record(stack) or StackRecord()).sources)


def _planned(backend: Backend, plan_run: str) -> Sources:
    request = backend.runs.context(plan_run).request
    if not request.sources:  # It is a saved import or edit that brought no files.
        return _stored(backend, request.stack)
    return unpack_sources(request.sources)
