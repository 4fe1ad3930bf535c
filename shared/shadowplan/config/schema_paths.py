"""Why a path does not fit a type. Each answer is empty if it does."""

from shadowplan.language.problems import near
from shadowplan.values.types import Path, Type

_NO_INDEX = "A set's elements have no index or name."


def reference_objection(path: Path, type_: Type) -> str:
    for step in path:
        if type_.kind == "dynamic":
            break
        if type_.kind == "set":
            return f"{_NO_INDEX} Use a for expression, or one()."
        numeric = type_.kind in ("list", "tuple") and str(step).isdecimal()
        child = type_.child(int(step) if numeric else str(step))
        if child is None:
            return _lacking(type_, step) or f"A {type_} has no attribute or element."
        type_ = child
    return ""


def _lacking(type_: Type, step: object) -> str:
    if type_.kind == "object":
        return f'There is no attribute "{step}".{near(str(step), type_.attributes)}'
    if type_.kind in ("list", "tuple"):
        return f'A list has no "{step}". Pick an element, as in [0] or [*].'
    return ""
