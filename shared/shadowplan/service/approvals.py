"""Approving a saved plan. The workers decide whether a plan has enough approvals."""

import msgspec

from shadowplan.errors import ForbiddenError, StalePlanError
from shadowplan.fleet.queue.model import Approval, Progress
from shadowplan.fleet.steps.approvals import approvers
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run_of_plan
from shadowplan.service.operation import Caller, Operation


class PlanApprovals(msgspec.Struct, kw_only=True):
    author: str
    needed: int  # As the settings were when the plan was made.
    approved_by: list[str]

    @property
    def is_short(self) -> bool:
        return len(self.approved_by) < self.needed

    def __str__(self) -> str:
        names = f": {', '.join(self.approved_by)}" if self.approved_by else ""
        return (
            f"Approvals: {len(self.approved_by)} of {self.needed}{names}. Planned by {self.author}."
        )


class GetApprovals(Operation[PlanApprovals]):
    """Return who made a saved plan, who has approved it, and how many must."""

    right = "read"
    route = "GET plans/{plan_id}/approvals"

    plan_id: str

    def perform(self, backend: Backend, caller: Caller) -> PlanApprovals:
        return approvals_of(backend, find_run_of_plan(backend, caller, self.plan_id))


class ApprovePlan(Operation[PlanApprovals]):
    """Approve a plan that someone else has saved. Approving it again changes nothing."""

    right = "approve"
    route = "POST plans/{plan_id}/approvals"

    plan_id: str

    def perform(self, backend: Backend, caller: Caller) -> PlanApprovals:
        run = find_run_of_plan(backend, caller, self.plan_id)
        if run.by == caller.name:
            raise ForbiddenError(
                f"{caller.name} made the plan {self.plan_id}, and an author's approval does not "
                "count. Ask someone else."
            )
        if run.applied_by:
            raise StalePlanError(f"{run.applied_by} has already applied the plan {self.plan_id}.")
        backend.runs.saved_plan(run.id)  # It refuses a plan that retention has dropped.
        backend.runs.approve(run.id, Approval(by=caller.name, by_token=not caller.has_key))
        return approvals_of(backend, run)


def approvals_of(backend: Backend, plan_run: Progress) -> PlanApprovals:
    """Return the approvals of the plan that this run saved."""
    return PlanApprovals(
        author=plan_run.by,
        needed=backend.runs.saved_plan(plan_run.id).approvals_needed,
        approved_by=approvers(backend.runs, plan_run.id),
    )
