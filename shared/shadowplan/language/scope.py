"""What an expression may ask of whoever evaluates it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shadowplan.language.functions.host import FileReader
from shadowplan.language.limits import Budget
from shadowplan.language.problems import Span
from shadowplan.values.language_value import Val


class Index(NamedTuple):
    """A literal index, as in `[0]` or `["a"]`."""

    value: str | int


@dataclass(frozen=True, slots=True)
class Reference:
    """A root name, and the steps after it up to the first splat or computed index.

    `in_dynamic` says that it is evaluated only if the `dynamic` block around it has elements.
    """

    root: str
    steps: tuple[str | Index, ...]
    span: Span
    in_dynamic: bool = False

    @property
    def path(self) -> tuple[str | int, ...]:
        return tuple(step if isinstance(step, str) else step.value for step in self.steps)

    def __str__(self) -> str:
        return self.root + "".join(map(_written, self.steps))


def _written(step: str | Index) -> str:
    if isinstance(step, str):
        return f".{step}"
    return f'["{step.value}"]' if isinstance(step.value, str) else f"[{step.value}]"


class Surroundings(Protocol):
    """The parts of a function's `Host` that the evaluator cannot supply itself."""

    @property
    def files(self) -> FileReader: ...

    def plan_timestamp(self) -> Val: ...

    def impure(self, site: str, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        """Return the result of a function, such as `uuid`, that gives a new value each time.

        `site` tells this call from all others in one evaluation, and is the same in a retry. `make`
        computes a fresh result.
        """


class Scope(Protocol):
    @property
    def host(self) -> Surroundings: ...

    @property
    def budget(self) -> Budget: ...

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        """Return a reference's value and how many of its steps were used, or raise `EvalError`."""

    def provider_function(self, name: str, args: Sequence[Val]) -> Val:
        """Call a function such as `provider::aws::arn_parse`, or raise `FunctionError`."""
