"""JSON and Python data as trees, and what YAML shares with them."""

import json
import os
import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import count

from shadowplan.language import limits
from shadowplan.language.problems import Problems, Source, Span
from shadowplan.language.syntax.body import COMMENT
from shadowplan.language.syntax.expressions import CONSTANTS
from shadowplan.language.syntax.scanner import Mistake
from shadowplan.language.syntax.tree import Expr, Literal, Members, Text, TupleOf
from shadowplan.values import numbers
from shadowplan.values.language_value import NULL, Val, boolean, number
from shadowplan.values.paths import format_path
from shadowplan.values.types import NUMBER, Path, TypeMismatch
from shadowplan.values.wire_value import text as normalized

TOO_DEEP = f"Values are nested more than {limits.DOCUMENT_NESTING} deep, which is the limit."
NOT_TEXT = "The text holds half of a surrogate pair, which is not a character."
SURROGATE = re.compile("[\ud800-\udfff]")

# The `json` module gives no places, so it only checks the text, and these find what is in it.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]|[^][{}\s,:"]++')


def duplicate_key(key: Text, first: Text) -> str:
    where = f", first set on line {first.span.line}" if first.span.file else ""
    return f'Duplicate key "{key.text}"{where}. Merge the two, or remove one.'


def read_json(source: Source, problems: Problems) -> Expr:
    """Parse JSON into a tree that knows its places, or raise `Mistake`."""
    try:
        json.loads(source.text, parse_int=len, parse_float=len, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        raise Mistake(Span(source, error.pos, error.pos), _syntax_message(error)) from None
    except RecursionError:
        raise Mistake(Span(source, 0, 0), TOO_DEEP) from None
    opened: list[tuple[int, list[Expr]]] = []
    nodes: list[Expr] = []
    for found in _TOKEN.finditer(source.text):
        token = found[0]
        if token in "{[":
            if len(opened) >= limits.DOCUMENT_NESTING:
                raise Mistake(Span(source, *found.span()), TOO_DEEP)
            opened.append((found.start(), nodes))
            nodes = []
        elif token in "}]":
            start, outer = opened.pop()
            span = Span(source, start, found.end())
            node = _members(span, nodes, problems) if token == "}" else TupleOf(span, tuple(nodes))
            nodes = outer
            nodes.append(node)
        else:
            nodes.append(_scalar(token, Span(source, *found.span())))
    return nodes[0]


def _scalar(token: str, span: Span) -> Expr:
    if token[0] == '"':
        text = json.loads(token) if "\\" in token else token[1:-1]
        if text.isascii():
            return Text(span, text)
        if SURROGATE.search(text):
            raise Mistake(span, NOT_TEXT)
        return Text(span, normalized(text))
    if token in CONSTANTS:
        return Literal(span, CONSTANTS[token])
    if not token[-1].isdigit():
        raise Mistake(span, "Not valid JSON: NaN and Infinity are not numbers.")
    try:
        return Literal(span, Val(NUMBER, numbers.parse(token)))
    except TypeMismatch:
        raise Mistake(span, "A number of ordinary size is required.") from None


def _members(span: Span, nodes: list[Expr], problems: Problems) -> Members:
    """Pair up the keys and values of a JSON object.

    A key may be repeated if its value could be a block. If it is no block, its reader refuses it.
    """
    items, firsts = [], dict[str, Text]()
    for key, value in zip(nodes[::2], nodes[1::2], strict=True):
        assert isinstance(key, Text)
        first = firsts.setdefault(key.text, key)
        if first is key or (key.text != COMMENT and isinstance(value, Members | TupleOf)):
            items.append((key, value))
        elif key.text != COMMENT:
            problems.add(key.span, duplicate_key(key, first))
    return Members(span, tuple(items))


def _syntax_message(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "The file is empty. Write {} if that is meant."
    rest, hint = error.doc[error.pos : error.pos + 2], ""
    if rest.startswith(("//", "/*", "#")):
        hint = ' JSON has no comments: use a "//" key, or YAML.'
    elif rest.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        hint = " Remove the comma after the last item."
    return f"Not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}.{hint}"


class PythonReader:
    """Turns Python data into a tree, or raises `Mistake`.

    Data has no text, so the place of a node is just its number.
    """

    def __init__(self) -> None:
        self._source = Source("", "", native=False)
        self._turns = count()

    def node(self, value: object, path: Path = ()) -> Expr:
        turn = next(self._turns)
        span = Span(self._source, turn, turn)
        try:
            if turn > limits.ALIASED_VALUES:
                raise TypeMismatch(f"there are more than {limits.ALIASED_VALUES:,} values")
            return self._node(value, path, span)
        except TypeMismatch as mismatch:
            place = f" at {format_path(path[:8])}" if path else ""
            raise Mistake(span, f"Not a valid value{place}: {mismatch.reason}.") from None

    def _node(self, value: object, path: Path, span: Span) -> Expr:
        if isinstance(value, str | os.PathLike):
            text = str.__str__(os.fsdecode(value))
            if SURROGATE.search(text):
                raise TypeMismatch("text must be valid Unicode")
            return Text(span, normalized(text))
        if value is None or isinstance(value, bool):
            return Literal(span, NULL if value is None else boolean(value))
        if isinstance(value, int):
            return Literal(span, number(int(value)))
        if isinstance(value, float | Decimal):
            exact = Decimal(float.__repr__(value)) if isinstance(value, float) else value
            if not exact.is_finite():
                raise TypeMismatch("a number must be finite")
            return Literal(span, number(exact))
        if len(path) >= limits.DOCUMENT_NESTING:
            raise Mistake(span, TOO_DEEP)
        if isinstance(value, Mapping):
            return self._mapping(value, path, span)
        if isinstance(value, list | tuple | set | frozenset):
            items = value if isinstance(value, list | tuple) else sorted(value, key=repr)
            return TupleOf(
                span, tuple(self.node(item, (*path, index)) for index, item in enumerate(items))
            )
        raise TypeMismatch(
            f"use a str, number, bool, None, list or dict, not a {type(value).__name__}"
        )

    def _mapping(self, value: Mapping[object, object], path: Path, span: Span) -> Expr:
        members: dict[str, tuple[Text, Expr]] = {}
        for key, member in value.items():
            name = self.node(str(key) if type(key) is int else key, path)
            if not isinstance(name, Text):
                raise TypeMismatch("keys must be strings")
            if name.text in members:
                raise TypeMismatch("two keys have the same text")
            members[name.text] = name, self.node(member, (*path, name.text))
        return Members(span, tuple(members.values()))
