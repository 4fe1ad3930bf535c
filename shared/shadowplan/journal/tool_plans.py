"""The variables that a saved plan of terraform or tofu was made with, kept until its apply.

The tool's plan file has only their values. Where each came from is known only while the plan is
being recorded.
"""

from contextlib import suppress

from shadowplan.config.inputs import Given
from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Journal

_KEPT_SECONDS = 30 * 86_400


def keep_plan_variables(
    journal: Journal, stack: str, plan_digest: str, variables: tuple[Given, ...]
) -> None:
    key = partition_of(stack).tool_plan(stack, plan_digest)
    redis_of(journal).set(key, journal.keyring.seal(variables, key), ex=_KEPT_SECONDS)


def take_plan_variables(journal: Journal, stack: str, plan_digest: str) -> tuple[Given, ...] | None:
    """Return and forget a plan's variables. Return None if that plan was not recorded."""
    key = partition_of(stack).tool_plan(stack, plan_digest)
    if sealed := redis_of(journal).getdel(key):
        with suppress(RecordError, WrongKeyError):  # The key has been changed since.
            variables: tuple[Given, ...] = journal.keyring.open(sealed, key, tuple[Given, ...])
            return variables
    return None
