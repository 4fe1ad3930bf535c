"""What the text of an unquoted YAML scalar means, as each type."""

import re

from shadowplan.values import numbers
from shadowplan.values.numbers import Num
from shadowplan.values.types import BOOL, NUMBER, STRING, Type, TypeMismatch

BOOLS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_PLAIN = re.compile(r"0|-?[1-9][0-9]*|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9]")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[0-9]+(?:_[0-9]+)+(?:\.[0-9]+)?")
_RADIX = re.compile(r"[-+]?0(?:x[0-9a-fA-F]{1,128}|o[0-7]{1,128}|b[01]{1,512})")


def guess(written: str) -> tuple[Type, str | Num | bool]:
    """Return the type and data of a scalar that is used where no type is asked for."""
    if written in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return BOOL, BOOLS[written.lower()]
    if len(written) < 150 and _PLAIN.fullmatch(written):
        return NUMBER, numbers.parse(written)
    return STRING, written


def read_number(written: str) -> Num:
    """Read a scalar as a number. As in Terraform, 010 is ten and not octal."""
    if _RADIX.fullmatch(written):
        return int(written, 0)
    if not _GROUPED.fullmatch(written) and not _DECIMAL.fullmatch(written):
        raise TypeMismatch("a number is required")
    return numbers.parse(written.replace("_", ""))
