"""A config that was decoded under one version's schema, as another version's would decode it.

The journal has the decoded value and not the file, so null stands for "not written". What was
written must still be declared and convert to its new type, as Terraform would insist.

Weak spot: a number that was written for a string attribute is a string by now, so where that
attribute becomes dynamic the candidate gets the string.
"""

from dataclasses import replace
from typing import Any

from shadowplan.values.blocks import empty_object
from shadowplan.values.bridge import from_typed, to_wire
from shadowplan.values.convert import convert
from shadowplan.values.schema import BlockSchema, Nested
from shadowplan.values.types import DYNAMIC, Step, Type, TypeMismatch
from shadowplan.values.wire_value import Dynamic, Typed, ValueSet, WireValue, bare, children
from shadowplan.values.wrappers import concrete_form


def recode(value: WireValue, *, old: BlockSchema, new: BlockSchema) -> WireValue:
    """Return a config as the new schema would decode it, or raise `TypeMismatch`.

    Checking that the required attributes are set is left to the provider.
    """
    if old == new or value is None:
        return value
    return _object(Typed(old.type, value), old, new)


def _object(given: Typed, old: BlockSchema | None, new: BlockSchema) -> WireValue:
    members = _unfolded(given)
    if not isinstance(members, dict):
        raise TypeMismatch("A block is required.")
    value = empty_object(new)
    for name, member in members.items():
        if bare(member.value) is None or (old and _is_absent_block(old, name, member.value)):
            continue
        try:
            value[name] = _member(name, member, old, new)
        except TypeMismatch as fault:
            raise fault.under(name) from None
    for name, nested in new.blocks.items():
        if nested.min_items and not bare(value[name]):
            raise TypeMismatch("This version requires this block.", (name,))
    return value


def _member(name: str, given: Typed, old: BlockSchema | None, new: BlockSchema) -> WireValue:
    if nested := new.nested.get(name):
        before = old.nested.get(name) if old else None
        value = _nested(given, before.block if before else None, nested)
        wrapped = name in new.blocks and nested.block_type.kind == "dynamic"
        return concrete_form(nested.collection_type, value) if wrapped else value
    if name not in new.attributes:
        raise TypeMismatch("This version has no such argument.")
    wanted = new.attributes[name].type
    return to_wire(convert(from_typed(given), _lenient(wanted)), wanted)


def _nested(given: Typed, old: BlockSchema | None, new: Nested) -> WireValue:
    inner = _unfolded(given)
    if new.nesting == "map" and isinstance(inner, dict):
        return {key: _element(key, element, old, new.block) for key, element in inner.items()}
    # In a file, one block and a list of one are written alike.
    elements = inner if isinstance(inner, list) else [given]
    single = new.nesting in ("single", "group")
    if new.nesting == "map" or len(elements) > (1 if single else new.max_items or len(elements)):
        raise TypeMismatch("This version does not allow these blocks, or so many.")
    if single:
        return _object(elements[0], old, new.block) if elements else None
    values = [_element(index, element, old, new.block) for index, element in enumerate(elements)]
    return ValueSet(values) if new.nesting == "set" else values


def _element(step: Step, given: Typed, old: BlockSchema | None, new: BlockSchema) -> WireValue:
    try:
        return None if bare(given.value) is None else _object(given, old, new)
    except TypeMismatch as fault:
        raise fault.under(step) from None


def _is_absent_block(block: BlockSchema, name: str, value: WireValue) -> bool:
    nested = block.blocks.get(name)
    if nested is None or nested.nesting == "single":
        return False
    if nested.nesting == "group":
        return bool(value == empty_object(nested.block))
    return not any(True for _ in children(value))


def _lenient(type_: Type) -> Type:
    """Make every member of an object optional, as it is when the legacy SDK takes it as a block."""
    members = {name: _lenient(member) for name, member in type_.attributes.items()}
    items = tuple(map(_lenient, type_.items))
    return replace(type_, items=items, attributes=members, optional=frozenset(members))


def _unfolded(given: Typed) -> Any:
    """Return a collection's members, each with its type. Any other value stays as it is."""
    type_ = given.value.type if isinstance(given.value, Dynamic) else given.type
    value = bare(given.value)
    members = {step: Typed(type_.child(step) or DYNAMIC, child) for step, child in children(value)}
    if isinstance(value, dict):
        return members
    return list(members.values()) if isinstance(value, list | tuple) else given
