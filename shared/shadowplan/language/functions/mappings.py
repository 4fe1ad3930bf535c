"""Maps and objects."""

from shadowplan.language.functions.declare import (
    ANYTHING,
    OUTER_TEXT,
    STRING_LIST,
    STRINGS,
    FunctionError,
    Param,
    function,
    strings,
    wrong_kind,
)
from shadowplan.values.convert import convert
from shadowplan.values.language_value import NO_MARKS, Val, list_val, map_val, object_val, tuple_val
from shadowplan.values.types import (
    DYNAMIC,
    STRING,
    Type,
    TypeMismatch,
    list_of,
    map_of,
    object_of,
    tuple_of,
)

MAPPINGS = ("map", "object")
_MAPPING = Param(kinds=MAPPINGS, lifts="outer")
_MISSING = "There is no key {it}, and no default was given."


def _default_for(mapping: Val, default: Val) -> Val:
    if mapping.type.kind == "object":
        return default
    try:
        return convert(default, mapping.type.element)
    except TypeMismatch:
        raise FunctionError("The default must have the type of the map's elements.", 2) from None


def _lookup_type(mapping: Val, key: Val, default: Val | None = None) -> Type:
    fallback = _default_for(mapping, default).type if default else None
    if mapping.type.kind == "map":
        return mapping.type.element
    found = mapping.type.attributes.get(key.raw, fallback) if key.is_known else DYNAMIC
    if found is None:
        raise FunctionError(_MISSING, 1)
    return found


@function(
    "lookup",
    _MAPPING,
    OUTER_TEXT,
    rest=ANYTHING.but(lifts="none"),
    most=3,
    returns=_lookup_type,
    nullable=True,
    constant_time=True,
)
def lookup(mapping: Val, key: str, default: Val | None = None) -> Val:
    found: Val | None = mapping.raw.get(key, default and _default_for(mapping, default))
    if found is None:
        raise FunctionError(_MISSING, 1)
    return found


def _shared_type(vals: tuple[Val, ...]) -> Type | None:
    """Return the type that all values have, or None. One dynamic value makes it dynamic."""
    for position, val in enumerate(vals):
        if val.type.kind == "dynamic":
            return DYNAMIC
        if val.type.kind not in MAPPINGS:
            raise wrong_kind(val, MAPPINGS, position)
    return vals[0].type if vals and all(val.type == vals[0].type for val in vals[1:]) else None


def _merge_type(*vals: Val) -> Type:
    if shared := _shared_type(vals):
        return shared
    attributes: dict[str, Type] = {}
    for val in vals:
        if val.type.kind == "map" and not val.is_known:
            return DYNAMIC
        if val.raw is not None:
            is_map = val.type.kind == "map"
            attributes |= (
                dict.fromkeys(val.raw, val.type.element) if is_map else val.type.attributes
            )
    return object_of(attributes)


@function("merge", rest=Param(null=True, untyped=True, lifts="none"), returns=_merge_type)
def merge(*vals: Val) -> Val:
    shared = _shared_type(vals)
    members: dict[str, Val] = {}
    marks = NO_MARKS
    for position, val in enumerate(vals):
        if type(val.raw) is dict:
            members.update(val.raw)
        elif val.raw is None:
            continue
        elif val.raw != ():
            raise wrong_kind(val, MAPPINGS, position)
        if val.marks:
            marks |= val.marks
    if shared and shared.kind == "map":
        return map_val(members, shared.element).marked(marks)
    return object_val(members).marked(marks)


@function("keys", _MAPPING.but(unknown=True), returns=STRING_LIST)
def keys(mapping: Val) -> Val | None:
    if mapping.type.kind == "object":
        return tuple_val([Val(STRING, name) for name in mapping.type.attributes])
    return strings(mapping.raw) if mapping.is_known else None


def _values_type(mapping: Val) -> Type:
    if mapping.type.kind == "map":
        return list_of(mapping.type.element)
    return tuple_of(list(mapping.type.attributes.values()))


@function("values", _MAPPING, returns=_values_type)
def values(mapping: Val) -> Val:
    if mapping.type.kind == "map":
        return list_val(mapping.members(), mapping.type.element)
    return tuple_val(mapping.members())


def _names(names: Val, count: int) -> list[str]:
    if len(names.raw) != count:
        raise FunctionError(f"There are {len(names.raw)} keys for {count} values.", 0)
    if any(name.is_null for name in names.raw):
        raise FunctionError("A key must not be null.", 0)
    return [name.raw for name in names.raw]


def _zipmap_type(names: Val, given: Val) -> Type:
    items = given.type.items
    if given.type.kind == "list":
        return map_of(given.type.element)
    if not names.is_wholly_known:
        return DYNAMIC
    return object_of(dict(zip(_names(names, len(items)), items, strict=True)))


@function(
    "zipmap",
    STRINGS.but(lifts="outer"),
    Param(kinds=("list", "tuple"), lifts="outer"),
    returns=_zipmap_type,
)
def zipmap(names: Val, given: Val) -> Val | None:
    if not names.is_wholly_known:
        return None
    members = dict(zip(_names(names, len(given.raw)), given.raw, strict=True))
    is_list = given.type.kind == "list"
    zipped = map_val(members, given.type.element) if is_list else object_val(members)
    return zipped.marked(names.deep_marks())


@function("transpose", Param(map_of(STRING_LIST)), returns=map_of(STRING_LIST))
def transpose(mapping: Val) -> Val | None:
    if not mapping.is_wholly_known:
        return None
    holders: dict[str, list[str]] = {}
    for key, names in mapping.raw.items():
        if names.is_null or any(name.is_null for name in names.raw):
            raise FunctionError("No list, and no string in one, may be null.", 0)
        for name in names.raw:
            holders.setdefault(name.raw, []).append(key)
    return map_val({name: strings(found) for name, found in holders.items()}, STRING_LIST)
