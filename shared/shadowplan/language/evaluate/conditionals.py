"""`a ? b : c`. It has a type that both arms can become, and the outer marks of all three."""

from shadowplan.language.evaluate.frame import Code, Frame, converted, present
from shadowplan.language.evaluate.operators import bounds, outcome
from shadowplan.language.failures import EvalError
from shadowplan.language.problems import Span
from shadowplan.values.convert import unify, with_article
from shadowplan.values.language_value import (
    NOT_NULL,
    UNREFINED,
    LanguageUnknown,
    Val,
    length_range,
    unknown,
)
from shadowplan.values.types import BOOL, COLLECTIONS, DYNAMIC, Type


def conditional(condition: Code, then: Code, otherwise: Code, span: Span) -> Code:
    def code(frame: Frame) -> Val:
        one, one_failure = outcome(then, frame)
        other, other_failure = outcome(otherwise, frame)
        common = one.type if one.type is other.type else _common_type(one, other, span, frame)
        try:
            truth = condition(frame)
            if truth.is_known:
                truth = present(truth, BOOL, span, "condition", frame)
        except EvalError as error:
            raise error.giving(unknown(common)) from None
        failure = None
        if type(truth.raw) is LanguageUnknown:
            result = _either(one, other, common)
        else:
            result, failure = (one, one_failure) if truth.raw else (other, other_failure)
            if result.type is not common and common is not DYNAMIC and result.type != common:
                frame.spend(4 * result.size)
                try:
                    result = converted(result, common, span, "result of the conditional")
                except EvalError as error:
                    result, failure = unknown(common), error.after(failure)
        if truth.marks or one.marks or other.marks:
            result = result.marked(truth.marks).marked(one.marks).marked(other.marks)
        if failure:
            raise failure.giving(result)
        return result

    return code


def _common_type(one: Val, other: Val, span: Span, frame: Frame) -> Type:
    for arm, opposite in ((one, other), (other, one)):
        if arm.raw is None and arm.type.kind == "dynamic" and not arm.marks:
            return opposite.type
    if one.type.kind == "dynamic" or other.type.kind == "dynamic":
        return DYNAMIC
    frame.spend(4 * (one.type.extent[0] + other.type.extent[0]))
    if (common := unify([one.type, other.type])) is None:
        raise EvalError(span, lambda: _inconsistent(one.type, other.type))
    return common


def _inconsistent(one: Type, other: Type) -> str:
    found = f"one is {with_article(one)} and the other {with_article(other)}"
    if one.kind == other.kind:
        found = f"they are {one.kind}s with different members"
    return f"Inconsistent conditional result types: {found}. Give both results one type."


def _is_present(val: Val) -> bool:
    return val.raw.not_null if type(val.raw) is LanguageUnknown else val.raw is not None


def _either(one: Val, other: Val, common: Type) -> Val:
    """All that holds of both."""
    if one.is_null and other.is_null:
        return Val(common, None)
    not_null = _is_present(one) and _is_present(other)
    if one.is_null or other.is_null or one.type != other.type:
        return unknown(common, NOT_NULL if not_null else UNREFINED)
    if common.kind == "number":
        (low, high), (other_low, other_high) = bounds(one), bounds(other)
        low = None if low is None or other_low is None else min(low, other_low)
        high = None if high is None or other_high is None else max(high, other_high)
        return unknown(common, LanguageUnknown(not_null, low=low, high=high))
    if common.kind in COLLECTIONS:
        (least, most), (other_least, other_most) = length_range(one), length_range(other)
        least = min(least, other_least)
        most = None if most is None or other_most is None else max(most, other_most)
        return unknown(common, LanguageUnknown(not_null, min_length=least, max_length=most))
    return unknown(common, NOT_NULL if not_null else UNREFINED)
