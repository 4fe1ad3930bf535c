"""Holding an evaluated config against the one that an instance was last applied with."""

from collections.abc import Collection

from shadowplan.lifecycle.jobs import Marked
from shadowplan.values.blocks import null_attributes
from shadowplan.values.paths import MISSING, differences, lookup, touches
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.value import Typed, Value, bare, children, is_known


def written(config: Marked | None, schema: Schema) -> Value:
    """What the files set, in a form that does not depend on the schema's version."""
    if config is None:
        return None
    block = schema.block
    value = block.codec.decode(config.value)
    return _set(
        null_attributes(block, value, lambda one: one.write_only) if block.has_write_only else value
    )


def same_config(one: Marked | None, schema: Schema, other: Marked | None, theirs: Schema) -> bool:
    """Under one schema, an empty collection is not null."""
    if one and other and schema.digest == theirs.digest:
        if one.value == other.value:
            return True
        if not schema.block.has_write_only:
            return bool(schema.codec.decode(one.value) == schema.codec.decode(other.value))
    return bool(written(one, schema) == written(other, theirs))


def reproduces(
    config: Marked | None, schema: Schema, applied: Marked | None, theirs: Schema
) -> bool:
    """What is not known here, such as `uuid()`, matches anything."""
    ours, recorded = written(config, schema), written(applied, theirs)
    return all(_is_pending(ours, path) for path in differences(ours, recorded))


def changed_settings(one: Typed, other: Typed, unseen: Collection[Path]) -> set[str]:
    """The names of a provider's settings that differ, but for the paths that are `unseen`."""
    paths = differences(_set(one.value) or {}, _set(other.value) or {})
    return {str(path[0]) for path in paths if path and not touches(unseen, path)}


def _is_pending(value: Value, path: Path) -> bool:
    found = lookup(value, path)
    return found is not MISSING and not is_known(found)


def _set(value: Value) -> Value:
    value = bare(value)
    if isinstance(value, dict):
        members = {key: _set(one) for key, one in value.items()}
        return {key: one for key, one in members.items() if one is not None} or None
    if isinstance(value, list | tuple):
        return [_set(one) for _, one in children(value)] or None
    return value
