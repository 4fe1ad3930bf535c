"""Wire values made from the plain Python data that users' code hands in. `plain` is the inverse.

Data is checked here, and never converted: a wrong kind or a misspelt attribute is a mistake in
the provider, and is reported.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from shadowplan.values.bridge import from_python, to_wire
from shadowplan.values.types import (
    Step,
    Type,
    TypeMismatch,
)
from shadowplan.values.wire_value import ValueSet, WireUnknown, WireValue, number, text


def from_plain(type_: Type, raw: Any) -> WireValue:
    """Make a wire value of the given type, or raise `TypeMismatch`. Absent attributes are null."""
    if raw is None or isinstance(raw, WireUnknown):
        return raw
    match type_.kind, raw:
        case "dynamic", _:
            return to_wire(from_python(raw), type_)
        case "string", str():
            return text(raw)
        case "bool", bool():
            return raw
        case "number", int() | float() | Decimal() if not isinstance(raw, bool):
            return number(raw)
        case "list", list() | tuple():
            return [_child(type_.element, index, item) for index, item in enumerate(raw)]
        case "set", list() | tuple() | set() | frozenset():
            return ValueSet(from_plain(type_.element, item) for item in raw)
        case "tuple", list() | tuple() if len(raw) == len(type_.items):
            return [_child(type_.items[index], index, item) for index, item in enumerate(raw)]
        case "map", Mapping() if all(isinstance(key, str) for key in raw):
            return {text(key): _child(type_.element, key, item) for key, item in raw.items()}
        case "object", Mapping():
            if extra := raw.keys() - type_.attributes.keys():
                raise TypeMismatch("there is no such attribute", (min(map(str, extra)),))
            return {
                name: _child(member_type, name, raw.get(name))
                for name, member_type in type_.attributes.items()
            }
    raise TypeMismatch(f"{type_} is required, not {type(raw).__name__}")


def _child(type_: Type, step: Step, raw: Any) -> WireValue:
    try:
        return from_plain(type_, raw)
    except TypeMismatch as error:
        raise error.under(step) from None
