"""What a provider declares about a resource type, a data source or its own configuration.

These structs are stored in the journal, so a field may be added but never renamed or retyped.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import msgspec

from shadowplan.values.codec import Codec
from shadowplan.values.types import DYNAMIC, Path, Type, object_of, type_from_json
from shadowplan.values.wire_value import ValueSet, WireValue, bare, children

Nesting = Literal["single", "group", "list", "set", "map"]


class _Declared(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    pass


class AttributeSchema(_Declared, frozen=True, kw_only=True):
    """One attribute. It has either `notation`, which is parsed type JSON, or `nested`.

    `nested` is a nested type of protocol 6.
    """

    notation: Any = None
    nested: "Nested | None" = None
    required: bool = False
    optional: bool = False
    computed: bool = False
    sensitive: bool = False
    write_only: bool = False

    @cached_property
    def type(self) -> Type:
        return self.nested.collection_type if self.nested else type_from_json(self.notation)


class Nested(_Declared, frozen=True, kw_only=True):
    """A nested block type, or the members of a nested attribute."""

    nesting: Nesting
    block: "BlockSchema"
    min_items: int = 0
    max_items: int = 0

    @cached_property
    def collection_type(self) -> Type:
        if self.nesting == "single" or self.nesting == "group":
            return self.block.type
        return Type(self.nesting, (self.block.type,))

    @cached_property
    def block_type(self) -> Type:
        """The type of these blocks as an attribute of the block around them.

        List and map blocks with dynamic members are really tuples and objects, so their type is
        dynamic too.
        """
        varies = self.nesting in ("list", "map") and self.block.type.has_dynamic
        return DYNAMIC if varies else self.collection_type

    def objects(self, value: WireValue) -> Iterator[tuple[Path, dict[str, WireValue]]]:
        """Yield each known object in a value of this nesting, with the steps that lead to it."""
        if self.nesting in ("single", "group"):
            found: list[tuple[Path, WireValue]] = [((), value)]
        else:
            found = [((step,), child) for step, child in children(value)]
        return ((steps, bare(member)) for steps, member in found if isinstance(bare(member), dict))


class BlockSchema(_Declared, frozen=True, kw_only=True):
    """The attributes and the nested block types of one block."""

    attributes: dict[str, AttributeSchema] = {}
    blocks: dict[str, Nested] = {}

    @cached_property
    def type(self) -> Type:
        members = {name: attribute.type for name, attribute in self.attributes.items()}
        blocks = {name: nested.block_type for name, nested in self.blocks.items()}
        return object_of(members | blocks)

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.type)

    @cached_property
    def nested(self) -> dict[str, Nested]:
        """The nested attributes and the nested blocks together."""
        attributes = self.attributes.items()
        found = {name: attribute.nested for name, attribute in attributes if attribute.nested}
        return found | self.blocks

    @cached_property
    def has_sensitive(self) -> bool:
        own = any(attribute.sensitive for attribute in self.attributes.values())
        return own or any(nested.block.has_sensitive for nested in self.nested.values())

    @cached_property
    def has_write_only(self) -> bool:
        own = any(attribute.write_only for attribute in self.attributes.values())
        return own or any(nested.block.has_write_only for nested in self.nested.values())

    @cached_property
    def has_dynamic_blocks(self) -> bool:
        return any(
            nested.block_type.kind == "dynamic" or nested.block.has_dynamic_blocks
            for nested in self.blocks.values()
        )

    def sensitive_paths(self, value: WireValue) -> frozenset[Path]:
        """Return the paths that the schema marks as sensitive, even where they are null.

        A set that has a sensitive member is sensitive as a whole.
        """
        if not self.has_sensitive or not isinstance(value, dict):
            return frozenset()
        if self._fixed_sensitive_paths is not None:
            return self._fixed_sensitive_paths
        return frozenset(self.find(value, lambda _, attribute: attribute.sensitive))

    @cached_property
    def _fixed_sensitive_paths(self) -> frozenset[Path] | None:
        """The sensitive paths of every object, or None if nesting makes them vary."""
        if any(nested.block.has_sensitive for nested in self.nested.values()):
            return None
        return frozenset(
            (name,) for name, attribute in self.attributes.items() if attribute.sensitive
        )

    def find(
        self, value: WireValue, wanted: Callable[[str, AttributeSchema], bool]
    ) -> Iterator[Path]:
        """Yield the paths of the wanted attributes. One inside a set gives the path of the set."""
        if not isinstance(value, dict):
            return
        own = [name for name, attribute in self.attributes.items() if wanted(name, attribute)]
        yield from ((name,) for name in own)
        for name, nested in self.nested.items():
            if name in own:
                continue
            inner = [
                (name, *steps, *path)
                for steps, member in nested.objects(value[name])
                for path in nested.block.find(member, wanted)
            ]
            if inner and isinstance(value[name], ValueSet):
                yield (name,)
            else:
                yield from inner


class Schema(_Declared, frozen=True, kw_only=True):
    """All that the engine needs to know about one type, its provider's capabilities included."""

    block: BlockSchema
    version: int = 0
    identity: BlockSchema | None = None
    identity_version: int = 0
    provider_meta: bool = False
    plan_destroy: bool = False

    @property
    def codec(self) -> Codec:
        return self.block.codec

    @cached_property
    def digest(self) -> str:
        encoded = msgspec.msgpack.encode(self, order="deterministic")
        return hashlib.sha256(encoded).hexdigest()[:24]
