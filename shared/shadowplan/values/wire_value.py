"""The values that go to providers and into state.

They are plain Python data, read together with a type that is passed beside them. `language_value`
has the other kind of value, which expressions compute with. `bridge` converts between the two.

    null            None                  list, tuple    list
    string          str, in NFC           set            ValueSet
    number          int or Decimal        map, object    dict
    bool            bool                  unknown        Unknown

Where the type says "dynamic", a value is wrapped in `Dynamic` with its real type; only an untyped
null or unknown goes bare. `==` is exact structural equality, under which unknown equals unknown.
Nobody mutates a value. Sensitivity is not part of one: it is a set of paths kept beside it.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeAlias

from shadowplan.values.set_order import set_position
from shadowplan.values.types import DYNAMIC, Path, Step, Type, TypeMismatch

WireValue: TypeAlias = Any
Number = int | Decimal

# Terraform's 512 bits hold about 154 digits. The cap keeps "1e999999999" from being written out.
_MAX_EXPONENT = 4000
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class WireUnknown:
    """A value that is known only after apply. `refinements` is the wire's msgpack map."""

    refinements: bytes = field(default=b"", compare=False)

    def __repr__(self) -> str:
        return "UNKNOWN"

    def __bool__(self) -> bool:
        return False


UNKNOWN = WireUnknown()


@dataclass(frozen=True, slots=True)
class Dynamic:
    """A value with its real type, in a place where the schema allows any type."""

    type: Type
    value: WireValue


class ValueSet(tuple[WireValue, ...]):
    """A set, with its elements in OpenTofu's order. Elements that hold an unknown never merge."""

    __slots__ = ()

    def __new__(cls, elements: Iterable[WireValue] = ()) -> "ValueSet":
        given = list(elements)
        if len(given) < 2:
            return super().__new__(cls, given)
        kept: list[WireValue] = []
        for element in sorted(given, key=_position):
            if not kept or element != kept[-1] or not is_known(element):
                kept.append(element)
        return super().__new__(cls, kept)


@dataclass(frozen=True, slots=True)
class Typed:
    """A value with its type and its sensitive paths."""

    type: Type
    value: WireValue
    sensitive: frozenset[Path] = frozenset()


def _position(element: WireValue) -> tuple[Any, ...]:
    return set_position(element, _unwrap)


def _unwrap(value: WireValue) -> tuple[WireValue, str]:
    """Give no type, so that two equal sets have one order whoever made them."""
    return (bare(value) if type(value) is Dynamic else value), ""


def with_sets_as_lists(value: WireValue, type_: Type) -> WireValue:
    """Return a value whose sets are lists in exactly OpenTofu's order.

    A `ValueSet` has that order too, except where it depends on the difference between a map and an
    object, or between a list and a tuple.
    """
    if isinstance(value, Dynamic):
        return Dynamic(value.type, with_sets_as_lists(value.value, value.type))
    if not isinstance(value, dict | list | tuple):
        return value
    members = {
        step: with_sets_as_lists(member, type_.child(step) or DYNAMIC)
        for step, member in children(value)
    }
    if isinstance(value, dict):
        return members
    elements = list(members.values())
    if type_.kind == "set" and len(elements) > 1:
        elements.sort(key=lambda element: set_position((element, type_.element), _unwrap_typed))
    return elements


def _unwrap_typed(pair: tuple[WireValue, Type]) -> tuple[Any, str]:
    value, type_ = pair
    while isinstance(value, Dynamic):
        value, type_ = value.value, value.type
    members = {step: (member, type_.child(step) or DYNAMIC) for step, member in children(value)}
    if isinstance(value, dict):
        return members, type_.kind
    return (list(members.values()) if isinstance(value, list | tuple) else value), type_.kind


def text(raw: str) -> str:
    """Normalise text to NFC, and replace lone surrogates, which UTF-8 cannot carry."""
    return raw if raw.isascii() else unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", raw))


def number(raw: int | float | str | Decimal) -> Number:
    """Return the canonical form of a number, which is an int if it is whole."""
    if isinstance(raw, int):
        return raw
    if isinstance(raw, float) and raw.is_integer():
        return int(raw)
    try:
        exact = Decimal(repr(raw) if isinstance(raw, float) else raw)
    except ArithmeticError:
        raise TypeMismatch("a number is required") from None
    if exact.is_nan() or abs(exact.adjusted()) > _MAX_EXPONENT:
        raise TypeMismatch("a number of ordinary size is required")
    return int(exact) if exact.is_finite() and exact == exact.to_integral_value() else exact


def number_text(value: Number) -> str:
    """Write a number as the shortest decimal text that has no exponent."""
    if isinstance(value, int):
        return str(value)
    digits = format(value, "f")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def bare(value: WireValue) -> WireValue:
    """Return the value inside any `Dynamic` wrappers."""
    while isinstance(value, Dynamic):
        value = value.value
    return value


def children(value: WireValue) -> Iterator[tuple[Step, WireValue]]:
    """Yield each member of a value with its key or index."""
    value = bare(value)
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def is_known(value: WireValue) -> bool:
    """Whether the value holds no unknown at any depth."""
    if isinstance(value, dict):
        value = value.values()
    elif isinstance(value, Dynamic):
        return is_known(value.value)
    elif not isinstance(value, list | tuple):
        return not isinstance(value, WireUnknown)
    return all(member is None or isinstance(member, str) or is_known(member) for member in value)


def plain(value: WireValue) -> Any:
    """Copy a value for a user's code. In the copy, sets are lists and nothing is wrapped."""
    value = bare(value)
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(element) for element in value]
    return UNKNOWN if isinstance(value, WireUnknown) else value
