"""Reading an expression for its form and not its value. Each function gives None for another form.

In JSON and YAML such an expression is a string, with or without `${ }` around it.
"""

from collections.abc import Sequence

from shadowplan.language.references import Reference, reference_at
from shadowplan.language.syntax.embedded import expression_in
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
