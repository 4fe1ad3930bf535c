"""Type conversion. Marks stay where they are, except that a set takes over its elements' marks."""

from collections.abc import Sequence

from shadowplan.values import numbers, scalars
from shadowplan.values.language_value import (
    LanguageUnknown,
    Scalar,
    Val,
    boolean,
    computed,
    length_range,
    list_val,
    map_val,
    number_text,
    object_val,
    set_val,
    tuple_val,
    unknown,
)
from shadowplan.values.types import (
    COLLECTIONS,
    DYNAMIC,
    STRING,
    Step,
    Type,
    TypeMismatch,
    object_of,
    tuple_of,
)
from shadowplan.values.unify import (
    PRIMITIVES,
    convertible,
    element_for,
    fits_collection,
    inner_types,
)
from shadowplan.values.unify import unify as unify

_BOOLS = {"true": True, "false": False, "1": True, "0": False}
_UNLIKE = "all elements must have the same type"


def convert(val: Val, wanted: Type) -> Val:
    """Convert a value to a type, or raise `TypeMismatch`.

    Each dynamic part of `wanted` becomes the type that the value has there.
    """
    found = val.type
    if wanted.kind == "dynamic":
        return val
    if (found is wanted or found == wanted) and not val.has_scalars:
        return val
    if not val.marks:
        return _convert(val, wanted)
    try:
        return _convert(val, wanted).marked(val.marks)
    except TypeMismatch as mismatch:
        # The keys of a sensitive value are sensitive too.
        raise TypeMismatch(mismatch.reason) from None


def _convert(val: Val, wanted: Type) -> Val:
    raw, source, target = val.raw, val.type.kind, wanted.kind
    if raw is None or type(raw) is LanguageUnknown:
        if not convertible(val.type, wanted):
            raise _mismatch(val.type, wanted)
        settled = _settled(val.type, wanted)
        return Val(settled, None) if raw is None else _unknown(val, settled)
    if source in PRIMITIVES and target in PRIMITIVES:
        return _primitive(val, wanted)
    if target == "object" and source in ("object", "map"):
        return _object(val, wanted)
    if target == source == "tuple":
        if len(raw) != len(wanted.items):
            raise TypeMismatch(f"a tuple of exactly {len(wanted.items)} elements is required")
        return tuple_val(map(_member, raw, wanted.items, range(len(raw))))
    if fits_collection(source, target):
        return _collection(val, wanted)
    raise _mismatch(val.type, wanted)


def with_article(type_: Type) -> str:
    """Name a type for a message, as in "a list of string" or "an object"."""
    name = str(type_).replace("dynamic", "any type")
    if type_.kind == "dynamic":
        return name
    return f"an {name}" if type_.kind == "object" else f"a {name}"


def _mismatch(found: Type, wanted: Type) -> TypeMismatch:
    if found.kind == wanted.kind == "object":
        for name, member in wanted.attributes.items():
            if name not in found.attributes and name not in wanted.optional:
                return TypeMismatch(f'the attribute "{name}" is required')
            if not convertible(found.attributes.get(name, DYNAMIC), member):
                return _mismatch(found.attributes[name], member).under(name)
    return TypeMismatch(f"{with_article(wanted)} is required, not {with_article(found)}")


def _primitive(val: Val, wanted: Type) -> Val:
    raw, target = val.raw, wanted.kind
    if target == "string":
        if isinstance(val, Scalar):
            return Val(STRING, val.text)
        if isinstance(raw, bool):
            return Val(STRING, "true" if raw else "false")
        return Val(STRING, number_text(val))
    if val.type.kind == target:
        return Val(wanted, raw)
    if val.type.kind != "string":
        raise _mismatch(val.type, wanted)
    unquoted = isinstance(val, Scalar)
    if target == "number":
        read = scalars.read_number(raw) if unquoted else numbers.parse(raw)
        return computed(read, negative=raw.startswith("-"))
    truth = scalars.BOOLS.get(raw.lower()) if unquoted else _BOOLS.get(raw)
    if truth is None:
        raise TypeMismatch("a bool is required: write true or false")
    return boolean(truth)


def _member(val: Val, wanted: Type, step: Step) -> Val:
    try:
        return convert(val, wanted)
    except TypeMismatch as mismatch:
        raise mismatch.under(step) from None


def _object(val: Val, wanted: Type) -> Val:
    given = val.raw
    missing = [
        name for name in wanted.attributes if name not in given and name not in wanted.optional
    ]
    if len(missing) == 1:
        raise TypeMismatch(f'the attribute "{missing[0]}" is required')
    if missing:
        names = ", ".join(f'"{name}"' for name in missing)
        raise TypeMismatch(f"the attributes {names} are required")
    members = {}
    for name, member_type in wanted.attributes.items():
        if name in given:
            members[name] = _member(given[name], member_type, name)
        else:
            members[name] = Val(required(member_type), None)
    return object_val(members)


def _collection(val: Val, wanted: Type) -> Val:
    raw, found = val.raw, val.type
    element = element_for(found, wanted)
    if element is None:
        raise TypeMismatch(_UNLIKE)
    if found.kind in COLLECTIONS:
        # A list cannot be made of a set whose unknown elements may still merge.
        unsettled = (found.kind, wanted.kind) == ("set", "list") and len(set(length_range(val))) > 1
        if (unsettled or not raw) and not convertible(found, wanted):
            raise _mismatch(found, wanted)
        if unsettled:
            return unknown(_settled(found, wanted))
    steps: Sequence[Step] = list(raw) if wanted.kind == "map" else range(len(raw))
    items = [_member(raw[step], element, step) for step in steps]
    if wanted.kind == "set" or (wanted.kind == "list" and found.kind != "tuple"):
        items = [item.unmarked() if item.is_null else item for item in items]  # As in OpenTofu.
    if not items:
        element = required(element)
    elif element.has_dynamic:
        items, element = _alike(items, steps)
    else:
        element = items[0].type
    if wanted.kind == "map":
        return map_val(dict(zip(raw, items, strict=True)), element)
    return (list_val if wanted.kind == "list" else set_val)(items, element)


def _alike(items: list[Val], steps: Sequence[Step]) -> tuple[list[Val], Type]:
    """Convert a collection's items to one type, and return them with that type."""
    common = unify([item.type for item in items])
    if common is None:
        raise TypeMismatch(_UNLIKE)
    items = [_member(item, common, step) for item, step in zip(items, steps, strict=True)]
    element = next((item.type for item in items if item.type.kind != "dynamic"), DYNAMIC)
    if any(item.type.kind != "dynamic" and item.type != element for item in items):
        raise TypeMismatch(_UNLIKE)
    typed = [Val(element, item.raw, item.marks) if item.type == DYNAMIC else item for item in items]
    return typed, element


def _unknown(val: Val, wanted: Type) -> Val:
    if val.type.kind == "dynamic":
        return unknown(wanted)
    if wanted.kind not in COLLECTIONS:
        return unknown(wanted, LanguageUnknown(val.raw.not_null))
    least, most = length_range(val)
    least = min(least, 1) if wanted.kind == "set" else least
    return unknown(wanted, LanguageUnknown(val.raw.not_null, min_length=least, max_length=most))


def required(type_: Type) -> Type:
    """Return the type with no optional attributes, as the type of a value must be."""
    if type_.kind == "object":
        return Type(
            "object", (), {name: required(member) for name, member in type_.attributes.items()}
        )
    return Type(type_.kind, tuple(map(required, type_.items))) if type_.items else type_


def _settled(found: Type, wanted: Type) -> Type:
    """Return `wanted`, with the types that were found in place of its dynamic parts."""
    if wanted.kind == "dynamic":
        return found
    if found.kind == "dynamic" or not wanted.has_dynamic:
        return required(wanted)
    if wanted.kind == "object":
        members = wanted.attributes.items()
        return object_of(
            {key: _settled(found.child(key) or DYNAMIC, member) for key, member in members}
        )
    if wanted.kind == "tuple":
        return tuple_of(
            [
                _settled(found.child(index) or DYNAMIC, item)
                for index, item in enumerate(wanted.items)
            ]
        )
    return Type(wanted.kind, (_settled(unify(inner_types(found)) or DYNAMIC, wanted.element),))
