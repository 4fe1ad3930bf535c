"""What never enters the journal: providers' credentials, and write-only and ephemeral values.

Each is replaced by a keyed digest, equal for equal values, so that a replay still sees whether it
changed.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from msgspec.structs import replace

from shadowplan.lifecycle.jobs import AnyJob, Marked, ProvisionJob
from shadowplan.lifecycle.provider import VALUE_FIELDS, Message
from shadowplan.lifecycle.sensitivity import is_credential_name, texts_in
from shadowplan.records.events import Call
from shadowplan.records.keyring import Keyring
from shadowplan.values.codec import Codec
from shadowplan.values.paths import MISSING, lookup, replace_at
from shadowplan.values.refinements import promised_start
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch
from shadowplan.values.wire_value import (
    Dynamic,
    Typed,
    ValueSet,
    WireUnknown,
    WireValue,
    bare,
    children,
)

CREDENTIAL_IN_URL = re.compile(
    r"://[^/\s]*@|[?&;][\w-]*(key|token|secret|passw|sig)[\w-]*=", re.IGNORECASE
)
_CERTAIN_NAME = re.compile(
    r"(password|passphrase|secret|token|authorization|(api|secret|private)[_-]?key)$", re.IGNORECASE
)
_PLAIN_URL = re.compile(r"https?://[^/\s@?#]+(?P<path>/[^\s?#]*)?")
# A message may quote only the secret part of a URL or of an Authorization header.
_CREDENTIAL_PART = re.compile(
    r"://[^/\s:]*:([^/\s]+)@|[?&;][\w-]*(?:key|token|secret|passw|sig)[\w-]*=([^&;\s]+)"
    r"|^(?:bearer|basic|token) +(\S+)$",
    re.IGNORECASE,
)


def credential_paths(block: BlockSchema, config: Typed) -> list[Path]:
    """List the settings that are sensitive, derive from a secret, or look like credentials."""
    marked = config.sensitive | block.sensitive_paths(config.value)
    return list(_credentials(config.value, (), marked))


def certain_credentials(block: BlockSchema, config: Typed) -> set[str]:
    """Return the provider's settings that are surely credentials, and that no reference marks.

    These are hidden wherever else they are used, so a name that only might be a credential's, such
    as the tag `Env`, does not count. What is marked is known by its source, or is ephemeral.
    """
    declared = block.sensitive_paths(config.value)
    found: set[str] = set()
    pending: list[tuple[Path, WireValue]] = [((), config.value)]
    while pending:
        path, value = pending.pop()
        if path in config.sensitive:
            continue
        name = str(path[-1]) if path else ""
        is_text = isinstance(bare(value), str)
        if is_text and (
            any(path[: len(mark)] == mark for mark in declared)
            or (_CERTAIN_NAME.search(name) and not _is_address(path, bare(value)))
        ):
            found |= texts_at(value, [()])
        pending += [((*path, step), child) for step, child in children(bare(value))]
    return found


def _credentials(value: WireValue, path: Path, marked: frozenset[Path]) -> Iterator[Path]:
    inner = bare(value)
    if not _holds_data(inner):
        return
    named = bool(path) and isinstance(path[-1], str) and is_credential_name(path[-1])
    if path in marked or (named and not isinstance(inner, bool) and not _is_address(path, inner)):
        yield path
    elif isinstance(inner, str):
        yield from [path] if CREDENTIAL_IN_URL.search(inner) else []
    else:
        found = [
            found
            for step, child in children(inner)
            for found in _credentials(child, (*path, step), marked)
        ]
        # A digest reorders a set, so only a lone element has a lasting path.
        yield from [path] if found and isinstance(inner, ValueSet) and len(inner) > 1 else found


def _is_address(path: Path, value: WireValue) -> bool:
    """Whether a setting with a credential's name is only a URL, as `endpoints.secretsmanager` is.

    Withholding it would send a candidate to the default host. A webhook's secret is in its path, so
    only an endpoint may have a path.
    """
    url = isinstance(value, str) and _PLAIN_URL.fullmatch(value)
    if not url or CREDENTIAL_IN_URL.search(value):
        return False
    if any("endpoint" in str(step) for step in path):
        return True
    return str(path[-1]).endswith(("_url", "_uri")) and url["path"] in (None, "/")


def digested(value: WireValue, paths: Iterable[Path], keyring: Keyring) -> WireValue:
    for path in paths:
        value = replace_at(value, path, lambda part: _digest(part, keyring))
    return value


def _digest(value: WireValue, keyring: Keyring) -> WireValue:
    if isinstance(value, str):
        return f"digest:{keyring.digest(value.encode())}"
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return int(keyring.digest(str(value).encode())[:12], 16)
    if isinstance(value, Dynamic):
        return Dynamic(value.type, _digest(value.value, keyring))
    if isinstance(value, dict):
        return {key: _digest(member, keyring) for key, member in value.items()}
    if isinstance(value, list | ValueSet):
        return type(value)(_digest(element, keyring) for element in value)
    return value


def write_only_paths(block: BlockSchema, value: WireValue) -> list[Path]:
    return list(block.find(value, lambda _, attribute: attribute.write_only))


def without_write_only(block: BlockSchema, encoded: bytes | str, keyring: Keyring) -> bytes | str:
    try:
        value = block.codec.decode(encoded)
    except TypeMismatch:
        return encoded
    hidden = digested(value, write_only_paths(block, value), keyring)
    return encoded if hidden == value else block.codec.encode(hidden)


def journal_config(config: Marked | None, schema: Schema, keyring: Keyring) -> Marked | None:
    if config is None or not schema.block.has_write_only:
        return config
    return replace(config, value=without_write_only(schema.block, config.value, keyring))


def journal_job(job: AnyJob, schema: Schema, keyring: Keyring) -> AnyJob:
    if isinstance(job, ProvisionJob) or not schema.block.has_write_only:
        return job
    return replace(job, config=journal_config(job.config, schema, keyring))


def journal_call(call: Call, schema: Schema, keyring: Keyring) -> Call:
    if not schema.block.has_write_only:
        return call

    def hide(message: Message) -> Message:
        return {
            name: without_write_only(schema.block, field, keyring)
            if name in VALUE_FIELDS
            else field
            for name, field in message.items()
        }

    response = call.response and hide(call.response)
    return replace(call, request=hide(call.request), response=response)


def texts_at(value: WireValue, paths: Iterable[Path]) -> set[str]:
    """Return the strings at and beneath the paths, which are to be scrubbed from messages."""
    found: set[str] = set()
    for text in texts_in([lookup(value, path) for path in paths], numbers=False):
        found.add(text)
        for groups in _CREDENTIAL_PART.findall(text):
            found.update(filter(None, groups))
    return found


def _holds_data(value: WireValue) -> bool:
    value = bare(value)
    if isinstance(value, dict | list | tuple):
        return any(_holds_data(child) for _, child in children(value))
    if isinstance(value, WireUnknown):
        return bool(promised_start(value))
    return not (value is None or value is MISSING or value == "")


def without_ephemeral(job: AnyJob, keyring: Keyring) -> tuple[AnyJob, dict[bytes, bytes]]:
    """Replace the ephemeral configs of a job's provisioners with digests.

    Return that job, and the real config that each digested one stands for.
    """
    steps = getattr(job, "provisioners", ())
    if not any(step.ephemeral for step in steps):
        return job, {}
    codec = Codec(DYNAMIC)
    hidden = [
        replace(step, config=codec.encode(_digest(codec.decode(step.config), keyring)))
        if step.ephemeral
        else step
        for step in steps
    ]
    real = {new.config: old.config for old, new in zip(steps, hidden, strict=True)}
    return replace(job, provisioners=tuple(hidden)), real
