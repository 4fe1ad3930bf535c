"""A schema as its author writes it, and its export to the schema that Terraform sees."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias, get_args, get_origin

from shadowplan.values import schema as core
from shadowplan.values.from_plain import from_plain
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    Type,
    TypeMismatch,
    list_of,
    map_of,
    set_of,
    type_to_json,
)
from shadowplan.values.wire_value import WireValue

Members: TypeAlias = Mapping[str, "Attribute | Block"]

_PRIMITIVES = {str: STRING, int: NUMBER, Decimal: NUMBER, bool: BOOL, Any: DYNAMIC}


@dataclass(frozen=True)
class Attribute:
    """One attribute of a resource, a data source or a provider.

    `type` is str, int, Decimal, bool or Any, or a list[T], set[T] or dict[str, T] of them.
    `required`, `optional` and `computed` mean what they do in Terraform.

    `default` is a value, or a function that gives one, and implies `optional`. With `force_new`, a
    change replaces the object. With `sensitive`, the value is hidden in plans and messages.

    `validate` gets a known value that is not null, and raises or returns False to refuse it.
    `suppress` gets the old and the new value, and returns true if they mean the same.
    """

    type: Any
    _: KW_ONLY
    required: bool = False
    optional: bool = False
    computed: bool = False
    default: Any = None
    force_new: bool = False
    sensitive: bool = False
    validate: Callable[[Any], object] | None = None
    suppress: Callable[[Any, Any], bool] | None = None

    @property
    def configurable(self) -> bool:
        """Whether a config may set this attribute."""
        return self.required or self.optional or self.default is not None

    def default_value(self) -> WireValue:
        """Return the default as a value of this attribute's type, or None if there is none."""
        raw = self.default() if callable(self.default) else self.default
        return from_plain(value_type(self.type), raw)


@dataclass(frozen=True)
class Block:
    """A nested block type, whose own members are in `schema`.

    `nesting` says whether the blocks form a list or a set, or there is a single one. `required`,
    `min_items` and `max_items` bound their number, and a `max_items` of 0 is no bound. With
    `computed`, the provider fills them in and no config may. With `force_new`, any change inside
    replaces the object.
    """

    schema: Members
    _: KW_ONLY
    nesting: Literal["list", "set", "single"] = "list"
    required: bool = False
    computed: bool = False
    min_items: int = 0
    max_items: int = 0
    force_new: bool = False

    @property
    def configurable(self) -> bool:
        """Whether a config may write these blocks."""
        return not self.computed


ID = Attribute(str, optional=True, computed=True)


def value_type(annotation: Any) -> Type:
    """Return Terraform's type for a Python annotation, or raise `TypeMismatch`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (list, set) and len(arguments) == 1:
        return (list_of if origin is list else set_of)(value_type(arguments[0]))
    if origin is dict and len(arguments) == 2 and arguments[0] is str:
        return map_of(value_type(arguments[1]))
    for primitive, type_ in _PRIMITIVES.items():
        if annotation is primitive:
            return type_
    raise TypeMismatch(
        "the type must be str, int, Decimal, bool, Any, list[T], set[T] or dict[str, T]"
    )


def export(members: Members) -> core.BlockSchema:
    """Return the schema that Terraform sees for these members."""
    attributes, blocks = {}, {}
    for name, member in sorted(members.items()):
        if isinstance(member, Attribute):
            attributes[name] = _export_attribute(member)
        elif member.computed:
            nested = _export_block(member)
            attributes[name] = core.AttributeSchema(
                notation=type_to_json(nested.collection_type),
                computed=True,
                sensitive=nested.block.has_sensitive,
            )
        else:
            blocks[name] = _export_block(member)
    return core.BlockSchema(attributes=attributes, blocks=blocks)


def _export_attribute(attribute: Attribute) -> core.AttributeSchema:
    # Only a computed attribute may be planned with a value that its config lacks.
    has_default = attribute.default is not None
    return core.AttributeSchema(
        notation=type_to_json(value_type(attribute.type)),
        required=attribute.required,
        optional=attribute.optional or has_default,
        computed=attribute.computed or has_default,
        sensitive=attribute.sensitive,
    )


def _export_block(block: Block) -> core.Nested:
    fewest = max(block.min_items, int(block.required))
    most = fewest if block.nesting == "single" else block.max_items
    return core.Nested(
        nesting=block.nesting, block=export(block.schema), min_items=fewest, max_items=most
    )
