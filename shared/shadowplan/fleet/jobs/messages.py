"""Diagnostics and exceptions, worded for the user."""

from collections.abc import Iterable

import redis

from shadowplan.errors import (
    InfrastructureError,
    InputError,
    InternalError,
    ProviderError,
    ShadowplanError,
    VetoError,
)
from shadowplan.journal.connection import explain
from shadowplan.lifecycle.jobs import Diagnostic, Result
from shadowplan.lifecycle.provider import CallFailed
from shadowplan.values.paths import format_path
from shadowplan.values.schema import Schema

_OUTPUT_LINES_SHOWN = 12
_ERROR_OF_ORIGIN = {"provider": ProviderError, "input": InputError, "veto": VetoError}


def describe(subject: str, diagnostic: Diagnostic, schema: Schema) -> str:
    place = f", at {format_path(diagnostic.path, schema.block.type)}" if diagnostic.path else ""
    detail = "".join(f"\n  {line}" for line in diagnostic.detail.strip().splitlines() if line)
    return f"{subject}{place}: {diagnostic.summary}{detail}"


def describe_all(subject: str, diagnostics: Iterable[Diagnostic], schema: Schema) -> str:
    return "\n".join(describe(subject, one, schema) for one in diagnostics)


def with_output(failure: CallFailed, subject: str = "") -> ProviderError:
    tail = failure.output.strip().splitlines()[-_OUTPUT_LINES_SHOWN:]
    return ProviderError("\n  ".join([f"{subject}{': ' if subject else ''}{failure}", *tail]))


def problem_of(error: Exception, subject: str = "") -> ShadowplanError:
    if isinstance(error, CallFailed):
        return with_output(error, subject)
    if isinstance(error, ShadowplanError):
        return error
    if isinstance(error, redis.RedisError):
        return InfrastructureError(f"Redis {explain(error)}")
    # The exception's text could hold a value.
    return InternalError(
        f"shadowplan failed with {type(error).__name__}. This is a bug: please report it, with "
        "the frames in the worker's log."
    )


def error_of(subject: str, result: Result, schema: Schema) -> ShadowplanError | None:
    errors = result.errors
    if not errors:
        return None
    return _ERROR_OF_ORIGIN[errors[0].origin](describe_all(subject, errors, schema))


def warnings_of(subject: str, result: Result, schema: Schema) -> tuple[str, ...]:
    warnings = (one for one in result.diagnostics if one.severity == "warning")
    return tuple(dict.fromkeys(describe(subject, one, schema) for one in warnings))
