"""The order of a set's elements, which shows in `tolist`, `for` and `dynamic`.

Strings, numbers and bools have their natural order. Anything else is ordered by a text that spells
it out, so objects with n = 100, 10 and 9 come in that order. Unknowns come next, and null last.
"""

from collections.abc import Sequence
from decimal import Context, Decimal
from typing import TYPE_CHECKING, Any

from shadowplan.values.numbers import Num, to_text
from shadowplan.values.types import Type

if TYPE_CHECKING:
    from shadowplan.values.language_value import Val

_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
_TEN_DIGITS = Context(prec=10)


def in_set_order(items: Sequence["Val"], element: Type) -> tuple["Val", ...]:
    """Sort a set's elements and drop duplicates. Elements that hold an unknown never merge."""
    if len(items) < 2:
        return tuple(items)
    primitive = element.kind in ("string", "number", "bool")
    distinct: dict[Any, Val] = {}
    for item in items:
        distinct.setdefault(identity(item) if item.is_wholly_known else object(), item)

    def place(item: "Val") -> tuple[int, Any]:
        if item.raw is None:
            return 2, 0
        if not item.is_known:
            return 1, 0
        return 0, item.raw if primitive else _spelled(item)

    return tuple(sorted(distinct.values(), key=place))


def identity(val: "Val") -> Any:
    """Return a hashable key that is the same for equal, wholly known values of one type."""
    raw = val.raw
    if type(raw) is tuple:
        return tuple([identity(item) for item in raw])
    if type(raw) is dict:
        return tuple([(key, identity(item)) for key, item in raw.items()])
    inexact = val.type.kind == "number" and raw is not None and type(raw) is not int
    return to_text(raw, val.bits) if inexact else raw


def _spelled(val: "Val") -> str:
    """Spell a value out as the text by which it is sorted."""
    raw, kind = val.raw, val.type.kind
    if raw is None or not val.is_known:
        return "~" if raw is None else "?"
    if kind == "string":
        return quoted(raw)
    if kind == "bool":
        return "T" if raw else "F"
    if kind == "number":
        return _ten_digits(raw)
    if kind == "map":
        return (
            "{" + "".join([f"{quoted(key)}:{_spelled(item)};" for key, item in raw.items()]) + "}"
        )
    inner = "".join([f"{_spelled(member)};" for member in val.members()])
    return f"[{inner}]" if kind in ("list", "set") else f"<{inner}>"


def quoted(raw: str) -> str:
    """Put text in double quotes, with Go's escapes."""
    if raw.isprintable() and '"' not in raw and "\\" not in raw:
        return f'"{raw}"'
    return '"' + "".join(map(_escaped, raw)) + '"'


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return "\\" + _ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    if code < 128:
        return f"\\x{code:02x}"
    if code < 65536:
        return f"\\u{code:04x}"
    return f"\\U{code:08x}"


def _ten_digits(raw: Num) -> str:
    """Write a number with at most ten significant digits."""
    if isinstance(raw, float) or (isinstance(raw, int) and abs(raw) < 10**10):
        return to_text(raw)
    near = _TEN_DIGITS.divide(Decimal(raw.numerator), Decimal(raw.denominator)).normalize()
    if -4 <= near.adjusted() < 10:
        return format(near, "f")
    return f"{near.scaleb(-near.adjusted()):f}e{near.adjusted():+03d}"
