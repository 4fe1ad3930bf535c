"""Why an expression has no value. `try` meets these all the time, so they do no work until read."""

from collections.abc import Callable

from shadowplan.errors import InputError
from shadowplan.language.problems import SHOWN, Problem, ProblemCode, Span, render
from shadowplan.values.language_value import DYNAMIC_VAL, Val


class Failure(InputError):
    others: tuple["Failure", ...] = ()
    code: ProblemCode = ""

    def __init__(self, span: Span, message: str | Callable[[], str]) -> None:
        self.span = span
        self._message = message

    @property
    def message(self) -> str:
        return self._message if isinstance(self._message, str) else self._message()

    def problems(self, subject: str = "") -> list[Problem]:
        return [
            Problem(failure.message, failure.span, subject, code=failure.code)
            for failure in (self, *self.others)
        ]

    def __str__(self) -> str:
        return render(self.problems(), quote=False)


class EvalError(Failure):
    """`try` and `can` catch it.

    `value` is what is known of the result all the same: a conditional takes its type from both
    arms, also from one that fails and is not chosen.
    """

    value: Val = DYNAMIC_VAL

    def giving(self, value: Val) -> "EvalError":
        self.value = value
        return self

    def concealed(self) -> "EvalError":
        """The members of a sensitive value carry no marks, so a message may have quoted one."""
        message = "This failed for a member of a sensitive value, so no more is shown."
        return EvalError(self.span, message).giving(self.value)

    def after(self, earlier: "EvalError | None") -> "EvalError":
        """One error for both."""
        if earlier is None or earlier is self:
            return self
        if len(earlier.others) < SHOWN:
            earlier.others = (*earlier.others, self, *self.others)[:SHOWN]
        return earlier


class LimitError(Failure):
    """Past one of the limits. Nothing in the language catches it."""


class UnreachableFile(LimitError):
    """It may well exist, so `try` must not take it for a missing one."""

    code = "out-of-reach"

    def concealed(self) -> "UnreachableFile":
        return UnreachableFile(self.span, "Nothing can be read at this sensitive path.")
