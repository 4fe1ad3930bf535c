"""The outline of HCL: blocks, and each attribute's expression as tokens. Nothing is evaluated.

It is given only files that the tool has accepted, so it passes over what it does not understand.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""(?P<skip>[ \t\r\ufeff]+|(?:\#|//)[^\n]*|/\*.*?\*/)
      |<<-?(?P<marker>[\w-]+)\r?\n(?P<heredoc>.*?)^[ \t]*(?P=marker)[ \t]*\r?$
      |\d+(?:[eE][+-]?\d+)?|\w[\w-]*(?:::[\w-]+)*|.""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_IN_STRING = re.compile(r'\\.|\$\$\{|%%\{|[$%]\{|"', re.DOTALL)
_IN_TEMPLATE = re.compile(r"\$\$\{|%%\{|(?P<opener>[$%]\{)")
_LONG_ESCAPE = re.compile(r"\\(?:U([0-9A-Fa-f]{8})|.)")  # The one escape that JSON lacks.
_DEPTH = {"{": 1, "[": 1, "(": 1, "}": -1, "]": -1, ")": -1}


@dataclass
class Body:
    kind: str = ""
    labels: tuple[str, ...] = ()
    attributes: dict[str, list[str]] = field(default_factory=dict)
    blocks: list["Body"] = field(default_factory=list)

    def of_kind(self, kind: str) -> list["Body"]:
        return [block for block in self.blocks if block.kind == kind]

    def text(self, name: str) -> str:
        """An attribute that is one word or one literal string."""
        return unquoted("".join(self.attributes.get(name, ())))


def parse(source: str) -> Body:
    return _body(tokens(source), Body())


def tokens(source: str) -> Iterator[str]:
    """A string or a heredoc is one token, whatever it interpolates."""
    return (token for token, _ in _scan(source, 0))


def interpolations(template: str) -> Iterator[list[str]]:
    """The tokens of each interpolation and directive in a string or a heredoc."""
    position = 0
    while found := _IN_TEMPLATE.search(template, position):
        position = found.end()
        if found["opener"]:
            position = _interpolation_end(template, found.end())
            yield list(tokens(template[found.end() : position - 1]))


def unquoted(token: str) -> str:
    if not token.startswith('"'):
        return token
    with suppress(ValueError, OverflowError):
        as_json = _LONG_ESCAPE.sub(lambda one: chr(int(one[1], 16)) if one[1] else one[0], token)
        return str(json.loads(as_json)).replace("$${", "${").replace("%%{", "%{")
    return token[1:-1]


def _scan(source: str, position: int) -> Iterator[tuple[str, int]]:
    while found := _TOKEN.match(source, position):
        position = _string_end(source, found.end()) if found[0] == '"' else found.end()
        if not found["skip"]:
            yield source[found.start() : position], position


def _string_end(source: str, position: int) -> int:
    while found := _IN_STRING.search(source, position):
        position = found.end()
        if found[0] == '"':
            return position
        if found[0] in ("${", "%{"):
            position = _interpolation_end(source, position)
    return len(source)


def _interpolation_end(source: str, position: int) -> int:
    depth = 1
    for token, end in _scan(source, position):
        depth += _DEPTH.get(token, 0)
        if not depth:
            return end
    return len(source)


def _body(stream: Iterator[str], body: Body) -> Body:
    words: list[str] = []
    for token in stream:
        if token == "}":
            break
        if token == "=" and words:
            body.attributes[unquoted(words[0])], closed = _expression(stream)
            if closed:
                break
        elif token == "{" and words:
            body.blocks.append(_body(stream, Body(words[0], tuple(map(unquoted, words[1:])))))
        elif token != "\n":
            words.append(token)
            continue
        words = []
    return body


def _expression(stream: Iterator[str]) -> tuple[list[str], bool]:
    """Its tokens, and whether it was ended by the brace of a block on one line."""
    found: list[str] = []
    depth = 0
    for token in stream:
        if not depth and token in ("\n", "}"):
            return found, token == "}"
        depth += _DEPTH.get(token, 0)
        found.append(token)
    return found, False
