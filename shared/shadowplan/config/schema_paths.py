"""Why a path does not fit a type."""

from typing import NamedTuple

from shadowplan.language.problems import near
from shadowplan.values.types import Path, Type

_NO_INDEX = "A set's elements have no index or name."


class Objection(NamedTuple):
    message: str
    unknown_name: str = ""  # The attribute that the type lacks, if that is what is wrong.


def reference_objection(path: Path, type_: Type) -> Objection | None:
    """Return why a reference cannot follow the path, or None if it can."""
    for step in path:
        if type_.kind == "dynamic":
            break
        if type_.kind == "set":
            return Objection(f"{_NO_INDEX} Use a for expression, or one().")
        numeric = type_.kind in ("list", "tuple") and str(step).isdecimal()
        child = type_.child(int(step) if numeric else str(step))
        if child is None:
            return _lacking(type_, str(step))
        type_ = child
    return None


def _lacking(type_: Type, step: str) -> Objection:
    if type_.kind == "object":
        return Objection(f'There is no attribute "{step}".{near(step, type_.attributes)}', step)
    if type_.kind in ("list", "tuple"):
        return Objection(f'A list has no "{step}". Pick an element, as in [0] or [*].')
    return Objection(f"A {type_} has no attribute or element.")
