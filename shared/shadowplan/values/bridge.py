"""Conversion between the language's values and wire values.

The two order a set differently, so a path into a set means the whole set.
"""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgpack

from shadowplan.values import numbers, refinements
from shadowplan.values.convert import convert, required
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    EPHEMERAL,
    NULL,
    SENSITIVE,
    UNREFINED,
    LanguageUnknown,
    Mark,
    Val,
    boolean,
    number,
    object_val,
    set_val,
    string,
    tuple_val,
    unknown,
)
from shadowplan.values.language_value import sensitive as as_sensitive
from shadowplan.values.types import (
    COLLECTIONS,
    DYNAMIC,
    STRING,
    Path,
    Step,
    Type,
    TypeMismatch,
    set_of,
)
from shadowplan.values.wire_value import (
    UNKNOWN,
    Dynamic,
    Typed,
    ValueSet,
    WireUnknown,
    WireValue,
    text,
)

# The wire allows 1,024 bytes for all refinements.
_MAX_PREFIX_BYTES = 255


def from_wire(type: Type, value: WireValue, sensitive: frozenset[Path] = frozenset()) -> Val:
    """Make a `Val` of a wire value, marked as sensitive at the given paths."""
    val = _read(type, value)
    return _mark(val, list(sensitive)) if sensitive else val


def _read(type_: Type, value: WireValue) -> Val:
    """Make a `Val` of a wire value. Where the type is dynamic, the result has the real type."""
    kind = type(value)
    if kind is str:
        return Val(STRING, value)
    if value is None:
        return Val(type_, None)
    if kind is Dynamic:
        return from_wire(required(value.type), value.value)
    if kind is WireUnknown:
        return unknown(type_, _read_refinements(value.refinements, type_))
    if kind is bool:
        return boolean(value)
    if kind is int or kind is Decimal:
        return number(value)
    if type_.kind == "dynamic":
        return from_python(value)
    if type_.kind == "object":
        members = {
            name: _read(member_type, value.get(name))
            for name, member_type in type_.attributes.items()
        }
        return object_val(members) if type_.has_dynamic else Val(type_, members)
    if type_.kind == "tuple":
        return tuple_val([_read(*pair) for pair in zip(type_.items, value, strict=True)])
    element = type_.element
    if type_.kind == "map":
        val = Val(type_, {key: _read(element, value[key]) for key in sorted(value)})
    else:
        val = Val(type_, tuple([_read(element, item) for item in value]))
    if value and element.has_dynamic:
        return _with_real_types(val)
    return set_val(val.raw, element) if type_.kind == "set" and len(value) > 1 else val


def _with_real_types(collection: Val) -> Val:
    """Give a collection of dynamic elements its real type.

    Blocks with dynamic attributes may differ in type, and the result is then a tuple or an object.
    """
    raw = collection.raw
    structure = object_val(raw) if isinstance(raw, dict) else tuple_val(raw)
    types = [member.type for member in collection.members() if member.type.kind != "dynamic"]
    element_type = types[0] if types else DYNAMIC
    if all(member_type == element_type for member_type in types):
        return convert(structure, Type(collection.type.kind, (element_type,)))
    return structure


def _mark(val: Val, paths: list[Path]) -> Val:
    """Return a copy of a value that is marked as sensitive at these paths."""
    raw = val.raw
    if raw is None and () not in paths:
        return val
    if () in paths or val.type.kind == "set" or type(raw) not in (dict, tuple):
        return _marked_whole(val, paths)
    below: dict[Step, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    members = dict(raw) if type(raw) is dict else dict(enumerate(raw))
    for step in below.keys() & members.keys():
        members[step] = _mark(members[step], below[step])
    return Val(val.type, members if type(raw) is dict else tuple(members.values()))


def _marked_whole(val: Val, paths: list[Path]) -> Val:
    if val.type.kind != "set" or () in paths or not val.is_known:
        return as_sensitive(val)
    # Only what the paths name in each element is remembered as secret.
    inner = list({path[1:] for path in paths})
    marks = frozenset([SENSITIVE]).union(
        *(_mark(element, inner).deep_marks() for element in val.raw)
    )
    return val.marked(marks)


def to_wire(val: Val, declared: Type) -> WireValue:
    """Make a wire value of a `Val` that is already converted to `declared`. Marks are dropped."""
    raw = val.raw
    if declared.kind == "dynamic" and val.type.kind != "dynamic":
        return Dynamic(val.type, to_wire(val, val.type))
    kind = type(raw)
    if raw is None or kind is str or kind is bool:
        return raw
    if kind is LanguageUnknown:
        return _write_refinements(raw)
    if kind is dict:
        return {key: to_wire(member, declared.child(key) or DYNAMIC) for key, member in raw.items()}
    if kind is tuple:
        items = [to_wire(item, declared.child(index) or DYNAMIC) for index, item in enumerate(raw)]
        return ValueSet(items) if declared.kind == "set" else items
    return _wire_number(raw, val.bits)


def _wire_number(raw: numbers.Num, bits: int = numbers.BITS) -> int | Decimal:
    if isinstance(raw, float):
        return Decimal(raw)
    if isinstance(raw, int):
        return raw if raw.bit_length() <= max(bits, 63) else int(numbers.shortest(raw, bits))
    return numbers.shortest(raw, bits)


def _read_refinements(packed: bytes, type_: Type) -> LanguageUnknown:
    """Read the wire's refinements. Unreadable ones are dropped, which is always safe."""
    if not packed:
        return UNREFINED
    try:
        given = dict(msgpack.unpackb(packed, strict_map_key=False))
        not_null = given.get(refinements.IS_NULL) is False
        if type_.kind == "string":
            return LanguageUnknown(not_null, text(given.get(refinements.PREFIX, "")))
        if type_.kind == "number":
            low, high = given.get(refinements.LOWER), given.get(refinements.UPPER)
            return LanguageUnknown(not_null, "", *_read_bound(low), *_read_bound(high))
        if type_.kind in COLLECTIONS:
            least, most = given.get(refinements.MIN_LENGTH, 0), given.get(refinements.MAX_LENGTH)
            most = None if most is None else int(most)
            return LanguageUnknown(not_null, min_length=max(0, int(least)), max_length=most)
    except (ValueError, TypeError, AttributeError, TypeMismatch, msgpack.UnpackException):
        return UNREFINED
    return LanguageUnknown(not_null)


def _read_bound(bound: Any) -> tuple[numbers.Num | None, bool]:
    limit = None if bound is None else numbers.parse(str(bound[0]))
    return (None, True) if limit is None or isinstance(limit, float) else (limit, bool(bound[1]))


def _write_refinements(refined: LanguageUnknown) -> WireUnknown:
    promised: dict[int, Any] = {}
    if refined.not_null:
        promised[refinements.IS_NULL] = False
    if refined.prefix:
        cut = refined.prefix.encode()[:_MAX_PREFIX_BYTES].decode(errors="ignore")
        promised[refinements.PREFIX] = cut if cut == refined.prefix else cut[:-1]
    for key, bound, inclusive in (
        (refinements.LOWER, refined.low, refined.low_inclusive),
        (refinements.UPPER, refined.high, refined.high_inclusive),
    ):
        if isinstance(bound, int) and bound.bit_length() < 64:
            promised[key] = [bound, inclusive]
        elif bound is not None and len(written := numbers.to_text(bound)) < 200:
            promised[key] = [written, inclusive]
    if refined.min_length:
        promised[refinements.MIN_LENGTH] = refined.min_length
    if refined.max_length is not None and refined.max_length < 2**63:
        promised[refinements.MAX_LENGTH] = refined.max_length
    return WireUnknown(msgpack.packb(promised)) if promised else UNKNOWN


def sensitive_paths(val: Val) -> frozenset[Path]:
    """Return the paths of the outermost sensitive parts of a value."""
    return frozenset(_paths(val, SENSITIVE, ()))


def ephemeral_paths(val: Val) -> frozenset[Path]:
    return frozenset(_paths(val, EPHEMERAL, ()))


def _paths(val: Val, mark: Mark, path: Path) -> Iterator[Path]:
    marks = val.deep_marks()
    if not marks or mark not in marks:
        return
    if mark in val.marks:
        yield path
        return
    members = val.raw.items() if isinstance(val.raw, dict) else enumerate(val.raw)
    for step, member in members:
        yield from _paths(member, mark, (*path, step))


def from_typed(typed: Typed) -> Val:
    return from_wire(typed.type, typed.value, typed.sensitive)


def to_typed(val: Val) -> Typed:
    return Typed(val.type, to_wire(val, val.type), sensitive_paths(val))


def from_python(plain: Any) -> Val:
    """Make a `Val` of Python data. A dict becomes an object, a list a tuple, and a set a set."""
    if isinstance(plain, Val):
        return plain
    if isinstance(plain, str):
        return string(str(plain))
    if plain is None:
        return NULL
    if isinstance(plain, bool):
        return boolean(plain)
    if isinstance(plain, int | float | Decimal | Fraction):
        return number(plain)
    if isinstance(plain, WireUnknown):
        return DYNAMIC_VAL
    if isinstance(plain, Typed):
        return from_typed(plain)
    if isinstance(plain, Dynamic):
        return from_wire(DYNAMIC, plain)
    if isinstance(plain, Mapping):
        if not all(isinstance(key, str) for key in plain):
            raise TypeMismatch("keys must be strings")
        return object_val({text(str(key)): from_python(member) for key, member in plain.items()})
    if isinstance(plain, set | frozenset | ValueSet):
        return convert(tuple_val(map(from_python, plain)), set_of(DYNAMIC))
    if isinstance(plain, list | tuple):
        return tuple_val(map(from_python, plain))
    raise TypeMismatch(f"a Python {type(plain).__name__} is not a value")
