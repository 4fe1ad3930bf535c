"""Reading an expression for its form and not its value. `as_*` give None for another form.

In JSON and YAML such an expression is a string, with or without `${ }` around it.
"""

from collections.abc import Sequence
from typing import NoReturn

from shadowplan.language.evaluate import attempt
from shadowplan.language.evaluate.frame import mismatch_text
from shadowplan.language.failures import LimitError
from shadowplan.language.limits import Budget
from shadowplan.language.problems import NOWHERE, Problems
from shadowplan.language.references import Reference, calls, reference_at, references
from shadowplan.language.syntax.embedded import as_written, expression_in
from shadowplan.language.syntax.expressions import CONSTANTS
from shadowplan.language.syntax.tree import (
    Expr,
    Keyword,
    Literal,
    Members,
    ObjectOf,
    Text,
    Traversal,
    TupleOf,
    Wrapped,
)
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Val, string
from shadowplan.values.types import DYNAMIC, Type, TypeMismatch


def as_expression(expr: Expr) -> Expr:
    """Parse a JSON or YAML string as an expression. One that does not parse gives an `Invalid`."""
    if not isinstance(expr, Text):
        return expr
    if expr.text.startswith("${") and isinstance(expr.template, Wrapped):
        return expr.template.inner
    return expression_in(expr)


def as_traversal(expr: Expr) -> Reference | None:
    """Return the reference that an expression consists of, such as `aws_vpc.main[0]`."""
    expr = as_expression(expr)
    if isinstance(expr, Keyword):
        return Reference(expr.value.raw, (), expr.span)
    source = expr.source if isinstance(expr, Traversal) else expr
    if isinstance(source, Literal):
        # A provider may be called `null`.
        word = next((word for word, val in CONSTANTS.items() if val is source.value), None)
        steps = expr.steps if isinstance(expr, Traversal) else ()
        names = tuple(step for step in steps if isinstance(step, str))
        return Reference(word, names, expr.span) if word and names == steps else None
    reference = reference_at(expr)
    if reference and isinstance(expr, Traversal) and len(reference.steps) < len(expr.steps):
        return None
    return reference


def as_keyword(expr: Expr) -> str | None:
    reference = as_traversal(expr)
    return reference.root if reference and not reference.steps else None


def as_string(expr: Expr) -> str | None:
    if isinstance(expr, Text):
        return expr.text
    return expr.value.raw if isinstance(expr, Literal) and type(expr.value.raw) is str else None


def as_list(expr: Expr) -> Sequence[Expr] | None:
    return expr.items if isinstance(expr, TupleOf) else None


def as_map(expr: Expr) -> Sequence[tuple[Expr, Expr]] | None:
    return expr.items if isinstance(expr, ObjectOf | Members) else None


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
