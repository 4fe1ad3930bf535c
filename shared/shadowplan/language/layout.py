"""How the body for a provider's block schema is written. It is worked out once for each schema."""

from shadowplan.language.syntax.body import DYNAMIC, BodySchema
from shadowplan.values.language_value import Val, object_val, tuple_val
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import COLLECTIONS, Type, object_of, type_to_json
from shadowplan.values.unify import PRIMITIVES


class Layout:
    def __init__(self, block: BlockSchema) -> None:
        attributes, blocks = block.attributes, block.blocks
        # Whether the decoded type depends on what is written.
        self.varies = block.type.has_dynamic
        # The type that each argument is converted to.
        self.wanted = {name: _wanted(attribute) for name, attribute in attributes.items()}
        # The arguments, and then the block types, that must be written.
        self.required = [name for name, attribute in attributes.items() if attribute.required]
        self.needed = [
            name for name, nested in blocks.items() if nested.min_items and nested.nesting != "map"
        ]
        # All that may be written as blocks.
        self.nested = dict(blocks)
        if _is_legacy(block):
            for name, attribute in attributes.items():
                if as_blocks := _as_blocks(attribute):
                    self.nested[name] = as_blocks
        labels: dict[str, tuple[str, ...]] = {DYNAMIC: ("type",)}
        for name, nested in self.nested.items():
            labels[name] = ("key",) if nested.nesting == "map" else ()
        self.schema = BodySchema(attributes, labels)
        # The value of each member when it is not written.
        absent = {name: Val(attribute.type, None) for name, attribute in attributes.items()}
        for name, nested in blocks.items():
            absent[name] = layout_of(nested.block).none_of(nested)
        self.absent = dict(sorted(absent.items()))

    def none_of(self, nested: Nested) -> Val:
        """Return the value of a block type with this layout when no such block is written."""
        if nested.nesting == "group":
            return object_val(self.absent)
        if nested.block_type.kind == "dynamic":
            return tuple_val(()) if nested.nesting == "list" else object_val({})
        return Val(nested.block_type, {"single": None, "map": {}}.get(nested.nesting, ()))


def layout_of(block: BlockSchema) -> Layout:
    # A schema has no hash, so this is kept on it, beside its own cached properties.
    cached = vars(block)
    if "layout" not in cached:
        cached["layout"] = Layout(block)
    found: Layout = cached["layout"]
    return found


def _wanted(attribute: AttributeSchema) -> Type:
    """Return the attribute's type, in which a nested type's optional members may be left out."""
    nested = attribute.nested
    if nested is None:
        return attribute.type
    members = nested.block.attributes
    optional = frozenset(name for name, member in members.items() if not member.required)
    each = object_of({name: _wanted(member) for name, member in members.items()}, optional)
    if nested.nesting == "single" or nested.nesting == "group":
        return each
    return Type(nested.nesting, (each,))


def _is_legacy(block: BlockSchema) -> bool:
    """Whether the old SDK could have declared it. Only then may attributes be written as blocks."""

    def fits(type_: Type) -> bool:
        if type_.kind not in COLLECTIONS:
            return type_.kind not in ("object", "tuple")
        element = type_.element
        if element.kind in COLLECTIONS:
            return element.element.kind in PRIMITIVES
        return (type_.kind, element.kind) != ("map", "object")

    own = all(
        attribute.nested is None and fits(attribute.type) for attribute in block.attributes.values()
    )
    return own and all(_is_legacy(nested.block) for nested in block.blocks.values())


def _as_blocks(attribute: AttributeSchema) -> Nested | None:
    """Return the block type as which a list or a set of objects may also be written."""
    type_ = attribute.type
    if type_.kind not in ("list", "set") or type_.element.kind != "object":
        return None
    members = {
        name: AttributeSchema(notation=type_to_json(member), optional=True)
        for name, member in type_.element.attributes.items()
    }
    return Nested(
        nesting="list" if type_.kind == "list" else "set", block=BlockSchema(attributes=members)
    )
