"""Making the secrets in a value unknown, for an expression whose author may not learn them."""

from shadowplan.lifecycle.secret_maps import is_copy
from shadowplan.lifecycle.sensitivity import HIDDEN
from shadowplan.secrets.known import Secrets
from shadowplan.values.bridge import to_wire
from shadowplan.values.language_value import DYNAMIC_VAL, Val, object_val, tuple_val, unknown
from shadowplan.values.wire_value import ValueSet, WireUnknown, WireValue, bare


def concealed(val: Val, secrets: Secrets) -> Val:
    """Return the value with an unknown in place of each part that is marked or holds a secret."""
    raw = val.raw
    if raw is None:
        return val
    if val.marks:
        return _unknown_like(val)
    if isinstance(raw, dict):
        if secrets and any(secrets.hidden(key) != key for key in raw):
            return DYNAMIC_VAL
        if secrets and is_copy(to_wire(val, val.type), secrets.hidden):
            return DYNAMIC_VAL
        members = {key: concealed(member, secrets) for key, member in raw.items()}
        if all(members[key] is member for key, member in raw.items()):
            return val
        return object_val(members)
    if isinstance(raw, tuple):
        items = [concealed(item, secrets) for item in raw]
        if all(new is old for new, old in zip(items, raw, strict=True)):
            return val
        # The order of a set's elements follows from their content.
        return DYNAMIC_VAL if val.type.kind == "set" else tuple_val(items)
    if secrets and not isinstance(raw, bool):
        text = raw if isinstance(raw, str) else str(to_wire(val, val.type))
        if secrets.hidden(text) != text:
            return _unknown_like(val)
    return val


def as_json(value: WireValue) -> WireValue:
    """Return a value as plain JSON, with a mask in place of each unknown."""
    value = bare(value)
    if isinstance(value, dict):
        return {key: as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple | ValueSet):
        return [as_json(item) for item in value]
    return HIDDEN if isinstance(value, WireUnknown) else value


def _unknown_like(val: Val) -> Val:
    """Return an unknown of the value's type, unless the type would tell its keys or its length."""
    return DYNAMIC_VAL if isinstance(val.raw, dict | tuple) else unknown(val.type)
