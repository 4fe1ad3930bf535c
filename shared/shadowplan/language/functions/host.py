"""All that a function may ask of the world. None touches the real disk, clock or environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from shadowplan.values.language_value import Val


class Unanswered(Exception):
    """From a host that does not say yet. The call's result is unknown."""


class Files(Protocol):
    """Paths are relative to `cwd`, or absolute. A leading `~` has already become `home`."""

    @property
    def cwd(self) -> str: ...

    @property
    def home(self) -> str: ...

    def read_file(self, path: str) -> bytes:
        """Raises FileNotFoundError, IsADirectoryError or PermissionError, worded for users.

        The last says that the file is out of reach, and may exist, so `try` does not catch it.
        """

    def file_kind(self, path: str) -> Literal["file", "dir"] | None: ...

    def list_files(self, folder: str) -> Iterable[str]:
        """Every file at any depth, relative to the folder."""

    def left_out(self, folder: str) -> Iterable[str]:
        """Likewise, those that exist and are out of reach. A folder's name ends in a slash."""


class Host(Protocol):
    @property
    def files(self) -> Files: ...

    def plan_timestamp(self) -> Val: ...

    def impure(self, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        """Unknown in a plan; else a recorded answer, or what `make` gives."""

    def render(self, source: str, name: str, variables: Mapping[str, Val]) -> Val:
        """Evaluate a template that sees only these variables."""

    def spend(self, units: int) -> None:
        """Charge work before it is done: a unit is one value, or 16 characters.

        Past the limit it raises an error that `try` cannot catch.
        """
