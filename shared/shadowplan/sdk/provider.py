"""A provider's declaration, checked when it is made."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shadowplan.errors import InputError
from shadowplan.sdk.declarations import Attribute, Block, Members, export, value_type
from shadowplan.sdk.resources import DataSource, Resource
from shadowplan.values.types import TypeMismatch

_NAME = re.compile(r"[a-z_][a-z0-9_]*\Z")
_RESERVED = {
    "connection",
    "count",
    "depends_on",
    "for_each",
    "lifecycle",
    "provider",
    "provisioner",
}
_RESOURCE_ONLY = ("create", "update", "delete", "customize_diff", "import_state")


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A provider: its types, its own settings, and how it makes a client of those.

    `resources` and `data_sources` map type names to classes. `schema` declares the settings of the
    `provider` block. `configure` gets those as a dict, and what it returns becomes the `client` of
    every resource and data source.

    Making one checks the declarations, and raises an InputError that lists every mistake.
    """

    resources: Mapping[str, type[Resource]] = field(default_factory=dict)
    data_sources: Mapping[str, type[DataSource]] = field(default_factory=dict)
    schema: Members = field(default_factory=dict)
    configure: Callable[[dict[str, Any]], Any] = dict

    def __post_init__(self) -> None:
        found = [f"provider: {mistake}" for mistake in _members(self.schema, {"alias", "version"})]
        for name, resource in self.resources.items():
            found += [f"{name}: {mistake}" for mistake in _resource(name, resource)]
        for name, source in self.data_sources.items():
            found += [f"data.{name}: {mistake}" for mistake in _data_source(name, source)]
        if found:
            raise InputError("\n  ".join(["The provider's schema is not valid:", *found]))


def _resource(name: str, resource: Any) -> Iterator[str]:
    if not (isinstance(resource, type) and issubclass(resource, Resource)):
        yield "it must be a subclass of Resource"
        return
    problems = list(_type(name, resource.schema))
    yield from problems
    for method in ("create", "read", "delete"):
        if getattr(resource, method) is getattr(Resource, method):
            yield f"it must define {method}"
    if not problems and resource.update is Resource.update:
        for key in _updatable(resource.schema):
            yield f"{key} needs force_new, since there is no update method"
    first = min(resource.upgraders, default=resource.version)
    if sorted(resource.upgraders) != list(range(first, resource.version)):
        yield f"upgraders must lead, with no gap, up to version {resource.version}"


def _data_source(name: str, source: Any) -> Iterator[str]:
    if not (isinstance(source, type) and issubclass(source, DataSource)):
        yield "it must be a subclass of DataSource"
        return
    yield from _type(name, source.schema)
    if source.read is DataSource.read:
        yield "it must define read"
    yield from (
        f"it may not define {method}" for method in _RESOURCE_ONLY if hasattr(source, method)
    )


def _type(name: str, members: Members) -> Iterator[str]:
    if not _NAME.match(name):
        yield "a type's name takes lower-case letters, digits and underscores"
    own_id = members.get("id")
    if own_id is not None and not (isinstance(own_id, Attribute) and own_id.type is str):
        yield "id must be a str"
    yield from _members(members, _RESERVED)


def _members(members: Members, reserved: set[str]) -> Iterator[str]:
    for name, member in members.items():
        if not _NAME.match(name):
            yield f"{name}: a name takes lower-case letters, digits and underscores"
        if name in reserved:
            yield f"{name}: Terraform reserves this name"
        if isinstance(member, Attribute):
            yield from (f"{name}: {mistake}" for mistake in _attribute(member))
        elif isinstance(member, Block):
            inner = [f"{name}.{mistake}" for mistake in _members(member.schema, set())]
            yield from inner or (f"{name}: {mistake}" for mistake in _block(member))
        else:
            yield f"{name}: it must be an Attribute or a Block"


def _attribute(attribute: Attribute) -> Iterator[str]:
    has_default = attribute.default is not None
    if attribute.required and (attribute.optional or attribute.computed or has_default):
        yield "required excludes optional, computed and default"
    if attribute.computed and has_default:
        yield "computed excludes default"
    if not (attribute.configurable or attribute.computed):
        yield "it must be required, optional or computed, or have a default"
    elif not attribute.configurable and (attribute.validate or attribute.suppress):
        yield "validate and suppress need an attribute that can be configured"
    try:
        value_type(attribute.type)
        if not callable(attribute.default):
            attribute.default_value()
    except TypeMismatch as error:
        yield str(error)


def _block(block: Block) -> Iterator[str]:
    if block.nesting not in ("list", "set", "single"):
        yield "nesting must be list, set or single"
    if block.computed and (block.required or block.min_items):
        yield "computed excludes required and min_items"
    if block.nesting == "single" and (block.min_items or block.max_items):
        yield "a single block takes neither min_items nor max_items"
    if block.min_items < 0 or block.max_items < 0 or 0 < block.max_items < block.min_items:
        yield "min_items and max_items allow no count"
    if block.nesting != "single" and export(block.schema).type.has_dynamic:
        yield "a list or set of blocks cannot hold an attribute of type Any"


def _updatable(members: Members) -> Iterator[str]:
    return (
        name for name, member in members.items() if member.configurable and not member.force_new
    )
