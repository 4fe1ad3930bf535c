from itertools import chain, product
from math import prod

from shadowplan.language.functions.declare import FunctionError, Param, function
from shadowplan.language.functions.host import Host
from shadowplan.language.functions.sequences import has_known_length
from shadowplan.values.convert import convert, unify
from shadowplan.values.language_value import (
    LanguageUnknown,
    Val,
    identity,
    length_range,
    list_val,
    set_val,
    unknown,
)
from shadowplan.values.types import DYNAMIC, SEQUENCES, Type, list_of, set_of, tuple_of

_SET = Param(set_of(DYNAMIC))


def _common_type(*sets: Val) -> Type:
    elements = [val.type.element for val in sets if val.raw or val.type.element != DYNAMIC]
    element = unify(elements) if elements else DYNAMIC
    if element is None:
        raise FunctionError("The sets must have elements of the same type.")
    return set_of(element)


def _alike(*sets: Val) -> tuple[list[Val], Type]:
    """Convert sets to one element type, and return them with that type."""
    common = _common_type(*sets)
    converted = [convert(val, common) for val in sets]
    if any(val.type != converted[0].type for val in converted):
        raise FunctionError("The sets must have elements of the same type.")
    return converted, converted[0].type.element


@function("setunion", _SET, rest=_SET, returns=_common_type)
def setunion(*given: Val) -> Val:
    sets, element = _alike(*given)
    return set_val(chain.from_iterable(val.raw for val in sets), element)


@function("setintersection", _SET, rest=_SET, returns=_common_type)
def setintersection(*given: Val) -> Val | None:
    if not all(val.is_wholly_known for val in given):
        return None
    sets, element = _alike(*given)
    shared = set.intersection(*(set(map(identity, val.raw)) for val in sets))
    return set_val([item for item in sets[0].raw if identity(item) in shared], element)


@function("setsubtract", _SET, _SET, returns=_common_type)
def setsubtract(*given: Val) -> Val | None:
    if not all(val.is_wholly_known for val in given):
        return None
    (kept, taken), element = _alike(*given)
    gone = set(map(identity, taken.raw))
    return set_val([item for item in kept.raw if identity(item) not in gone], element)


def _product_type(*factors: Val) -> Type:
    elements = []
    for position, factor in enumerate(factors):
        element = unify(factor.type.items or [DYNAMIC])
        if element is None:
            raise FunctionError("All elements must have the same type.", position)
        elements.append(element)
    is_set = any(factor.type.kind == "set" for factor in factors)
    return (set_of if is_set else list_of)(tuple_of(elements))


def _unknown_product(type_: Type, factors: tuple[Val, ...]) -> Val:
    ranges = [length_range(factor) for factor in factors]
    bounds = [most for _, most in ranges if most is not None and most <= 1024]
    if len(bounds) < len(factors) or prod(bounds) > 2048:
        return unknown(type_, LanguageUnknown(True))
    least = min(1, *(least for least, _ in ranges))
    return unknown(type_, LanguageUnknown(True, min_length=least, max_length=prod(bounds)))


@function(
    "setproduct",
    rest=Param(kinds=SEQUENCES, unknown=True, lifts="outer"),
    least=2,
    returns=_product_type,
    hosted=True,
)
def setproduct(host: Host, *factors: Val) -> Val:
    type_ = _product_type(*factors)
    if not all(map(has_known_length, factors)):
        return _unknown_product(type_, factors)
    rows = prod(len(factor.raw) for factor in factors)
    if not rows:
        return Val(type_, ())
    host.spend(rows + sum(rows // len(factor.raw) * factor.size for factor in factors))
    columns = [
        convert(factor, list_of(element))
        for factor, element in zip(factors, type_.element.items, strict=True)
    ]
    row = tuple_of([column.type.element for column in columns])
    items = [Val(row, combination) for combination in product(*(column.raw for column in columns))]
    return (set_val if type_.kind == "set" else list_val)(items, row)
