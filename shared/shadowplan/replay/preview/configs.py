"""Comparing two configs of one instance, which may belong to different versions of its schema."""

from collections.abc import Iterator

from shadowplan.lifecycle.jobs import Marked
from shadowplan.values.blocks import null_attributes
from shadowplan.values.paths import MISSING, differences, lookup
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue, bare, children, is_known


def as_written(config: Marked | None, schema: Schema) -> WireValue:
    """Return what the files set, in a form that does not depend on the schema's version."""
    if config is None:
        return None
    return without_blanks(_without_write_only(config, schema))


def is_same_config(config: Marked, schema: Schema, other: Marked, other_schema: Schema) -> bool:
    """Return whether two configs are equal. Under one schema, an empty collection is not null."""
    if schema.digest != other_schema.digest:
        return bool(as_written(config, schema) == as_written(other, other_schema))
    if config.value == other.value:
        return True
    return bool(_without_write_only(config, schema) == _without_write_only(other, schema))


def _without_write_only(config: Marked, schema: Schema) -> WireValue:
    block = schema.block
    value = block.codec.decode(config.value)
    if block.has_write_only:
        return null_attributes(block, value, lambda attribute: attribute.write_only)
    return value


def known_differences(old: WireValue, new: WireValue) -> list[Path]:
    """Return the paths at which two values differ, other than where the new one is unknown."""
    return [path for path in differences(old, new) if not is_unknown_at(new, path)]


def is_unknown_at(value: WireValue, path: Path) -> bool:
    found = lookup(value, path)
    return found is not MISSING and not is_known(found)


def unknown_paths(value: WireValue, path: Path = ()) -> Iterator[Path]:
    """Yield the paths of a value's unknown parts. An element of a set has none but the set's."""
    if is_known(value):
        return
    if not isinstance(bare(value), dict | list):
        yield path
        return
    for step, member in children(bare(value)):
        yield from unknown_paths(member, (*path, step))


def without_blanks(value: WireValue) -> WireValue:
    """Return the value without its nulls and empty collections, which mean "not written"."""
    value = bare(value)
    if isinstance(value, dict):
        members = {key: without_blanks(member) for key, member in value.items()}
        return {key: member for key, member in members.items() if member is not None} or None
    if isinstance(value, list | tuple):
        return [without_blanks(element) for _, element in children(value)] or None
    return value
