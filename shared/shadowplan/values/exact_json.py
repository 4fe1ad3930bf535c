"""JSON whose numbers never pass through a float."""

import json
from decimal import Decimal
from typing import Any

import msgspec

_encoder = msgspec.json.Encoder(decimal_format="number")
_decoder = json.JSONDecoder(parse_float=Decimal)


def dumps(tree: Any, *, indent: int = 0) -> bytes:
    compact = _encoder.encode(tree)
    return msgspec.json.format(compact, indent=indent) if indent else compact


def loads(data: bytes | str) -> Any:
    """Parse JSON, giving a Decimal for each fraction. Invalid JSON raises ValueError."""
    try:
        return _decoder.decode(data if isinstance(data, str) else data.decode())
    except ArithmeticError:
        raise ValueError("a number's exponent is out of range") from None
