"""Which records need the main key, and what never enters the journal at all.

Credentials and write-only values are replaced by keyed digests, equal for equal values, so that a
replay still sees whether they changed. Weak spot: a secret in an attribute that neither its schema
nor a reference marks as sensitive is an ordinary value here, as it is to Terraform.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal

from msgspec.structs import replace

from shadowplan.lifecycle.jobs import AnyJob, DiffJob, Marked, ProvisionJob, StoredObject
from shadowplan.lifecycle.objects import foreign_secrets, from_state_path, read_object, typed
from shadowplan.lifecycle.provider import VALUE_FIELDS, Message
from shadowplan.lifecycle.sensitivity import is_credential_name, secrets_in
from shadowplan.records.events import Call, JobEvent
from shadowplan.records.keyring import Keyring
from shadowplan.values.codec import Codec
from shadowplan.values.paths import MISSING, lookup, replace_at
from shadowplan.values.refinements import promised_start
from shadowplan.values.schema import Block, Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch
from shadowplan.values.value import Dynamic, Typed, Unknown, Value, ValueSet, bare, children

CREDENTIAL_IN_URL = re.compile(
    r"://[^/\s]*@|[?&;][\w-]*(key|token|secret|passw|sig)[\w-]*=", re.IGNORECASE
)
_PLAIN_URL = re.compile(r"https?://[^/\s@?#]+(?P<path>/[^\s?#]*)?")
# A message may quote only the secret part of a URL or of an Authorization header.
_CREDENTIAL_PART = re.compile(
    r"://[^/\s:]*:([^/\s]+)@|[?&;][\w-]*(?:key|token|secret|passw|sig)[\w-]*=([^&;\s]+)"
    r"|^(?:bearer|basic|token) +(\S+)$",
    re.IGNORECASE,
)


def credential_paths(block: Block, config: Typed) -> list[Path]:
    """Settings that are sensitive, come from a sensitive value or look like credentials."""
    marked = config.sensitive | block.sensitive_paths(config.value)
    return list(_credentials(config.value, (), marked))


def _credentials(value: Value, path: Path, marked: frozenset[Path]) -> Iterator[Path]:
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
            p for step, one in children(inner) for p in _credentials(one, (*path, step), marked)
        ]
        # A digest reorders a set, so only a lone element has a lasting path.
        yield from [path] if found and isinstance(inner, ValueSet) and len(inner) > 1 else found


def _is_address(path: Path, value: Value) -> bool:
    """As in `endpoints.secretsmanager`. Withheld, it would send a candidate to the default host.

    A webhook's secret is in its path, so only an endpoint may have one.
    """
    url = isinstance(value, str) and _PLAIN_URL.fullmatch(value)
    if not url or CREDENTIAL_IN_URL.search(value):
        return False
    if any("endpoint" in str(step) for step in path):
        return True
    return str(path[-1]).endswith(("_url", "_uri")) and url["path"] in (None, "/")


def digested(value: Value, paths: Iterable[Path], keyring: Keyring) -> Value:
    for path in paths:
        value = replace_at(value, path, lambda part: _digest(part, keyring))
    return value


def _digest(value: Value, keyring: Keyring) -> Value:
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


def write_only_paths(block: Block, value: Value) -> list[Path]:
    return list(block.find(value, lambda _, attribute: attribute.write_only))


def without_write_only(block: Block, encoded: bytes | str, keyring: Keyring) -> bytes | str:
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


def texts_at(value: Value, paths: Iterable[Path]) -> set[str]:
    """The strings at and beneath the paths, to be scrubbed from messages."""
    found: set[str] = set()
    pending = [lookup(value, path) for path in paths]
    while pending:
        part = bare(pending.pop())
        if isinstance(part, str):
            found.add(part)
            found.update(*(filter(None, groups) for groups in _CREDENTIAL_PART.findall(part)))
        pending += [child for _, child in children(part)]
    return found


def job_secrets(job: AnyJob, schema: Schema) -> set[str]:
    """What goes into a job that must be scrubbed from its provider's text."""
    block = schema.block
    values = [read_object(job.stored, schema)] if job.stored else []
    change = getattr(job, "change", None)
    for marked in filter(None, (getattr(job, "config", None), change and change.after)):
        with suppress(TypeMismatch):
            values.append(typed(block, block.codec.decode(marked.value), marked.sensitive))
    foreign = foreign_secrets(job.stored) if job.stored and _changes_type(job) else ()
    return {secret for one in values for secret in secrets_in(block, one)}.union(foreign)


def _changes_type(job: AnyJob | None) -> bool:
    return isinstance(job, DiffJob) and job.stored_as is not None


def job_values(event: JobEvent, schema: Schema) -> Iterator[tuple[Value, frozenset[Path]]]:
    """Each value in a job's record, with every path that is sensitive anywhere in the job."""
    objects, marked = _parts(event)
    paths = {path for one in marked for path in one.sensitive}
    paths |= {from_state_path(path) for one in objects for path in one.sensitive}
    if not paths and not schema.block.has_sensitive:
        return
    encoded: list[bytes | str] = [one.attributes.decode() for one in objects]
    encoded += [one.value for one in marked]
    for call in event.calls:
        answer = call.response or {}
        for message in (call.request, answer, *answer.get("imported_resources", ())):
            encoded += [message[name] for name in VALUE_FIELDS & message.keys()]
    for one in dict.fromkeys(encoded):
        value = schema.codec.decode(one)
        yield value, schema.block.sensitive_paths(value) | paths


def holds_sensitive_value(event: JobEvent, schema: Schema) -> bool:
    objects, _ = _parts(event)
    # Today's schema says nothing about what was sensitive under another version or type.
    if _changes_type(event.job):
        return True
    if any(one.flatmap or one.schema_version != schema.version for one in objects):
        return True
    try:
        return any(
            _holds_data(lookup(value, path))
            for value, paths in job_values(event, schema)
            for path in paths
        )
    except TypeMismatch:
        return True


def holds_risky_text(event: JobEvent) -> bool:
    """Error text and the output of programs can quote anything, such as an environment."""
    if getattr(event.job, "provisioners", ()):
        return True
    if event.result is None or event.result.errors:
        return True
    return any(call.output or "output" in (call.response or ()) for call in event.calls)


def _parts(event: JobEvent) -> tuple[list[StoredObject], list[Marked]]:
    job, result = event.job, event.result
    objects = [result and result.object, job and job.stored]
    changes = [getattr(job, "change", None), result and result.change, result and result.drift]
    marked = [getattr(job, "config", None)]
    marked += [side for change in changes if change for side in (change.before, change.after)]
    return [one for one in objects if one], [one for one in marked if one]


def _holds_data(value: Value) -> bool:
    value = bare(value)
    if isinstance(value, dict | list | tuple):
        return any(_holds_data(child) for _, child in children(value))
    if isinstance(value, Unknown):
        return bool(promised_start(value))
    return not (value is None or value is MISSING or value == "")


def without_ephemeral(job: AnyJob, keyring: Keyring) -> tuple[AnyJob, dict[bytes, bytes]]:
    """The job with digests in its provisioners' ephemeral configs, and what each stands for."""
    steps = getattr(job, "provisioners", ())
    if not any(one.ephemeral for one in steps):
        return job, {}
    codec = Codec(DYNAMIC)
    hidden = [
        replace(one, config=codec.encode(_digest(codec.decode(one.config), keyring)))
        if one.ephemeral
        else one
        for one in steps
    ]
    real = {new.config: old.config for old, new in zip(steps, hidden, strict=True)}
    return replace(job, provisioners=tuple(hidden)), real
