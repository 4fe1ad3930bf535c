"""`format` and `formatlist`, whose verbs are those of Go's printf."""

import re
from collections.abc import Sequence
from decimal import Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from shadowplan.language.functions.declare import (
    ANYTHING,
    STRING_LIST,
    TEXT,
    FunctionError,
    function,
)
from shadowplan.language.functions.encoding.json_text import to_json
from shadowplan.language.functions.host import Host
from shadowplan.language.functions.text.strings import graphemes, length_of
from shadowplan.values import numbers
from shadowplan.values.convert import convert
from shadowplan.values.language_value import (
    NOT_NULL,
    LanguageUnknown,
    Val,
    is_negative,
    length_range,
    safe_prefix,
    string,
    unknown,
)
from shadowplan.values.types import BOOL, NUMBER, STRING, TypeMismatch

_PIECE = re.compile(
    r"([^%]+)|%(%)|%([-+#0 ]*+)([1-9][0-9]{0,17})?(?:\.([0-9]{0,18}))?"
    r"(?:\[([1-9][0-9]{0,17})\])?([vtbdoxXeEfgGsq])"
)
_PREFIXES = {"b": "0b", "o": "0", "x": "0x", "X": "0X", "d": ""}
# Enough digits for any number, so that only the verb rounds.
_EXACT = Context(prec=15_000)


class _Verb(NamedTuple):
    letter: str
    flags: str
    width: int
    precision: int | None
    argument: int


@lru_cache(maxsize=512)
def _parsed(template: str, given: int) -> list[str | _Verb]:
    """Split a format into its text and its verbs, and check that it takes `given` values."""
    pieces: list[str | _Verb] = []
    offset = argument = highest = 0
    while offset < len(template):
        found = _PIECE.match(template, offset)
        if not found:
            raise FunctionError(f"The verb at offset {offset} is not valid. Write %% for a %.", 0)
        literal, percent, flags, width, precision, position, letter = found.groups()
        offset = found.end()
        if not letter:
            pieces.append(literal or percent)
            continue
        argument = int(position or argument + 1)
        highest = max(highest, argument)
        places = None if precision is None else int(precision or 0)
        pieces.append(_Verb(letter, flags, int(width or 0), places, argument))
    if highest != given:
        raise FunctionError(f"The format takes {highest} values, but {given} were given.", 0)
    return pieces


def _render(host: Host, template: str, vals: Sequence[Val]) -> str:
    out = []
    for piece in _parsed(template, len(vals)):
        if isinstance(piece, str):
            out.append(piece)
            continue
        val = vals[piece.argument - 1]
        host.spend(val.size + (piece.width >> 4))
        try:
            out.append(_written(host, piece, val))
        except TypeMismatch as mismatch:
            message = f"The value does not suit %{piece.letter}: {mismatch.reason}."
            raise FunctionError(message, piece.argument) from None
    return "".join(out)


def _written(host: Host, verb: _Verb, val: Val) -> str:
    letter = verb.letter
    if letter == "v":
        return _padded(verb, _as_it_is(verb, val))
    if val.is_null:
        raise TypeMismatch("it is null")
    if letter in "sq":
        text: str = convert(val, STRING).raw
        text = "".join(graphemes(text)[: verb.precision]) if verb.precision else text
        return _padded(verb, text if letter == "s" else to_json(string(text)))
    if letter == "t":
        return "true" if convert(val, BOOL).raw else "false"
    host.spend((verb.precision or 0) >> 4)
    return (_integer if letter in _PREFIXES else _real)(verb, convert(val, NUMBER))


def _as_it_is(verb: _Verb, val: Val) -> str:
    if "#" in verb.flags or val.is_null or val.type.kind not in ("string", "number"):
        return to_json(val)
    return val.raw if isinstance(val.raw, str) else _real(_Verb("g", "", 0, None, 0), val)


def _padded(verb: _Verb, text: str) -> str:
    if not verb.width:
        return text
    padding = ("0" if "0" in verb.flags else " ") * (verb.width - length_of(text))
    return text + padding if "-" in verb.flags else padding + text


def _sign(verb: _Verb, value: numbers.Num) -> str:
    if value < 0:
        return "-"
    if "+" in verb.flags:
        return "+"
    return " " if " " in verb.flags else ""


def _aligned(verb: _Verb, text: str) -> str:
    return text.ljust(verb.width) if "-" in verb.flags else text.rjust(verb.width)


def _integer(verb: _Verb, val: Val) -> str:
    if type(val.raw) is not int:
        raise TypeMismatch("a whole number is required")
    if verb.precision == 0 and not val.raw:
        return ""
    head = _sign(verb, val.raw) + (_PREFIXES[verb.letter] if "#" in verb.flags else "")
    zeros = verb.precision is None and "0" in verb.flags and "-" not in verb.flags
    least = verb.width - len(head) if zeros else verb.precision or 0
    return _aligned(verb, head + format(abs(val.raw), verb.letter).zfill(least))


def _real(verb: _Verb, val: Val) -> str:
    sign = "-" if is_negative(val) else _sign(verb, val.raw)
    if isinstance(val.raw, float):
        if sign != "-":
            sign = " " if " " in verb.flags else "+"
        return _aligned(verb, f"{sign}Inf")
    digits = _digits(verb.letter.lower(), verb.precision, val)
    digits = digits.upper() if verb.letter.isupper() else digits
    return _aligned(verb, sign + digits.zfill(verb.width - len(sign) if "0" in verb.flags else 0))


def _digits(letter: str, precision: int | None, val: Val) -> str:
    size = abs(val.raw)
    exact = _EXACT.divide(Decimal(size.numerator), Decimal(size.denominator))
    if letter != "g":
        places = 6 if precision is None else precision
        return f"{exact:.{places}f}" if letter == "f" else _scientific(exact, places)
    if precision is None:
        near, limit = _EXACT.normalize(numbers.shortest(size, val.bits)), 6
    else:
        limit = min(max(precision, 1), _EXACT.prec)
        near = Context(prec=limit).normalize(exact)
    if -4 <= near.adjusted() < limit:
        return f"{near:f}"
    return _scientific(near, len(near.as_tuple().digits) - 1)


def _scientific(value: Decimal, places: int) -> str:
    digits, _, power = f"{value:.{places}e}".partition("e")
    return f"{digits}e{int(power) if value else 0:+03d}"


@function("format", TEXT, rest=ANYTHING, hosted=True)
def format_(host: Host, template: str, *vals: Val) -> Val | str:
    if all(val.is_wholly_known for val in vals):
        return _render(host, template, vals)
    return unknown(
        STRING, LanguageUnknown(True, safe_prefix(template[: max(0, template.find("%"))]))
    )


@function("formatlist", TEXT, rest=ANYTHING, returns=STRING_LIST, hosted=True)
def formatlist(host: Host, template: str, *vals: Val) -> Val | None:
    lengths: set[int] = set()
    waiting = False
    for argument, val in enumerate(vals, 1):
        if val.type.kind in ("list", "set", "tuple") and not val.is_null:
            least, most = length_range(val)
            waiting = waiting or least != most or not val.is_known
            if least == most and (val.is_known or val.type.kind == "tuple"):
                lengths.add(least)
            if len(lengths) > 1:
                raise FunctionError("All lists must have the same length.", argument)
        waiting = waiting or (val.type.kind == "dynamic" and not val.is_known)
    if waiting:
        return None
    items = []
    for index in range(lengths.pop() if lengths else 1):
        host.spend(len(vals) + (len(template) >> 4))
        row = [val.raw[index] if type(val.raw) is tuple else val for val in vals]
        known = all(val.is_wholly_known for val in row)
        items.append(string(_render(host, template, row)) if known else unknown(STRING, NOT_NULL))
    return Val(STRING_LIST, tuple(items))
