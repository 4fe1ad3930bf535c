"""What a caller must know of stacks' variables before it sends its own. No value is in it."""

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


class EphemeralVariables(msgspec.Struct):
    names: list[str]


class ListEphemeralVariables(Operation[EphemeralVariables]):
    """List the ephemeral variables that a saved plan, or else the stack's last apply, was given."""

    right = "read"
    route = "GET stacks/{stack}/ephemeral-variables"

    stack: str
    plan_id: str | None = None

    def perform(self, backend: Backend, caller: Caller) -> EphemeralVariables:
        if self.plan_id is None:
            sources = _stored(backend, self.stack)
        else:
            sources = _planned(backend, find_run_of_plan(backend, caller, self.plan_id).id)
        return EphemeralVariables(sorted(withheld_names(sources.variables)))


def check_variables_of_apply(backend: Backend, plan_run: str, given: tuple[Given, ...]) -> None:
    """Refuse variables that come with a saved plan, but for ephemeral ones.

    A variable file may set others too, if it gives them the values that the plan was made with.
    """
    from shadowplan.config.load import load_config
    from shadowplan.config.variables import root_values, written_in

    sources = _planned(backend, plan_run)
    declared = load_config(bundle_of(backend.journal, sources), sources.folder).root.variables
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


def _stored(backend: Backend, stack: str) -> Sources:
    return unpack_sources((backend.record(stack) or StackRecord()).sources)


def _planned(backend: Backend, plan_run: str) -> Sources:
    request = backend.runs.context(plan_run).request
    if not request.sources:  # It is a saved import or edit that brought no files.
        return _stored(backend, request.stack)
    return unpack_sources(request.sources)
