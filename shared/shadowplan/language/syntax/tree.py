"""Expressions, whichever syntax they were written in.

Nobody changes a node, but for what it caches. The classes are not frozen only because that would
double the time to build one. A run of operators or of steps is one flat node, so the tree is only
as deep as the text is nested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shadowplan.language.problems import Span
from shadowplan.values.language_value import Val


@dataclass(slots=True, eq=False)
class Expr:
    span: Span
    compiled: Any = field(default=None, init=False, repr=False)


@dataclass(slots=True, eq=False)
class Literal(Expr):
    """A constant.

    Text in a template has the span of the whole template, and `texts` then has the ranges of all
    that template's plain text.
    """

    value: Val
    texts: Sequence[tuple[int, int]] = ()


@dataclass(slots=True, eq=False)
class Keyword(Literal):
    """A bare name as an object's key, which is a string."""


@dataclass(slots=True, eq=False)
class Variable(Expr):
    name: str


@dataclass(slots=True, eq=False)
class Splat:
    """`[*]` or `.*`, with the steps that apply to each element."""

    each: tuple["Step", ...]


# An attribute, an index or a splat.
Step = str | Expr | Splat


@dataclass(slots=True, eq=False)
class Traversal(Expr):
    source: Expr
    steps: tuple[Step, ...]


@dataclass(slots=True, eq=False)
class TupleOf(Expr):
    items: tuple[Expr, ...]


@dataclass(slots=True, eq=False)
class ObjectOf(Expr):
    items: tuple[tuple[Expr, Expr], ...]


@dataclass(slots=True, eq=False)
class CallExpr(Expr):
    name: str
    args: tuple[Expr, ...]
    expand: bool = False


@dataclass(slots=True, eq=False)
class Conversion(CallExpr):
    """A call of `convert`. Its second argument is a type, so that is not among its `args`."""

    wanted: Expr | None = None


@dataclass(slots=True, eq=False)
class BinaryExpr(Expr):
    """Binary operators of one precedence, applied from the left."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Unary(Expr):
    operator: str
    operand: Expr


@dataclass(slots=True, eq=False)
class Conditional(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(slots=True, eq=False)
class For(Expr):
    """A loop. With a `key` it makes an object, and otherwise a tuple. `key_name` may be empty."""

    key_name: str
    value_name: str
    collection: Expr
    key: Expr | None
    value: Expr
    condition: Expr | None = None
    grouped: bool = False


@dataclass(slots=True, eq=False)
class Template(Expr):
    """A string made of parts. `%{ if }` is a `Conditional` among them, and `%{ for }` a `Join`."""

    parts: tuple[Expr, ...]


@dataclass(slots=True, eq=False)
class Join(Expr):
    loop: For


@dataclass(slots=True, eq=False)
class Parens(Expr):
    inner: Expr


@dataclass(slots=True, eq=False)
class Wrapped(Parens):
    """A template that is one `${ }` and no more, and so keeps its value's type."""


@dataclass(slots=True, eq=False)
class Invalid(Expr):
    """A placeholder for a template or an argument that does not parse."""

    message: str


@dataclass(slots=True, eq=False)
class Text(Expr):
    """A string of JSON or YAML. Its use decides if it is a template, a name or only text."""

    text: str
    unquoted: bool = False
    parsed: Expr | None = field(default=None, init=False, repr=False)

    @property
    def template(self) -> Expr:
        if self.parsed is None:
            from shadowplan.language.syntax.embedded import template_in

            self.parsed = template_in(self)
        return self.parsed


@dataclass(slots=True, eq=False)
class Members(Expr):
    """An object of JSON or YAML. Its use decides if it is a value, a body or blocks by label."""

    items: tuple[tuple[Text, Expr], ...]
