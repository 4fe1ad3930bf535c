"""An import or an edit of state that is saved as a plan, because its stack needs approvals.

The plan holds the request, and says in words what it would do. Once it is approved, its apply
carries out that request, unless the stack's state has changed at all since.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import Context, Request
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.steps.approvals import refusal
from shadowplan.fleet.steps.edits import edit_ending, keeps_an_object
from shadowplan.fleet.steps.partial_files import has_inputs
from shadowplan.fleet.steps.saved_plans import plan_id, plan_writes
from shadowplan.journal.stacks import StackRecord, stored_version
from shadowplan.journal.store import Append, Journal
from shadowplan.planning.model import SavedPlan
from shadowplan.planning.planned_outputs import unchanged_outputs
from shadowplan.records.events import EditEvent


def save_edit(
    runs: Runs, run_id: str, request: Request, record: StackRecord | None, needed: int
) -> Ending:
    """Save the request as a plan, and end the run as one that waits for approvals."""
    journal = runs.journal
    context = Context(request=request, plan_run=run_id, stored_version=stored_version(record))
    outputs = (record or StackRecord()).outputs
    plan = SavedPlan(
        outputs_before=outputs,
        outputs_after=unchanged_outputs(outputs),
        edit=tuple(_described(journal, run_id, request, record)),
        edited_serial=journal.serial(request.stack),
        approvals_needed=needed,
    )
    plan = replace(plan, id=plan_id(journal.keyring, context, plan, {}))
    ending = refusal(run_id, request.stack, plan.id, needed)
    saving = (runs.secret_write(run_id, "context", context), *plan_writes(runs, run_id, plan))
    return replace(ending, writes=(*ending.writes, *saving))


def _described(
    journal: Journal, run_id: str, request: Request, record: StackRecord | None
) -> Iterator[str]:
    """Yield a line for each thing that the request would do. Raise if it cannot be done."""
    if request.is_edit:
        for append in edit_ending(journal, run_id, request, record).appends:
            yield f"{append.address}: {_what_happens(append, request)}"
    else:
        yield f'{request.targets[0]}: will be imported from "{request.import_id}"'
    if request.kind == "push":
        yield "The stack's outputs will be those of the pushed state."
    if request.kind == "take-over":
        yield "The stack will be managed here, and no longer by terraform or tofu."
    if request.sources and not (record and has_inputs(record, request.sources)):
        yield "The stack will store other files or variables, which this does not apply."


def _what_happens(append: Append, request: Request) -> str:
    assert isinstance(append.event, EditEvent)
    if request.kind == "push" and keeps_an_object(append):
        return "will be as the pushed state has it"
    if request.kind in ("push", "remove"):
        return "will be removed from the state, but not destroyed"
    if request.kind in ("taint", "untaint"):
        return f"will be {request.kind}ed"
    return append.event.reason
