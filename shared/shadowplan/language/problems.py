"""Mistakes in a configuration: where each one is, and all of them gathered into one error."""

import json
import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from shadowplan.errors import InputError, suggestion

SHOWN = 50
HIDDEN = "(sensitive)"

_NAMES_COMPARED = 3000
_QUOTED_WIDTH = 160
# Before a schema says what is sensitive, only a setting's name can.
_SECRET_NAME = r"passw|passphrase|secret|token|credential|(?:private|access|api)_?key"
_RESOURCE_TYPE = re.compile(r'(?m)^\w+(?: +"?([\w-]+))?')
_LITERAL = r""""(?!\$\{)(?:[^"\\]|\\.)+"?|'(?!\$\{).+"""


class Source:
    """A file's text.

    Configuration that was given as a dict has no name. A file of variables is not `quotable`, so no
    message shows its lines. Messages put `folder` before the name, so that the path is the one that
    the user knows.
    """

    __slots__ = ("_starts", "folder", "name", "native", "quotable", "text")

    def __init__(self, name: str, text: str, quotable: bool = True, native: bool = True) -> None:
        self.native = native  # HCL, and not JSON, YAML or a dict.
        self.name = name
        self.folder = ""
        self.text = text
        self.quotable = quotable
        self._starts: list[int] = []

    def locate(self, offset: int) -> tuple[int, int]:
        """Return the line and the column of an offset, both counted from 1."""
        if not self._starts:
            self._starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1


@dataclass(slots=True, unsafe_hash=True, repr=False)
class Span:
    source: Source
    start: int
    end: int

    @property
    def file(self) -> str:
        return self.source.name

    @property
    def line(self) -> int:
        return self.source.locate(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.locate(self.start)[1]

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __repr__(self) -> str:
        return f"{shown_path(self.source.folder, self.file)}:{self.line}" if self.file else ""


def shown_path(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name)) if folder else name


NOWHERE = Span(Source("", ""), 0, 0)


# The kinds of problem that code tells apart. Nothing may decide by a message's wording.
ProblemCode = Literal[
    "",
    "missing-argument",
    "unknown-name",  # Of an argument, a block or an attribute. The problem's `name` says which.
    "no-value",  # For a variable.
    "not-installed",  # Of a module.
    "unknown-instances",  # A count or for_each is known only after apply.
    "out-of-reach",  # Of a file, which may well exist.
]


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake or warning, with its place.

    `subject` is what it is about, such as `random_pet.name.length`, in the block `address`.
    """

    message: str
    span: Span = NOWHERE
    subject: str = ""
    warning: bool = False
    address: str = ""
    summary: str = ""  # A provider's own words, without their detail.
    quoted: bool = True
    code: ProblemCode = ""
    name: str = ""

    @property
    def file(self) -> str:
        return self.span.file

    @property
    def line(self) -> int:
        return self.span.line if self.span.file else 0


class ConfigError(InputError):
    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems) or (Problem(message),)

    @classmethod
    def at(cls, span: Span, message: str) -> "ConfigError":
        problems = [Problem(message, span)]
        return cls(render(problems), problems)

    def render(self, secrets: Iterable[str] = (), quote: bool = True) -> str:
        return render(self.problems, secrets, quote)


class Problems:
    """The problems found so far. A mistake that many instances share is kept once.

    The length and the truth of this object count only errors, and not warnings.
    """

    def __init__(self) -> None:
        self._errors: dict[object, Problem] = {}
        self._warnings: dict[object, Problem] = {}
        self._about = ""

    def __len__(self) -> int:
        return len(self._errors)

    @property
    def errors(self) -> list[Problem]:
        return list(self._errors.values())

    @property
    def warnings(self) -> list[Problem]:
        return list(self._warnings.values())

    def add(
        self,
        span: Span | None,
        message: str,
        subject: str = "",
        *,
        code: ProblemCode = "",
        name: str = "",
    ) -> None:
        self.append(Problem(message, span or NOWHERE, subject, code=code, name=name))

    def warn(self, span: Span | None, message: str, subject: str = "") -> None:
        self.append(Problem(message, span or NOWHERE, subject, warning=True))

    @contextmanager
    def about(self, address: str) -> Iterator[None]:
        """Attribute the problems that are added inside the `with` to the block at this address."""
        outer, self._about = self._about, address
        try:
            yield
        finally:
            self._about = outer

    def append(self, problem: Problem) -> None:
        if self._about and not problem.address:
            problem = replace(problem, address=self._about, subject=problem.subject or self._about)
        span = problem.span
        place = problem.subject if span is NOWHERE else (span.file, span.start, span.end)
        kept = self._warnings if problem.warning else self._errors
        kept.setdefault((place, problem.message), problem)

    def extend(self, others: "Problems | Iterable[Problem]") -> None:
        if isinstance(others, Problems):
            others = others.errors + others.warnings
        for problem in others:
            self.append(problem)

    def suggest(self, name: str, known: Iterable[str]) -> str:
        """Return a hint at a similar known name, unless the problem would not be shown anyway."""
        return near(name, known) if len(self) < SHOWN else ""

    def error(self, secrets: Iterable[str] = (), quote: bool = True) -> ConfigError:
        """Return one exception that holds every error, with these secrets hidden in its text."""
        return ConfigError(render(self.errors, secrets, quote), self.errors)

    def raise_any(self, secrets: Iterable[str] = (), quote: bool = True) -> None:
        if self._errors:
            raise self.error(secrets, quote) from None


def render(problems: Sequence[Problem], secrets: Iterable[str] = (), quote: bool = True) -> str:
    """Write a line for each problem. With `quote`, its line of source follows."""
    hidden = _spellings(secrets)
    lines = []
    for problem in problems[:SHOWN]:
        message = _hide(problem.message, [secret for secret in hidden if len(secret) > 3])
        lines.append(
            printable(": ".join(filter(None, (str(problem.span), problem.subject, message))))
        )
        quotable = quote and problem.quoted and problem.file and problem.span.source.quotable
        if quotable and (text := _quoted(problem.span, hidden)):
            lines.append(f"    {problem.line} | {printable(text)}")
    if len(problems) > SHOWN:
        lines.append(f"... and {len(problems) - SHOWN} more.")
    return "\n".join(lines)


def _spellings(secrets: Iterable[str]) -> list[str]:
    """Return each way in which the secrets may be written, such as with escapes, longest first."""
    found: set[str] = set()
    for secret in secrets:
        for text in (secret, *map(str.strip, secret.splitlines())):
            forms = (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
            found.update(forms, [text.replace("'", "''")])
            found.update(form.replace("${", "$${").replace("%{", "%%{") for form in forms)
    return sorted(found - {""}, key=len, reverse=True)


def _hide(text: str, hidden: Sequence[str]) -> str:
    present = [re.escape(secret) for secret in hidden if secret in text]
    return re.sub("|".join(present), HIDDEN, text) if present else text


def _quoted(span: Span, hidden: Sequence[str]) -> str:
    """Return the line of source at a span, without secrets, and cut short if it is long."""
    text = span.source.text
    first, last = span.start - span.column + 1, text.find("\n", span.start)
    written = text[first : len(text) if last < 0 else last]
    # Secrets go before the line is cut, or half of one could stay.
    line = _hide(_without_credentials(written, span), hidden).replace("\t", " ")
    if len(line) <= _QUOTED_WIDTH:
        return line.strip()
    before = _hide(_without_credentials(written[: span.column - 1], span), hidden)
    start = max(len(before) - _QUOTED_WIDTH // 4, 0)
    end = start + _QUOTED_WIDTH
    opening = "..." if start else ""
    closing = "..." if end < len(line) else ""
    return f"{opening}{line[start:end].strip()}{closing}"


def _without_credentials(line: str, span: Span) -> str:
    """Hide the literal value of each setting in a line whose name suggests a secret."""
    source = span.source
    names = _SECRET_NAME + ("|default" if "sensitive" in source.text else "")
    types = _RESOURCE_TYPE.findall(source.text, 0, span.start)
    if types and re.search(f"sensitive|{_SECRET_NAME}", types[-1]):
        names += "|content|value|data"
    unquoted = "" if source.native else r"""|[^\s"'$\[{].*"""
    setting = rf"""((?:{names})[\w-]{{0,64}}["']?\s*[=:]\s*)(?:{_LITERAL}{unquoted})"""
    return re.sub(setting, rf"\1{HIDDEN}", line, flags=re.IGNORECASE)


def near(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name most like this one, or "" if none is close."""
    return suggestion(name[:200], islice(known, _NAMES_COMPARED))


def printable(raw: str) -> str:
    """Escape all that could move a terminal's cursor, change its colours or reorder a line."""
    if raw.isprintable():
        return raw
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in raw
    )
