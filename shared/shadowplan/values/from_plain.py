"""Values from the plain Python data that users' code hands in. The inverse of `plain`."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    Step,
    Type,
    TypeMismatch,
    object_of,
    tuple_of,
)
from shadowplan.values.value import Dynamic, Unknown, Value, ValueSet, number, text


def from_plain(type_: Type, raw: Any) -> Value:
    """Nothing converts between kinds, but an object's absent members are null."""
    if raw is None or isinstance(raw, Unknown):
        return raw
    match type_.kind, raw:
        case "dynamic", _:
            found = _type_of(raw)
            return Dynamic(found, from_plain(found, raw))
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
            return {name: _child(t, name, raw.get(name)) for name, t in type_.attributes.items()}
    raise TypeMismatch(f"{type_} is required, not {type(raw).__name__}")


def _child(type_: Type, step: Step, raw: Any) -> Value:
    try:
        return from_plain(type_, raw)
    except TypeMismatch as error:
        raise error.under(step) from None


def _type_of(raw: Any) -> Type:
    match raw:
        case None | Unknown():
            return DYNAMIC
        case str():
            return STRING
        case bool():
            return BOOL
        case int() | float() | Decimal():
            return NUMBER
        case list() | tuple():
            return tuple_of([_type_of(item) for item in raw])
        case Mapping() if all(isinstance(key, str) for key in raw):
            return object_of({key: _type_of(item) for key, item in raw.items()})
    raise TypeMismatch(f"a {type(raw).__name__} is not a value")
