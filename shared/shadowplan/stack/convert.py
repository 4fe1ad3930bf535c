"""Terraform's type conversions, from loose values to typed ones.

Weak spot: where Terraform must find one type for unlike elements, as in `list(any)`, this
covers scalars, lists and mappings of them, and refuses the rest.
"""

from collections.abc import Iterable
from decimal import Decimal

from shadowplan.stack.loose import (
    PRIMITIVES,
    SEQUENCES,
    Loose,
    describe,
    is_unknown,
    reveal,
    scalar_text,
    unfold,
)
from shadowplan.stack.problems import Fault
from shadowplan.stack.scalars import Plain, guess, read_bool, read_number
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    Path,
    Step,
    Type,
    list_of,
    map_of,
    object_of,
    tuple_of,
)
from shadowplan.values.value import UNKNOWN, Dynamic, Typed, Value, ValueSet, is_known, number

_SCALAR_TYPES = {str: STRING, bool: BOOL, int: NUMBER, Decimal: NUMBER, type(None): DYNAMIC}


def to_typed(value: Loose, wanted: Type = DYNAMIC, *, guessing: bool = True) -> Typed:
    """Convert, with each dynamic part of `wanted` replaced by the type found there."""
    marks: list[Path] = []
    found = _resolve(value, wanted, guessing)
    return Typed(found, convert(value, found, (), marks), frozenset(marks))


def convert(value: Loose, wanted: Type, path: Path, marks: list[Path]) -> Value:
    """Appends the result's sensitive paths, which start with `path`, to `marks`."""
    value, marked = reveal(value)
    if not marked:
        return _convert(value, wanted, path, marks)
    marks.append(path)
    try:
        return _convert(value, wanted, path, [])
    except Fault as fault:
        # The keys of a sensitive value are sensitive too.
        raise Fault(fault.reason) from None


def _convert(value: Loose, wanted: Type, path: Path, marks: list[Path]) -> Value:
    kind = wanted.kind
    if isinstance(value, Typed):
        if value.type == wanted:
            marks += [path + below for below in value.sensitive]
            return value.value
        if kind != "dynamic" and _stays_unknown(value, wanted):
            marks += [path] if value.sensitive else []
            return UNKNOWN
    if kind == "dynamic":
        found = _resolve(value, DYNAMIC, True)
        inner = None if value is None else _convert(value, found, path, marks)
        return inner if found.kind == "dynamic" else Dynamic(found, inner)
    value = unfold(value)
    if value is None:
        return None
    if kind in PRIMITIVES:
        return _primitive(value, kind)
    if not isinstance(value, list if kind in SEQUENCES else dict):
        raise Fault(f"{_a(wanted)} is required, not {describe(value)}.")
    if kind == "object":
        return _object(value, wanted, path, marks)
    if kind == "tuple":
        if len(value) != len(wanted.items):
            raise Fault(f"A list of exactly {len(wanted.items)} elements is required.")
        pairs = enumerate(zip(value, wanted.items, strict=True))
        return [_child(one, item, path, index, marks) for index, (one, item) in pairs]
    return _collection(value, wanted, path, marks)


def _a(type_: Type) -> str:
    return f"{'An' if type_.kind == 'object' else 'A'} {type_}"


def _stays_unknown(value: Typed, wanted: Type) -> bool:
    found = value.type
    if not is_unknown(value):
        # Unknown elements of a set may turn out equal, so its length is not known either.
        unsettled = found.kind == "set" and len(value.value or ()) > 1 and not is_known(value.value)
        return unsettled and wanted.kind == "list"
    if not _may_become(found, wanted):
        raise Fault(f"{_a(wanted)} is required, not {_a(found).lower()}.")
    return True


def _may_become(found: Type, wanted: Type) -> bool:
    kinds = {found.kind, wanted.kind}
    if "dynamic" in kinds:
        return True
    if kinds <= {"list", "set"} or kinds == {"map"}:
        return _may_become(found.element, wanted.element)
    families = (PRIMITIVES, SEQUENCES, ("map", "object"))
    return kinds != {"number", "bool"} and any(kinds.issubset(family) for family in families)


def _primitive(value: Loose, kind: str) -> Value:
    if kind == "string":
        return scalar_text(value)
    if isinstance(value, str):
        return read_number(value) if kind == "number" else read_bool(value)
    if isinstance(value, dict | list) or isinstance(value, bool) != (kind == "bool"):
        raise Fault(f"A {kind} is required, not {describe(value)}.")
    return number(value)


def _child(value: Loose, wanted: Type, path: Path, step: Step, marks: list[Path]) -> Value:
    try:
        return convert(value, wanted, (*path, step), marks)
    except Fault as fault:
        raise fault.under(step) from None


def _object(value: Loose, wanted: Type, path: Path, marks: list[Path]) -> Value:
    missing = [one for one in wanted.attributes if one not in value and one not in wanted.optional]
    if missing:
        raise Fault(f"These attributes are required, if only as null: {', '.join(missing)}.")
    return {
        name: _child(value.get(name), member, path, name, marks)
        for name, member in wanted.attributes.items()
    }


def _collection(value: Loose, wanted: Type, path: Path, marks: list[Path]) -> Value:
    element = wanted.element
    members = value if isinstance(value, dict) else dict(enumerate(value))
    if element.has_dynamic:
        common = _unify([_resolve(one, element, True) for one in members.values()] or [element])
        if not common.has_dynamic:
            members = {step: to_typed(one, common) for step, one in members.items()}
    inner = [] if wanted.kind == "set" else marks
    converted = {step: _child(one, element, path, step, inner) for step, one in members.items()}
    if wanted.kind != "set":
        return converted if wanted.kind == "map" else list(converted.values())
    marks += [path] if inner else []
    return ValueSet(converted.values())


def _resolve(value: Loose, wanted: Type, guessing: bool) -> Type:
    if not wanted.has_dynamic:
        return wanted
    value, _ = reveal(value)
    if isinstance(value, Typed):
        if wanted.kind == "dynamic":
            wanted = value.type
        if not wanted.has_dynamic or is_unknown(value):
            return wanted
        value = unfold(value)
    if isinstance(value, dict):
        return _resolve_mapping(value, wanted, guessing)
    if isinstance(value, list):
        return _resolve_sequence(value, wanted, guessing)
    if wanted.kind != "dynamic":
        return wanted
    if isinstance(value, Plain):
        return _SCALAR_TYPES[type(guess(value))] if guessing else STRING
    return _SCALAR_TYPES[type(value)]


def _resolve_mapping(value: dict[str, Loose], wanted: Type, guessing: bool) -> Type:
    if wanted.kind == "map":
        return map_of(_common(value.values(), wanted.element, guessing))
    if wanted.kind not in ("object", "dynamic"):
        return wanted
    members = wanted.attributes if wanted.kind == "object" else dict.fromkeys(value, DYNAMIC)
    found = {name: _resolve(value.get(name), one, guessing) for name, one in members.items()}
    return object_of(found, wanted.optional)


def _resolve_sequence(value: list[Loose], wanted: Type, guessing: bool) -> Type:
    if wanted.kind in ("list", "set"):
        return Type(wanted.kind, (_common(value, wanted.element, guessing),))
    items = [DYNAMIC] * len(value) if wanted.kind == "dynamic" else wanted.items
    if wanted.kind not in ("tuple", "dynamic") or len(items) != len(value):
        return wanted
    return tuple_of([_resolve(*pair, guessing) for pair in zip(value, items, strict=True)])


def _common(values: Iterable[Loose], element: Type, guessing: bool) -> Type:
    return _unify([_resolve(one, element, guessing) for one in values] or [element])


def _unify(types: list[Type]) -> Type:
    types = [one for one in types if one.kind != "dynamic"] or [DYNAMIC]
    first = types[0]
    if all(one == first for one in types):
        return first
    kinds = {one.kind for one in types}
    if kinds.issubset(PRIMITIVES) and "string" in kinds:
        return STRING
    if kinds == {"object"} and all(
        one.attributes.keys() == first.attributes.keys() for one in types
    ):
        members = {name: _unify([t.attributes[name] for t in types]) for name in first.attributes}
        return object_of(members, first.optional)
    if kinds == {"tuple"} and all(len(one.items) == len(first.items) for one in types):
        return tuple_of([_unify(list(at)) for at in zip(*(t.items for t in types), strict=True)])
    inner = [member for one in types for member in (*one.items, *one.attributes.values())]
    if kinds <= {"object", "map"}:
        return map_of(_unify(inner))
    if kinds.issubset(SEQUENCES):
        return Type("set", (_unify(inner),)) if kinds == {"set"} else list_of(_unify(inner))
    raise Fault("All elements must have the same type.")
