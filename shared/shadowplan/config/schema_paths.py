"""Why a path does not fit a type. Each answer is empty if it does."""

from shadowplan.language.problems import near
from shadowplan.values.paths import Pattern, Wildcard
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


def ignoring_objection(pattern: Pattern, type_: Type) -> str:
    if not pattern or type_.kind == "dynamic":
        return ""
    step, rest = pattern[0], pattern[1:]
    if type_.kind == "map":
        return ignoring_objection(rest, type_.element)
    if isinstance(step, Wildcard):
        members = [*type_.items, *type_.attributes.values()]
        objections = [ignoring_objection(rest, member) for member in members]
        if objections:
            return objections[0] if all(objections) else ""
    elif type_.kind == "set":
        return f"{_NO_INDEX} Name the whole set."
    elif child := type_.child(step):
        return ignoring_objection(rest, child)
    return _lacking(type_, step) or f"A {type_} has no parts to ignore. Name the whole attribute."


def _lacking(type_: Type, step: object) -> str:
    if type_.kind == "object":
        return f'There is no attribute "{step}".{near(str(step), type_.attributes)}'
    if type_.kind in ("list", "tuple"):
        return f'A list has no "{step}". Pick an element, as in [0] or [*].'
    return ""
