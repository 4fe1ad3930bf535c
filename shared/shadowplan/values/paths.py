"""Paths into values, and the one pattern language for them.

A path is a tuple of names, map keys and indexes. A pattern is written `rule[*].description`,
`tags["aws:*"]`, `tags.Name` or `disk.0.size`. It matches by whole steps. `*` alone is any one
step; inside a quoted key it is any run of characters, and `\\*` is a star.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from shadowplan.errors import InputError
from shadowplan.values.types import DYNAMIC, Path, Step, Type
from shadowplan.values.wire_value import Dynamic, ValueSet, WireValue, bare, children, text

MISSING = object()

_NAME = re.compile(r"[^\W\d][\w-]*\Z")
_STEP = re.compile(
    r'(?:^|(?<!^)\.)(?P<word>[\w-]+|\*)|\[(?P<index>[0-9]{1,18}|\*)\]|\["(?P<key>(?:[^"\\]|\\.)*)"\]'
)


@dataclass(frozen=True, slots=True)
class Wildcard:
    """A step of a pattern that matches any step, or any key with these `parts` in this order."""

    parts: tuple[str, ...] = ()

    def matches(self, key: str) -> bool:
        first, *middle, last = self.parts
        position = len(first)
        for part in middle:
            if (position := key.find(part, position)) < 0:
                return False
            position += len(part)
        return key.startswith(first) and key[position:].endswith(last) and position <= len(key)


class QuotedKey(str):
    """A step of a pattern that was written as `["name"]`, and not as `.name`."""

    __slots__ = ()


Pattern = tuple[Step | Wildcard, ...]


@lru_cache(maxsize=4096)
def parse_pattern(written: str) -> Pattern:
    """Read a pattern such as `rule[*].description`, or raise InputError."""
    steps: list[Step | Wildcard] = []
    position = 0
    while found := _STEP.match(written, position):
        position = found.end()
        word = found["word"] or found["index"]
        if word is None:
            steps.append(_key_step(found["key"]))
        elif word == "*":
            steps.append(Wildcard())
        else:
            steps.append(int(word) if re.fullmatch(r"0|[1-9][0-9]{0,17}", word) else word)
    if not steps or position != len(written):
        raise InputError(
            f"{written!r} is not a path. "
            'Write it like size, disk[0].size, rule[*].description or tags["aws:*"].'
        )
    return tuple(steps)


def _key_step(quoted: str) -> str | Wildcard:
    """Read the text between a step's quotes, in which a star makes the step a wildcard."""
    parts = [""]
    for token in re.findall(r"(?:\\u[0-9a-fA-F]{4})+|\\.|.", quoted, re.DOTALL):
        if token == "*":
            parts.append("")
        else:
            is_json_escape = len(token) > 2 or (len(token) == 2 and token[1] in "bfnrt")
            parts[-1] += json.loads(f'"{token}"') if is_json_escape else token[-1]
    parts = [text(part) for part in parts]
    if len(parts) == 1:
        return QuotedKey(parts[0])
    return Wildcard(tuple(parts))


def step_matches(wanted: Step | Wildcard, step: Step) -> bool:
    if not isinstance(wanted, Wildcard):
        return wanted == step or (isinstance(wanted, int) and str(wanted) == step)
    return not wanted.parts or (isinstance(step, str) and wanted.matches(step))


def covers(pattern: Pattern, path: Path) -> bool:
    """Whether the path is at or beneath something that the pattern names."""
    return len(pattern) <= len(path) and all(map(step_matches, pattern, path))


def expand(pattern: Pattern, value: WireValue) -> Iterator[Path]:
    """Yield every path in the value that the pattern names."""
    if not pattern:
        yield ()
        return
    for step, child in children(value):
        if step_matches(pattern[0], step):
            yield from ((step, *rest) for rest in expand(pattern[1:], child))


def format_path(path: Iterable[Step], type_: Type = DYNAMIC, *, anonymous: bool = False) -> str:
    """Write a path as a pattern.

    `anonymous` turns map keys and indexes into `[*]`, because they are the user's data.
    """
    written = ""
    for step in path:
        declared = type_.kind == "object" and step in type_.attributes
        if anonymous and not declared:
            written += "[*]"
        elif isinstance(step, int):
            written += f"[{step}]"
        elif type_.kind != "map" and _NAME.match(step):
            written += f".{step}" if written else step
        else:
            written += f"[{json.dumps(step, ensure_ascii=False)}]".replace("*", r"\*")
        type_ = type_.child(step) or DYNAMIC
    return written


def lookup(value: WireValue, path: Path) -> WireValue:
    """Return the value at a path, or MISSING if the path runs into null, unknown or nothing."""
    for step in path:
        value = bare(value)
        if isinstance(value, dict) and step in value:  # noqa: SIM114
            value = value[step]
        elif isinstance(value, list | tuple) and isinstance(step, int) and 0 <= step < len(value):
            value = value[step]
        else:
            return MISSING
    return value


def replace_at(value: WireValue, path: Path, change: Callable[[WireValue], WireValue]) -> WireValue:
    """Return a copy with `change` applied at a path. A path to nothing changes nothing."""
    if not path:
        return change(value)
    if isinstance(value, Dynamic):
        return Dynamic(value.type, replace_at(value.value, path, change))
    child = lookup(value, path[:1])
    if child is MISSING:
        return value
    changed = replace_at(child, path[1:], change)
    if isinstance(value, dict):
        return {**value, path[0]: changed}
    elements = [changed if index == path[0] else kept for index, kept in enumerate(value)]
    return ValueSet(elements) if isinstance(value, ValueSet) else elements


def differences(left: WireValue, right: WireValue, path: Path = ()) -> Iterator[Path]:
    """Yield the deepest paths at which two values differ.

    A set, or a list whose length has changed, differs as a whole.
    """
    if left == right:
        return
    if isinstance(left, Dynamic) and isinstance(right, Dynamic) and left.type == right.type:
        yield from differences(left.value, right.value, path)
    elif isinstance(left, dict) and isinstance(right, dict):
        for key in sorted(left.keys() | right.keys()):
            yield from differences(left.get(key, MISSING), right.get(key, MISSING), (*path, key))
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for index, (left_item, right_item) in enumerate(zip(left, right, strict=True)):
            yield from differences(left_item, right_item, (*path, index))
    else:
        yield path


def touches(paths: Iterable[Path], path: Path) -> bool:
    """Whether any of the paths is at, above or beneath this one."""
    return any(other[: len(path)] == path[: len(other)] for other in paths)


def path_order(path: Path) -> list[tuple[bool, Step]]:
    """Return a key for sorting paths, since indexes and names cannot be compared directly."""
    return [(isinstance(step, str), step) for step in path]
