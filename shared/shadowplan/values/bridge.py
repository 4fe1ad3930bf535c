"""Between the language's values and wire values, which are plain data beside a type.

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
    val = _read(type, value)
    return _mark(val, list(sensitive)) if sensitive else val


def _read(type_: Type, value: WireValue) -> Val:
    """The result has the real types of any dynamic parts."""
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
        members = {name: _read(t, value.get(name)) for name, t in type_.attributes.items()}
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
    """Blocks with dynamic attributes may differ in type, and are then a tuple or an object."""
    raw = collection.raw
    structure = object_val(raw) if isinstance(raw, dict) else tuple_val(raw)
    types = [one.type for one in collection.members() if one.type.kind != "dynamic"] or [DYNAMIC]
    if all(one == types[0] for one in types):
        return convert(structure, Type(collection.type.kind, (types[0],)))
    return structure


def _mark(val: Val, paths: list[Path]) -> Val:
    raw = val.raw
    if raw is None and () not in paths:
        return val
    if () in paths or val.type.kind == "set" or type(raw) not in (dict, tuple):
        return _marked_whole(val, paths)
    below: dict[Step, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    if type(raw) is dict:
        members = {key: _mark(one, below[key]) if key in below else one for key, one in raw.items()}
        return Val(val.type, members)
    items = [_mark(one, below[at]) if at in below else one for at, one in enumerate(raw)]
    return Val(val.type, tuple(items))


def _marked_whole(val: Val, paths: list[Path]) -> Val:
    if val.type.kind != "set" or () in paths or not val.is_known:
        return as_sensitive(val)
    # Only what the paths name in each element is remembered as secret.
    inner = list({path[1:] for path in paths})
    marks = frozenset([SENSITIVE]).union(*(_mark(one, inner).deep_marks() for one in val.raw))
    return val.marked(marks)


def to_wire(val: Val, declared: Type) -> WireValue:
    """`val` has been converted to `declared`. Its marks are dropped."""
    raw = val.raw
    if declared.kind == "dynamic" and val.type.kind != "dynamic":
        return Dynamic(val.type, to_wire(val, val.type))
    kind = type(raw)
    if raw is None or kind is str or kind is bool:
        return raw
    if kind is LanguageUnknown:
        return _write_refinements(raw)
    if kind is dict:
        return {key: to_wire(one, declared.child(key) or DYNAMIC) for key, one in raw.items()}
    if kind is tuple:
        items = [to_wire(one, declared.child(at) or DYNAMIC) for at, one in enumerate(raw)]
        return ValueSet(items) if declared.kind == "set" else items
    return _wire_number(raw, val.bits)


def _wire_number(raw: numbers.Num, bits: int = numbers.BITS) -> int | Decimal:
    if isinstance(raw, float):
        return Decimal(raw)
    if isinstance(raw, int):
        return raw if raw.bit_length() <= max(bits, 63) else int(numbers.shortest(raw, bits))
    return numbers.shortest(raw, bits)


def _read_refinements(packed: bytes, type_: Type) -> LanguageUnknown:
    """Refinements that cannot be read promise nothing, since dropping them is always safe."""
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


def _write_refinements(pending: LanguageUnknown) -> WireUnknown:
    promised: dict[int, Any] = {}
    if pending.not_null:
        promised[refinements.IS_NULL] = False
    if pending.prefix:
        cut = pending.prefix.encode()[:_MAX_PREFIX_BYTES].decode(errors="ignore")
        promised[refinements.PREFIX] = cut if cut == pending.prefix else cut[:-1]
    for key, bound, inclusive in (
        (refinements.LOWER, pending.low, pending.low_inclusive),
        (refinements.UPPER, pending.high, pending.high_inclusive),
    ):
        if isinstance(bound, int) and bound.bit_length() < 64:
            promised[key] = [bound, inclusive]
        elif bound is not None and len(written := numbers.to_text(bound)) < 200:
            promised[key] = [written, inclusive]
    if pending.min_length:
        promised[refinements.MIN_LENGTH] = pending.min_length
    if pending.max_length is not None and pending.max_length < 2**63:
        promised[refinements.MAX_LENGTH] = pending.max_length
    return WireUnknown(msgpack.packb(promised)) if promised else UNKNOWN


def sensitive_paths(val: Val) -> frozenset[Path]:
    """The outermost sensitive places."""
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
    for step, member in val.raw.items() if isinstance(val.raw, dict) else enumerate(val.raw):
        yield from _paths(member, mark, (*path, step))


def from_typed(typed: Typed) -> Val:
    return from_wire(typed.type, typed.value, typed.sensitive)


def to_typed(val: Val) -> Typed:
    return Typed(val.type, to_wire(val, val.type), sensitive_paths(val))


def from_python(plain: Any) -> Val:
    """A dict is an object, a list a tuple, and a set a set. A `Val` stays as it is."""
    if isinstance(plain, Val):
        return plain
    if isinstance(plain, str):
        return string(str(plain))
    if plain is None or isinstance(plain, bool):
        return NULL if plain is None else boolean(plain)
    if isinstance(plain, int | float | Decimal | Fraction):
        return number(plain)
    if isinstance(plain, WireUnknown):
        return DYNAMIC_VAL
    if isinstance(plain, Typed | Dynamic):
        return from_typed(plain) if isinstance(plain, Typed) else from_wire(DYNAMIC, plain)
    if isinstance(plain, Mapping):
        if not all(isinstance(key, str) for key in plain):
            raise TypeMismatch("keys must be strings")
        return object_val({text(str(key)): from_python(one) for key, one in plain.items()})
    if isinstance(plain, set | frozenset | ValueSet):
        return convert(tuple_val(map(from_python, plain)), set_of(DYNAMIC))
    if isinstance(plain, list | tuple):
        return tuple_val(map(from_python, plain))
    raise TypeMismatch(f"a Python {type(plain).__name__} is not a value")
