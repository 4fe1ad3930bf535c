"""YAML as people type it, built from libyaml's events.

No scalar is given a type here: an unquoted one stays text unless it spells null, and a key is
always text. An alias shares its anchor's tree, so its cost is counted and not paid.

Valid YAML that silently drops what was typed is refused: `{env:prod}`, `{note: a, b}`,
`channel: #ops` and `password: &x9` make null values, `operator: >` an empty one, and
`command: ! grep x` loses its "!".
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from shadowplan.language import limits
from shadowplan.language.problems import Problems, Source, Span
from shadowplan.language.syntax.body import COMMENT, is_null
from shadowplan.language.syntax.documents import TOO_DEEP, duplicate_key
from shadowplan.language.syntax.scanner import Mistake
from shadowplan.language.syntax.tree import Expr, Literal, Members, Text, TupleOf
from shadowplan.values.convert import convert
from shadowplan.values.language_value import NULL, Scalar
from shadowplan.values.types import BOOL, NUMBER, TypeMismatch
from shadowplan.values.wire_value import text

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CORE = "tag:yaml.org,2002:"
_TAGGED = {"int": NUMBER, "float": NUMBER, "bool": BOOL}
_HASH_VALUE = re.compile(r"#[^\s#]+")
_ODD_TAG = 'This YAML tag is not supported. If the value starts with "!", put it in quotes.'
_LONE_KEY = "A key has no value. Put a space after its colon, or quote a value that holds a comma."
_LOST_TO_SYNTAX = "YAML reads the first character of this value as syntax. Put the value in quotes."
_LOST_TO_COMMENT = (
    'This value is read as a comment. Put it in quotes, or put a space after "#" if it is one.'
)


@dataclass(slots=True)
class _Anchored:
    node: Expr
    size: int
    height: int
    written: str | None = None  # A scalar's text, for when it is used as a key.


@dataclass(slots=True)
class _Reader:
    source: Source
    loader: Any
    problems: Problems
    anchors: dict[str, _Anchored] = field(default_factory=dict)
    event: Any = None
    size: int = 0
    aliased: int = 0
    deepest: int = 0

    def next(self) -> Any:
        self.event = self.loader.get_event()
        return self.event

    def span(self, event: Any) -> Span:
        """Return the place from this event's start to the end of the latest event."""
        return Span(self.source, event.start_mark.index, self.event.end_mark.index)

    def mistake(self, message: str) -> Mistake:
        return Mistake(self.span(self.event), message)

    def stream(self) -> Expr | None:
        tree = None
        self.next()
        while isinstance(start := self.next(), yaml.DocumentStartEvent):
            found = self.node(self.next(), 0)
            if not is_null(found):
                if tree is not None:
                    message = "A second YAML document starts here. Give each its own file."
                    raise Mistake(self.span(start), message)
                tree = found
            self.next()
        return tree

    def node(self, event: Any, depth: int) -> Expr:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            size = 1 + len(event.value) // 64
            self.size += size
            node = self.scalar(event)
            if event.anchor:
                self.anchors[event.anchor] = _Anchored(node, size, 0, event.value)
            return node
        if kind is yaml.AliasEvent:
            return self.alias(event, depth).node
        if depth >= limits.DOCUMENT_NESTING:
            raise self.mistake(TOO_DEEP)
        if event.tag not in (None, "!", f"{_CORE}map", f"{_CORE}seq"):
            raise self.mistake(_ODD_TAG)
        before, outer, self.deepest = self.size, self.deepest, depth + 1
        self.size += 1
        node = (self.mapping if kind is yaml.MappingStartEvent else self.items)(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(node, self.size - before, self.deepest - depth)
        self.deepest = max(outer, self.deepest)
        return node

    def scalar(self, event: Any) -> Expr:
        written, tag, span = event.value, event.tag, self.span(event)
        if tag == "!" and not event.style:
            raise self.mistake(_LOST_TO_SYNTAX)
        if tag is None:
            began_with_syntax = event.style in ("|", ">") or (not event.style and event.anchor)
            if not written and began_with_syntax:
                raise self.mistake(_LOST_TO_SYNTAX)
            if not event.style and written in _NULLS:
                return Literal(span, NULL)
            return Text(span, text(written), unquoted=not event.style)
        tag = tag.removeprefix(_CORE)
        if tag in ("str", "timestamp", "!"):
            return Text(span, text(written))
        if tag != "null" and tag not in _TAGGED:
            raise self.mistake(_ODD_TAG)
        try:
            return Literal(span, NULL if tag == "null" else convert(Scalar(written), _TAGGED[tag]))
        except TypeMismatch as mismatch:
            raise self.mistake(f"This does not fit its tag: {mismatch.reason}.") from None

    def alias(self, event: Any, depth: int) -> _Anchored:
        found = self.anchors.get(event.anchor)
        if found is None:
            raise self.mistake(
                'This alias has no anchor before it. If the value starts with "*", '
                "put it in quotes."
            )
        self.size += found.size
        self.aliased += found.size
        self.deepest = max(self.deepest, depth + found.height)
        if self.aliased > limits.ALIASED_VALUES:
            raise self.mistake(
                f"Aliases expand to more than {limits.ALIASED_VALUES:,} values, the limit."
            )
        if self.deepest > limits.DOCUMENT_NESTING:
            raise self.mistake(TOO_DEEP)
        return found

    def items(self, start: Any, depth: int) -> Expr:
        items = []
        while type(event := self.next()) is not yaml.SequenceEndEvent:
            items.append(self.node(event, depth))
            empty = type(event) is yaml.ScalarEvent and not event.value and is_null(items[-1])
            if empty and _HASH_VALUE.fullmatch(self.after(event)):
                self.problems.add(items[-1].span, _LOST_TO_COMMENT)
        return TupleOf(self.span(start), tuple(items))

    def mapping(self, start: Any, depth: int) -> Expr:
        members: dict[str, tuple[Text, Expr]] = {}
        merged: list[Members] = []
        lone: dict[str, Span] = {}  # Keys with no colon after them.
        while type(event := self.next()) is not yaml.MappingEndEvent:
            key = self.key(event, depth)
            value = self.node(self.next(), depth)
            if is_null(value):
                rest = self.after(event)
                if not rest.startswith(":"):
                    lone[key.text] = key.span
                elif _HASH_VALUE.fullmatch(rest[1:].lstrip()):
                    self.problems.add(key.span, _LOST_TO_COMMENT)
            if key.text == "<<" and not getattr(event, "style", None):
                merged += _merge_sources(key, value)
            elif key.text in members and key.text != COMMENT:
                self.problems.add(key.span, duplicate_key(key, members[key.text][0]))
            else:
                members[key.text] = key, value
        # Keys alone, as in `for_each: {a, b}`, are how YAML writes a set.
        if lone and (len(lone) < len(members) or any(":" in name for name in lone)):
            self.problems.add(next(iter(lone.values())), _LONE_KEY)
        for source in merged:
            for item in source.items:
                members.setdefault(item[0].text, item)
        return Members(self.span(start), tuple(members.values()))

    def after(self, event: Any) -> str:
        """Return the start of what follows an event on its line."""
        end = event.end_mark.index
        return self.source.text[end : end + 200].partition("\n")[0].strip()

    def key(self, event: Any, depth: int) -> Text:
        written: str | None = None
        if type(event) is yaml.ScalarEvent:
            written = event.value
            if event.value.startswith("\xa0") and not event.style:
                raise self.mistake("Indent with plain spaces, not no-break spaces (U+00A0).")
            if event.anchor or event.tag:
                self.node(event, depth)
        elif type(event) is yaml.AliasEvent:
            written = self.alias(event, depth).written
        if written is None:
            raise self.mistake(
                'A key must be text. If a value starts with "{" or "[", put it in quotes.'
            )
        return Text(self.span(event), text(written))


def _merge_sources(key: Text, value: Expr) -> list[Members]:
    given = value.items if isinstance(value, TupleOf) else (value,)
    sources = [item for item in given if isinstance(item, Members)]
    if len(sources) < len(given):
        raise Mistake(key.span, "A merge key takes a mapping or a list of them, like <<: *base.")
    return sources


def read_yaml(source: Source, problems: Problems) -> Expr | None:
    """Parse YAML, or raise `Mistake`. A file that holds nothing gives None."""
    try:
        return _Reader(source, _Loader(source.text), problems).stream()
    except yaml.MarkedYAMLError as error:
        offset = min(error.problem_mark.index if error.problem_mark else 0, len(source.text))
        span = Span(source, offset, offset)
        raise Mistake(span, _syntax_message(error, span)) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(source.text)
        span = Span(source, *(found.span() if found else (0, 0)))
        raise Mistake(span, "Not valid YAML: remove the control character.") from None


def _syntax_message(error: yaml.MarkedYAMLError, span: Span) -> str:
    if "nesting depth" in str(error.problem):  # libyaml has a limit too, and reads ahead of us.
        return TOO_DEEP
    written = span.source.text[span.start - span.column + 1 :].partition("\n")[0]
    message = f"Not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != span.line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if "\t" in written[: len(written) - len(written.lstrip())]:
        return f"{message}. Indent with spaces, not tabs."
    if "${" in written:
        return f'{message}. Inside {{ }} or [ ], put a value that holds "${{" in quotes.'
    return (
        f"{message}. Check the indentation, and put single quotes around a value that starts with "
        'a symbol or holds ": ", " #" or a backslash.'
    )
