"""Finding a stack, a run or a plan among those that a caller may see."""

from shadowplan.errors import InputError, NotFoundError, suggestion
from shadowplan.fleet.queue.model import Progress, partition_in
from shadowplan.fleet.stacks import Stack, described_stacks, known_names
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller


def find_stack(backend: Backend, caller: Caller, name: str) -> Stack:
    """Return the stack, or raise NotFoundError."""
    if caller.sees(name):
        for stack in described_stacks(backend.journal, [name]):
            return stack
    raise no_such_stack(backend, caller, name)


def visible_names(backend: Backend, caller: Caller) -> list[str]:
    """Return the names of the stacks that exist for this caller, in order."""
    journal = backend.journal
    names = journal.stacks() if journal.is_shadow_user else known_names(journal)
    return [name for name in names if caller.sees(name)]


def no_such_stack(backend: Backend, caller: Caller, name: str) -> NotFoundError:
    """Make the error for a stack that is missing or out of scope, with a name that is near."""
    advice = suggestion(name, visible_names(backend, caller))
    if caller.sees_all:
        advice = advice or " Check its name, or apply it first."
        return NotFoundError(f"There is no stack {name} in this journal.{advice}")
    advice = advice or f" Check its name. The token's stacks are {', '.join(caller.stacks)}."
    return NotFoundError(f"There is no stack {name} for the token {caller.name}.{advice}")


def find_run(backend: Backend, caller: Caller, run_id: str) -> Progress:
    """Return the run, or raise NotFoundError."""
    run = backend.runs.progresses([run_id])[0]
    if run is None or not may_see_run(caller, run):
        raise no_such_run(run_id)
    return run


def may_see_run(caller: Caller, run: Progress) -> bool:
    """Whether the run exists for the caller. A token for a name has no right to its past owners."""
    return caller.sees(run.stack) and (caller.has_key or not run.stack_deleted)


def no_such_run(run_id: str) -> NotFoundError:
    """Make the error for a run that is missing or out of scope."""
    return NotFoundError(
        f"There is no run {run_id} in this journal. Ended runs are kept for "
        "run_retention_days, and a failover can lose a new one. See `shadowplan status`."
    )


def find_run_of_plan(backend: Backend, caller: Caller, plan_id: str) -> Progress:
    """Return the run that saved the plan, or raise NotFoundError."""
    partition_in(plan_id, "plan")  # It refuses what is not the id of a plan.
    try:
        return find_run(backend, caller, backend.runs.run_of_plan(plan_id))
    except InputError:
        raise NotFoundError(f"There is no plan {plan_id} in this journal. Plan again.") from None
