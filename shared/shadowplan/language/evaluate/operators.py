"""Operators. Both operands are always evaluated, but `&&` and `||` may excuse one that failed."""

from collections.abc import Callable, Sequence

from shadowplan.language.evaluate.frame import Code, Frame, converted, present
from shadowplan.language.failures import EvalError
from shadowplan.language.problems import Span
from shadowplan.values import numbers
from shadowplan.values.equality import compare
from shadowplan.values.language_value import (
    FALSE,
    NOT_NULL,
    TRUE,
    UNKNOWN_BOOL,
    LanguageUnknown,
    NegativeZero,
    Val,
    computed,
    is_negative,
    unknown,
)
from shadowplan.values.numbers import Num
from shadowplan.values.types import BOOL, NUMBER, Type, TypeMismatch

_Apply = Callable[[Val, Val, Span, Frame], Val]

_UNKNOWN_NUMBER = unknown(NUMBER, NOT_NULL)
_TRUTH = {True: TRUE, False: FALSE, None: UNKNOWN_BOOL}


def _sum(left: Val, right: Val, bits: int) -> Val:
    raw = numbers.add(left.raw, right.raw, bits)
    return computed(raw, bits, not raw and is_negative(left) and is_negative(right))


def _difference(left: Val, right: Val, bits: int) -> Val:
    raw = numbers.subtract(left.raw, right.raw, bits)
    return computed(raw, bits, not raw and is_negative(left) and not is_negative(right))


def _product(left: Val, right: Val, bits: int) -> Val:
    """Multiply two numbers. The product keeps the bits that it needs, even if they had fewer."""
    raw = numbers.multiply(left.raw, right.raw)
    top = 1 if isinstance(raw, float) or not raw else abs(raw.numerator)
    bits = max(bits, (top // (top & -top)).bit_length())
    return computed(raw, bits, is_negative(left) != is_negative(right))


def _quotient(left: Val, right: Val, bits: int) -> Val:
    raw = numbers.divide(left.raw, right.raw, bits)
    raw = -raw if type(right) is NegativeZero else raw
    return computed(raw, bits, is_negative(left) != is_negative(right))


def _remainder(left: Val, right: Val, bits: int) -> Val:
    raw = numbers.modulo(left.raw, right.raw, bits)
    return computed(raw, bits, type(left) is NegativeZero and right.raw >= 0)


def _arithmetic(operation: Callable[[Val, Val, int], Val]) -> _Apply:
    def apply(left: Val, right: Val, span: Span, frame: Frame) -> Val:
        left = present(left, NUMBER, span, "operand", frame)
        right = present(right, NUMBER, span, "operand", frame)
        if type(left.raw) is LanguageUnknown or type(right.raw) is LanguageUnknown:
            return _UNKNOWN_NUMBER.marked(left.marks | right.marks)
        try:
            result = operation(left, right, max(left.bits, right.bits))
        except TypeMismatch as mismatch:
            raise EvalError(span, f"The operation failed: {mismatch.reason}.") from None
        if type(result.raw) is not int or result.raw.bit_length() > 64:
            frame.spend(100)
        return result.marked(left.marks).marked(right.marks)

    return apply


def bounds(val: Val) -> tuple[Num | None, Num | None]:
    """Return the least and the greatest that a number can be. None means that there is no bound."""
    return (val.raw.low, val.raw.high) if type(val.raw) is LanguageUnknown else (val.raw, val.raw)


def _less(left: Val, right: Val) -> bool | None:
    """Return whether `left` is less than `right`, or None if their bounds do not settle it."""
    if left.is_known and right.is_known:
        return bool(left.raw < right.raw)
    (low, high), (other_low, other_high) = bounds(left), bounds(right)
    if high is not None and other_low is not None and high < other_low:
        return True
    return False if low is not None and other_high is not None and low > other_high else None


def _ordering(flipped: bool, or_equal: bool) -> _Apply:
    def apply(left: Val, right: Val, span: Span, frame: Frame) -> Val:
        left = present(left, NUMBER, span, "operand", frame)
        right = present(right, NUMBER, span, "operand", frame)
        answer = _less(right, left) if flipped else _less(left, right)
        if or_equal and not answer:
            same = compare(left, right)
            answer = same if answer is False else same or None
        return _TRUTH[answer].marked(left.marks).marked(right.marks)

    return apply


def _equality(wanted: bool) -> _Apply:
    def apply(left: Val, right: Val, span: Span, frame: Frame) -> Val:
        if left.raw is not None and right.raw is not None:
            frame.spend(left.size + right.size + left.type.extent[0])
        same = compare(left, right)
        answer = _TRUTH[same if same is None else same == wanted]
        return answer.marked(left.deep_marks()).marked(right.deep_marks())

    return apply


_BINARY: dict[str, tuple[_Apply, Type]] = {
    "+": (_arithmetic(_sum), NUMBER),
    "-": (_arithmetic(_difference), NUMBER),
    "*": (_arithmetic(_product), NUMBER),
    "/": (_arithmetic(_quotient), NUMBER),
    "%": (_arithmetic(_remainder), NUMBER),
    "<": (_ordering(flipped=False, or_equal=False), BOOL),
    ">": (_ordering(flipped=True, or_equal=False), BOOL),
    "<=": (_ordering(flipped=False, or_equal=True), BOOL),
    ">=": (_ordering(flipped=True, or_equal=True), BOOL),
    "==": (_equality(True), BOOL),
    "!=": (_equality(False), BOOL),
}


def outcome(code: Code, frame: Frame) -> tuple[Val, EvalError | None]:
    """Evaluate an expression, and return what is known of its value together with any failure."""
    try:
        return code(frame), None
    except EvalError as error:
        return error.value, error


def chain(operands: Sequence[Code], operators: Sequence[str], span: Span) -> Code:
    """Compile a run of binary operators of one precedence."""
    if operators[0] in ("&&", "||"):
        return _logical(operands, operators[0] == "||", span)
    first, failed = operands[0], unknown(_BINARY[operators[0]][1])
    rest = [
        (_BINARY[operator][0], code) for operator, code in zip(operators, operands[1:], strict=True)
    ]

    def code(frame: Frame) -> Val:
        left, failure = outcome(first, frame)
        for apply, operand in rest:
            try:
                right = operand(frame)
                left = left if failure else apply(left, right, span, frame)
            except EvalError as error:
                failure = error.after(failure)
        if failure:
            raise failure.giving(failed)
        return left

    return code


def _logical(operands: Sequence[Code], decisive: bool, span: Span) -> Code:
    """Compile a run of `&&` or of `||`, in which null counts as false.

    `decisive` is the value of an operand that settles the answer.
    """
    first, rest, failed = operands[0], operands[1:], unknown(BOOL)

    def combine(
        left: Val, earlier: EvalError | None, right: Val, later: EvalError | None
    ) -> tuple[Val, EvalError | None]:
        if left.is_known and bool(left.raw) is decisive:
            return _TRUTH[decisive], earlier
        if right.is_known and bool(right.raw) is decisive:
            return _TRUTH[decisive], later
        if not left.is_known and (right.is_known or not earlier):
            return UNKNOWN_BOOL, earlier
        if left.is_known and not right.is_known:
            return UNKNOWN_BOOL, later
        if earlier or later:
            return failed, later.after(earlier) if later else earlier
        if left.is_null or right.is_null:
            return failed, EvalError(span, "Invalid operand: it is null.")
        return _TRUTH[not decisive], None

    def code(frame: Frame) -> Val:
        left, failure = outcome(first, frame)
        for operand in rest:
            right, later = outcome(operand, frame)
            try:
                if left.type is not BOOL or right.type is not BOOL:
                    left, right = (converted(val, BOOL, span, "operand") for val in (left, right))
            except EvalError as error:
                left, failure = failed, error.after(later.after(failure) if later else failure)
                continue
            answer, failure = combine(left, failure, right, later)
            left = answer.marked(left.marks).marked(right.marks)
        if failure:
            raise failure.giving(left)
        return left

    return code


def unary(operator: str, operand: Code, span: Span) -> Code:
    wanted = BOOL if operator == "!" else NUMBER

    def code(frame: Frame) -> Val:
        try:
            val = present(operand(frame), wanted, span, "operand", frame)
        except EvalError as error:
            raise error.giving(unknown(wanted)) from None
        if not val.is_known:
            return unknown(wanted, NOT_NULL)
        if wanted is BOOL:
            return _TRUTH[not val.raw].marked(val.marks)
        return computed(-val.raw, val.bits, not is_negative(val)).marked(val.marks)

    return code
