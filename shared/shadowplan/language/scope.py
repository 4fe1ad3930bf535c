"""What an expression may ask of whoever evaluates it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from shadowplan.language.limits import Budget
from shadowplan.language.problems import Span
from shadowplan.values.val import Val


class Key(NamedTuple):
    """A literal index, as in `[0]` or `["a"]`."""

    value: str | int


@dataclass(frozen=True, slots=True)
class Reference:
    """A root name, and the steps after it up to the first splat or computed index."""

    root: str
    steps: tuple[str | Key, ...]
    span: Span

    @property
    def path(self) -> tuple[str | int, ...]:
        return tuple(step if isinstance(step, str) else step.value for step in self.steps)

    def __str__(self) -> str:
        return self.root + "".join(map(_written, self.steps))


def _written(step: str | Key) -> str:
    if isinstance(step, str):
        return f".{step}"
    return f'["{step.value}"]' if isinstance(step.value, str) else f"[{step.value}]"


class World(Protocol):
    """The parts of a function's `Host` that the evaluator cannot supply itself."""

    @property
    def cwd(self) -> str: ...

    @property
    def home(self) -> str: ...

    def read_file(self, path: str) -> bytes: ...

    def file_kind(self, path: str) -> Literal["file", "dir"] | None: ...

    def list_files(self, folder: str) -> Iterable[str]: ...

    def plan_timestamp(self) -> Val: ...

    def impure(self, site: str, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        """`site` tells this call from all others in one evaluation, and is the same in a retry."""


class Scope(Protocol):
    @property
    def host(self) -> World: ...

    @property
    def budget(self) -> Budget: ...

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        """A value, and how many of the steps lead to it. Raises `EvalError`."""

    def provider_function(self, name: str, args: Sequence[Val]) -> Val:
        """`name` is whole, as in `provider::aws::arn_parse`. Raises `FunctionError`."""
