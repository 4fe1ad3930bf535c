"""Repairs made to a provider's answer before it is stored."""

from functools import partial

from shadowplan.values.blocks import absent_blocks, map_objects
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import Step
from shadowplan.values.wire_value import Dynamic, WireUnknown, WireValue


def normalize_blocks(block: BlockSchema, value: WireValue) -> WireValue:
    """Make absent blocks empty, as a config has them. The legacy SDK returns them as null."""
    if not block.blocks or not isinstance(value, dict):
        return value
    normal = dict(value)
    for name, nested in block.blocks.items():
        if nested.nesting == "map" or nested.block_type.kind == "dynamic":
            continue
        if value[name] is None:
            normal[name] = absent_blocks(nested)
        elif nested.block.blocks:
            normal[name] = map_objects(nested, value[name], partial(_element, nested.block))
    return value if normal == value else normal


def _element(block: BlockSchema, _: Step, value: WireValue) -> WireValue:
    return normalize_blocks(block, value)


def unknown_as_null(value: WireValue) -> WireValue:
    if isinstance(value, Dynamic):
        return Dynamic(value.type, unknown_as_null(value.value))
    if isinstance(value, dict):
        return {key: unknown_as_null(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(unknown_as_null, value))
    return None if isinstance(value, WireUnknown) else value
