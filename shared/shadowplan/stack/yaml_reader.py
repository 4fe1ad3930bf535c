"""YAML as people type it, built from libyaml's events.

No scalar is given a type here: an unquoted one becomes `Plain`, or None if it spells null, and a
key is always text. An alias shares its anchor's tree, so its cost is counted and never paid.

Valid YAML that silently drops what was typed is refused: `{env:prod}`, `{note: a, b}`,
`channel: #ops` and `password: &x9` make null values, `operator: >` an empty one, and
`command: ! grep x` loses its "!".
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from shadowplan.stack import limits
from shadowplan.stack.documents import COMMENT, TOO_DEEP, duplicate_key, paste_hint
from shadowplan.stack.problems import Document, Fault, Problems
from shadowplan.stack.scalars import Plain, read_bool, read_number
from shadowplan.values.types import Path, Step
from shadowplan.values.value import text

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CORE = "tag:yaml.org,2002:"
_HASH_VALUE = re.compile(r"#[^\s#]+")
_ODD_TAG = 'This YAML tag is not supported. If the value starts with "!", put it in quotes.'
_LONE_KEY = "A key has no value. Put a space after its colon, or quote a value that holds a comma."
_LOST_TO_SYNTAX = "YAML reads the first character of this value as syntax. Put the value in quotes."
_LOST_TO_COMMENT = (
    'This value is read as a comment. Put it in quotes, or put a space after "#" if it is one.'
)


@dataclass(slots=True)
class _Anchored:
    value: Any
    size: int
    height: int
    written: str | None = None  # A scalar's text, for when it is used as a key.


@dataclass(slots=True)
class _Reader:
    name: str
    content: str
    loader: Any
    problems: Problems
    rows: list[str] = field(default_factory=list)  # The content's lines, once any is needed.
    lines: dict[int, dict[Step, int]] = field(default_factory=dict)  # By the container's id.
    anchors: dict[str, _Anchored] = field(default_factory=dict)
    event: Any = None
    size: int = 0
    aliased: int = 0
    deepest: int = 0

    def next(self) -> Any:
        self.event = self.loader.get_event()
        return self.event

    def stream(self) -> Any:
        tree = None
        self.next()
        while isinstance(self.next(), yaml.DocumentStartEvent):
            start = self.event
            found = self.node(self.next(), 0)
            if found is not None and tree is not None:
                self.event = start
                raise Fault("A second YAML document starts here. Give each its own file.")
            tree = tree if found is None else found
            self.next()
        return tree

    def node(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            size = 1 + len(event.value) // limits.CHARACTERS_PER_VALUE
            self.size += size
            value = _scalar(event)
            if event.anchor:
                self.anchors[event.anchor] = _Anchored(value, size, 0, event.value)
            return value
        if kind is yaml.AliasEvent:
            return self.alias(event, depth).value
        if depth >= limits.NESTING:
            raise Fault(TOO_DEEP)
        if event.tag not in (None, "!", f"{_CORE}map", f"{_CORE}seq"):
            raise Fault(_ODD_TAG)
        before, outer, self.deepest = self.size, self.deepest, depth + 1
        self.size += 1
        tree = self.mapping(depth + 1) if kind is yaml.MappingStartEvent else self.items(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(tree, self.size - before, self.deepest - depth)
        self.deepest = max(outer, self.deepest)
        return tree

    def alias(self, event: Any, depth: int) -> _Anchored:
        found = self.anchors.get(event.anchor)
        if found is None:
            raise Fault(
                'This alias has no anchor before it. If the value starts with "*", '
                "put it in quotes."
            )
        self.size += found.size
        self.aliased += found.size
        self.deepest = max(self.deepest, depth + found.height)
        if self.aliased > limits.EXPANDED_VALUES:
            raise Fault(
                f"Aliases expand to more than {limits.EXPANDED_VALUES:,} values, the limit."
            )
        if self.deepest > limits.NESTING:
            raise Fault(TOO_DEEP)
        return found

    def items(self, depth: int) -> list[Any]:
        items: list[Any] = []
        lines = self.lines[id(items)] = {}
        while type(event := self.next()) is not yaml.SequenceEndEvent:
            line = lines[len(items)] = event.start_mark.line + 1
            items.append(self.node(event, depth))
            if items[-1] is None and _is_empty(event) and _HASH_VALUE.fullmatch(self.after(event)):
                self.problems.add(f"{self.name}:{line}", _LOST_TO_COMMENT)
        return items

    def mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        lines = self.lines[id(members)] = {}
        merged: list[Any] = []
        lone: list[str] = []  # Keys with no colon after them.
        while type(event := self.next()) is not yaml.MappingEndEvent:
            key, line = self.key(event, depth), event.start_mark.line + 1
            value = self.node(self.next(), depth)
            if value is None:
                rest = self.after(event)
                if not rest.startswith(":"):
                    lone.append(key)
                elif _HASH_VALUE.fullmatch(rest[1:].lstrip()):
                    self.problems.add(f"{self.name}:{line}", _LOST_TO_COMMENT)
            if key == "<<" and not getattr(event, "style", None):
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in merged):
                    raise Fault("A merge key takes a mapping or a list of them, like <<: *base.")
            elif key in members and key != COMMENT:
                self.problems.add(f"{self.name}:{line}", duplicate_key(key, lines[key]))
            else:
                members[key], lines[key] = value, line
        # Keys alone, as in `for_each: {a, b}`, are how YAML writes a set.
        if lone and (len(set(lone)) < len(members) or any(":" in key for key in lone)):
            self.problems.add(f"{self.name}:{lines.get(lone[0], line)}", _LONE_KEY)
        for source in merged:
            for key, value in source.items():
                if key not in members:
                    members[key], lines[key] = value, self.lines[id(source)][key]
        return members

    def after(self, event: Any) -> str:
        """The start of what follows on the event's line."""
        self.rows = self.rows or self.content.splitlines()
        row, column = event.end_mark.line, event.end_mark.column
        return self.rows[row][column : column + 200].strip() if row < len(self.rows) else ""

    def key(self, event: Any, depth: int) -> str:
        written: str | None = None
        if type(event) is yaml.ScalarEvent:
            written = event.value
            if event.value.startswith("\xa0") and not event.style:
                raise Fault("Indent with plain spaces, not no-break spaces (U+00A0).")
            if event.anchor or event.tag:
                self.node(event, depth)
        elif type(event) is yaml.AliasEvent:
            written = self.alias(event, depth).written
        if written is None:
            raise Fault('A key must be text. If a value starts with "{" or "[", put it in quotes.')
        return text(written)

    def line(self, tree: Any, path: Path) -> int:
        line = 1
        for step in path:
            lines = self.lines.get(id(tree), {}) if isinstance(tree, dict | list) else {}
            if step not in lines:
                break
            line, tree = lines[step], tree[step]
        return line


def load_yaml(name: str, content: str, problems: Problems) -> Document:
    document = Document(name, is_yaml=True)
    try:
        reader = _Reader(name, content, _Loader(content), problems)
        document.tree = reader.stream()
    except Fault as fault:
        problems.add(f"{name}:{reader.event.start_mark.line + 1}", fault.reason)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problems.add(f"{name}:{line}", _syntax_message(error, content, line))
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(content)
        line = content.count("\n", 0, found.start() if found else 0) + 1
        problems.add(f"{name}:{line}", "Not valid YAML: remove the control character.")
    else:
        reader.loader = None
        document.line = lambda path: reader.line(document.tree, path)
    return document


def _is_empty(event: Any) -> bool:
    return type(event) is yaml.ScalarEvent and not event.value


def _scalar(event: Any) -> Any:
    written, tag = event.value, event.tag
    if tag == "!" and not event.style:
        raise Fault(_LOST_TO_SYNTAX)
    if tag is None:
        if not written and (event.style in ("|", ">") if event.style else event.anchor):
            raise Fault(_LOST_TO_SYNTAX)
        if event.style:
            return written
        return None if written in _NULLS else Plain(written)
    match tag.removeprefix(_CORE):
        case "str" | "timestamp" | "!":
            return written
        case "int" | "float":
            return read_number(Plain(written))
        case "bool":
            return read_bool(Plain(written))
        case "null":
            return None
    raise Fault(_ODD_TAG)


def _syntax_message(error: yaml.MarkedYAMLError, content: str, line: int) -> str:
    if "nesting depth" in str(error.problem):  # libyaml has a limit too, and reads ahead of us.
        return TOO_DEEP
    written = "".join(content.split("\n", line)[line - 1 : line])
    message = f"Not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if "\t" in written[: len(written) - len(written.lstrip())]:
        return f"{message}. Indent with spaces, not tabs."
    if hint := paste_hint(content, line):
        return f"{message}.{hint}"
    if "${" in written:
        return f'{message}. Inside {{ }} or [ ], put a value that holds "${{" in quotes.'
    return (
        f"{message}. Check the indentation, and put single quotes around a value that starts with "
        'a symbol or holds ": ", " #" or a backslash.'
    )
