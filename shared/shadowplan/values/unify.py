"""Which types convert to which, and the one type that several can all become."""

from collections.abc import Sequence

from shadowplan.values.types import (
    COLLECTIONS,
    DYNAMIC,
    STRING,
    Type,
    list_of,
    map_of,
    object_of,
    tuple_of,
)

PRIMITIVES = ("string", "number", "bool")
_RANK = {"string": 0, "list": 0, "map": 0, "set": 2, "dynamic": 3}


def inner_types(type_: Type) -> Sequence[Type]:
    return list(type_.attributes.values()) if type_.kind == "object" else type_.items


def convertible(found: Type, wanted: Type) -> bool:
    """Whether some value of the type `found` converts to the type `wanted`."""
    source, target = found.kind, wanted.kind
    if found is wanted or "dynamic" in (source, target):
        return True
    if source in PRIMITIVES:
        return source == target or (target in PRIMITIVES and "string" in (source, target))
    if target == "object" and source in ("object", "map"):
        return all(_has(found, name, wanted) for name in wanted.attributes)
    if target == "tuple":
        same_length = source == "tuple" and len(found.items) == len(wanted.items)
        return same_length and all(map(convertible, found.items, wanted.items))
    if not fits_collection(source, target):
        return False
    element = element_for(found, wanted)
    return element is not None and all(
        convertible(member, element) for member in inner_types(found)
    )


def fits_collection(source: str, target: str) -> bool:
    """Whether a value of the kind `source` can become a collection of the kind `target`."""
    if target == "map":
        return source in ("map", "object")
    return target in ("list", "set") and source in ("list", "set", "tuple")


def _has(found: Type, name: str, wanted: Type) -> bool:
    """Whether `found` can supply the attribute of this name that `wanted` asks for."""
    member = found.child(name)
    if member is None or (found.kind == "map" and name in wanted.optional):
        return name in wanted.optional
    return convertible(member, wanted.attributes[name])


def element_for(found: Type, wanted: Type) -> Type | None:
    """Return the element type of the collection `wanted`, with `any` settled from `found`."""
    members = inner_types(found)
    if wanted.element.kind != "dynamic" or not members:
        return wanted.element
    common = unify(members)
    if common is not None and common.kind == "dynamic" and found.kind == "tuple":
        return common if all(member.kind == "dynamic" for member in members) else None
    return common


def unify(types: Sequence[Type]) -> Type | None:
    """Return the one type that all of these can become, or None if there is none.

    A structure beside a dynamic type unifies to dynamic.
    """
    if not types:
        return None
    first = types[0]
    if all(type_ is first or type_ == first for type_ in types):
        return first
    kinds = {type_.kind for type_ in types}
    concrete = kinds - {"dynamic"}
    if concrete.issubset(PRIMITIVES):
        if "string" in concrete:
            return STRING
        if len(concrete) == 1:
            return next(type_ for type_ in types if type_.kind != "dynamic")
    elif len(concrete) == 1:
        return DYNAMIC if "dynamic" in kinds else _same_kind(types)
    if {"object", "tuple"} <= kinds:
        return None
    for loose, strict in (("object", "map"), ("tuple", "list")):
        if concrete == {loose, strict}:
            folded = _as_collection([type_ for type_ in types if type_.kind == loose])
            found = folded and unify([folded if type_.kind == loose else type_ for type_ in types])
            if found and found.kind == strict:
                return found
    candidates = sorted(_distinct(types), key=_preference)
    return next((candidate for candidate in candidates if _all_become(candidates, candidate)), None)


def _distinct(types: Sequence[Type]) -> list[Type]:
    # Most repeats are the same object, and dropping those first saves writing each one out.
    by_identity = {id(type_): type_ for type_ in types}
    return list({repr(type_): type_ for type_ in by_identity.values()}.values())


def _preference(type_: Type) -> tuple[int, ...]:
    inner = _preference(type_.element) if type_.kind in COLLECTIONS else ()
    return (_RANK.get(type_.kind, 1), *inner)


def _all_become(types: Sequence[Type], wanted: Type) -> bool:
    return all(convertible(type_, wanted) for type_ in types)


def _same_kind(types: Sequence[Type]) -> Type | None:
    """Unify types that are all of one kind."""
    first = types[0]
    if first.kind in COLLECTIONS:
        element = unify([type_.element for type_ in types])
        found = element and Type(first.kind, (element,))
        return found if found and _all_become(types, found) else None
    shapes = {(len(type_.items), *type_.attributes) for type_ in types}
    if len(shapes) > 1:
        return _as_collection(types)
    members = []
    for column in zip(*map(inner_types, types), strict=True):
        if (member := unify(column)) is None:
            return None
        members.append(member)
    if first.kind == "tuple":
        found = tuple_of(members)
    else:
        found = object_of(dict(zip(first.attributes, members, strict=True)))
    return found if _all_become(types, found) else _as_collection(types)


def _as_collection(types: Sequence[Type]) -> Type | None:
    """Unify objects as one map type, or tuples as one list type."""
    element = unify([member for type_ in types for member in inner_types(type_)])
    found = element and (map_of if types[0].kind == "object" else list_of)(element)
    return found if found and _all_become(types, found) else None


def conforms(found: Type, wanted: Type) -> bool:
    """Whether two types are the same, apart from the places where `wanted` is dynamic."""
    if wanted.kind == "dynamic" or found is wanted:
        return True
    if (found.kind, len(found.items)) != (wanted.kind, len(wanted.items)):
        return False
    same_names = found.attributes.keys() == wanted.attributes.keys()
    return same_names and all(map(conforms, inner_types(found), inner_types(wanted)))
