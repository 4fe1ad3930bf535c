"""Where `[[approvals]]` matches, a stack takes only a saved plan that enough others have approved.

The workers enforce this, from their own settings, so no caller can get round it:

- An apply or a destroy with no plan saves its plan, and stops there.
- An import or an edit of state is saved as a plan too. See `saved_edits.py`.
- A refresh with other files or variables only saves what it read. See `refresh_plans.py`.
- Each plan has an id of its own, so an approval never passes to a plan that is made later.
"""

from collections.abc import Iterable

from shadowplan.errors import ApprovalNeededError
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import failure_report
from shadowplan.fleet.queue.store import Runs, progress_write
from shadowplan.journal.tokens import TokenStore
from shadowplan.planning.model import JobId
from shadowplan.settings import Approvals
from shadowplan.values.globs import matches
from shadowplan.wording import counted


def approvals_needed(rules: Iterable[Approvals], stack: str) -> int:
    """Return how many must approve a plan of this stack. The strictest rule that matches counts."""
    return max((rule.count for rule in rules if matches(stack, rule.stacks)), default=0)


def approvers(runs: Runs, plan_run: str) -> list[str]:
    """Return those whose approval of a plan counts: neither its author nor a revoked token."""
    approvals = runs.approvals(plan_run)
    if not approvals:
        return []
    author = runs.progress(plan_run).by
    tokens = TokenStore(runs.journal)
    names = []
    for approval in approvals:
        token = tokens.find(approval.by) if approval.by_token else None
        is_void = approval.by_token and (token is None or token.revoked)
        if approval.by != author and not is_void:
            names.append(approval.by)
    return sorted(names)


def refusal(run_id: str, stack: str, plan_id: str, needed: int, given: int = 0) -> Ending:
    """Return the ending of a run that stops for want of approvals, and has changed nothing."""
    error = ApprovalNeededError(
        f"{stack} takes only approved plans, so nothing was changed. The plan {plan_id} has "
        f"{given} of the {counted(needed, 'approval')} that it needs. Have someone other than its "
        f"author run `shadowplan approve {plan_id}`, and then run "
        f"`shadowplan apply --plan {plan_id}`."
    )
    return Ending(
        status="failed",
        report=failure_report(str(JobId("start")), error),
        # Waiting for an approval is no trouble of the stack's.
        writes=(progress_write(run_id, "refused", "1"),),
        close="failed",
    )
