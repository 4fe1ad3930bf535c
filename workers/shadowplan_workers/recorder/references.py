"""The references in an HCL expression, found in its text, inside strings too.

Literal text that looks like a reference is taken for one.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Steps = tuple[str, ...]

ANY = "?"  # An index that is computed.
SPLAT = "*"
COUNTED = "#"  # Of what comes before, only its presence is used.

_ROOT = re.compile(r"(?:(?P<function>one|length)\s*\(\s*)?(?P<name>[^\W\d][\w-]*)")
_STEP = re.compile(
    r"""\s*(?:\.\s*(?P<member>[\w-]+|\*)
          |\[\s*(?:"(?P<key>[\w-]+)"|(?P<number>\d+|\*))\s*\]
          |(?P<computed>\[))""",
    re.VERBOSE,
)
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|[][]')
_CLOSE = re.compile(r"\s*\)")
_INTERPOLATED = re.compile(r'"\$\{\s*(.*?)\s*\}"', re.DOTALL)


class Reference(NamedTuple):
    steps: Steps
    is_all: bool  # The expression's value is this and nothing else, in the same shape.


def text_of(tokens: Iterable[str]) -> str:
    """Less the escapes that JSON syntax puts on an interpolation's quotes and line breaks."""
    return re.sub(r"\\[nrt]", " ", " ".join(tokens)).replace('\\"', '"')


def references(text: str) -> Iterator[Reference]:
    if inner := _INTERPOLATED.fullmatch(text):
        text = inner[1]
    for root in _ROOT.finditer(text):
        if text.endswith((".", ". "), 0, root.start()):
            continue
        steps, end = _steps(text, root.end())
        is_all = root.start() == 0 and not root["function"]
        if root["function"] and (closed := _CLOSE.match(text, end)):
            more, end = _steps(text, closed.end())
            steps += ("0", *more) if root["function"] == "one" else (ANY, COUNTED)
            is_all = root.start() == 0
        if SPLAT in steps:  # Later indexes may pick from the list that it makes.
            steps, is_all = steps[: steps.index(SPLAT) + 2], False
        yield Reference((root["name"], *steps), is_all and end == len(text))


def _steps(text: str, position: int) -> tuple[Steps, int]:
    steps = []
    while found := _STEP.match(text, position):
        steps.append(found["member"] or found["key"] or found["number"] or ANY)
        position = _index_end(text, found.end()) if found["computed"] else found.end()
    return tuple(steps), position


def _index_end(text: str, position: int) -> int:
    depth = 1
    for found in _BRACKET.finditer(text, position):
        depth += {"[": 1, "]": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    return len(text)
