"""Walks over a value that follow its schema rather than its type."""

from collections.abc import Callable

from shadowplan.values.codec import Codec
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import Path, Step, TypeMismatch
from shadowplan.values.wire_value import Dynamic, ValueSet, WireValue
from shadowplan.values.wrappers import concrete_form, push_wrappers


def empty_object(block: BlockSchema) -> dict[str, WireValue]:
    """Return the value of a block that has nothing written in it."""
    absent = {name: absent_blocks(nested) for name, nested in block.blocks.items()}
    return dict.fromkeys(block.attributes) | absent


def absent_blocks(nested: Nested) -> WireValue:
    """Return the value of a nested block type when no such block is written."""
    if nested.nesting == "single":
        return None
    if nested.nesting == "group":
        return empty_object(nested.block)
    if nested.nesting == "set":
        return ValueSet()
    empty: WireValue = [] if nested.nesting == "list" else {}
    dynamic = nested.block_type.kind == "dynamic"
    return concrete_form(nested.collection_type, empty) if dynamic else empty


def declared_form(nested: Nested, value: WireValue) -> WireValue:
    """Unwrap nested blocks that came as one `Dynamic`, and wrap their dynamic members instead."""
    if not isinstance(value, Dynamic):
        return value
    return push_wrappers(nested.collection_type, value.type, value.value)


def decode_object(block: BlockSchema, data: bytes | str | None) -> WireValue:
    """Decode an object, and also check its blocks that have dynamic members.

    The codec cannot check those, because their type allows anything.
    """
    value = block.codec.decode(data)
    if block.has_dynamic_blocks and isinstance(value, dict):
        for name, nested in block.blocks.items():
            if not well_formed(nested, value[name]):
                raise TypeMismatch("blocks of the declared shape are required", (name,))
    return value


def well_formed(nested: Nested, value: WireValue) -> bool:
    """Whether a value has the shape that a nested block type declares."""
    codec = Codec(nested.collection_type)
    try:
        declared = declared_form(nested, value)
        if codec.decode(codec.encode(declared)) != declared:
            return False
    except (TypeMismatch, LookupError, TypeError, AttributeError, ValueError):
        return False
    return all(
        well_formed(inner, block_value[name])
        for _, block_value in nested.objects(declared)
        for name, inner in nested.block.blocks.items()
    )


def map_objects(
    nested: Nested, value: WireValue, change: Callable[[Step, WireValue], WireValue]
) -> WireValue:
    """Return a copy with `change` applied to each known object, given its index or key."""
    if isinstance(value, Dynamic):
        changed = map_objects(nested, declared_form(nested, value), change)
        return concrete_form(nested.collection_type, changed)
    if nested.nesting in ("single", "group"):
        return change(0, value) if isinstance(value, dict) else value
    if isinstance(value, dict):
        return {
            key: change(key, member) if isinstance(member, dict) else member
            for key, member in value.items()
        }
    if isinstance(value, list | tuple):
        items = [
            change(index, item) if isinstance(item, dict) else item
            for index, item in enumerate(value)
        ]
        return ValueSet(items) if isinstance(value, ValueSet) else items
    return value


def attribute_at(block: BlockSchema, path: Path) -> AttributeSchema | None:
    """Return the innermost attribute that a path is at or beneath."""
    name = str(path[0]) if path else ""
    attribute, nested = block.attributes.get(name), block.nested.get(name)
    if nested is None:
        return attribute
    rest = path[1:] if nested.nesting in ("single", "group") else path[2:]
    return attribute_at(nested.block, rest) or attribute


def null_attributes(
    block: BlockSchema, value: WireValue, wanted: Callable[[AttributeSchema], bool]
) -> WireValue:
    """Return a copy in which each wanted attribute, at any depth, is null."""
    if not isinstance(value, dict):
        return value
    changed = dict(value)
    for name, nested in block.nested.items():
        changed[name] = _null_inside(nested, value[name], wanted)
    return changed | {
        name: None for name, attribute in block.attributes.items() if wanted(attribute)
    }


def _null_inside(
    nested: Nested, value: WireValue, wanted: Callable[[AttributeSchema], bool]
) -> WireValue:
    return map_objects(
        nested, value, lambda _, member: null_attributes(nested.block, member, wanted)
    )
