"""How much a replay or a group has really checked. Not checked is not clear."""

from collections.abc import Mapping
from typing import NamedTuple


class Coverage(NamedTuple):
    counts: Mapping[str, int]  # By outcome.
    unfinished: int = 0  # Those of the skipped that have no result, and so nothing to compare.
    already: int = 0  # Instances that are on the candidate. They have no outcome.
    missed: int = 0  # Jobs that retention dropped before they were read.

    @property
    def checked(self) -> int:
        return sum(self.counts.values()) - self.counts.get("skipped", 0)

    @property
    def uncovered(self) -> int:
        return self.counts.get("skipped", 0) - self.unfinished + self.missed

    @property
    def total(self) -> int:
        return self.checked + self.uncovered

    def exceeds(self, max_skipped: int | str) -> bool:
        """Return whether more was skipped than a number allows, or a share such as "5%"."""
        written = str(max_skipped)
        limit = float(written.removesuffix("%"))
        if written.endswith("%"):
            return self.uncovered * 100 > limit * self.total
        return self.uncovered > limit
