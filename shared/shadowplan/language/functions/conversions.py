"""Functions that change a value's type or its marks."""

from shadowplan.language.functions.declare import (
    ANYTHING,
    FunctionError,
    Param,
    first_type,
    function,
)
from shadowplan.language.functions.host import Host
from shadowplan.values.convert import convert, with_article
from shadowplan.values.language_value import EPHEMERAL, UNREFINED, Val, sensitive
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    Type,
    TypeMismatch,
    list_of,
    map_of,
    set_of,
)
from shadowplan.values.unify import convertible

_AS_IT_IS = ANYTHING.but(lifts="none")


def _declare_conversion(wanted: Type) -> None:
    def refusal(val: Val) -> FunctionError:
        what = "{it}" if isinstance(val.raw, str) else with_article(val.type)
        alike = wanted.items and val.type.kind in ("tuple", "object")
        hint = " All elements must have the same type." if alike else ""
        return FunctionError(f"Cannot convert {what} to {with_article(wanted)}.{hint}", 0)

    def returns(val: Val) -> Type:
        if not convertible(val.type, wanted):
            raise refusal(val)
        return wanted

    param = Param(null=True, untyped=True, lifts="none")

    @function(f"to{wanted.kind}", param, returns=returns, nullable=True)
    def to(val: Val) -> Val:
        try:
            return convert(val, wanted)
        except TypeMismatch:
            raise refusal(val) from None


for _wanted in (STRING, NUMBER, BOOL, list_of(DYNAMIC), set_of(DYNAMIC), map_of(DYNAMIC)):
    _declare_conversion(_wanted)


@function("sensitive", _AS_IT_IS, returns=first_type, hosted=True)
def sensitive_(host: Host, val: Val) -> Val:
    host.spend(val.size)
    return sensitive(val)


@function("nonsensitive", _AS_IT_IS, returns=first_type, constant_time=True)
def nonsensitive(val: Val) -> Val:
    return val.with_marks(frozenset(mark for mark in val.marks if mark.kind != "sensitive"))


@function("issensitive", _AS_IT_IS, returns=BOOL, constant_time=True)
def issensitive(val: Val) -> bool | None:
    return val.is_sensitive if val.is_known else None


@function("ephemeralasnull", _AS_IT_IS, returns=first_type, hosted=True)
def ephemeralasnull(host: Host, val: Val) -> Val:
    host.spend(val.size)
    return _without_ephemeral(val)


def _without_ephemeral(val: Val) -> Val:
    raw, marks = val.raw, val.marks - {EPHEMERAL}
    if not val.is_known:
        return Val(val.type, UNREFINED, marks)
    if EPHEMERAL in val.marks:
        return Val(val.type, None, marks)
    if isinstance(raw, dict):
        return Val(
            val.type, {key: _without_ephemeral(member) for key, member in raw.items()}, marks
        )
    return Val(val.type, tuple(map(_without_ephemeral, raw)), marks) if type(raw) is tuple else val
