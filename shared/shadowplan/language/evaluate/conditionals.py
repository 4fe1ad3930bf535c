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
        first, first_failure = outcome(then, frame)
        second, second_failure = outcome(otherwise, frame)
        common = (
            first.type if first.type is second.type else _common_type(first, second, span, frame)
        )
        try:
            truth = condition(frame)
            if truth.is_known:
                truth = present(truth, BOOL, span, "condition", frame)
        except EvalError as error:
            raise error.giving(unknown(common)) from None
        failure = None
        if type(truth.raw) is LanguageUnknown:
            result = _either(first, second, common)
        else:
            result, failure = (first, first_failure) if truth.raw else (second, second_failure)
            if result.type is not common and common is not DYNAMIC and result.type != common:
                frame.spend(4 * result.size)
                try:
                    result = converted(result, common, span, "result of the conditional")
                except EvalError as error:
                    result, failure = unknown(common), error.after(failure)
        if truth.marks or first.marks or second.marks:
            result = result.marked(truth.marks).marked(first.marks).marked(second.marks)
        if failure:
            raise failure.giving(result)
        return result

    return code


def _common_type(first: Val, second: Val, span: Span, frame: Frame) -> Type:
    for arm, opposite in ((first, second), (second, first)):
        if arm.raw is None and arm.type.kind == "dynamic" and not arm.marks:
            return opposite.type
    if first.type.kind == "dynamic" or second.type.kind == "dynamic":
        return DYNAMIC
    frame.spend(4 * (first.type.extent[0] + second.type.extent[0]))
    if (common := unify([first.type, second.type])) is None:
        raise EvalError(span, lambda: _inconsistent(first.type, second.type))
    return common


def _inconsistent(first: Type, second: Type) -> str:
    found = f"one is {with_article(first)} and the other {with_article(second)}"
    if first.kind == second.kind:
        found = f"they are {first.kind}s with different members"
    return f"Inconsistent conditional result types: {found}. Give both results one type."


def _is_present(val: Val) -> bool:
    return val.raw.not_null if type(val.raw) is LanguageUnknown else val.raw is not None


def _either(first: Val, second: Val, common: Type) -> Val:
    """Return a value that says only what is true of both arms, for an unknown condition."""
    if first.is_null and second.is_null:
        return Val(common, None)
    not_null = _is_present(first) and _is_present(second)
    if first.is_null or second.is_null or first.type != second.type:
        return unknown(common, NOT_NULL if not_null else UNREFINED)
    if common.kind == "number":
        (low, high), (other_low, other_high) = bounds(first), bounds(second)
        low = None if low is None or other_low is None else min(low, other_low)
        high = None if high is None or other_high is None else max(high, other_high)
        return unknown(common, LanguageUnknown(not_null, low=low, high=high))
    if common.kind in COLLECTIONS:
        (least, most), (other_least, other_most) = length_range(first), length_range(second)
        least = min(least, other_least)
        most = None if most is None or other_most is None else max(most, other_most)
        return unknown(common, LanguageUnknown(not_null, min_length=least, max_length=most))
    return unknown(common, NOT_NULL if not_null else UNREFINED)
