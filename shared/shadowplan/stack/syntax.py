"""The part of Terraform's expression language that stack files have.

Templates, literals, references, indexes and splats are read. Anything else is refused by name.
A constant is its own expression, so that a tree with no references costs nothing to evaluate.
Messages never quote the text, which may be a password that happens to hold "${".
"""

import re
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from shadowplan.addresses import NAME
from shadowplan.stack.problems import Fault, unsupported
from shadowplan.stack.scalars import read_number
from shadowplan.values.value import text

Expression: TypeAlias = Any
Root = Literal["var", "local", "resource", "count", "each", "self"]

_MAX_DEPTH = 32
_MARKER = re.compile(r"\$\$\{|%%\{|\$\{|%\{")
_QUOTED_MARKER = re.compile(r'\$\$\{|%%\{|\$\{|%\{|["\n]|\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)')
_SPACE = re.compile(r"(?:\s+|/\*.*?\*/|(?:#|//)[^\n]*\n)*", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_LINE_START = re.compile(r"(?<=\n)(?!\Z)")
_DIGITS = re.compile(r"[0-9]{1,18}")
_FOR = re.compile(r"for\s+[^\W\d]")
_OPERATOR = re.compile(r"[-+*/%<>!?]|==|&&|\|\|")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_KEYWORDS = {"true": True, "false": False, "null": None}
_FIXED = {"path.module": ".", "path.root": ".", "terraform.workspace": "default"}
_LITERALLY = ' For a literal "${", as in a shell script, write "$${".'


class Members(dict[Expression, Expression]):
    """An object with something to evaluate, in a key or in a value."""


class Items(list[Expression]):
    """A tuple with something to evaluate."""


@dataclass(slots=True, eq=False)
class Index:
    key: Expression


@dataclass(slots=True, eq=False)
class Splat:
    each: "Steps"


Steps = tuple[str | Index | Splat, ...]


@dataclass(slots=True, eq=False)
class Reference:
    root: Root
    name: str  # A resource's is its block address.
    steps: Steps


@dataclass(slots=True, eq=False)
class Traversal:
    base: Expression
    steps: Steps


@dataclass(slots=True, eq=False)
class Template:
    parts: list[Expression]


@dataclass(slots=True, eq=False)
class Call:
    """Only in a type constraint. A bare keyword has no arguments."""

    name: str
    arguments: list[Expression]


def is_template(written: str) -> bool:
    return "${" in written or "%{" in written


def parse_template(written: str) -> tuple[Expression, list[Reference]]:
    parser = _Parser(written)
    return parser.template(quoted=False), parser.references


def parse_expression(written: str, *, types: bool = False) -> tuple[Expression, list[Reference]]:
    parser = _Parser(written, types=types)
    expression = parser.expression()
    if parser.peek():
        raise parser.unexpected()
    return expression, parser.references


class _Parser:
    def __init__(self, written: str, *, types: bool = False) -> None:
        self.written = written
        self.types = types
        self.position = 0
        self.depth = 0
        self.references: list[Reference] = []

    def match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.written, self.position)
        if not found:
            return ""
        self.position = found.end()
        return found[0]

    def peek(self) -> str:
        self.match(_SPACE)
        return self.written[self.position : self.position + 1]

    def take(self, token: str) -> bool:
        self.match(_SPACE)
        found = self.written.startswith(token, self.position)
        self.position += len(token) if found else 0
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected()

    def unexpected(self) -> Fault:
        if _OPERATOR.match(self.written, self.position):
            return Fault(unsupported("Operators and conditionals"))
        if self.position >= len(self.written):
            return Fault(f"The expression is not closed.{_LITERALLY}")
        return Fault(f"The expression is not valid at character {self.position + 1}.{_LITERALLY}")

    def template(self, *, quoted: bool) -> Expression:
        parts: list[Expression] = []  # Text and expressions in turn.
        strip = False
        while True:
            literal, more = self.literal(quoted=quoted)
            # "~" strips within one line of the text, and a quoted string is all one line.
            lines = [literal] if quoted else _LINE_START.split(literal)
            if strip:
                lines[0] = lines[0].lstrip()
            literal = "".join(lines)
            if not more:
                break
            alone = not parts and not literal
            if self.written.startswith("~", self.position):
                self.position += 1
                literal = "".join(lines[:-1]) + lines[-1].rstrip()
            parts += [literal, self.expression()]
            strip = self.take("~")
            self.expect("}")
            if alone and self.written[self.position : self.position + 1] == ('"' if quoted else ""):
                self.position += quoted
                return parts[1]
        if not parts:
            return text(literal)
        return Template([part for part in (*parts, literal) if part != ""])

    def literal(self, *, quoted: bool) -> tuple[str, bool]:
        """Text up to an interpolation, and whether there is one."""
        pieces = []
        while found := (_QUOTED_MARKER if quoted else _MARKER).search(self.written, self.position):
            pieces.append(self.written[self.position : found.start()])
            self.position, marker = found.end(), found[0]
            if marker in ("${", '"'):
                return "".join(pieces), marker == "${"
            if marker == "%{":
                raise Fault(
                    unsupported("Template directives") + ' For a literal "%{", write "%%{".'
                )
            pieces.append(
                marker[1:] if marker.endswith("{") and len(marker) == 3 else _escape(marker)
            )
        pieces.append(self.written[self.position :])
        self.position = len(self.written)
        if quoted:
            raise self.unexpected()
        return "".join(pieces), False

    def expression(self) -> Expression:
        self.deeper()
        self.peek()
        if name := self.match(NAME):
            found = self.named(name)
        else:
            found = self.term()
            found = Traversal(found, steps) if (steps := self.steps()) else found
        self.depth -= 1
        return found

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise Fault(
                f"The expression is nested more than {_MAX_DEPTH} deep, which is the limit."
            )

    def term(self) -> Expression:
        if digits := self.match(_NUMBER):
            return read_number(digits)
        if self.take('"'):
            return self.template(quoted=True)
        if self.take("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.take("["):
            return Items(self.listed("]"))
        if self.take("{"):
            return self.members()
        raise self.unexpected()

    def refuse_for(self) -> None:
        if self.peek() and _FOR.match(self.written, self.position):
            raise Fault(unsupported('"for" expressions'))

    def listed(self, close: str) -> list[Expression]:
        self.refuse_for()
        items = []
        while not self.take(close):
            items.append(self.expression())
            if not self.take(",") and self.peek() != close:
                raise self.unexpected()
        return items

    def members(self) -> Members:
        self.refuse_for()
        members = Members()
        while not self.take("}"):
            key = text(self.match(NAME)) or self.expression()
            if not self.take(":"):
                self.expect("=")
            members[key if isinstance(key, str) else Template([key])] = self.expression()
            self.take(",")
        return members

    def named(self, name: str) -> Expression:
        if self.types and name not in _KEYWORDS:
            return Call(name, self.listed(")") if self.take("(") else [])
        if self.peek() == "(" or self.take("::"):
            raise Fault(unsupported("Functions"))
        if name in _KEYWORDS:
            return _KEYWORDS[name]
        found = _reference(name, self.steps())
        if isinstance(found, Reference):
            self.references.append(found)
        return found

    def steps(self, *, legacy: bool = False) -> Steps:
        """After the legacy splat `.*`, only attribute steps apply to each element."""
        steps: list[str | Index | Splat] = []
        while (mark := self.peek()) == "." or (mark == "[" and not legacy):
            self.position += 1
            if self.take("*"):
                if mark == "[":
                    self.expect("]")
                self.deeper()
                steps.append(Splat(self.steps(legacy=mark == ".")))
                self.depth -= 1
            elif mark == "[":
                steps.append(Index(self.expression()))
                self.expect("]")
            elif name := self.match(NAME):
                steps.append(text(name))
            elif digits := self.match(_DIGITS):
                steps.append(Index(int(digits)))
            else:
                raise self.unexpected()
        return tuple(steps)


def _escape(marker: str) -> str:
    if len(marker) > 2 and (point := int(marker[2:], 16)) < 0x110000 and point >> 11 != 0x1B:
        return chr(point)
    if marker[1:] not in _ESCAPES:
        raise Fault("A quoted string holds a line break or an escape that is not valid.")
    return _ESCAPES[marker[1:]]


def _reference(root: str, steps: Steps) -> Reference | str:
    if root == "self":
        return Reference("self", "", steps)
    if root in ("module", "ephemeral"):
        raise Fault(unsupported("Modules" if root == "module" else "Ephemeral resources"))
    wanted = 2 if root in ("data", "resource") else 1
    names = [step for step in steps[:wanted] if isinstance(step, str)]
    if len(names) < wanted:
        raise Fault(
            "A reference is written like var.NAME, local.NAME, TYPE.NAME.ATTRIBUTE or "
            f"data.TYPE.NAME.ATTRIBUTE.{_LITERALLY}"
        )
    rest = steps[wanted:]
    match root:
        case "var" | "local" | "count" | "each":
            return Reference(root, names[0], rest)
        case "path" | "terraform" | "tofu":
            fixed = _FIXED.get(f"{root.replace('tofu', 'terraform')}.{names[0]}")
            if fixed is None or rest:
                raise Fault(unsupported(f"References to {root}.{names[0]}"))
            return fixed
    return Reference("resource", ".".join(names if root == "resource" else [root, *names]), rest)
