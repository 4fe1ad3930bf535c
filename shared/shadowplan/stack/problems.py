"""Mistakes in stack files: where each one is, and all of them gathered into one error.

A place is a path in a document. Its line is worked out only when a message is written.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from shadowplan.errors import InputError, suggestion
from shadowplan.stack import limits
from shadowplan.values.paths import format_path
from shadowplan.values.types import Path, Step

_NAMES_COMPARED = 3000


@dataclass(slots=True, eq=False)
class Document:
    name: str  # Empty for a Python dict.
    tree: Any = None
    line: Callable[[Path], int] | None = None
    is_yaml: bool = False


class Where(NamedTuple):
    document: Document
    path: Path = ()
    label: str = ""  # Such as `random_pet.name`. It stands for the first `labelled` steps.
    labelled: int = 0

    def at(self, *steps: Step) -> "Where":
        return Where(self.document, self.path + steps, self.label, self.labelled)

    def named(self, label: str) -> "Where":
        return Where(self.document, self.path, label, len(self.path))

    @property
    def position(self) -> str:
        document = self.document
        return f"{document.name}:{document.line(self.path)}" if document.line else document.name

    def __str__(self) -> str:
        rest = format_path(self.path[self.labelled :])
        dot = "." if self.label and rest and not rest.startswith("[") else ""
        return ": ".join(filter(None, (self.position, self.label + dot + rest)))


class Fault(Exception):
    """A mistake found by code that knows only the path below its own starting point.

    With an `origin`, the mistake is there, in a local, and not where the local was used.
    """

    def __init__(self, reason: str, path: Path = (), origin: Where | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.origin = origin

    def under(self, step: Step) -> "Fault":
        return Fault(self.reason, (step, *self.path), self.origin)


class Problems:
    def __init__(self) -> None:
        self._found: dict[tuple[Where | str, str], None] = {}

    def __len__(self) -> int:
        return len(self._found)

    def add(self, where: Where | str, message: str) -> None:
        self._found[where, message] = None

    def extend(self, others: "Problems") -> None:
        self._found |= others._found

    def fault(self, where: Where, fault: Fault) -> None:
        self.add(fault.origin or where.at(*fault.path), fault.reason)

    def suggest(self, name: str, known: Iterable[str]) -> str:
        return near(name, known) if len(self) < limits.PROBLEMS_SHOWN else ""

    def error(self) -> InputError:
        lines = [
            printable(f"{place}: {message}" if (place := str(where)) else message)
            for where, message in islice(self._found, limits.PROBLEMS_SHOWN)
        ]
        if len(self) > len(lines):
            lines.append(f"... and {len(self) - len(lines)} more.")
        return InputError("\n".join(lines))

    def raise_any(self) -> None:
        if self._found:
            raise self.error() from None


def near(name: str, known: Iterable[str]) -> str:
    return suggestion(name[:200], islice(known, _NAMES_COMPARED))


def unsupported(what: str) -> str:
    """`what` is a plural, such as "Functions"."""
    return (
        f"{what} are not supported in stack files. To keep using them, run Terraform or OpenTofu "
        "through `shadowplan record`."
    )


def printable(raw: str) -> str:
    """Text that cannot move a terminal's cursor, change its colours or reorder a line."""
    if raw.isprintable():
        return raw
    return "".join(
        one if one.isprintable() else one.encode("unicode_escape").decode() for one in raw
    )
