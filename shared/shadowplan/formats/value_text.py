"""Values, and the differences between two, as lines for people.

Masking comes first and is the only place that knows about sensitivity: what is sensitive on
either side is wrapped on both, and nothing after that looks inside a wrapper.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from shadowplan.language.problems import printable
from shadowplan.lifecycle.secret_maps import is_copy
from shadowplan.lifecycle.sensitivity import HIDDEN
from shadowplan.values import exact_json
from shadowplan.values.types import DYNAMIC, Path, Step, Type, TypeMismatch
from shadowplan.values.wire_value import (
    Dynamic,
    Typed,
    ValueSet,
    WireUnknown,
    WireValue,
    children,
    number,
    number_text,
)

Line = tuple[str, str]  # A style and its text.

_STYLES = {"+": "create", "-": "delete", "~": "update", " ": "plain"}
_NAME = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_IDENTIFYING = ("id", "name")
_STEP = "    "
_CONTEXT = 2
# Aligning two lists takes quadratic time at worst, so longer ones are compared by position.
_LONGEST_ALIGNED = 2000
_DEEPEST_JSON = 32


class _ShownObject(dict[str, Any]):
    """An object, as against a map. Its null members are not shown."""


class _ShownSet(list[Any]):
    pass


@dataclass(frozen=True, slots=True, repr=False)
class _Hidden:
    value: WireValue


@dataclass(frozen=True, slots=True)
class _Bool:
    """A bool. Python's own equal 1 and 0, which would hide a change between a bool and a number."""

    value: bool


class _Absent:
    pass


_ABSENT = _Absent()


def show_value(typed: Typed) -> str:
    """Show a value on one line, with sensitive parts masked and control characters escaped."""
    return _inline(_mask(typed, typed.sensitive))


def member_lines(
    before: Typed, after: Typed, forcing: Collection[Path] = (), hidden: Callable[[str], str] = str
) -> Iterator[Line]:
    """Yield the lines for the members of two objects, either of which may be null."""
    marks = before.sensitive | after.sensitive
    old, new = _mask(before, marks, hidden), _mask(after, marks, hidden)
    diff = _ValueDiff(frozenset(forcing))
    if not isinstance(old, dict | None) or not isinstance(new, dict | None):
        return diff.value("", old, new, (), _STEP)
    return diff.members(old, new, (), _STEP)


def named_lines(
    name: str, before: Typed, after: Typed, hidden: Callable[[str], str] = str
) -> Iterator[Line]:
    marks = before.sensitive | after.sensitive
    old, new = (
        _ABSENT if side.value is None else _mask(side, marks, hidden) for side in (before, after)
    )
    return _ValueDiff(frozenset()).value(f"{printable(name)} = ", old, new, (), "")


def _mask(typed: Typed, marks: frozenset[Path], hidden: Callable[[str], str] = str) -> Any:
    """Wrap each sensitive part of a value, and each that holds a copy of a secret."""
    above = {path[:length] for path in marks for length in range(len(path))}

    def walk(value: WireValue, type_: Type, path: Path) -> Any:
        while isinstance(value, Dynamic):
            value, type_ = value.value, value.type
        if value is None:
            return None
        # A mark below something that has no addressable parts hides all of it.
        if path in marks or (path in above and not isinstance(value, dict | list | WireUnknown)):
            return _Hidden(value)
        is_map = isinstance(value, dict) and type_.kind != "object"
        is_text = isinstance(value, str | int | Decimal) and not isinstance(value, bool)
        if is_text and hidden(str(value)) != str(value):
            return _Hidden(value)
        if is_map and any(hidden(key) != key for key in value):
            return _Hidden(value)
        if hidden is not str and is_copy(value, hidden):
            return _Hidden(value)
        if isinstance(value, dict):
            members = {
                key: walk(member, type_.child(key) or DYNAMIC, (*path, key))
                for key, member in value.items()
            }
            return _ShownObject(members) if type_.kind == "object" else members
        if isinstance(value, list | tuple):
            items = [
                walk(member, type_.child(index) or DYNAMIC, (*path, index))
                for index, member in enumerate(value)
            ]
            return _ShownSet(items) if isinstance(value, ValueSet) else items
        return _Bool(value) if isinstance(value, bool) else value

    return walk(typed.value, typed.type, ())


def _inline(value: Any) -> str:
    match value:
        case str():
            return printable(json.dumps(value, ensure_ascii=False))
        case None:
            return "null"
        case _Bool():
            return "true" if value.value else "false"
        case _Hidden():
            return HIDDEN
        case WireUnknown():
            return "(known after apply)"
        case dict():
            members = ", ".join(
                f"{_key(key, value)} = {_inline(member)}" for key, member in sorted(value.items())
            )
            return f"{{ {members} }}" if members else "{}"
        case list():
            return f"[{', '.join(map(_inline, value))}]"
    return number_text(number(value))


def _key(key: str, container: Any) -> str:
    return key if isinstance(container, _ShownObject) and _NAME.fullmatch(key) else _inline(key)


def _member(container: Any, key: str) -> Any:
    value = container.get(key, _ABSENT) if container else _ABSENT
    return _ABSENT if value is None and isinstance(container, _ShownObject) else value


def _line(sign: str, indent: str, words: str) -> Line:
    return _STYLES[sign], f"{indent}  {sign} {words}".rstrip()


def _unchanged(count: int, noun: str, indent: str) -> Iterator[Line]:
    if count:
        yield _line(" ", indent, f"# ({count} unchanged {noun}{'s' * (count > 1)} hidden)")


@dataclass(slots=True)
class _ValueDiff:
    forcing: frozenset[Path]

    def value(self, label: str, old: Any, new: Any, path: Path, indent: str) -> Iterator[Line]:
        """Yield the lines for one value, either side of which may be absent."""
        sign = _sign(old, new)
        # A side that is absent is taken to be of the other's kind.
        left = new if old is _ABSENT else old
        right = old if new is _ABSENT else new
        old = None if old is _ABSENT else old
        new = None if new is _ABSENT else new
        inner = indent + _STEP
        note = self._note(path, whole=False)
        if isinstance(left, dict) and isinstance(right, dict) and (left or right):
            opening, closing = "{", "}"
            lines = self.members(old, new, path, inner)
        elif isinstance(left, list) and isinstance(right, list) and (left or right):
            note = self._note(path, whole=isinstance(left, _ShownSet))
            opening, closing = "[", "]"
            lines = self._elements(old or [], new or [], path, inner)
        elif sign == "~" and (documents := _json_documents(old, new)):
            opening, closing = "jsonencode(", ")"
            lines = _ValueDiff(frozenset()).value("", *documents, (), inner)
        elif isinstance(left, str) and isinstance(right, str) and _has_lines(left, right):
            opening, closing = "<<-EOT", "EOT"
            lines = _text_lines(old, new, inner)
        else:
            yield _line(sign, indent, label + _leaf(sign, old, new) + self._note(path, whole=True))
            return
        yield _line(sign, indent, label + opening + note)
        yield from lines
        yield _line(" ", indent, closing)

    def _note(self, path: Path, *, whole: bool) -> str:
        forced = self._forced_within(path) if whole else path in self.forcing
        return " # forces replacement" if forced else ""

    def members(self, old: Any, new: Any, path: Path, indent: str) -> Iterator[Line]:
        container = old if new is None else new
        shown, hidden = [], 0
        for key in sorted({*(old or ()), *(new or ())}):
            before, after = _member(old, key), _member(new, key)
            forced = self._forced_within((*path, key))
            blank = _is_empty(before, container) and _is_empty(after, container)
            if blank and not forced and (old is None or new is None or before == after):
                continue
            if before != after or key in _IDENTIFYING or forced:
                shown.append((key, _key(key, container), before, after))
            else:
                hidden += 1
        width = min(max((len(label) for _, label, _, _ in shown), default=0), 40)
        for key, label, before, after in shown:
            if before is _ABSENT and after is _ABSENT:
                before = after = None
            yield from self.value(f"{label:<{width}} = ", before, after, (*path, key), indent)
        noun = "attribute" if isinstance(container, _ShownObject) else "element"
        yield from _unchanged(hidden, noun, indent)

    def _forced_within(self, path: Path) -> bool:
        return bool(self.forcing) and any(forced[: len(path)] == path for forced in self.forcing)

    def _elements(self, old: list[Any], new: list[Any], path: Path, indent: str) -> Iterator[Line]:
        is_set = isinstance(old, _ShownSet) or isinstance(new, _ShownSet)
        hidden = 0
        pairs = _set_pairs(old, new) if is_set else _list_pairs(old, new)
        for index, before, after in pairs:
            if before == after:
                hidden += 1
                continue
            yield from _unchanged(hidden, "element", indent)
            hidden = 0
            diff = _ValueDiff(frozenset()) if is_set else self
            yield from diff.value("", before, after, (*path, index), indent)
        yield from _unchanged(hidden, "element", indent)


def _sign(old: Any, new: Any) -> str:
    if old is _ABSENT:
        return "+"
    if new is _ABSENT:
        return "-"
    return " " if old == new else "~"


def _is_empty(value: Any, container: Any) -> bool:
    """Return whether a member is absent, or is an object's empty collection.

    Such collections are mostly blocks that were never written.
    """
    if not isinstance(value, list | dict):
        return value is _ABSENT
    if isinstance(value, _ShownObject):
        value = [
            member
            for member in value.values()
            if member is not None and not _is_empty(member, value)
        ]
    return isinstance(container, _ShownObject) and not value


def _has_lines(*texts: str) -> bool:
    return any("\n" in text.strip() for text in texts)


def _leaf(sign: str, old: Any, new: Any) -> str:
    if sign == "-":
        return _inline(old)
    if sign == "~" and not (isinstance(old, _Hidden) and isinstance(new, _Hidden)):
        return f"{_inline(old)} -> {_inline(new)}"
    return _inline(new)


def _fingerprint(value: Any) -> str:
    """Return a text that tells apart values which look alike. It is compared, and never shown."""
    if isinstance(value, dict):
        return repr(sorted((key, _fingerprint(member)) for key, member in value.items()))
    if isinstance(value, list):
        return repr([_fingerprint(element) for element in value])
    return f"hidden {value.value!r}" if isinstance(value, _Hidden) else repr(value)


def _set_pairs(old: list[Any], new: list[Any]) -> Iterator[tuple[Step, Any, Any]]:
    """Yield the removed, the added and then the kept elements of a set."""
    before, after = set(map(_fingerprint, old)), set(map(_fingerprint, new))
    yield from ((0, element, _ABSENT) for element in old if _fingerprint(element) not in after)
    yield from ((0, _ABSENT, element) for element in new if _fingerprint(element) not in before)
    yield from ((0, element, element) for element in new if _fingerprint(element) in before)


def _list_pairs(old: list[Any], new: list[Any]) -> Iterator[tuple[Step, Any, Any]]:
    """Yield the index and both sides of each element, once the lists are aligned."""
    for left, right in _aligned(list(map(_fingerprint, old)), list(map(_fingerprint, new))):
        for old_index, new_index in zip_longest(left, right):
            before = _ABSENT if old_index is None else old[old_index]
            if new_index is None:
                yield old_index, before, _ABSENT
            else:
                yield new_index, before, new[new_index]


def _aligned(old: Sequence[str], new: Sequence[str]) -> list[tuple[range, range]]:
    """Return the runs of indexes on the two sides that belong together, equal or not."""
    if not old or not new or max(len(old), len(new)) > _LONGEST_ALIGNED:
        return [(range(len(old)), range(len(new)))]
    runs = SequenceMatcher(None, old, new).get_opcodes()
    return [(range(*run[1:3]), range(*run[3:5])) for run in runs]


def _text_lines(before: str | None, after: str | None, indent: str) -> Iterator[Line]:
    old, new = ([] if text is None else text.split("\n") for text in (before, after))
    if all(side[-1] == "" for side in (old, new) if side):
        old, new = old[:-1], new[:-1]
    for left, right in _aligned(old, new):
        removed, added = old[left.start : left.stop], new[right.start : right.stop]
        if removed != added:
            yield from (_line("-", indent, printable(line)) for line in removed)
            yield from (_line("+", indent, printable(line)) for line in added)
            continue
        skipped = len(added) - 2 * _CONTEXT if len(added) > 2 * _CONTEXT + 1 else 0
        yield from (_line(" ", indent, printable(line)) for line in added[:_CONTEXT])
        yield from _unchanged(skipped, "line", indent)
        yield from (_line(" ", indent, printable(line)) for line in added[_CONTEXT + skipped :])


def _json_documents(old: Any, new: Any) -> tuple[Any, Any] | None:
    """Parse two texts that differ as JSON, since policies are easier to compare as structures."""
    for text in (old, new):
        if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
            return None
    try:
        old, new = (
            _mask(Typed(DYNAMIC, exact_json.loads(text)), frozenset()) for text in (old, new)
        )
        differ = _inline(old) != _inline(new) and old != new
    except (ValueError, ArithmeticError, RecursionError, TypeMismatch):
        return None
    return (old, new) if differ and max(_depth(old), _depth(new)) < _DEEPEST_JSON else None


def _depth(value: Any) -> int:
    level, depth = [value], -1
    while level:
        below = []
        for parent in level:
            below += [child for _, child in children(parent)]
        level, depth = below, depth + 1
    return depth
