"""Sensitive paths, and keeping their values out of text.

Weak spot: `hide` finds a value as it is, and as Python, Go, JSON, a URL or base64 would write it.
It cannot find one that the text holds in part, hashed or otherwise encoded.
"""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from urllib.parse import quote, quote_plus

from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.schema import Block
from shadowplan.values.types import DYNAMIC, Path, Type
from shadowplan.values.value import (
    Dynamic,
    Typed,
    Unknown,
    Value,
    ValueSet,
    bare,
    children,
    number_text,
)

HIDDEN = "(sensitive value)"
# A shorter value is hidden only as a whole word, or "a" would shred the message.
_SHORTEST_SUBSTRING = 4
_SHORTEST_WORD = 3
_COMMON = frozenset({"true", "false", "null", "none", "yes"})
_GO_JSON = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}
_CHECKSUM_NAME = re.compile(r"(^|_)(base64)?(sha\d*|md5|hash|checksum|crc32c?|etag)($|_)")
_CREDENTIAL_NAME = re.compile(
    r"passw|passphrase|secret|token|credential|private|cookie|header|signature|bearer|license"
    r"|connection_?str|external_id|kubeconfig|config_raw|apikey|cert"
    r"|(^|[_-])(keys?|auth|authorization|pass|pwd|pat|jwt|dsn|sas|pem|pfx|env)($|[_-])",
    re.IGNORECASE,
)


def is_credential_name(name: str) -> bool:
    return _CREDENTIAL_NAME.search(name) is not None


def is_common(secret: str) -> bool:
    """Hiding it in other text would garble that, and tell more than it hides."""
    return len(secret.strip()) < _SHORTEST_WORD or secret.lower() in _COMMON


def sensitive_paths(block: Block, value: Value, marked: Iterable[Path]) -> frozenset[Path]:
    """The schema's marks, and those of `marked` that land on something in this value."""
    landed = (landing(value, path) for path in marked)
    return block.sensitive_paths(value).union(path for path in landed if path is not None)


def landing(value: Value, path: Path) -> Path | None:
    """The path, cut short at a set or an unknown; None if it leads nowhere."""
    if value is None:
        return None
    for depth, step in enumerate(path):
        if isinstance(bare(value), ValueSet | Unknown):
            return path[:depth]
        value = lookup(value, (step,))
        if value is MISSING:
            return None
    return path


def public_path(path: Path, values: Iterable[Typed]) -> Path:
    """The keys of a sensitive map are secret too, so a path stops at the first mark."""
    marks = (mark for one in values for mark in one.sensitive if path[: len(mark)] == mark)
    return min(marks, key=len, default=path)


def scrub(message: str, block: Block, values: Iterable[Typed]) -> str:
    return hide(message, (secret for one in values for secret in secrets_in(block, one)))


def hide(message: str, secrets: Iterable[str]) -> str:
    """Return the message with each secret replaced. It may go through this function again.

    It never raises. If the secrets cannot be listed or searched for, all of the message is hidden.
    """
    try:
        return _hide(message, secrets)
    except Exception:
        return HIDDEN


def _hide(message: str, secrets: Iterable[str]) -> str:
    known = {secret for secret in secrets if not is_common(secret)} if message else set()
    if HIDDEN in message:
        # An earlier pass may have known only a secret that is part of another.
        ends = _SHORTEST_SUBSTRING
        cut = [one for one in known if one[:ends] in message or one[-ends:] in message]
        known |= {one.replace(part, HIDDEN) for one in cut for part in known if part in one}
    present = {
        spelling
        for secret in known
        if len(secret.strip()) <= len(message)
        for spelling in spellings(secret)[: None if len(secret) >= _SHORTEST_SUBSTRING else -1]
        if spelling in message
    }
    if not present:
        return message
    patterns = (
        re.escape(one) if len(one) >= _SHORTEST_SUBSTRING else rf"(?<!\w){re.escape(one)}(?!\w)"
        for one in sorted({HIDDEN, *present}, key=lambda one: (-len(one), one))
    )
    parts, end = [], 0
    # A lookahead also finds the secret that begins inside another.
    for found in re.finditer(f"(?=({'|'.join(patterns)}))", message):
        if found.start() >= end:
            parts += [message[end : found.start()], HIDDEN]
        end = max(end, found.end(1))
    return "".join(parts) + message[end:]


def spellings(secret: str) -> list[str]:
    """Always as many, and in one order. The last is base64."""
    quoted, raw = json.dumps(secret, ensure_ascii=False)[1:-1], secret.encode(errors="replace")
    escaped = [json.dumps(secret)[1:-1], quoted, quoted.translate(_GO_JSON)]
    return [
        *(secret, secret.strip(), *escaped, *(json.dumps(one)[1:-1] for one in escaped)),
        *(repr(secret)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw)),
        base64.b64encode(raw).decode(),
    ]


def checksums(block: Block, value: Mapping[str, Value]) -> set[str]:
    """What a provider computed from an object's content. If that holds a secret, they let one test
    a guess at it. One that repeats an argument is the user's own."""
    texts = {name: one for name, one in value.items() if isinstance(one, str) and one}
    computed = {
        name
        for name, one in block.attributes.items()
        if one.computed and not one.optional and name in texts
    }
    found = {texts[name] for name in computed if _CHECKSUM_NAME.search(name)}
    if own := texts.get("id"):
        contents = (one.encode() for name, one in texts.items() if name != "id")
        sums = ((str(zlib.crc32(one)), hashlib.sha256(one).hexdigest()) for one in contents)
        found |= {own} if any(own in pair for pair in sums) else set()
    return found - {one for name, one in texts.items() if name not in computed and name != "id"}


def secret_values(block: Block, typed: Typed) -> list[Value]:
    declared = block.find(typed.value, lambda _, one: one.sensitive or one.write_only)
    found = (lookup(typed.value, path) for path in typed.sensitive.union(declared))
    return [one for one in found if one is not MISSING]


def texts_in(value: Value, *, numbers: bool = True) -> Iterator[str]:
    """Yield each string in a value that is not empty, and each number as text."""
    pending = [value]
    while pending:
        part = bare(pending.pop())
        if isinstance(part, str):
            if part:
                yield part
        elif isinstance(part, int | Decimal):
            if numbers and not isinstance(part, bool):
                yield str(part)
        else:
            pending += [child for _, child in children(part)]


def secrets_in(block: Block, typed: Typed) -> Iterator[str]:
    declared = block.find(typed.value, lambda _, one: one.sensitive or one.write_only)
    for path in typed.sensitive.union(declared):
        type_ = block.type
        for step in path:
            type_ = type_.child(step) or DYNAMIC
        yield from _leaves(type_, lookup(typed.value, path))


def _leaves(type_: Type, value: Value) -> Iterator[str]:
    if isinstance(value, Dynamic):
        type_, value = value.type, bare(value)
    if isinstance(value, str | int | Decimal) and not isinstance(value, bool):
        yield str(value)
    if isinstance(value, Decimal):
        yield number_text(value)
    for step, child in children(value):
        if isinstance(step, str) and type_.kind != "object":
            yield step
        yield from _leaves(type_.child(step) or DYNAMIC, child)
