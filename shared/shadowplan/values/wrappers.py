"""Moving `Dynamic` wrappers between the top of a value and its dynamic members."""

from shadowplan.values.types import DYNAMIC, Step, Type, object_of, tuple_of
from shadowplan.values.wire_value import Dynamic, ValueSet, WireValue


def push_wrappers(declared: Type, actual: Type, value: WireValue) -> WireValue:
    """Wrap the parts of a value of the type `actual` wherever `declared` says dynamic."""
    if declared.kind == "dynamic":
        return value if actual.kind == "dynamic" else Dynamic(actual, value)
    if isinstance(value, Dynamic):
        return push_wrappers(declared, value.type, value.value)

    def push(step: Step, child: WireValue) -> WireValue:
        return push_wrappers(declared.child(step) or DYNAMIC, actual.child(step) or DYNAMIC, child)

    if isinstance(value, dict):
        return {key: push(key, child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        items = [push(index, child) for index, child in enumerate(value)]
        return ValueSet(items) if isinstance(value, ValueSet) else items
    return value


def concrete_form(declared: Type, value: WireValue) -> Dynamic:
    """Replace the wrappers inside a value with one wrapper at its top.

    Lists and maps with dynamic members become tuples and objects.
    """
    if isinstance(value, Dynamic):
        return value
    if not declared.has_dynamic or not isinstance(value, dict | list):
        return Dynamic(declared, value)
    if isinstance(value, dict):
        members = {
            key: concrete_form(declared.child(key) or DYNAMIC, member)
            for key, member in value.items()
        }
        type_ = object_of({key: member.type for key, member in members.items()})
        return Dynamic(type_, {key: member.value for key, member in members.items()})
    items = [
        concrete_form(declared.child(index) or DYNAMIC, item) for index, item in enumerate(value)
    ]
    return Dynamic(tuple_of([item.type for item in items]), [item.value for item in items])
