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
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC, Path, Type
from shadowplan.values.wire_value import (
    Dynamic,
    Typed,
    ValueSet,
    WireUnknown,
    WireValue,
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


def sensitive_paths(
    block: BlockSchema, value: WireValue, marked: Iterable[Path]
) -> frozenset[Path]:
    """Return the schema's sensitive paths, and those of `marked` that exist in this value."""
    landed = (landing(value, path) for path in marked)
    return block.sensitive_paths(value).union(path for path in landed if path is not None)


def landing(value: WireValue, path: Path) -> Path | None:
    """Return the path, cut short at a set or an unknown, or None if it leads nowhere."""
    if value is None:
        return None
    for depth, step in enumerate(path):
        if isinstance(bare(value), ValueSet | WireUnknown):
            return path[:depth]
        value = lookup(value, (step,))
        if value is MISSING:
            return None
    return path


def public_path(path: Path, values: Iterable[Typed]) -> Path:
    """Cut a path short at the first sensitive value, since a sensitive map's keys are secret."""
    marks = (mark for value in values for mark in value.sensitive if path[: len(mark)] == mark)
    return min(marks, key=len, default=path)


def scrub(message: str, block: BlockSchema, values: Iterable[Typed]) -> str:
    return hide(message, (secret for value in values for secret in secrets_in(block, value)))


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
        cut = [secret for secret in known if secret[:ends] in message or secret[-ends:] in message]
        known |= {whole.replace(part, HIDDEN) for whole in cut for part in known if part in whole}
    present: set[str] = set()
    for secret in known:
        if len(secret.strip()) > len(message):
            continue
        forms = spellings(secret)
        if len(secret) < _SHORTEST_SUBSTRING:
            forms.pop()  # Its base64 is so short that it would be found by chance.
        present.update(form for form in forms if form in message)
    if not present:
        return message
    patterns = (
        re.escape(form) if len(form) >= _SHORTEST_SUBSTRING else rf"(?<!\w){re.escape(form)}(?!\w)"
        for form in sorted({HIDDEN, *present}, key=lambda form: (-len(form), form))
    )
    parts, end = [], 0
    # A lookahead also finds the secret that begins inside another.
    for found in re.finditer(f"(?=({'|'.join(patterns)}))", message):
        if found.start() >= end:
            parts += [message[end : found.start()], HIDDEN]
        end = max(end, found.end(1))
    return "".join(parts) + message[end:]


def spellings(secret: str) -> list[str]:
    """List the ways in which a message may spell a secret.

    There are always as many, in the same order, and the last is base64.
    """
    quoted, raw = json.dumps(secret, ensure_ascii=False)[1:-1], secret.encode(errors="replace")
    escaped = [json.dumps(secret)[1:-1], quoted, quoted.translate(_GO_JSON)]
    return [
        *(secret, secret.strip(), *escaped, *(json.dumps(form)[1:-1] for form in escaped)),
        *(repr(secret)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw)),
        base64.b64encode(raw).decode(),
    ]


def checksums(block: BlockSchema, value: Mapping[str, WireValue]) -> set[str]:
    """Return the checksums that a provider computed from an object's content.

    If the content holds a secret, they would let someone test a guess at it. A checksum that only
    repeats an argument is the user's own, and is left out.
    """
    texts = {name: text for name, text in value.items() if isinstance(text, str) and text}
    computed = {
        name
        for name, attribute in block.attributes.items()
        if attribute.computed and not attribute.optional and name in texts
    }
    found = {texts[name] for name in computed if _CHECKSUM_NAME.search(name)}
    if own := texts.get("id"):
        contents = (text.encode() for name, text in texts.items() if name != "id")
        sums = (
            (str(zlib.crc32(content)), hashlib.sha256(content).hexdigest()) for content in contents
        )
        found |= {own} if any(own in pair for pair in sums) else set()
    return found - {text for name, text in texts.items() if name not in computed and name != "id"}


def secret_values(block: BlockSchema, typed: Typed) -> list[WireValue]:
    declared = block.find(
        typed.value, lambda _, attribute: attribute.sensitive or attribute.write_only
    )
    found = (lookup(typed.value, path) for path in typed.sensitive.union(declared))
    return [value for value in found if value is not MISSING]


def texts_in(value: WireValue, *, numbers: bool = True) -> Iterator[str]:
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


def secrets_in(block: BlockSchema, typed: Typed) -> Iterator[str]:
    declared = block.find(
        typed.value, lambda _, attribute: attribute.sensitive or attribute.write_only
    )
    for path in typed.sensitive.union(declared):
        type_ = block.type
        for step in path:
            type_ = type_.child(step) or DYNAMIC
        yield from _leaves(type_, lookup(typed.value, path))


def _leaves(type_: Type, value: WireValue) -> Iterator[str]:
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
