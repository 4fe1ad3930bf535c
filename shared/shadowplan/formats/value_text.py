"""Values, and the differences between two, as lines for people.

Masking comes first and is the only place that knows about sensitivity: what is sensitive on
either side is wrapped on both, and nothing after that looks inside a wrapper.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from shadowplan.language.problems import printable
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


class _Object(dict[str, Any]):
    """Unlike a map's, its null members are not shown."""


class _Set(list[Any]):
    pass


@dataclass(frozen=True, slots=True, repr=False)
class _Hidden:
    value: WireValue


@dataclass(frozen=True, slots=True)
class _Bool:
    """Python's own are equal to 1 and 0, which would hide a change from one to the other."""

    value: bool


class _Absent:
    pass


_ABSENT = _Absent()


def show_value(typed: Typed) -> str:
    """On one line, with sensitive parts masked and control characters escaped."""
    return _inline(_mask(typed, typed.sensitive))


def member_lines(
    before: Typed, after: Typed, forcing: Collection[Path] = (), hidden: Callable[[str], str] = str
) -> Iterator[Line]:
    """The members of two objects, either of which may be null."""
    marks = before.sensitive | after.sensitive
    old, new = _mask(before, marks, hidden), _mask(after, marks, hidden)
    diff = _Diff(frozenset(forcing))
    if not isinstance(old, dict | None) or not isinstance(new, dict | None):
        return diff.value("", old, new, (), _STEP)
    return diff.members(old, new, (), _STEP)


def named_lines(
    name: str, before: Typed, after: Typed, hidden: Callable[[str], str] = str
) -> Iterator[Line]:
    marks = before.sensitive | after.sensitive
    old, new = (
        _ABSENT if one.value is None else _mask(one, marks, hidden) for one in (before, after)
    )
    return _Diff(frozenset()).value(f"{printable(name)} = ", old, new, (), "")


def _mask(typed: Typed, marks: frozenset[Path], hidden: Callable[[str], str] = str) -> Any:
    """What holds a copy of a secret is hidden as if it were marked."""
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
        texts = [value] if isinstance(value, str) else value if is_map else ()
        if any(hidden(text) != text for text in texts):
            return _Hidden(value)
        if isinstance(value, dict):
            members = {k: walk(v, type_.child(k) or DYNAMIC, (*path, k)) for k, v in value.items()}
            return _Object(members) if type_.kind == "object" else members
        if isinstance(value, list | tuple):
            items = [walk(v, type_.child(i) or DYNAMIC, (*path, i)) for i, v in enumerate(value)]
            return _Set(items) if isinstance(value, ValueSet) else items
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
                f"{_key(k, value)} = {_inline(v)}" for k, v in sorted(value.items())
            )
            return f"{{ {members} }}" if members else "{}"
        case list():
            return f"[{', '.join(map(_inline, value))}]"
    return number_text(number(value))


def _key(key: str, container: Any) -> str:
    return key if isinstance(container, _Object) and _NAME.fullmatch(key) else _inline(key)


def _member(container: Any, key: str) -> Any:
    value = container.get(key, _ABSENT) if container else _ABSENT
    return _ABSENT if value is None and isinstance(container, _Object) else value


def _line(sign: str, indent: str, words: str) -> Line:
    return _STYLES[sign], f"{indent}  {sign} {words}".rstrip()


def _unchanged(count: int, noun: str, indent: str) -> Iterator[Line]:
    if count:
        yield _line(" ", indent, f"# ({count} unchanged {noun}{'s' * (count > 1)} hidden)")


@dataclass(slots=True)
class _Diff:
    forcing: frozenset[Path]

    def value(self, label: str, old: Any, new: Any, path: Path, indent: str) -> Iterator[Line]:
        sign = "+" if old is _ABSENT else "-" if new is _ABSENT else " " if old == new else "~"
        # A side that is absent is taken to be of the other's kind.
        one, other = (new if old is _ABSENT else old), (old if new is _ABSENT else new)
        old, new = (None if old is _ABSENT else old), (None if new is _ABSENT else new)
        inner, note = indent + _STEP, self._note(path, whole=False)
        if isinstance(one, dict) and isinstance(other, dict) and (one or other):
            opening, lines, closing = "{", self.members(old, new, path, inner), "}"
        elif isinstance(one, list) and isinstance(other, list) and (one or other):
            note = self._note(path, whole=isinstance(one, _Set))
            opening, lines, closing = "[", self._elements(old or [], new or [], path, inner), "]"
        elif sign == "~" and (documents := _json_documents(old, new)):
            lines = _Diff(frozenset()).value("", *documents, (), inner)
            opening, closing = "jsonencode(", ")"
        elif isinstance(one, str) and isinstance(other, str) and _has_lines(one, other):
            opening, lines, closing = "<<-EOT", _text_lines(old, new, inner), "EOT"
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
            one, other = _member(old, key), _member(new, key)
            forced = self._forced_within((*path, key))
            blank = _is_empty(one, container) and _is_empty(other, container)
            if blank and not forced and (old is None or new is None or one == other):
                continue
            if one != other or key in _IDENTIFYING or forced:
                shown.append((key, _key(key, container), one, other))
            else:
                hidden += 1
        width = min(max((len(label) for _, label, _, _ in shown), default=0), 40)
        for key, label, one, other in shown:
            if one is _ABSENT and other is _ABSENT:
                one = other = None
            yield from self.value(f"{label:<{width}} = ", one, other, (*path, key), indent)
        noun = "attribute" if isinstance(container, _Object) else "element"
        yield from _unchanged(hidden, noun, indent)

    def _forced_within(self, path: Path) -> bool:
        return bool(self.forcing) and any(one[: len(path)] == path for one in self.forcing)

    def _elements(self, old: list[Any], new: list[Any], path: Path, indent: str) -> Iterator[Line]:
        is_set = isinstance(old, _Set) or isinstance(new, _Set)
        hidden = 0
        for index, one, other in _set_pairs(old, new) if is_set else _list_pairs(old, new):
            if one == other:
                hidden += 1
                continue
            yield from _unchanged(hidden, "element", indent)
            hidden = 0
            diff = _Diff(frozenset()) if is_set else self
            yield from diff.value("", one, other, (*path, index), indent)
        yield from _unchanged(hidden, "element", indent)


def _is_empty(value: Any, container: Any) -> bool:
    """An object's empty members are mostly blocks that were never written."""
    if not isinstance(value, list | dict):
        return value is _ABSENT
    if isinstance(value, _Object):
        value = [one for one in value.values() if one is not None and not _is_empty(one, value)]
    return isinstance(container, _Object) and not value


def _has_lines(*texts: str) -> bool:
    return any("\n" in text.strip() for text in texts)


def _leaf(sign: str, old: Any, new: Any) -> str:
    if sign == "-":
        return _inline(old)
    if sign == "~" and not (isinstance(old, _Hidden) and isinstance(new, _Hidden)):
        return f"{_inline(old)} -> {_inline(new)}"
    return _inline(new)


def _fingerprint(value: Any) -> str:
    """Tells apart what `_inline` shows alike. It is compared, and never shown."""
    if isinstance(value, dict):
        return repr(sorted((key, _fingerprint(member)) for key, member in value.items()))
    if isinstance(value, list):
        return repr([_fingerprint(element) for element in value])
    return f"hidden {value.value!r}" if isinstance(value, _Hidden) else repr(value)


def _set_pairs(old: list[Any], new: list[Any]) -> Iterator[tuple[Step, Any, Any]]:
    before, after = ({_fingerprint(one) for one in side} for side in (old, new))
    yield from ((0, one, _ABSENT) for one in old if _fingerprint(one) not in after)
    yield from ((0, _ABSENT, one) for one in new if _fingerprint(one) not in before)
    yield from ((0, one, one) for one in new if _fingerprint(one) in before)


def _list_pairs(old: list[Any], new: list[Any]) -> Iterator[tuple[Step, Any, Any]]:
    for left, right in _aligned(list(map(_fingerprint, old)), list(map(_fingerprint, new))):
        for one, other in zip_longest(left, right):
            before = _ABSENT if one is None else old[one]
            yield (
                (one if other is None else other),
                before,
                _ABSENT if other is None else new[other],
            )


def _aligned(old: Sequence[str], new: Sequence[str]) -> list[tuple[range, range]]:
    """Runs of indexes on the two sides that belong together, equal or not."""
    if not old or not new or max(len(old), len(new)) > _LONGEST_ALIGNED:
        return [(range(len(old)), range(len(new)))]
    runs = SequenceMatcher(None, old, new).get_opcodes()
    return [(range(a, b), range(c, d)) for _, a, b, c, d in runs]


def _text_lines(before: str | None, after: str | None, indent: str) -> Iterator[Line]:
    old, new = ([] if one is None else one.split("\n") for one in (before, after))
    if all(side[-1] == "" for side in (old, new) if side):
        old, new = old[:-1], new[:-1]
    for left, right in _aligned(old, new):
        removed, added = old[left.start : left.stop], new[right.start : right.stop]
        if removed != added:
            yield from (_line("-", indent, printable(one)) for one in removed)
            yield from (_line("+", indent, printable(one)) for one in added)
            continue
        skipped = len(added) - 2 * _CONTEXT if len(added) > 2 * _CONTEXT + 1 else 0
        yield from (_line(" ", indent, printable(one)) for one in added[:_CONTEXT])
        yield from _unchanged(skipped, "line", indent)
        yield from (_line(" ", indent, printable(one)) for one in added[_CONTEXT + skipped :])


def _json_documents(old: Any, new: Any) -> tuple[Any, Any] | None:
    """Policies and the like are easier to compare as structures."""
    for one in (old, new):
        if not isinstance(one, str) or not one.lstrip().startswith(("{", "[")):
            return None
    try:
        old, new = (_mask(Typed(DYNAMIC, exact_json.loads(one)), frozenset()) for one in (old, new))
        differ = _inline(old) != _inline(new) and old != new
    except (ValueError, ArithmeticError, RecursionError, TypeMismatch):
        return None
    return (old, new) if differ and max(_depth(old), _depth(new)) < _DEEPEST_JSON else None


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [child for one in level for _, child in children(one)]:
        depth += 1
    return depth
