"""Unquoted YAML scalars, which keep their text until something wants a type of them."""

import re

from shadowplan.stack.problems import Fault
from shadowplan.values.types import TypeMismatch
from shadowplan.values.value import Number, number, number_text

_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[0-9]+(?:_[0-9]+)+(?:\.[0-9]+)?")
_RADIX = re.compile(r"[-+]?0(?:x[0-9a-fA-F]{1,128}|o[0-7]{1,128}|b[01]{1,512})")
_QUOTED_BOOLS = {"true": True, "false": False, "1": True, "0": False}
PLAIN_BOOLS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Plain(str):
    __slots__ = ()


def read_number(written: str) -> Number:
    """Leading zeros never mean octal: 010 is ten, as in Terraform."""
    if isinstance(written, Plain):
        if _RADIX.fullmatch(written):
            return int(written, 0)
        if _GROUPED.fullmatch(written):
            written = written.replace("_", "")
    if not _DECIMAL.fullmatch(written):
        raise Fault("A number is required.")
    try:
        return number(str(written))
    except TypeMismatch:
        raise Fault("A number of ordinary size is required.") from None


def read_bool(written: str) -> bool:
    plain = isinstance(written, Plain)
    found = PLAIN_BOOLS.get(written.lower()) if plain else _QUOTED_BOOLS.get(written)
    if found is None:
        raise Fault("A bool is required: write true or false.")
    return found


def guess(written: Plain) -> str | Number | bool:
    """Where any type will do: a number or a bool only if that loses nothing of the text."""
    if written in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return read_bool(written)
    if len(written) < 150 and _DECIMAL.fullmatch(written) and "e" not in written.lower():
        value = read_number(written)
        if number_text(value) == written:
            return value
    return str(written)
