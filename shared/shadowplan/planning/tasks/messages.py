"""Wording diagnostics for the user."""

import shlex
from collections.abc import Iterable

from shadowplan.addresses import parse_config_resource
from shadowplan.config.checks import problem_of
from shadowplan.config.model import Config
from shadowplan.config.variables import warning_lines
from shadowplan.errors import (
    InputError,
    OutcomeUnknownError,
    ProviderError,
    ShadowplanError,
    VetoError,
)
from shadowplan.language.decode import span_at
from shadowplan.lifecycle.jobs import Diagnostic, Result
from shadowplan.values.paths import format_path
from shadowplan.values.schema import Schema
from shadowplan.wording import RAW_OUTPUT

_ERROR_OF_ORIGIN = {"provider": ProviderError, "input": InputError, "veto": VetoError}


def describe(subject: str, diagnostic: Diagnostic, schema: Schema) -> str:
    place = f", at {format_path(diagnostic.path, schema.block.type)}" if diagnostic.path else ""
    detail, indent = "", "  "
    for line in filter(None, diagnostic.detail.strip().splitlines()):
        detail += f"\n{indent}{line}"
        if diagnostic.code == "provisioner":
            indent = RAW_OUTPUT
    return f"{subject}{place}: {diagnostic.summary}{detail}"


def describe_all(subject: str, diagnostics: Iterable[Diagnostic], schema: Schema) -> str:
    return "\n".join(describe(subject, diagnostic, schema) for diagnostic in diagnostics)


def error_of(
    address: str, result: Result, schema: Schema, config: Config | None = None
) -> ShadowplanError | None:
    """Return one error for all of a result's, each with its place in the files."""
    errors = result.errors
    if not errors:
        return None
    resource = config.resources.get(parse_config_resource(address)) if config else None
    lines = []
    for error in errors:
        place = str(span_at(resource.body, schema.block, error.path)) if resource else ""
        lines.append(describe(f"{place}: {address}" if place else address, error, schema))
    return _ERROR_OF_ORIGIN[errors[0].origin]("\n".join(lines))


def warnings_of(address: str, result: Result, schema: Schema, config: Config) -> tuple[str, ...]:
    """Word a result's warnings for its block, so that all its instances give the same."""
    warnings = [warning for warning in result.diagnostics if warning.severity == "warning"]
    resource = config.resources.get(parse_config_resource(address)) if warnings else None
    if resource is None:
        return tuple(dict.fromkeys(describe(address, warning, schema) for warning in warnings))
    block = str(resource.address)
    problems, of_provisioners = [], []
    for warning in warnings:
        if warning.code == "provisioner":
            place = span_at(resource.body, schema.block, ())
            of_provisioners.append(describe(f"{place}: {block}", warning, schema))
        else:
            problems.append(problem_of(warning, resource.body, schema.block, block))
    return tuple(dict.fromkeys([*warning_lines(problems), *of_provisioners]))


def outcome_unknown(stack: str, address: str, cause: str = "") -> OutcomeUnknownError:
    command = f"shadowplan resolve {shlex.quote(address)} --stack {shlex.quote(stack)}"
    return OutcomeUnknownError(
        f"{cause}{address}: outcome unknown. A create was sent and never answered, so the object "
        f"may exist. Look for it, then run `{command} --id ID` to adopt it, or "
        f"`{command} --absent`."
    )
