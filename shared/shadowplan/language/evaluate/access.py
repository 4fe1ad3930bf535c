"""Attributes, indexes and splats."""

from collections.abc import Callable, Sequence

from shadowplan.language.evaluate.frame import Frame, present
from shadowplan.language.failures import EvalError
from shadowplan.language.problems import Span, near
from shadowplan.values.convert import with_article
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    NOT_NULL,
    LanguageUnknown,
    Val,
    length_range,
    list_val,
    tuple_val,
    unknown,
)
from shadowplan.values.types import NUMBER, SEQUENCES, STRING, Type, list_of, tuple_of

StepCode = Callable[[Val, Frame], Val]


def attribute(val: Val, name: str, span: Span) -> Val:
    raw, kind = val.raw, val.type.kind
    if type(raw) is dict:
        found: Val | None = raw.get(name)
        if found is None:
            raise EvalError(span, lambda: _no_member(val, name))
        return found.marked(val.marks) if val.marks else found
    if raw is None:
        raise EvalError(span, lambda: f'The value is null, so it has no attribute "{name}".')
    if kind in ("object", "map", "dynamic"):
        if (inner := val.type.child(name)) is None:
            raise EvalError(span, lambda: _no_member(val, name))
        return unknown(inner).marked(val.marks)
    hint = " Pick an element, as in [0] or [*]." if kind in SEQUENCES else ""
    raise EvalError(span, lambda: f'{_kind(val)} has no attribute "{name}".{hint}')


def _kind(val: Val) -> str:
    return with_article(val.type).capitalize()


def _no_member(val: Val, name: str) -> str:
    names = val.raw if val.is_known else val.type.attributes
    hint = "" if val.marks else near(name, names)
    return f'There is no {"key" if val.type.kind == "map" else "attribute"} "{name}".{hint}'


def index(val: Val, key: Val, span: Span, frame: Frame) -> Val:
    raw, kind = val.raw, val.type.kind
    if raw is None:
        raise EvalError(span, "The value is null, so it has no elements.")
    if key.raw is None:
        raise EvalError(span, "Invalid index: it is null.")
    # OpenTofu drops the mark of an object's key. JSON and YAML stacks have always kept it.
    drops_key_marks = kind == "object" and span.source.native
    marks = val.marks if drops_key_marks or not key.marks else val.marks | key.marks
    if kind == "dynamic" or key.type.kind == "dynamic":
        return DYNAMIC_VAL.marked(val.marks)
    if kind == "set":
        raise EvalError(span, "A set's elements have no index. Use [*], for or tolist().")
    if kind not in ("list", "tuple", "map", "object"):
        raise EvalError(span, lambda: f"{_kind(val)} has no elements.")
    named = kind in ("map", "object")
    step = present(key, STRING if named else NUMBER, span, "index", frame).raw
    if type(step) is LanguageUnknown or (type(raw) is LanguageUnknown and kind != "tuple"):
        alike = kind in ("list", "map")
        return (unknown(val.type.element) if alike else DYNAMIC_VAL).marked(val.marks)
    if named:
        found: Val | None = raw.get(step)
    elif type(step) is not int or step < 0:
        raise EvalError(span, "Invalid index: a whole number, from 0, is required.")
    elif type(raw) is LanguageUnknown:
        found = unknown(val.type.items[step]) if step < len(val.type.items) else None
    else:
        found = raw[step] if step < len(raw) else None
    if found is None:
        raise EvalError(span, lambda: _no_element(val, key, step))
    return found.marked(marks)


def _no_element(val: Val, key: Val, step: str | int) -> str:
    if val.marks or key.marks:
        return "Invalid index: there is no such element. The value or the index is sensitive."
    if isinstance(step, str):
        return _no_member(val, step[:200])
    return f"Invalid index: there is no index {step} in a list of {length_range(val)[0]}."


def splat(val: Val, each: Sequence[StepCode], weight: int, span: Span, frame: Frame) -> Val:
    """Apply the steps after `[*]` to each element.

    A list or a set gives a list, a tuple gives a tuple, and anything else counts as one element.
    """

    def pick(element: Val) -> Val:
        for step in each:
            element = step(element, frame)
        return element

    def picked_type(element: Type) -> Type:
        return pick(unknown(element)).type

    raw, type_, marks = val.raw, val.type, val.marks
    if type_.kind not in SEQUENCES:
        if raw is None:
            return tuple_val(()).marked(marks)
        only = pick(val.unmarked())
        may_be_null = type(raw) is LanguageUnknown and not raw.not_null
        return (DYNAMIC_VAL if may_be_null else tuple_val([only])).marked(marks)
    if raw is None:
        raise EvalError(span, "The list is null, so [*] cannot be applied to it.")
    frame.spend((weight + 1) * len(type_.items if type(raw) is LanguageUnknown else raw))
    if type(raw) is LanguageUnknown:
        if type_.kind == "tuple":
            return unknown(tuple_of(list(map(picked_type, type_.items))), NOT_NULL).marked(marks)
        lengths = LanguageUnknown(True, min_length=raw.min_length, max_length=raw.max_length)
        return unknown(list_of(picked_type(type_.element)), lengths).marked(marks)
    try:
        items = list(map(pick, raw))
    except EvalError as error:
        raise error.concealed() if marks else error from None
    if type_.kind == "tuple":
        return tuple_val(items).marked(marks)
    return _as_list(items, items[0].type if items else picked_type(type_.element)).marked(marks)


def _as_list(items: list[Val], element: Type) -> Val:
    alike = all(item.type is element or item.type == element for item in items)
    return list_val(items, element) if alike else tuple_val(items)
