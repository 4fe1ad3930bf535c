"""The copy of an event or a state that the shadow key opens, with a stand-in for each secret.

Each copy is searched for every secret of its stack before it is stored. One that fails, or whose
secrets cannot be told from the rest, is withheld, and a shadow counts it as not covered.
"""

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

import msgpack
import msgspec

from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.objects import foreign_secrets, read_object
from shadowplan.lifecycle.provider import VALUE_FIELDS
from shadowplan.lifecycle.sensitivity import checksums, is_credential_name, secret_values
from shadowplan.records.events import InstanceState, JobEvent
from shadowplan.secrets.known import SHORTEST_PART, Secrets
from shadowplan.secrets.secrecy import job_values
from shadowplan.secrets.stand_ins import json_in
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.schema import Schema
from shadowplan.values.types import DYNAMIC, TypeMismatch
from shadowplan.values.value import Typed, Value, bare, children

R = TypeVar("R")

_PROSE = ("summary", "detail", "output", "failure")
_IDS = ("id", "import_id", "importing")
# What the SDKs keep in private data: a schema's version, timeouts, and a note of an import.
_PLAIN_PRIVATE = re.compile(r"schema_version|e2bfb730-[0-9a-f-]+|\.import_before_read")
SMALLEST_NUMBER = 1000


class Withheld(Exception):
    pass


def leaves(value: Value) -> Iterator[str | int | Decimal]:
    value = bare(value)
    if isinstance(value, str | int | Decimal) and not isinstance(value, bool) and value != "":
        yield value
    for _, child in children(value):
        yield from leaves(child)


def with_parts(secrets: Collection[str]) -> set[str]:
    """A provider may take a secret JSON document apart."""
    parts = (str(part) for text in secrets for part in leaves(json_in(text)))
    return {*secrets, *(part for part in parts if len(part) >= SHORTEST_PART)}


def taken_apart(secrets: Collection[str], whole: Callable[[], Value]) -> set[str]:
    """The parts of secret documents that an object holds beside those documents. Other parts may be
    ordinary words, such as a key's "service_account"."""
    if with_parts(secrets).issubset(secrets):
        return set()
    held = set(map(str, leaves(whole())))
    return (with_parts(held.intersection(secrets)) & held).difference(secrets)


def object_secrets(stored: StoredObject, schema: Schema) -> Iterator[str | int | Decimal]:
    if stored.flatmap:
        raise Withheld
    typed = read_object(stored, schema)
    yield from (marked := list(leaves(secret_values(schema.block, typed))))
    yield from taken_apart(set(map(str, marked)), lambda: typed.value)
    if stored.schema_version != schema.version:
        yield from foreign_secrets(stored)


def state_secrets(state: InstanceState, schema: Schema) -> set[str | int | Decimal]:
    found = {secret for one in state.objects.values() for secret in object_secrets(one, schema)}
    if config := state.applied and state.applied.config:
        typed = Typed(
            schema.block.type, schema.codec.decode(config.value), frozenset(config.sensitive)
        )
        found.update(leaves(secret_values(schema.block, typed)))
    return found


def event_secrets(event: JobEvent, schema: Schema) -> set[str | int | Decimal]:
    found: set[str | int | Decimal] = set()
    stored = event.job and event.job.stored
    if getattr(event.job, "stored_as", None):
        raise Withheld
    try:
        for value, paths in job_values(event, schema):
            found.update(
                leaves(secret_values(schema.block, Typed(schema.block.type, value, paths)))
            )
    except TypeMismatch:
        raise Withheld from None
    for one in (stored, *(event.effect.objects.values() if event.effect else ())):
        found.update(object_secrets(one, schema) if one else ())
    for step in getattr(event.job, "provisioners", ()):
        config = Codec(DYNAMIC).decode(step.config)
        found.update(leaves(config) if step.sensitive else named_like_credentials(config))
    return found


def named_like_credentials(value: Value) -> Iterator[str | int | Decimal]:
    for name, member in children(bare(value)):
        named = isinstance(name, str) and is_credential_name(name)
        yield from leaves(member) if named else named_like_credentials(member)


def checksums_of(objects: Iterable[StoredObject | None], schema: Schema) -> set[str]:
    """Those of the objects that hold a secret."""
    values = (read_object(one, schema) for one in objects if one)
    holding = (one.value for one in values if any(leaves(secret_values(schema.block, one))))
    return set[str]().union(*(checksums(schema.block, value) for value in holding))


def has_own_private(objects: Iterable[StoredObject | None]) -> bool:
    """A provider may keep anything there, such as a token, or a write-only value's hash."""
    for private in (one.private for one in objects if one and one.private not in (b"", b"null")):
        tree = json_in(private.decode(errors="replace"))
        if not isinstance(tree, dict) or not all(map(_PLAIN_PRIVATE.fullmatch, tree)):
            return True
    return False


def holds_any(record: object, known: Secrets) -> bool:
    return bool(known and held(record, known, known.short))


def held(record: object, known: Secrets, short: Iterable[str]) -> set[str]:
    """The known secrets in it. Those that are `short` count where they are a whole value."""
    packed = msgspec.msgpack.encode(record)
    found = known.held_by(packed.decode(errors="ignore"))
    written = (
        (one, quote(one))
        for one in short
        for quote in (msgspec.json.encode, msgspec.msgpack.encode)
    )
    return found | {one for one, form in written if form in packed}


def copy_of(
    record: R, type_: Any, own: Iterable[str | int | Decimal], sums: Iterable[str], known: Secrets
) -> R:
    """`own` are its secrets, and `known` its stack's, which gains them. Raises `Withheld`."""
    secrets = set(own)
    if any(
        not isinstance(one, str) and (one != int(one) or abs(int(one)) < SMALLEST_NUMBER)
        for one in secrets
    ):
        raise Withheld
    texts = {str(one) for one in secrets}
    known.add(texts)
    known.add(sums)  # Second, so that a secret's usual hash stays the hash of its stand-in.
    tree = msgspec.msgpack.decode(msgspec.msgpack.encode(record))
    copier = _Copier(with_parts(texts), known)
    copier.note_prose(tree.get("calls", ()))
    packed = msgspec.msgpack.encode(copier.field("", tree))
    if known.found_in(packed.decode(errors="ignore")):
        raise Withheld
    copy: R = msgspec.msgpack.decode(packed, type=type_)
    return copy


class _Copier:
    def __init__(self, whole: set[str], known: Secrets) -> None:
        self._whole = whole
        self._known = known
        self._prose: dict[str, str] = {}

    def note_prose(self, tree: Any, name: str = "") -> None:
        """What a provider or a program said could quote anything, such as its environment."""
        if isinstance(tree, dict):
            for key, member in tree.items():
                self.note_prose(member, key)
        elif isinstance(tree, list | tuple):
            for member in tree:
                self.note_prose(member, name)
        elif isinstance(tree, str) and name in _PROSE and tree.strip():
            self._prose[tree] = self._known.stand_in(f" {tree}")[1:]

    def field(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.field(key, member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.field(name, member) for member in value]
        if isinstance(value, bytes) and value:
            return self._private(value) if "private" in name else self._encoded(value)
        if not isinstance(value, str):
            return value
        if name in VALUE_FIELDS:
            return self._encoded(value.encode()).decode()
        if name in _PROSE:
            for said in sorted(self._prose, key=len, reverse=True):
                value = value.replace(said, self._prose[said])
        return self._known.replaced(value) if name in (*_PROSE, *_IDS) else value

    def _encoded(self, data: bytes) -> bytes:
        load: Callable[[bytes], Any] = exact_json.loads if data[:1] == b"{" else _unpack
        try:
            tree = load(data)
        except (ValueError, msgpack.UnpackException):
            raise Withheld from None
        if (copy := self._value(tree)) == tree:
            return data
        return exact_json.dumps(copy) if data[:1] == b"{" else bytes(msgpack.packb(copy))

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            if value in self._whole:
                return self._known.stand_in(value)
            inner = json_in(value)
            # A provider's copy of a JSON document may be spaced in its own way.
            if inner is not None and not self._whole.isdisjoint(map(str, leaves(inner))):
                return json.dumps(self._value(inner), separators=(",", ":"), ensure_ascii=False)
            return self._known.replaced(value)
        if isinstance(value, msgpack.ExtType):  # An unknown may promise how it starts.
            promised = _unpack(value.data) if value.code else None
            prefixed = isinstance(promised, dict) and any(
                isinstance(one, str) for one in promised.values()
            )
            return msgpack.ExtType(0, b"\0") if prefixed else value
        if isinstance(value, dict):
            return {key: self._value(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self._value(member) for member in value]
        if type(value) is int and abs(value) >= SMALLEST_NUMBER and str(value) in self._whole:
            return int(self._known.stand_in(str(abs(value))))
        return value

    def _private(self, data: bytes) -> bytes:
        text = data.decode(errors="replace")
        tree = json_in(text)
        if not isinstance(tree, dict):
            return data if data == b"null" else self._known.stand_in(text).encode()
        if all(map(_PLAIN_PRIVATE.fullmatch, tree)):
            return data
        copy = {
            k: one if _PLAIN_PRIVATE.fullmatch(k) else self._wrapped(one) for k, one in tree.items()
        }
        return json.dumps(copy).encode()

    def _wrapped(self, member: Any) -> Any:
        """The framework keeps each member as JSON in base64."""
        with suppress(ValueError, TypeError):
            inner = json.loads(base64.b64decode(member, validate=True))
            copy = json.loads(self._known.stand_in(json.dumps([inner])))[0]
            return base64.b64encode(json.dumps(copy).encode()).decode()
        return json.loads(self._known.stand_in(json.dumps([member])))[0]


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False)
