"""Finding the instances that count, for_each and enabled ask for."""

from collections.abc import Mapping

from shadowplan.addresses import Key
from shadowplan.config.model import Repetition
from shadowplan.language.failures import EvalError
from shadowplan.language.problems import Span
from shadowplan.values.convert import convert
from shadowplan.values.language_value import NULL, Val, object_val, tuple_val
from shadowplan.values.types import BOOL, NUMBER, Type, TypeMismatch

MAX_INSTANCES = 500_000
TOO_MANY = f"The stack has more than {MAX_INSTANCES:,} instances, the limit. Split it."

# A range for count, and otherwise each.value by key.
Expansion = range | Mapping[Key, Val]

SINGLE: Expansion = {None: NULL}


def expansion_of(repetition: Repetition, value: Val) -> Expansion | None:
    """Return the instances that a value asks for, or None if they are not known yet."""
    span = repetition.expression.span
    if any(mark.kind == "ephemeral" for mark in value.marks):
        raise EvalError(span, f"Invalid {repetition.kind} argument: it cannot be ephemeral.")
    if value.is_null:
        raise EvalError(span, f"Invalid {repetition.kind} argument: it cannot be null.")
    if repetition.kind == "for_each":
        return members_of(value, span)
    if repetition.kind == "count":
        return _count(_as(NUMBER, value, repetition), span)
    if value.is_sensitive:
        raise EvalError(span, "Invalid enabled argument: it cannot be sensitive.")
    enabled = _as(BOOL, value, repetition)
    if not enabled.is_known:
        return None
    return SINGLE if enabled.raw else {}


def members_of(value: Val, span: Span) -> dict[Key, Val] | None:
    """Return each.value by key for a for_each, or None if the keys are not known yet."""
    kind = value.type.kind
    if value.is_sensitive:
        raise EvalError(
            span,
            "Invalid for_each argument: a sensitive value cannot be used here, since its keys "
            "would show in addresses.",
        )
    if kind not in ("map", "object", "set", "dynamic"):
        raise EvalError(
            span,
            f"Invalid for_each argument: a map or a set of strings is required, not a {kind}. "
            "Use toset() on a list.",
        )
    if not value.is_known or (kind == "set" and not value.is_wholly_known):
        return None
    if kind != "set":
        return dict(value.raw)
    if any(type(member.raw) is not str for member in value.raw):
        held = "null" if value.type.element.kind == "string" else "other values"
        raise EvalError(span, f"Invalid for_each set argument: strings are required, not {held}.")
    return {member.raw: member for member in value.raw}


def gathered(repetition: Repetition | None, values: Mapping[Key, Val]) -> Val:
    """Return the value of a whole resource or call, from its instances in the order of
    their keys.
    """
    if repetition is None or not repetition.has_keys:
        return values.get(None, NULL)
    if repetition.kind == "count":
        return tuple_val(values.values())
    return object_val({str(key): value for key, value in values.items()})


def fits(repetition: Repetition | None, key: Key) -> bool:
    """Return whether a key is of the kind that a block's instances have."""
    if repetition is None or not repetition.has_keys:
        return key is None
    return type(key) is (int if repetition.kind == "count" else str)


def _as(type_: Type, value: Val, repetition: Repetition) -> Val:
    try:
        return convert(value.unmarked(), type_)
    except TypeMismatch:
        message = f"Invalid {repetition.kind} argument: a {type_} is required."
        raise EvalError(repetition.expression.span, message) from None


def _count(number: Val, span: Span) -> range | None:
    if not number.is_known:
        return None
    if not isinstance(number.raw, int) or number.raw < 0:
        raise EvalError(span, "Invalid count argument: a whole number, 0 or more, is required.")
    if number.raw > MAX_INSTANCES:
        raise EvalError(span, TOO_MANY)
    return range(number.raw)
