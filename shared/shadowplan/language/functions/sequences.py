"""Lists and tuples."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from shadowplan.language.functions.declare import (
    ANY,
    ANYTHING,
    INT,
    LIST,
    STRING_LIST,
    STRINGS,
    FunctionError,
    Param,
    first_type,
    function,
    whole,
    wrong_kind,
)
from shadowplan.language.functions.host import Host
from shadowplan.language.functions.text.strings import length_of
from shadowplan.values.convert import convert, unify
from shadowplan.values.equality import compare
from shadowplan.values.language_value import (
    NOT_NULL,
    LanguageUnknown,
    Marks,
    Val,
    count,
    identity,
    length_range,
    list_val,
    null,
    tuple_val,
    unknown,
)
from shadowplan.values.types import (
    BOOL,
    COLLECTIONS,
    DYNAMIC,
    NUMBER,
    SEQUENCES,
    STRING,
    Type,
    list_of,
    tuple_of,
)

ORDERED = ("list", "tuple")
_ORDERED = Param(kinds=ORDERED, lifts="outer")
_SIZED = ("string", *COLLECTIONS, "tuple", "object", "dynamic")


def has_known_length(val: Val) -> bool:
    least, most = length_range(val)
    return val.is_known and least == most


def _like(val: Val, items: Iterable[Val]) -> Val:
    """Make a tuple of these items if `val` is a tuple, and otherwise a list."""
    return tuple_val(items) if val.type.kind == "tuple" else list_val(items, val.type.element)


@function(
    "length",
    Param(unknown=True, untyped=True, lifts="outer"),
    returns=NUMBER,
    hosted=True,
    constant_time=True,
)
def length(host: Host, val: Val) -> Val | None:
    raw, kind = val.raw, val.type.kind
    if kind not in _SIZED:
        raise wrong_kind(val, _SIZED[:-1], 0)
    if kind == "dynamic":
        return None
    if kind == "string":
        host.spend(val.size)
        if type(raw) is LanguageUnknown:
            return unknown(NUMBER, LanguageUnknown(True, low=length_of(raw.prefix)))
        return count(length_of(raw))
    least, most = length_range(val)
    if least == most:
        return count(least)
    return unknown(
        NUMBER, LanguageUnknown(True, low=least, high=2**63 - 1 if most is None else most)
    )


def _element_type(val: Val, index: Val) -> Type:
    if val.type.kind == "list":
        return val.type.element
    if not index.is_known:
        return DYNAMIC
    return val.type.items[_wrapped(whole(index), len(val.type.items))]


def _wrapped(index: int, size: int) -> int:
    if not size:
        raise FunctionError("An empty list has no element.", 0)
    return index % size


@function("element", _ORDERED, INT, returns=_element_type, nullable=True, constant_time=True)
def element(val: Val, index: int) -> Val:
    found: Val = val.raw[_wrapped(index, len(val.raw))]
    return found


def _common_list(vals: tuple[Val, ...]) -> Type | None:
    types = [val.type for val in vals]
    return unify(types) if all(type_.kind == "list" for type_ in types) else None


def _concat_type(*vals: Val) -> Type:
    if common := _common_list(vals):
        return common
    items: list[Type] = []
    for position, val in enumerate(vals):
        if val.type.kind not in ORDERED:
            raise wrong_kind(val, ORDERED, position)
        if val.type.kind == "list" and not val.is_known:
            return DYNAMIC
        items += val.type.items * (len(val.raw) if val.type.kind == "list" else 1)
    return tuple_of(items)


@function("concat", rest=Param(lifts="outer"), least=1, returns=_concat_type)
def concat(*vals: Val) -> Val:
    if common := _common_list(vals):
        lists = [convert(val, common) for val in vals]
        filled = [val.type for val in lists if val.raw] or [common]
        if any(type_ != filled[0] for type_ in filled):
            raise FunctionError("All elements must have the same type.")
        return Val(filled[0], tuple(chain.from_iterable([val.raw for val in lists])))
    for position, val in enumerate(vals):
        if val.type.kind not in ORDERED:
            raise wrong_kind(val, ORDERED, position)
    return tuple_val(chain.from_iterable([val.raw for val in vals]))


def _coalesce_type(*vals: Val) -> Type:
    common = unify([val.type for val in vals])
    if common is None:
        raise FunctionError("All arguments must have the same type.")
    return common


@function("coalesce", rest=ANYTHING, least=1, returns=_coalesce_type)
def coalesce(*vals: Val) -> Val | None:
    common = _coalesce_type(*vals)
    for given in vals:
        val = convert(given, common)
        if not val.is_known:
            return None
        if val.raw is not None and (common.kind != "string" or val.raw):
            return val
    raise FunctionError("Every argument is null or an empty string.")


@function("coalescelist", rest=ANYTHING, least=1, returns=DYNAMIC)
def coalescelist(*vals: Val) -> Val | None:
    for position, val in enumerate(vals):
        if not val.is_known:
            break
        if val.type.kind not in ORDERED:
            raise wrong_kind(val, ORDERED, position)
    for val in vals:
        if not val.is_known:
            return None
        if val.raw:
            return val
    raise FunctionError("Every argument is null or empty.")


@function("compact", STRINGS, returns=STRING_LIST)
def compact(val: Val) -> Val | None:
    if not val.is_wholly_known:
        return None
    return Val(STRING_LIST, tuple([item for item in val.raw if item.raw]))


@function("contains", ANY, ANY, returns=BOOL)
def contains(val: Val, wanted: Val) -> bool | None:
    if val.type.kind not in SEQUENCES:
        raise wrong_kind(val, SEQUENCES, 0)
    answer: bool | None = False
    for item in val.raw:
        if same := compare(wanted, item):
            return True
        if same is None:
            answer = None
    return answer


@function("index", ANY, ANY, returns=NUMBER)
def index(val: Val, wanted: Val) -> Val | None:
    if val.type.kind not in ORDERED:
        raise wrong_kind(val, ORDERED, 0)
    for position, item in enumerate(val.raw):
        if (same := compare(item, wanted)) is not False:
            return count(position) if same else None
    raise FunctionError("The list does not hold this value.", 1)


@function("distinct", LIST, returns=first_type)
def distinct(val: Val) -> Val | None:
    if not val.is_wholly_known:
        return None
    firsts: dict[Any, Val] = {}
    for item in val.raw:
        firsts.setdefault(identity(item), item)
    return Val(val.type, tuple(firsts.values()))


@function(
    "chunklist",
    LIST.but(lifts="outer"),
    INT.but(lifts="outer"),
    returns=lambda val, _: list_of(val.type),
)
def chunklist(val: Val, size: int) -> Val:
    if size < 0:
        raise FunctionError("The size must not be negative.", 1)
    step = size or len(val.raw) or 1
    starts = range(0, len(val.raw), step)
    return list_val([Val(val.type, val.raw[start : start + step]) for start in starts], val.type)


@function("flatten", Param(lifts="outer"), returns=DYNAMIC, hosted=True)
def flatten(host: Host, val: Val) -> Val:
    if val.type.kind not in SEQUENCES and (val.is_wholly_known or not val.members()):
        raise wrong_kind(val, SEQUENCES, 0)
    leaves: list[Val] = []
    marks: set[Marks] = set()

    def gather(sequence: Val) -> bool:
        marks.add(sequence.marks)
        if not has_known_length(sequence):
            return False
        host.spend(len(sequence.raw))
        known = True
        for item in sequence.members():
            if item.raw is not None and item.type.kind in SEQUENCES:
                known &= gather(item)
            else:
                known &= item.is_known or item.type.kind != "dynamic"
                leaves.append(item)
        return known

    flat = tuple_val(leaves) if gather(val) else unknown()
    return flat.marked(frozenset().union(*marks))


def _reverse_type(val: Val) -> Type:
    return tuple_of(val.type.items[::-1]) if val.type.kind == "tuple" else list_of(val.type.element)


@function("reverse", Param(kinds=SEQUENCES, lifts="outer"), returns=_reverse_type)
def reverse(val: Val) -> Val:
    return _like(val, val.raw[::-1])


def _check_slice(size: int | None, start: int | None, end: int | None) -> None:
    for argument, edge in ((1, start), (2, end)):
        if edge is not None and (edge < 0 or (size is not None and edge > size)):
            raise FunctionError("An index must be between 0 and the length of the list.", argument)
    if start is not None and end is not None and start > end:
        raise FunctionError("The start must not be after the end.", 1)


def _slice_type(val: Val, *edges: Val) -> Type:
    start, end = (whole(edge) if edge.is_known else None for edge in edges)
    least, most = length_range(val)
    _check_slice(least if least == most else None, start, end)
    if val.type.kind == "list":
        return val.type
    return DYNAMIC if start is None or end is None else tuple_of(val.type.items[start:end])


@function("slice", _ORDERED, INT, INT, returns=_slice_type)
def slice_(val: Val, start: int, end: int) -> Val:
    _check_slice(len(val.raw), start, end)
    return _like(val, val.raw[start:end])


@function("sort", STRINGS.but(unknown=True), returns=STRING_LIST)
def sort(val: Val) -> Val:
    if not val.is_wholly_known:
        least, most = length_range(val)
        return unknown(STRING_LIST, LanguageUnknown(True, min_length=least, max_length=most))
    if any(item.raw is None for item in val.raw):
        raise FunctionError("A list that holds null cannot be sorted.", 0)
    return list_val(sorted(val.raw, key=lambda item: item.raw), STRING)


_AT_MOST_ONE = "There must be no more than one element."


def _one_type(val: Val) -> Type:
    if len(val.type.items) > 1:
        raise FunctionError(_AT_MOST_ONE, 0)
    return val.type.element if val.type.items else DYNAMIC


@function("one", Param(kinds=SEQUENCES), returns=_one_type, nullable=True)
def one(val: Val) -> Val | None:
    if not has_known_length(val):
        return None
    if len(val.raw) > 1:
        raise FunctionError(_AT_MOST_ONE, 0)
    return val.raw[0] if val.raw else null(_one_type(val))


@function("alltrue", Param(list_of(BOOL)), returns=BOOL)
def alltrue(val: Val) -> bool | None:
    for item in val.raw:
        if item.raw is not True:
            return False if item.is_known else None
    return True


@function("anytrue", Param(list_of(BOOL)), returns=BOOL)
def anytrue(val: Val) -> bool | None:
    return any(item.raw is True for item in val.raw) or (False if val.is_wholly_known else None)


def _key_type(keys: Val, searched: Val) -> Type:
    common = unify([keys.type, searched.type])
    if common is None:
        raise FunctionError("The keys and the search set must have the same type.", 2)
    return common


def _matchkeys_type(values: Val, keys: Val, searched: Val) -> Type:
    _key_type(keys, searched)
    return values.type


@function("matchkeys", LIST, LIST, LIST, returns=_matchkeys_type)
def matchkeys(values: Val, keys: Val, searched: Val) -> Val:
    common = _key_type(keys, searched)
    if len(values.raw) != len(keys.raw):
        raise FunctionError("There must be as many keys as values.", 1)
    keys, searched = convert(keys, common), convert(searched, common)
    if searched.raw and not (values.is_wholly_known and keys.is_wholly_known):
        return unknown(values.type, NOT_NULL)
    # OpenTofu answers an empty list here, which the apply then contradicts.
    if keys.raw and not searched.is_wholly_known:
        return unknown(values.type, NOT_NULL)
    wanted = set(map(identity, searched.raw))
    pairs = zip(values.raw, keys.raw, strict=True)
    return Val(values.type, tuple([value for value, key in pairs if identity(key) in wanted]))
