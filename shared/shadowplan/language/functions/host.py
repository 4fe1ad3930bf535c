"""All that a function may ask of the world. None touches the real disk, clock or environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from shadowplan.values.language_value import Val


class Unanswered(Exception):
    """The host cannot answer yet, so the call's result is unknown."""


class FileReader(Protocol):
    """A stack's files. Paths are absolute or relative to `cwd`. A `~` has already become `home`."""

    @property
    def cwd(self) -> str: ...

    @property
    def home(self) -> str: ...

    def read_file(self, path: str) -> bytes:
        """Read a file, or raise FileNotFoundError, IsADirectoryError or PermissionError.

        Their messages are shown to users. PermissionError says that the file is out of reach. It
        may well exist, so `try` does not catch that.
        """

    def file_kind(self, path: str) -> Literal["file", "dir"] | None: ...

    def list_files(self, folder: str) -> Iterable[str]:
        """List every file at any depth, relative to the folder."""

    def left_out(self, folder: str) -> Iterable[str]:
        """List what exists under the folder but is out of reach.

        A folder's name ends in a slash.
        """


class Host(Protocol):
    @property
    def files(self) -> FileReader: ...

    def plan_timestamp(self) -> Val: ...

    def impure(self, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        """Return an unknown in a plan.

        In an apply, return the recorded answer or what `make` gives.
        """

    def render(self, source: str, name: str, variables: Mapping[str, Val]) -> Val:
        """Evaluate a template that sees only these variables."""

    def spend(self, units: int) -> None:
        """Charge work before it is done: a unit is one value, or 16 characters.

        Past the limit it raises an error that `try` cannot catch.
        """
