"""The values of variables. Strings in defaults and var files are never templates."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shadowplan.config.inputs import Given
from shadowplan.config.model import VariableBlock
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.problems import (
    NOWHERE,
    ConfigError,
    Problem,
    Problems,
    Span,
    near,
    render,
)
from shadowplan.language.static import literal
from shadowplan.language.syntax import Expr, parse_expression, parse_file, parse_variable_file
from shadowplan.language.syntax.tree import Literal
from shadowplan.values.language_value import DYNAMIC_VAL, EPHEMERAL, Val, sensitive, string
from shadowplan.values.types import TypeMismatch
from shadowplan.values.unify import PRIMITIVES

NOT_GIVEN = "No value was given."


class Written(NamedTuple):
    expression: Expr
    span: Span
    given: Given


def fit(variable: VariableBlock, value: Val | None) -> Val:
    """Convert a value to the variable's type and mark it. None stands for no value.

    Raises `TypeMismatch`.
    """
    if value is None or (value.is_null and not variable.nullable):
        if variable.default is None:
            raise TypeMismatch("this variable may not be null")
        value = variable.default
    elif value.has_ephemeral and not variable.ephemeral:
        raise TypeMismatch("the value is ephemeral, so the variable needs `ephemeral = true`")
    elif variable.constraint:
        try:
            value = variable.constraint.apply(value)
        except TypeMismatch as mismatch:
            hidden = variable.sensitive or variable.ephemeral or value.deep_marks()
            raise (TypeMismatch(mismatch.reason) if hidden else mismatch) from None
    if variable.ephemeral:
        value = value.marked(frozenset([EPHEMERAL]))
    return sensitive(value) if variable.sensitive else value


def root_values(
    declared: Mapping[str, VariableBlock], given: Iterable[Given], problems: Problems
) -> dict[str, Val]:
    """Return the value of each of the root module's variables.

    A variable is unknown if there was a problem with it, or if its ephemeral value was withheld.
    """
    written: dict[str, Written] = {}
    for source in given:
        for name, value in written_in(source, problems).items():
            if name in declared:
                written[name] = value
            elif not source.kept:  # One variable file often serves several stacks.
                message = f"The stack declares no such variable.{near(name, declared)}"
                problems.append(_problem(name, value, message, warning=source.is_file))
    return {name: _value(declared[name], written.get(name), problems) for name in declared}


def winners(given: Iterable[Given]) -> dict[str, Given]:
    """Return, for each variable that is set, the last of the given values that sets it."""
    found = {}
    for source in given:
        for name in written_in(source, Problems()):
            found[name] = source
    return found


def written_in(given: Given, problems: Problems) -> dict[str, Written]:
    """Return the expression of each variable that a file or a single value sets."""
    written = {
        name: Written(Literal(NOWHERE, DYNAMIC_VAL), NOWHERE, given) for name in given.withheld
    }
    if given.owner == "suspected" or given.name in written:
        return written
    if given.is_file:
        body = parse_variable_file(given.origin, given.text, problems)
        for name, attribute in body.just_attributes(problems).items():
            written[name] = Written(attribute.expr, attribute.span, given)
    elif given.json:
        body = parse_file("", f'{{"value": {given.text}}}', problems, quote=False)
        if value := body.just_attributes(problems).get("value"):
            written[given.name] = Written(value.expr, NOWHERE, given)
    else:
        written[given.name] = Written(Literal(NOWHERE, string(given.text)), NOWHERE, given)
    return written


def _value(variable: VariableBlock, written: Written | None, problems: Problems) -> Val:
    name = variable.name
    if written and name in written.given.withheld:
        if variable.ephemeral:
            return fit(variable, DYNAMIC_VAL)
        written = None
    if written is None:
        if variable.default is not None:
            return fit(variable, None)
        advice = f"Pass --var {name}=VALUE or --var-file, set TF_VAR_{name}, or add a default."
        if variable.ephemeral:
            advice = f"It is ephemeral, so each run must be given it. {advice}"
        problems.add(variable.span, f"{NOT_GIVEN} {advice}", f"var.{name}", code="no-value")
        return DYNAMIC_VAL
    if variable.deprecated:
        problems.append(_problem(name, written, f"Deprecated: {variable.deprecated}", warning=True))
    if _takes_a_literal(variable, written.given):
        value = _typed_literal(written.given.text)
        if value is None:
            message = 'This variable takes a literal, such as ["a", "b"], {size = 1} or "text".'
            problems.append(_problem(name, written, message))
    else:
        value = literal(written.expression, problems, subject=f"var.{name}")
    try:
        return DYNAMIC_VAL if value is None else fit(variable, value)
    except TypeMismatch as mismatch:
        problems.append(_problem(name, written, f"Invalid value: {mismatch_text(mismatch)}."))
        return DYNAMIC_VAL


def _takes_a_literal(variable: VariableBlock, given: Given) -> bool:
    structured = variable.constraint and variable.constraint.type.kind not in PRIMITIVES
    return bool(structured and given.name and not given.json)


def _typed_literal(text: str) -> Val | None:
    try:
        return literal(parse_expression(text, quote=False), Problems())
    except ConfigError:
        return None


def _problem(name: str, written: Written, message: str, warning: bool = False) -> Problem:
    origin = f"{written.given.origin}: " if written.given.name else ""
    return Problem(message, written.span, f"{origin}var.{name}", warning)


def warning_lines(warnings: Iterable[Problem]) -> list[str]:
    return [render([warning], quote=False) for warning in warnings]
