"""What a provider may promise about a value that it does not know yet."""

from decimal import Decimal
from typing import Any

import msgpack

from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import WireUnknown, WireValue, is_known, number

IS_NULL, PREFIX, LOWER, UPPER, MIN_LENGTH, MAX_LENGTH = range(1, 7)


def within_refinements(unknown: WireUnknown, value: WireValue) -> bool:
    """Whether a value keeps the promises that were made while it was unknown.

    Refinements that cannot be read promise nothing, since dropping them is always safe.
    """
    if not unknown.refinements or isinstance(value, WireUnknown):
        return True
    try:
        return _within(dict(msgpack.unpackb(unknown.refinements, strict_map_key=False)), value)
    except (ValueError, TypeError, TypeMismatch, msgpack.UnpackException):
        return True


def promised_start(unknown: WireUnknown) -> str:
    """Return the text that an unknown string is promised to start with, if there is any."""
    try:
        return str(dict(msgpack.unpackb(unknown.refinements, strict_map_key=False)).get(PREFIX, ""))
    except (ValueError, TypeError, msgpack.UnpackException):
        return ""


def _within(promised: dict[int, Any], value: WireValue) -> bool:
    if promised.get(IS_NULL, value is None) != (value is None):
        return False
    if isinstance(value, str):
        return value.startswith(promised.get(PREFIX, ""))
    if isinstance(value, int | Decimal):
        low, low_included = promised.get(LOWER, ("-Infinity", True))
        high, high_included = promised.get(UPPER, ("Infinity", True))
        above = value >= number(low) if low_included else value > number(low)
        return above and (value <= number(high) if high_included else value < number(high))
    if isinstance(value, dict | list | tuple) and is_known(value):
        size = len(value)
        return bool(promised.get(MIN_LENGTH, 0) <= size <= promised.get(MAX_LENGTH, size))
    return True
