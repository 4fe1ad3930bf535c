"""Conversion between an object as it is stored and as the engine works with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from shadowplan.lifecycle.jobs import Marked, StatePath, StoredObject
from shadowplan.lifecycle.sensitivity import secrets_in, sensitive_paths
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.paths import lookup, path_order
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, Path, Step, Type, TypeMismatch
from shadowplan.values.wire_value import Dynamic, Typed, WireValue


@dataclass(frozen=True, slots=True)
class Live:
    """An object in the current schema. A null value is one that does not exist."""

    typed: Typed
    private: bytes = b""
    identity: WireValue = None

    @property
    def value(self) -> WireValue:
        return self.typed.value


def typed(block: BlockSchema, value: WireValue, sensitive: Iterable[Path] = ()) -> Typed:
    return Typed(block.type, value, sensitive_paths(block, value, sensitive))


def marked(block: BlockSchema, value: WireValue, sensitive: Iterable[Path] = ()) -> Marked:
    """Encode a value. The schema's sensitive paths are added, and paths to nothing are dropped."""
    paths = sorted(sensitive_paths(block, value, sensitive), key=path_order)
    return Marked(value=block.codec.encode(value), sensitive=tuple(paths))


def to_state_path(path: Path, type_: Type, value: WireValue = None) -> StatePath:
    """Write a path as a state file does, which tells attributes from keys.

    `value` is needed only for paths inside a dynamic value.
    """
    steps: list[tuple[Literal["get_attr", "index"], Step]] = []
    for step in path:
        type_ = value.type if isinstance(value, Dynamic) else type_
        named = isinstance(step, str) and type_.kind != "map"
        steps.append(("get_attr" if named else "index", step))
        type_, value = type_.child(step) or DYNAMIC, lookup(value, (step,))
    return tuple(steps)


def from_state_path(path: StatePath) -> Path:
    return tuple(step for _, step in path)


def read_object(stored: StoredObject, schema: Schema) -> Typed:
    """Decode without a provider. An attribute that does not fit this schema reads as null."""
    block = schema.block
    try:
        value = block.codec.from_json(stored.attributes)
    except TypeMismatch:
        members = stored.flatmap or _members(stored.attributes)
        value = {
            name: _member(type_, members.get(name)) for name, type_ in block.type.attributes.items()
        }
    return typed(block, value, map(from_state_path, stored.sensitive))


def foreign_secrets(stored: StoredObject) -> list[str]:
    """List the secrets at an object's own sensitive paths, for when no schema is at hand."""
    marks = frozenset(map(from_state_path, stored.sensitive))
    members = {name: _unwrapped(raw) for name, raw in _members(stored.attributes).items()}
    return list(secrets_in(BlockSchema(), Typed(DYNAMIC, members, marks)))


def _unwrapped(raw: Any) -> WireValue:
    """Decode an attribute that state has wrapped with its type, since paths skip that wrapper."""
    is_wrapped = isinstance(raw, dict) and raw.keys() == {"value", "type"}
    decoded = _member(DYNAMIC, raw) if is_wrapped else None
    return raw if decoded is None else decoded


def store(live: Live, schema: Schema, build: str, previous: StoredObject | None) -> StoredObject:
    """Make the stored form of an object, or return `previous` itself if nothing has changed.

    Fields that the engine has no say in, such as dependencies, are kept from `previous`.
    """
    base = previous or StoredObject()
    identity, identity_version = base.identity, base.identity_version
    if schema.identity is not None and live.identity is not None:
        identity = schema.identity.codec.to_json(live.identity)
        identity_version = schema.identity_version
    paths = sorted(live.typed.sensitive, key=path_order)
    new = replace(
        base,
        attributes=schema.codec.to_json(live.value),
        flatmap=None,
        schema_version=schema.version,
        private=live.private,
        identity=identity,
        identity_version=identity_version,
        sensitive=tuple(to_state_path(path, schema.block.type, live.value) for path in paths),
        build=build,
    )
    return previous if previous and _same(previous, new, live, schema) else new


def _same(old: StoredObject, new: StoredObject, live: Live, schema: Schema) -> bool:
    """Whether two stored objects differ at most in spacing, set order and the spelling of marks."""
    if old == new:
        return True
    return (
        (old.schema_version, old.identity_version) == (new.schema_version, new.identity_version)
        and old.private == new.private
        and read_object(old, schema) == live.typed
        and _members(old.attributes).keys() == live.value.keys()
        and _members(old.identity) == _members(new.identity)
    )


def _members(data: bytes) -> dict[str, Any]:
    try:
        tree = exact_json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return tree if isinstance(tree, dict) else {}


def _member(type_: Type, raw: Any) -> WireValue:
    try:
        return Codec(type_).from_json(exact_json.dumps(raw))
    except TypeMismatch:
        return None
