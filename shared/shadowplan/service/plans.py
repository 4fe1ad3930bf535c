"""Showing saved plans, and the drift that a refresh found."""

from typing import Any, Literal

import msgspec

from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.steps.saved_plans import plan_view
from shadowplan.formats.plan_json import plan_json
from shadowplan.formats.plan_text import is_news, plan_lines
from shadowplan.formats.plan_view import PlanView
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run, find_run_of_plan
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.service.runs import RunStatus, status_of
from shadowplan.values import exact_json

PlanForm = Literal["text", "json", "both"]


class ShownPlan(msgspec.Struct, kw_only=True):
    """A plan, in the forms that were asked for. The drift of a refresh has no id."""

    id: str
    stack: str
    has_changes: bool
    lines: list[Line] = []
    document: msgspec.Raw = msgspec.Raw(b"null")  # OpenTofu's plan JSON, plus "plan_id".


class GetRunPlan(Operation[ShownPlan | None]):
    """Return a run's plan, or the drift that a refresh found. It is null until there is one."""

    right = "read"
    route = "GET runs/{run_id}/plan"

    run_id: str
    form: PlanForm = "both"

    def perform(self, backend: Backend, caller: Caller) -> ShownPlan | None:
        return _show(backend, caller, find_run(backend, caller, self.run_id), self.form)


class GetRunOfPlan(Operation[RunStatus]):
    """Return the run that saved a plan."""

    right = "read"
    route = "GET plans/{plan_id}/run"

    plan_id: str

    def perform(self, backend: Backend, caller: Caller) -> RunStatus:
        return status_of(find_run_of_plan(backend, caller, self.plan_id))


def _show(backend: Backend, caller: Caller, run: Progress, form: PlanForm) -> ShownPlan | None:
    view = plan_view(backend.runs, run)
    if view is None:
        return None
    shown = ShownPlan(id=run.plan_id, stack=run.stack, has_changes=_has_changes(view))
    if form != "json":
        shown.lines = list(plan_lines(view))
    if form != "text":
        shown.document = msgspec.Raw(exact_json.dumps(_document(view, run.plan_id)))
    return shown


def _has_changes(view: PlanView) -> bool:
    for planned in view.changes:
        if is_news(planned) and planned.change.reason != "read_because_check_nested":
            return True
        if planned.address.mode == "data" and planned.change.action == "delete":
            return True
    return any(action != "no-op" for _, action, _, _ in view.output_changes())


def _document(view: PlanView, plan_id: str) -> dict[str, Any]:
    document = plan_json(view)
    if view.trusted:
        document["trusted"] = {"instances": len(view.trusted), "oldest_seconds": max(view.trusted)}
    if plan_id:
        document["plan_id"] = plan_id
    return document
