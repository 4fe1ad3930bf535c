"""Records that change nothing repeat the same large values. Each is stored once, and cited.

The msgpack of such a record follows the byte C1, which msgpack never uses. In it, an extension of
type 99 holds the name of the blob that has the value.
"""

from collections.abc import Callable
from typing import Any

import msgpack

LARGE_BYTES = 4096
PREFIX = "value:"

_MARK, _CITATION = b"\xc1", 99


def with_citations(plain: bytes, store: Callable[[str | bytes], str]) -> bytes:
    """Replace each large value in a record's msgpack by the name that `store` gives it."""

    def cited(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: cited(member) for key, member in node.items()}
        if isinstance(node, list):
            is_names = set(map(type, node)) == {str} and max(map(len, node)) < LARGE_BYTES
            return node if is_names else list(map(cited, node))
        if isinstance(node, str | bytes) and len(node) >= LARGE_BYTES:
            return msgpack.ExtType(_CITATION, store(node).encode())
        return node

    if len(plain) < LARGE_BYTES:
        return plain
    record = msgpack.unpackb(plain, strict_map_key=False)
    shorter = cited(record)
    return plain if shorter == record else _MARK + bytes(msgpack.packb(shorter))


def without_citations(plain: bytes, fetch: Callable[[str], str | bytes]) -> bytes:
    """Put each cited value back into a record's msgpack."""

    def value(code: int, data: bytes) -> object:
        return fetch(data.decode()) if code == _CITATION else msgpack.ExtType(code, data)

    if not plain.startswith(_MARK):
        return plain
    return bytes(msgpack.packb(msgpack.unpackb(plain[1:], strict_map_key=False, ext_hook=value)))
