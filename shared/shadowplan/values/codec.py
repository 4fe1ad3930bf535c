"""The msgpack and JSON forms of a value, compiled once per type.

Reading checks the type. Equal values encode to equal bytes, refinements apart.
"""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgpack

from shadowplan.values import exact_json
from shadowplan.values.types import Type, TypeMismatch, type_from_json, type_to_json
from shadowplan.values.wire_value import (
    UNKNOWN,
    Dynamic,
    ValueSet,
    WireUnknown,
    WireValue,
    number,
    number_text,
    text,
)

NULL = b"\xc0"
_REFINED = 12
_MAX_REFINEMENT_BYTES = 1024
_PLAIN_UNKNOWN = msgpack.ExtType(0, b"\x00")

Convert = Callable[[Any], Any]


class Codec:
    """Reads and writes the values of one type."""

    def __init__(self, type_: Type) -> None:
        self.type = type_

    def encode(self, value: WireValue) -> bytes:
        """Write a value as the msgpack of the provider protocol."""
        if value is None:
            return NULL
        packed: bytes = msgpack.packb(self._to_wire(value), default=_pack_unknown)
        return packed

    def decode(self, data: bytes | str | None) -> WireValue:
        """Read a protocol value: msgpack as bytes, JSON as text, or nothing, which is null."""
        if not data or data == NULL:
            return None
        if isinstance(data, str):
            return self.from_json(data)
        try:
            tree = msgpack.unpackb(data, ext_hook=_unpack_unknown, unicode_errors="replace")
        except (ValueError, TypeError, msgpack.UnpackException):
            raise TypeMismatch("not valid msgpack") from None
        return None if tree is None else self._from_wire(tree)

    def to_json(self, value: WireValue) -> bytes:
        """Write the JSON of state files. It cannot express an unknown, which becomes null."""
        return exact_json.dumps(None if value is None else self._to_json(value))

    def from_json(self, data: bytes | str) -> WireValue:
        """Read the form of state files. Missing attributes are null, undeclared ones dropped."""
        try:
            tree = exact_json.loads(data)
        except (ValueError, RecursionError):
            raise TypeMismatch("not valid JSON") from None
        return None if tree is None else self._from_json(tree)

    @cached_property
    def _from_wire(self) -> Convert:
        return _reader(self.type, wire=True)

    @cached_property
    def _from_json(self) -> Convert:
        return _reader(self.type, wire=False)

    @cached_property
    def _to_wire(self) -> Convert:
        return _writer(self.type, wire=True)

    @cached_property
    def _to_json(self) -> Convert:
        return _writer(self.type, wire=False)


def _pack_unknown(value: object) -> Any:
    if not isinstance(value, WireUnknown):
        raise TypeMismatch(f"a {type(value).__name__} is not a value")
    return msgpack.ExtType(_REFINED, value.refinements) if value.refinements else _PLAIN_UNKNOWN


def _unpack_unknown(code: int, data: bytes) -> WireUnknown:
    return WireUnknown(data) if code == _REFINED and len(data) <= _MAX_REFINEMENT_BYTES else UNKNOWN


def _unknown_or_fail(raw: Any, wanted: object) -> WireUnknown:
    if isinstance(raw, WireUnknown):
        return raw
    raise TypeMismatch(f"{wanted} is required")


# Readers and writers are never called with None: their callers pass it through.


def _reader(type_: Type, *, wire: bool) -> Convert:
    match type_.kind:
        case "string":
            return _read_string
        case "number":
            return _read_number
        case "bool":
            return lambda raw: raw if isinstance(raw, bool) else _unknown_or_fail(raw, "a bool")
        case "dynamic":
            return _read_dynamic if wire else _read_json_dynamic
        case "object":
            return _object_reader(type_, wire=wire)
        case "map":
            return _map_reader(_reader(type_.element, wire=wire))
    return _sequence_reader(type_, [_reader(item, wire=wire) for item in type_.items])


def _read_string(raw: Any) -> WireValue:
    return text(raw) if isinstance(raw, str) else _unknown_or_fail(raw, "a string")


def _read_number(raw: Any) -> WireValue:
    if isinstance(raw, bool) or not isinstance(raw, int | float | str | Decimal):
        return _unknown_or_fail(raw, "a number")
    return number(raw)


def _read_dynamic(raw: Any) -> WireValue:
    if not (isinstance(raw, list) and len(raw) == 2 and isinstance(raw[0], bytes | str)):
        return _unknown_or_fail(raw, "a type and a value")
    try:
        notation = json.loads(raw[0])
    except ValueError:
        raise TypeMismatch("not a valid type") from None
    return _wrap(type_from_json(notation), raw[1], wire=True)


def _read_json_dynamic(raw: Any) -> WireValue:
    if not (isinstance(raw, dict) and "type" in raw):
        raise TypeMismatch("a type and a value is required")
    return _wrap(type_from_json(raw["type"]), raw.get("value"), wire=False)


def _wrap(type_: Type, raw: Any, *, wire: bool) -> WireValue:
    value = None if raw is None else _reader(type_, wire=wire)(raw)
    return value if type_.kind == "dynamic" else Dynamic(type_, value)


def _object_reader(type_: Type, *, wire: bool) -> Convert:
    members = [(name, _reader(member, wire=wire)) for name, member in type_.attributes.items()]
    names = type_.attributes.keys()

    def read(raw: Any) -> WireValue:
        if not isinstance(raw, dict):
            return _unknown_or_fail(raw, "an object")
        if wire and raw.keys() != names:
            odd = min(map(str, raw.keys() ^ names))
            raise TypeMismatch("the attribute is missing or undeclared", (odd,))
        value = {}
        for name, convert in members:
            member = raw.get(name)
            try:
                value[name] = None if member is None else convert(member)
            except TypeMismatch as error:
                raise error.under(name) from None
        return value

    return read


def _map_reader(convert: Convert) -> Convert:
    def read(raw: Any) -> WireValue:
        if not isinstance(raw, dict) or not all(isinstance(key, str) for key in raw):
            return _unknown_or_fail(raw, "a map")
        return {text(key): _read_child(convert, key, member) for key, member in raw.items()}

    return read


def _sequence_reader(type_: Type, converts: list[Convert]) -> Convert:
    fixed = type_.kind == "tuple"

    def read(raw: Any) -> WireValue:
        if not isinstance(raw, list) or (fixed and len(raw) != len(converts)):
            return _unknown_or_fail(raw, f"a {type_}")
        elements = [
            _read_child(converts[index if fixed else 0], index, element)
            for index, element in enumerate(raw)
        ]
        return ValueSet(elements) if type_.kind == "set" else elements

    return read


def _read_child(convert: Convert, step: str | int, raw: Any) -> WireValue:
    try:
        return None if raw is None else convert(raw)
    except TypeMismatch as error:
        raise error.under(step) from None


def _writer(type_: Type, *, wire: bool) -> Convert:
    write = _known_writer(type_, wire=wire)
    if wire:
        return lambda value: value if isinstance(value, WireUnknown) else write(value)
    return lambda value: None if isinstance(value, WireUnknown) else write(value)


def _known_writer(type_: Type, *, wire: bool) -> Convert:
    match type_.kind:
        case "number" if wire:
            return _wire_number
        case "string" | "bool" | "number":
            return lambda value: value
        case "dynamic":
            return lambda value: _write_dynamic(value, wire=wire)
        case "object":
            members = [
                (name, _writer(member_type, wire=wire))
                for name, member_type in type_.attributes.items()
            ]
            return lambda value: {
                name: None if (member := value[name]) is None else write(member)
                for name, write in members
            }
        case "tuple":
            writers = [_writer(item, wire=wire) for item in type_.items]
            return lambda value: [
                None if item is None else write(item)
                for write, item in zip(writers, value, strict=True)
            ]
    each = _writer(type_.element, wire=wire)
    if type_.kind == "map":
        return lambda value: {
            key: None if member is None else each(member) for key, member in sorted(value.items())
        }
    return lambda value: [None if element is None else each(element) for element in value]


def _wire_number(value: int | Decimal) -> int | float | str:
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else str(value)
    nearest = float(value)
    exact = Decimal(nearest) == value == Decimal(repr(nearest))
    return nearest if exact else number_text(value)


def _write_dynamic(value: Dynamic, *, wire: bool) -> Any:
    notation = type_to_json(value.type)
    inner = None if value.value is None else _writer(value.type, wire=wire)(value.value)
    return [exact_json.dumps(notation), inner] if wire else {"value": inner, "type": notation}
