"""Exceptions, worded for the user."""

from shadowplan.errors import (
    InfrastructureError,
    InternalError,
    ProviderError,
    ShadowplanError,
)
from shadowplan.journal.failures import RedisError, explain
from shadowplan.lifecycle.provider import CallFailed
from shadowplan.wording import RAW_OUTPUT

_OUTPUT_LINES_SHOWN = 12


def with_output(failure: CallFailed, subject: str = "") -> ProviderError:
    tail = failure.output.strip().splitlines()[-_OUTPUT_LINES_SHOWN:]
    return ProviderError(
        f"\n{RAW_OUTPUT}".join([f"{subject}{': ' if subject else ''}{failure}", *tail])
    )


def problem_of(error: Exception, subject: str = "") -> ShadowplanError:
    if isinstance(error, CallFailed):
        return with_output(error, subject)
    if isinstance(error, ShadowplanError):
        return error
    if isinstance(error, RedisError):
        return InfrastructureError(f"Redis {explain(error)}")
    # The exception's text could hold a value.
    return InternalError(
        f"shadowplan failed with {type(error).__name__}. This is a bug: please report it, with "
        "the frames in the worker's log."
    )
