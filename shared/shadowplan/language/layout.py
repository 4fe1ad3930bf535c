"""How the body for a provider's block schema is written. It is worked out once for each schema."""

from shadowplan.language.syntax.body import DYNAMIC, BodySchema
from shadowplan.values.language_value import Val, object_val, tuple_val
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import COLLECTIONS, Type, object_of, type_to_json
from shadowplan.values.unify import PRIMITIVES


class Layout:
    def __init__(self, block: BlockSchema) -> None:
        attributes = block.attributes
        self.varies = block.type.has_dynamic
        self.wanted = {name: _wanted(one) for name, one in attributes.items()}
        self.required = [name for name, one in attributes.items() if one.required]
        self.needed = [
            n for n, one in block.blocks.items() if one.min_items and one.nesting != "map"
        ]
        self.nested = dict(block.blocks)
        if _is_legacy(block):
            self.nested |= {n: made for n, one in attributes.items() if (made := _as_blocks(one))}
        labels = {name: ("key",) * (one.nesting == "map") for name, one in self.nested.items()}
        self.schema = BodySchema(attributes, {DYNAMIC: ("type",)} | labels)
        absent = {name: Val(one.type, None) for name, one in attributes.items()}
        absent |= {name: layout_of(one.block).none_of(one) for name, one in block.blocks.items()}
        self.absent = dict(sorted(absent.items()))

    def none_of(self, nested: Nested) -> Val:
        """The value of a nested block type, which has this layout, when none is written."""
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
    """The attribute's type, in which a nested type's members may be left out."""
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

    own = all(one.nested is None and fits(one.type) for one in block.attributes.values())
    return own and all(_is_legacy(one.block) for one in block.blocks.values())


def _as_blocks(attribute: AttributeSchema) -> Nested | None:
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
