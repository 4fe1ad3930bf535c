"""The files that an expression reads: the bundle's, and what the run's jobs wrote beside them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from shadowplan.config.bundle import BundleFiles

if TYPE_CHECKING:
    from shadowplan.planning.evaluation.scopes import InstanceScope


class RunFiles:
    def __init__(self, scope: "InstanceScope") -> None:
        self._scope = scope
        self._given = scope.evaluation.basis.files
        self.cwd, self.home = self._given.cwd, self._given.home

    def read_file(self, path: str) -> bytes:
        return self._seeing(path).read_file(path)

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        return self._seeing(path).file_kind(path)

    def list_files(self, folder: str) -> Iterable[str]:
        return self._seeing(folder).list_files(folder)

    def left_out(self, folder: str) -> Iterable[str]:
        return self._given.left_out(folder)

    def _seeing(self, path: str) -> BundleFiles:
        scope, evaluation = self._scope, self._scope.evaluation
        if evaluation.stage == "unplanned":
            return self._given
        place = self._given.place(path)
        question = f"file {evaluation.stage} {scope.owner} {place}"
        if written := evaluation.basis.world.written(question, place):
            scope.varies = True
            return self._given.with_files(written)
        return self._given
