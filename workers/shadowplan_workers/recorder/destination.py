"""The stack that a run is recorded into."""

from pathlib import Path
from typing import NamedTuple


class Destination(NamedTuple):
    name: str  # What a new stack is called.
    unit: str = ""  # A Terragrunt unit's path from the top of its repository, or else absolute.
    other_names: tuple[str, ...] = ()  # Under which that unit may be recorded already.
    folder: Path | None = None  # The unit's own.

    def in_workspace(self, workspace: str) -> "Destination":
        other_names = tuple(f"{name}@{workspace}" for name in self.other_names)
        return self._replace(name=f"{self.name}@{workspace}", other_names=other_names)
