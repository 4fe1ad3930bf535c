"""Why an expression has no value.

`try` catches these all the time, so a message is only put together when it is read.
"""

from collections.abc import Callable

from shadowplan.errors import InputError
from shadowplan.language.problems import SHOWN, Problem, ProblemCode, Span, render
from shadowplan.values.language_value import DYNAMIC_VAL, Val


class EvalFailure(InputError):
    others: tuple["EvalFailure", ...] = ()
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


class EvalError(EvalFailure):
    """A failure that `try` and `can` catch.

    `value` is what is known of the result in spite of it. A conditional needs that, because it
    takes its type from both arms, even from one that fails and is not chosen.
    """

    value: Val = DYNAMIC_VAL

    def giving(self, value: Val) -> "EvalError":
        """Note what is known of the result, and return this error."""
        self.value = value
        return self

    def concealed(self) -> "EvalError":
        """Return this error with a message that cannot quote a member of a sensitive value.

        Such members carry no marks of their own, so the original message may have quoted one.
        """
        message = "This failed for a member of a sensitive value, so no more is shown."
        return EvalError(self.span, message).giving(self.value)

    def after(self, earlier: "EvalError | None") -> "EvalError":
        """Combine this error with an earlier one, if there is one, so that both are reported."""
        if earlier is None or earlier is self:
            return self
        if len(earlier.others) < SHOWN:
            earlier.others = (*earlier.others, self, *self.others)[:SHOWN]
        return earlier


class LimitError(EvalFailure):
    """A limit was passed. Nothing in the language catches this."""


class UnreachableFile(LimitError):
    """A file is out of the stack's reach. It may exist, so `try` must not catch this."""

    code = "out-of-reach"

    def concealed(self) -> "UnreachableFile":
        return UnreachableFile(self.span, "Nothing can be read at this sensitive path.")


class InvalidReference(EvalFailure):
    """A reference names nothing, and is now evaluated. `try` does not catch that."""
