"""The state of one evaluation, and what every part of the evaluator shares."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shadowplan.language import limits
from shadowplan.language.constraints import mismatch_text as mismatch_text
from shadowplan.language.failures import EvalError, LimitError
from shadowplan.language.problems import NOWHERE, Span
from shadowplan.language.scope import Reference, Scope
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Val, count
from shadowplan.values.types import STRING, Type, TypeMismatch


class Frame:
    """The state of one evaluation."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.resolve: Callable[[Reference], tuple[Val, int]] = scope.resolve
        self.spend = scope.budget.spend
        # The iterators of `for` and `dynamic`, and a template's variables.
        self.names: dict[str, Val] = {}
        self.call = NOWHERE
        self.templates = 0
        self._turns: Counter[str] | None = None

    def site(self) -> str:
        """Identify the current call by its place and by how often that place has been reached.

        Evaluation has one order, so the same inputs give the same sites.
        """
        self._turns = self._turns or Counter()
        place = f"{self.call.file}:{self.call.start}"
        self._turns[place] += 1
        return f"{place}#{self._turns[place]}"


Code = Callable[[Frame], Val]


class Compiled(NamedTuple):
    """The code of an expression, and its value if that is a constant.

    `weight` is the work of one pass through the code, not counting loops and large values.
    """

    code: Code
    weight: int
    constant: Val | None = None


def constant(val: Val) -> Compiled:
    return Compiled(lambda _: val, 1, val)


def converted(val: Val, wanted: Type, span: Span, role: str) -> Val:
    try:
        return convert(val, wanted)
    except TypeMismatch as mismatch:
        raise EvalError(span, f"Invalid {role}: {mismatch_text(mismatch)}.") from None


def present(val: Val, wanted: Type, span: Span, role: str, frame: Frame) -> Val:
    """Convert a value to a primitive type, and fail if it is null. `role` names it in messages."""
    raw = val.raw
    if raw is None:
        raise EvalError(span, f"Invalid {role}: it is null.")
    if val.type is wanted:
        return val
    if val.is_known and not (type(raw) is int and raw.bit_length() < 64):
        # Converting between text and a long or fractional number is slow.
        if type(raw) is str:
            frame.spend(len(raw))
        elif val.type.kind == "number":
            frame.spend(2000)
    return converted(val, wanted, span, role)


def bounded(val: Val, span: Span) -> Val:
    """Return the value, or raise `LimitError` if it is too large or too deep.

    Values share their parts, so a small program can make one that is far too large to write out.
    """
    size, depth = val.type.extent
    if depth > limits.NESTING:
        raise LimitError(span, f"This value is nested more than {limits.NESTING} deep, the limit.")
    if size > limits.VALUE_SIZE or val.size > limits.VALUE_SIZE:
        raise too_large(span)
    if type(val.raw) is str and len(val.raw) > limits.STRING_CHARACTERS:
        raise too_long(span)
    return val


def too_large(span: Span) -> LimitError:
    return LimitError(span, f"This holds more than {limits.VALUE_SIZE:,} values, the limit.")


def too_long(span: Span) -> LimitError:
    most = f"{limits.STRING_CHARACTERS:,}"
    return LimitError(span, f"The text is longer than {most} characters, the limit.")


def all_of(codes: Iterable[Code], frame: Frame) -> tuple[list[Val], EvalError | None]:
    """Evaluate every expression, even after one fails, and return the values and the failures."""
    vals, failure = [], None
    for code in codes:
        try:
            vals.append(code(frame))
        except EvalError as error:
            vals.append(error.value)
            failure = error.after(failure)
    return vals, failure


def elements(collection: Val) -> Iterator[tuple[Val, Val]]:
    """Return the keys and values of a known collection. They do not inherit its marks."""
    raw = collection.raw
    if type(raw) is dict:
        return ((Val(STRING, key), member) for key, member in raw.items())
    items: Sequence[Val] = raw
    keys = items if collection.type.kind == "set" else map(count, range(len(items)))
    return zip(keys, items, strict=True)
