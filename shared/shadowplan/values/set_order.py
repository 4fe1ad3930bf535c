"""The order of a set's elements, which shows in `tolist`, `for`, `dynamic`, state and plan JSON.

Strings, numbers and bools have their natural order. Anything else is ordered by a text that spells
it out, so objects with n = 100, 10 and 9 come in that order. Unknowns come next, and null last.
The language's values and the wire's share this order, and each kind says how it is unwrapped.
"""

from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

# From a value to its Python data and the kind of its type, which is empty if it is not known. Data
# of any class but those below is an unknown.
Unwrap = Callable[[Any], tuple[Any, str]]
_Number = int | float | Fraction | Decimal

_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
_TEN_DIGITS = Context(prec=10)


def set_position(element: Any, unwrap: Unwrap) -> tuple[int, Any, list[_Number]]:
    """Return a key to sort an element by.

    Its last part holds the numbers that the spelling may have rounded, to tell apart elements that
    are spelt alike.
    """
    raw = unwrap(element)[0]
    rounded: list[_Number] = []
    if isinstance(raw, str):
        return 0, raw, rounded
    if isinstance(raw, dict | list | tuple):
        return 2, _spelled(element, unwrap, rounded), rounded
    if isinstance(raw, _Number):
        return 1, raw, rounded
    return (4 if raw is None else 3), 0, rounded


def _spelled(value: Any, unwrap: Unwrap, rounded: list[_Number]) -> str:
    raw, kind = unwrap(value)
    if raw is None:
        return "~"
    if isinstance(raw, str):
        return quoted(raw)
    if isinstance(raw, bool):
        return "T" if raw else "F"
    if isinstance(raw, dict):
        text = ""
        for key in sorted(raw):
            label = "" if kind == "object" else f"{quoted(key)}:"
            text += f"{label}{_spelled(raw[key], unwrap, rounded)};"
        # With no type, it opens as an object does, which is by far the most common in a set.
        return ("{" if kind == "map" else "<") + text + (">" if kind == "object" else "}")
    if isinstance(raw, list | tuple):
        text = "".join([f"{_spelled(member, unwrap, rounded)};" for member in raw])
        return f"<{text}>" if kind == "tuple" else f"[{text}]"
    if isinstance(raw, int) and abs(raw) < 10**10:
        return str(raw)
    if isinstance(raw, _Number):
        rounded.append(raw)
        return _ten_digits(raw)
    return "?"


def quoted(raw: str) -> str:
    """Put a text in double quotes, with Go's escapes."""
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
    return f"\\u{code:04x}" if code < 65536 else f"\\U{code:08x}"


def _ten_digits(raw: _Number) -> str:
    try:
        numerator, denominator = raw.as_integer_ratio()
    except OverflowError:
        return "+Inf" if raw > 0 else "-Inf"
    near = _TEN_DIGITS.divide(Decimal(numerator), Decimal(denominator)).normalize()
    if -4 <= near.adjusted() < 10:
        return format(near, "f")
    return f"{near.scaleb(-near.adjusted()):f}e{near.adjusted():+03d}"
