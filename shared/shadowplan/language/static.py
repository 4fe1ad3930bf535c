"""Evaluating an expression that is written out in full, with no reference and no call."""

from typing import NoReturn

from shadowplan.language.evaluate import attempt
from shadowplan.language.evaluate.frame import mismatch_text
from shadowplan.language.failures import LimitError
from shadowplan.language.limits import Budget
from shadowplan.language.problems import NOWHERE, Problems
from shadowplan.language.references import calls, references
from shadowplan.language.syntax.embedded import as_written
from shadowplan.language.syntax.tree import (
    Expr,
    Literal,
    Members,
    Text,
    TupleOf,
)
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Val, string
from shadowplan.values.types import DYNAMIC, Type, TypeMismatch


def literal(expr: Expr, problems: Problems, type: Type = DYNAMIC, subject: str = "") -> Val | None:
    """Evaluate an expression that may have no references or calls, or report it and return None.

    A JSON string is taken as plain text here, and not as a template.
    """
    expr = _verbatim(expr)
    used = [reference.span for reference in references(expr)] or [call.span for call in calls(expr)]
    if used:
        message = "Variables and functions are not allowed here. Write the value itself."
        problems.add(used[0], message, subject)
        return None
    val = attempt(expr, _Nothing(), problems, subject)
    try:
        return None if val is None else convert(val, type)
    except TypeMismatch as mismatch:
        problems.add(expr.span, f"Invalid value: {mismatch_text(mismatch)}.", subject)
        return None


def _verbatim(expr: Expr, made: dict[int, Expr] | None = None) -> Expr:
    """Turn the JSON and YAML strings of a tree into literals. What aliases share stays shared."""
    made = {} if made is None else made
    if isinstance(expr, Text):
        return Literal(expr.span, as_written(expr))
    if id(expr) not in made and isinstance(expr, TupleOf):
        made[id(expr)] = TupleOf(expr.span, tuple(_verbatim(item, made) for item in expr.items))
    elif id(expr) not in made and isinstance(expr, Members):
        items = [(_plain_key(key), _verbatim(value, made)) for key, value in expr.items]
        made[id(expr)] = Members(expr.span, tuple(items))
    return made.get(id(expr), expr)


def _plain_key(key: Text) -> Text:
    plain = Text(key.span, key.text)
    plain.parsed = Literal(key.span, string(key.text))
    return plain


class _Nothing:
    """The scope of an expression that is known to ask nothing of one."""

    def __init__(self) -> None:
        self.budget = Budget()

    @property
    def host(self) -> NoReturn:
        self.resolve()

    def resolve(self, *_: object, **__: object) -> NoReturn:
        raise LimitError(NOWHERE, "Only a literal value is allowed here.")

    provider_function = resolve
