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
    """`configure` gets the provider's settings as a dict, and returns its resources' `client`.

    Raises InputError, listing every mistake in the declarations.
    """

    resources: Mapping[str, type[Resource]] = field(default_factory=dict)
    data_sources: Mapping[str, type[DataSource]] = field(default_factory=dict)
    schema: Members = field(default_factory=dict)
    configure: Callable[[dict[str, Any]], Any] = dict

    def __post_init__(self) -> None:
        found = [f"provider: {one}" for one in _members(self.schema, {"alias", "version"})]
        for name, resource in self.resources.items():
            found += [f"{name}: {one}" for one in _resource(name, resource)]
        for name, source in self.data_sources.items():
            found += [f"data.{name}: {one}" for one in _data_source(name, source)]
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
    yield from (f"it may not define {one}" for one in _RESOURCE_ONLY if hasattr(source, one))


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
            yield from (f"{name}: {one}" for one in _attribute(member))
        elif isinstance(member, Block):
            inner = [f"{name}.{one}" for one in _members(member.schema, set())]
            yield from inner or (f"{name}: {one}" for one in _block(member))
        else:
            yield f"{name}: it must be an Attribute or a Block"


def _attribute(one: Attribute) -> Iterator[str]:
    has_default = one.default is not None
    if one.required and (one.optional or one.computed or has_default):
        yield "required excludes optional, computed and default"
    if one.computed and has_default:
        yield "computed excludes default"
    if not (one.configurable or one.computed):
        yield "it must be required, optional or computed, or have a default"
    elif not one.configurable and (one.validate or one.suppress):
        yield "validate and suppress need an attribute that can be configured"
    try:
        value_type(one.type)
        if not callable(one.default):
            one.default_value()
    except TypeMismatch as error:
        yield str(error)


def _block(one: Block) -> Iterator[str]:
    if one.nesting not in ("list", "set", "single"):
        yield "nesting must be list, set or single"
    if one.computed and (one.required or one.min_items):
        yield "computed excludes required and min_items"
    if one.nesting == "single" and (one.min_items or one.max_items):
        yield "a single block takes neither min_items nor max_items"
    if one.min_items < 0 or one.max_items < 0 or 0 < one.max_items < one.min_items:
        yield "min_items and max_items allow no count"
    if one.nesting != "single" and export(one.schema).type.has_dynamic:
        yield "a list or set of blocks cannot hold an attribute of type Any"


def _updatable(members: Members) -> Iterator[str]:
    return (name for name, one in members.items() if one.configurable and not one.force_new)
