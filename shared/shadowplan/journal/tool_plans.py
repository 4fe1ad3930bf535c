"""What a saved plan of terraform or tofu was made with, kept until its apply.

The tool's plan file has only the values of its variables. Where each came from, and whether the
plan left a part of the files out, is known only while the plan is being recorded.
"""

from contextlib import suppress

from shadowplan.config.inputs import Given
from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import Stored

_KEPT_SECONDS = 30 * 86_400


class ToolPlan(Stored, frozen=True, kw_only=True):
    variables: tuple[Given, ...] = ()
    is_partial: bool = False  # It was targeted, or only refreshes.


def keep_tool_plan(journal: Journal, stack: str, plan_digest: str, plan: ToolPlan) -> None:
    key = partition_of(stack).tool_plan(stack, plan_digest)
    redis_of(journal).set(key, journal.keyring.seal(plan, key), ex=_KEPT_SECONDS)


def take_tool_plan(journal: Journal, stack: str, plan_digest: str) -> ToolPlan | None:
    """Return and forget what a plan was made with. Return None if that plan was not recorded."""
    key = partition_of(stack).tool_plan(stack, plan_digest)
    if sealed := redis_of(journal).getdel(key):
        with suppress(RecordError, WrongKeyError):  # The key has been changed since.
            return journal.keyring.open(sealed, key, ToolPlan)
    return None
