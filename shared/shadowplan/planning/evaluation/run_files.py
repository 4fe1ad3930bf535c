"""The files that an expression reads: the bundle's, and what the run's jobs wrote beside them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from shadowplan.config.bundle import BundleFiles


class RunFiles:
    """The files that a run's expressions can read.

    `written` gives the files that jobs have written at or under a place.
    """

    def __init__(self, given: BundleFiles, written: Callable[[str], Mapping[str, bytes]]) -> None:
        self.cwd = given.cwd
        self.home = given.home
        self._given = given
        self._written = written

    def read_file(self, path: str) -> bytes:
        return self._with_written(path).read_file(path)

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        return self._with_written(path).file_kind(path)

    def list_files(self, folder: str) -> Iterable[str]:
        return self._with_written(folder).list_files(folder)

    def left_out(self, folder: str) -> Iterable[str]:
        return self._given.left_out(folder)

    def _with_written(self, path: str) -> BundleFiles:
        written = self._written(self._given.place(path))
        return self._given.with_files(written) if written else self._given
