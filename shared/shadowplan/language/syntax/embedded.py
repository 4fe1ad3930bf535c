"""HCL inside the strings of JSON and YAML."""

from collections.abc import Callable

from shadowplan.language.problems import Span
from shadowplan.language.syntax.expressions import ExpressionParser
from shadowplan.language.syntax.scanner import TOO_DEEP, Mistake
from shadowplan.language.syntax.tree import Expr, Invalid, Literal, Text
from shadowplan.values.language_value import Scalar, Val, string


class _Embedded(ExpressionParser):
    """A parser for a string's content.

    Places are exact if the string has no escapes in the file. Otherwise every place is that of the
    whole string.
    """

    def __init__(self, node: Text) -> None:
        whole = self.whole = node.span
        super().__init__(whole.source, node.text)
        self.offset = whole.source.text.find(node.text, whole.start, whole.end)

    def span(self, start: int, end: int) -> Span:
        if self.offset < 0:
            return self.whole
        return Span(self.source, self.offset + start, self.offset + end)


def is_template(text: str) -> bool:
    return "${" in text or "%{" in text


def as_written(node: Text) -> Val:
    return Scalar(node.text) if node.unquoted else string(node.text)


def template_in(node: Text) -> Expr:
    if not is_template(node.text):
        return Literal(node.span, as_written(node))
    return _parsed(node, _Embedded(node).bare_template)


def expression_in(node: Text) -> Expr:
    return _parsed(node, _Embedded(node).whole_expression)


def _parsed(node: Text, parse: Callable[[], Expr]) -> Expr:
    try:
        return parse()
    except Mistake as mistake:
        return Invalid(mistake.span, mistake.message)
    except RecursionError:
        return Invalid(node.span, TOO_DEEP)
