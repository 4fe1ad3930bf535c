"""The values of variables. Strings in defaults and var files are never templates."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shadowplan.config.inputs import Given
from shadowplan.config.model import Variable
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
from shadowplan.language.syntax import Expr, parse_expression, parse_file
from shadowplan.language.syntax.tree import Literal
from shadowplan.values.types import TypeMismatch
from shadowplan.values.unify import PRIMITIVES
from shadowplan.values.val import DYNAMIC_VAL, EPHEMERAL, Val, sensitive, string

NOT_GIVEN = "No value was given."


class Written(NamedTuple):
    expression: Expr
    span: Span
    given: Given


def fit(variable: Variable, value: Val | None) -> Val:
    """None is no value. Raises `TypeMismatch`."""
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
    declared: Mapping[str, Variable], given: Iterable[Given], problems: Problems
) -> dict[str, Val]:
    """After a problem, that variable is unknown."""
    written: dict[str, Written] = {}
    for one in given:
        for name, value in written_in(one, problems).items():
            if name in declared:
                written[name] = value
            elif not one.kept:  # One var file often serves several stacks.
                message = f"The stack declares no such variable.{near(name, declared)}"
                problems.append(_problem(name, value, message, warning=not one.name))
    return {name: _value(one, written.get(name), problems) for name, one in declared.items()}


def written_in(given: Given, problems: Problems) -> dict[str, Written]:
    if given.name and not given.json:
        return {given.name: Written(Literal(NOWHERE, string(given.text)), NOWHERE, given)}
    if given.name:
        body = parse_file("", f'{{"value": {given.text}}}', problems, quote=False)
        value = body.just_attributes(problems).get("value")
        return {given.name: Written(value.expr, NOWHERE, given)} if value else {}
    body = parse_file(given.origin, given.text, problems, quote=False, anchors=False)
    found = body.just_attributes(problems)
    return {name: Written(one.expr, one.span, given) for name, one in found.items()}


def _value(variable: Variable, written: Written | None, problems: Problems) -> Val:
    name = variable.name
    if written is None:
        if variable.default is not None:
            return fit(variable, None)
        advice = f"Pass --var {name}=VALUE or --var-file, set TF_VAR_{name}, or add a default."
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


def _takes_a_literal(variable: Variable, given: Given) -> bool:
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
    return [render([one], quote=False) for one in warnings]
