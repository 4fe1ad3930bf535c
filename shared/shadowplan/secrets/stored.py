"""Which texts are secret in what the journal stores: an object, a state, a change or an event.

A text is secret if a schema or a mark says so, or if it is a checksum of an object that holds such
a text. A sensitive map's fingerprints count too. Weak spot: a secret in an attribute that neither
its schema nor a reference marks is an ordinary value here, as it is to Terraform.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from shadowplan.lifecycle.jobs import AnyJob, Change, DiffJob, Marked, StoredObject
from shadowplan.lifecycle.objects import foreign_secrets, from_state_path, read_object
from shadowplan.lifecycle.provider import VALUE_FIELDS
from shadowplan.lifecycle.secret_maps import fingerprints, is_fingerprint
from shadowplan.lifecycle.sensitivity import checksums, secret_values, secrets_in, texts_in
from shadowplan.records.events import AnyEvent, InstanceState, JobEvent, RunEvent, SnapshotEvent
from shadowplan.secrets.known import Secrets
from shadowplan.values import exact_json
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.wire_value import Typed, WireValue

SchemaOf = Callable[[str], Schema]


def object_secrets(stored: StoredObject, schema: Schema | None) -> Iterator[str]:
    """Yield the secrets of one object. Without its schema, only its own marks tell."""
    if schema is None or stored.schema_version != schema.version:
        yield from foreign_secrets(stored) if stored.sensitive else ()
    if schema is None or not (stored.sensitive or schema.block.has_sensitive):
        return
    typed = read_object(stored, schema)
    values = secret_values(schema.block, typed)
    yield from fingerprints(values)
    if found := list(texts_in(values)):
        yield from found
        yield from checksums(schema.block, typed.value)


def marked_secrets(marked: Marked | None, schema: Schema) -> Iterator[str]:
    """Yield the secrets of a config, or of one side of a change."""
    if typed := _decoded(marked, schema):
        values = secret_values(schema.block, typed)
        yield from texts_in(values)
        yield from fingerprints(values)


def change_secrets(change: Change, schema: Schema) -> Iterator[str]:
    yield from marked_secrets(change.before, schema)
    yield from marked_secrets(change.after, schema)


def state_secrets(state: InstanceState, schema_of: SchemaOf) -> Iterator[str]:
    schema = schema_of(state.applied.schema) if state.applied else None
    for stored in state.objects.values():
        yield from object_secrets(stored, schema)
    if state.applied and schema:
        yield from marked_secrets(state.applied.config, schema)


def event_secrets(event: AnyEvent, schema_of: SchemaOf) -> Iterator[str]:
    if isinstance(event, RunEvent):
        yield from event.secrets
    elif isinstance(event, SnapshotEvent):
        yield from state_secrets(event.state, schema_of)
        if event.earlier:
            yield from state_secrets(event.earlier, schema_of)
    elif isinstance(event, JobEvent) and event.schema:
        schema = schema_of(event.schema)
        yield from event.secrets
        objects, sides = _parts_of(event)
        for stored in objects:
            yield from object_secrets(stored, schema)
        for side in sides:
            yield from marked_secrets(side, schema)
    elif event.effect:
        objects_left = {slot: kept for slot, kept in event.effect.objects.items() if kept}
        state = InstanceState(objects=objects_left, applied=event.effect.applied)
        yield from state_secrets(state, schema_of)


def copied_secrets(
    states: Iterable[InstanceState], schema_of: SchemaOf, others: Iterable[str]
) -> set[str]:
    """Return the secrets that some object holds without a mark, because a provider copied them.

    They are those of these states, or among `others`. A copy can outlive its source, so these must
    be remembered.
    """
    own = [(state, set(state_secrets(state, schema_of))) for state in states]
    secrets = Secrets(set(others).union(*(texts for _, texts in own)))
    copied: set[str] = set()
    if not secrets:
        return copied
    has_maps = any(map(is_fingerprint, secrets.texts))
    for state, marked in own:
        for stored in state.objects.values():
            attributes = stored.flatmap or exact_json.loads(stored.attributes or b"{}")
            texts = {*texts_in(attributes), *(fingerprints(attributes) if has_maps else ())}
            copied |= secrets.held_by(texts - marked) - marked
    return copied


def job_secrets(job: AnyJob, schema: Schema) -> set[str]:
    """Return what a job is given that its provider's messages must not quote.

    The keys of a sensitive map count here, since a message about one value often names its key.
    """
    values = [read_object(job.stored, schema)] if job.stored else []
    change = getattr(job, "change", None)
    for marked in (getattr(job, "config", None), change and change.after):
        if typed := _decoded(marked, schema):
            values.append(typed)
    found = {secret for typed in values for secret in secrets_in(schema.block, typed)}
    if job.stored and isinstance(job, DiffJob) and job.stored_as is not None:
        found.update(foreign_secrets(job.stored))
    return found


def job_values(event: JobEvent, schema: Schema) -> Iterator[tuple[WireValue, frozenset[Path]]]:
    """Yield each value in a job's record, with every path that is sensitive anywhere in the job."""
    objects, sides = _parts_of(event)
    paths = {path for side in sides for path in side.sensitive}
    paths |= {from_state_path(path) for stored in objects for path in stored.sensitive}
    if not paths and not schema.block.has_sensitive:
        return
    encoded: list[bytes | str] = [stored.attributes.decode() for stored in objects]
    encoded += [side.value for side in sides]
    for call in event.calls:
        answer = call.response or {}
        for message in (call.request, answer, *answer.get("imported_resources", ())):
            encoded += [message[name] for name in VALUE_FIELDS & message.keys()]
    for data in dict.fromkeys(encoded):
        value = schema.codec.decode(data)
        yield value, schema.block.sensitive_paths(value) | paths


def _decoded(marked: Marked | None, schema: Schema) -> Typed | None:
    """Return the value, unless nothing in it can be secret or it is not of this schema."""
    block = schema.block
    if marked and (marked.sensitive or block.has_sensitive or block.has_write_only):
        with suppress(TypeMismatch):
            return Typed(block.type, block.codec.decode(marked.value), frozenset(marked.sensitive))
    return None


def _parts_of(event: JobEvent) -> tuple[list[StoredObject], list[Marked]]:
    """Return a job's objects, and its config with both sides of each of its changes."""
    job, result = event.job, event.result
    objects = [result.object if result else None, job.stored if job else None]
    sides = [getattr(job, "config", None)]
    changes = [getattr(job, "change", None)]
    if result:
        changes += [result.change, result.drift]
    for change in filter(None, changes):
        sides += [change.before, change.after]
    return list(filter(None, objects)), list(filter(None, sides))
