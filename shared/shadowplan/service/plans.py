"""Showing saved plans, and the drift that a refresh found."""

from typing import Any, Literal

import msgspec

from shadowplan.errors import NotFoundError, suggestion
from shadowplan.fleet.queue.model import Progress
from shadowplan.formats.plan_text import is_news, plan_lines
from shadowplan.formats.plan_view import PlanView
from shadowplan.service.approvals import PlanApprovals, approvals_of
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run, find_run_of_plan, visible_names
from shadowplan.service.masking import masked_plan_json
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.service.runs import RunStatus, status_of
from shadowplan.values import exact_json

PlanForm = Literal["text", "json", "both"]

_NEARLY_THE_SAME = 0.8  # The share of two names that must match.


class ShownPlan(msgspec.Struct, kw_only=True):
    """A plan, in the forms that were asked for. The drift of a refresh has no id."""

    id: str
    stack: str
    has_changes: bool
    approvals: PlanApprovals | None = None  # Only where the stack needs them, or someone gave one.
    lines: list[Line] = []
    document: msgspec.Raw  # OpenTofu's plan JSON, plus "plan_id". It is null if not asked for.


class GetRunPlan(Operation[ShownPlan | None]):
    """Return a run's plan, or the drift that a refresh found. It is null until there is one."""

    right = "read"
    route = "GET runs/{run_id}/plan"

    run_id: str
    form: PlanForm = "both"

    def perform(self, backend: Backend, caller: Caller) -> ShownPlan | None:
        return _show(backend, caller, find_run(backend, caller, self.run_id), self.form)


class GetPlan(Operation[ShownPlan]):
    """Return a saved plan."""

    right = "read"
    route = "GET plans/{plan_id}"

    plan_id: str
    form: PlanForm = "both"

    def perform(self, backend: Backend, caller: Caller) -> ShownPlan:
        shown = _show(backend, caller, find_run_of_plan(backend, caller, self.plan_id), self.form)
        if shown is None:
            raise NotFoundError(f"The plan {self.plan_id} is no longer kept. Plan again.")
        return shown


class GetRunOfPlan(Operation[RunStatus]):
    """Return the run that saved a plan."""

    right = "read"
    route = "GET plans/{plan_id}/run"

    plan_id: str

    def perform(self, backend: Backend, caller: Caller) -> RunStatus:
        return status_of(find_run_of_plan(backend, caller, self.plan_id))


def _show(backend: Backend, caller: Caller, run: Progress, form: PlanForm) -> ShownPlan | None:
    from shadowplan.fleet.steps.saved_plans import plan_view

    view = plan_view(backend.runs, run)
    if view is None:
        return None
    shown = ShownPlan(
        document=msgspec.Raw(b"null"),
        id=run.plan_id,
        stack=run.stack,
        has_changes=_has_changes(view, bool(run.plan_id)),
    )
    if run.plan_id:
        plan_run = run if run.plan_run == run.id else backend.runs.progress(run.plan_run)
        approvals = approvals_of(backend, plan_run)
        shown.approvals = approvals if approvals.needed or approvals.approved_by else None
    if form != "json":
        shown.lines = list(plan_lines(view))
        if view.is_of_new_stack:
            shown.lines.insert(-1, ("warning", _new_stack_notice(backend, caller, run.stack)))
    if form != "text":
        document = _document(view, run.plan_id)
        if not caller.can("secrets"):
            document = masked_plan_json(document, view.hidden)
        shown.document = msgspec.Raw(exact_json.dumps(document))
    return shown


def _new_stack_notice(backend: Backend, caller: Caller, stack: str) -> str:
    """Say that the stack is new, since a mistyped name would create everything a second time."""
    others = (name for name in visible_names(backend, caller) if name != stack)
    return f"This plan creates a new stack, {stack}.{suggestion(stack, others, _NEARLY_THE_SAME)}"


def _has_changes(view: PlanView, is_saved: bool) -> bool:
    if view.edit or (view.refreshed and view.drift and is_saved):
        return True
    for planned in view.changes:
        if is_news(planned) and planned.change.reason != "read_because_check_nested":
            return True
        if planned.address.mode == "data" and planned.change.action == "delete":
            return True
    return any(action != "no-op" for _, action, _, _ in view.output_changes())


def _document(view: PlanView, plan_id: str) -> dict[str, Any]:
    from shadowplan.formats.plan_json import plan_json

    document = plan_json(view)
    if view.trusted:
        document["trusted"] = {"instances": len(view.trusted), "oldest_seconds": max(view.trusted)}
    if view.edit:
        document["state_edit"] = list(view.edit)
    if plan_id:
        document["plan_id"] = plan_id
    return document
