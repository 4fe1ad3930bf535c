"""The one place where a caller's rights are checked. What is not granted is denied.

A stack outside a caller's scope does not exist for that caller. So the error for such a stack, or
for one of its runs or plans, is the same as for one that is missing.
"""

from typing import Any

from shadowplan.errors import ForbiddenError
from shadowplan.service import finding
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Need, Operation, right_to_start


def authorize(operation: Operation[Any], backend: Backend, caller: Caller) -> None:
    """Raise unless the caller may ask for this operation, on the stack that it concerns."""
    if caller.has_key:
        return
    for need in operation.needs():
        _require(caller, need)
    stack = getattr(operation, "stack", None)
    if stack is not None and not caller.sees(stack):
        raise finding.no_such_stack(backend, caller, stack)
    if (run_id := getattr(operation, "run_id", None)) is not None:
        run = finding.find_run(backend, caller, run_id)
        if operation.right == "plan":  # A token may act on only such runs as it could start.
            _require(caller, right_to_start(run.kind))
    if (plan_id := getattr(operation, "plan_id", None)) is not None:
        finding.find_run_of_plan(backend, caller, plan_id)


def _require(caller: Caller, need: Need) -> None:
    if need == "key":
        raise ForbiddenError("No token allows this. Run it where SHADOWPLAN_KEY is set.")
    if not caller.can(need):
        advice = "Use a token that has it."
        if need == "files":
            advice += " Or name a template, or run this where there are no stack files to send."
        raise ForbiddenError(
            f'The token {caller.name} does not have the right "{need}", which this needs. ' + advice
        )
