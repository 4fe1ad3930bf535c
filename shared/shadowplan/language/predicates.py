"""A condition on one object, which the expression calls `self`.

It may come from anyone who may read, so it has a small budget of steps, and it reaches nothing but
that object: no file, no provider and no other name.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from shadowplan.language.evaluate import EvalError, LimitError, evaluate
from shadowplan.language.evaluate.calls import no_function
from shadowplan.language.evaluate.frame import converted
from shadowplan.language.functions import function_names
from shadowplan.language.functions.host import FileReader
from shadowplan.language.limits import Budget
from shadowplan.language.problems import NOWHERE, ConfigError
from shadowplan.language.references import calls, references
from shadowplan.language.scope import Reference
from shadowplan.language.syntax import parse_expression
from shadowplan.values.language_value import Val, string
from shadowplan.values.types import BOOL

STEPS = 200_000  # For each object.

_PATH_FUNCTIONS = ("abspath", "pathexpand", "templatefile")
_NO_FILES = "A condition cannot use files or providers."


class Predicate:
    """A parsed condition. Making one raises `ConfigError` if it could not work on any object.

    `attributes` are the names that it reads of `self`, or None if it may read any.
    """

    def __init__(self, text: str, name: str) -> None:
        self._expression = parse_expression(text, name)
        for call in calls(self._expression):
            function = call.name.removeprefix("core::")
            is_known = function in function_names()
            reads_files = is_known and (function.startswith("file") or function in _PATH_FUNCTIONS)
            if reads_files or function.startswith("provider::"):
                raise ConfigError.at(call.span, f"{_NO_FILES} Leave out {call.name}.")
            if not is_known:
                raise ConfigError.at(call.span, no_function(call.name))
        first_steps = set()
        for reference in references(self._expression):
            if reference.root != "self":
                message = f'A condition can refer only to self, and not to "{reference.root}".'
                raise ConfigError.at(reference.span, message)
            first_steps.add(reference.path[0] if reference.path else None)
        names = {step for step in first_steps if isinstance(step, str)}
        self.attributes = names if names == first_steps else None

    def holds_for(self, subject: Val) -> bool | None:
        """Return whether the object meets the condition, or None if that depends on an unknown.

        Raises `EvalFailure` if the condition fails on it, or gives anything but true or false.
        """
        span = self._expression.span
        result = evaluate(self._expression, _ObjectScope(subject))
        result = converted(result, BOOL, span, "condition")
        if not result.is_known:
            return None
        if result.raw is None:
            raise EvalError(span, "Invalid condition: it is null.")
        return bool(result.raw)


class _ObjectScope:
    """The scope of one evaluation, which is its own host too."""

    def __init__(self, subject: Val) -> None:
        self.budget = Budget(STEPS)
        self._subject = subject

    @property
    def host(self) -> "_ObjectScope":
        return self

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        return self._subject, 0

    # Only `templatestring` can come to these two, with a template that is made at run time.

    @property
    def files(self) -> FileReader:
        raise LimitError(NOWHERE, _NO_FILES)

    def provider_function(self, name: str, args: Sequence[Val]) -> Val:
        raise LimitError(NOWHERE, _NO_FILES)

    def plan_timestamp(self) -> Val:
        return string(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")

    def impure(self, site: str, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        return make()
