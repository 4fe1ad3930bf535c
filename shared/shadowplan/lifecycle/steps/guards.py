"""What may forbid a change: prevent_destroy, and policies that deny it."""

from shadowplan.lifecycle.exchange import Exchange
from shadowplan.lifecycle.jobs import REPLACEMENTS, Action, Lifecycle


def check_prevent_destroy(exchange: Exchange, lifecycle: Lifecycle, action: Action) -> None:
    if lifecycle.prevent_destroy and (verb := _destructive(action)):
        exchange.fail(
            f"The plan would {verb} this object, but it has lifecycle.prevent_destroy set",
            "Undo the change, leave the object out with --target, or turn prevent_destroy off.",
            "input",
        )


def check_denied(exchange: Exchange, action: Action) -> None:
    verb, subject = _destructive(action), exchange.subject
    for policy in exchange.rules.policies:
        if verb in policy.deny and policy.covers(subject.stack, subject.type):
            exchange.fail(
                f"The plan would {verb} this object, which a policy denies",
                f"Undo the change, or edit the {policy} in the workers' settings.",
                "veto",
            )


def _destructive(action: Action) -> str:
    """Return "replace" or "delete" for an action that destroys an object, or else nothing."""
    if action in REPLACEMENTS:
        return "replace"
    return "delete" if action == "delete" else ""
