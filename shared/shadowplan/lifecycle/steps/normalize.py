"""Repairs made to a provider's answer before it is stored."""

from functools import partial

from shadowplan.values.blocks import absent_blocks, map_objects
from shadowplan.values.schema import Block
from shadowplan.values.types import Step
from shadowplan.values.value import Dynamic, Unknown, Value


def normalize_blocks(block: Block, value: Value) -> Value:
    """The legacy SDK reads absent blocks back as null, where a config has them empty."""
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


def _element(block: Block, _: Step, value: Value) -> Value:
    return normalize_blocks(block, value)


def unknown_as_null(value: Value) -> Value:
    if isinstance(value, Dynamic):
        return Dynamic(value.type, unknown_as_null(value.value))
    if isinstance(value, dict):
        return {key: unknown_as_null(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(unknown_as_null, value))
    return None if isinstance(value, Unknown) else value
