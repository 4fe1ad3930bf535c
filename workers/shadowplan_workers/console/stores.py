"""What pages read from, and the paging that keeps them from reading too much."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from shadowplan.errors import InputError
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.stacks import known_names
from shadowplan.journal.stack_secrets import SecretHistory
from shadowplan.journal.store import Journal
from shadowplan.replay.findings.store import Findings
from shadowplan.settings import Settings

T = TypeVar("T")
Query = Mapping[str, str]
Context = dict[str, Any]

_INDEX = re.compile(r"\[(\d+)\]")


class NotFoundError(InputError):
    pass


class Stores(NamedTuple):
    settings: Settings
    journal: Journal
    findings: Findings
    secrets: SecretHistory

    @property
    def runs(self) -> Runs:
        return Runs(self.journal)

    @property
    def staging(self) -> bool:
        """Whether it connects as a shadow's Redis user, which sees no runs or workers."""
        return self.journal.is_shadow_user

    def stack_names(self) -> list[str]:
        return self.journal.stacks() if self.staging else known_names(self.journal)


class Pager(NamedTuple):
    number: int
    size: int
    total: int

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.total)

    def of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.start : self.stop]


def pager(query: Query, total: int, size: int = 50, parameter: str = "page") -> Pager:
    """The nearest page that exists, since lists shrink while links to them stay."""
    written = query.get(parameter, "")
    wanted = int(written[:12]) if written.isascii() and written.isdigit() else 1
    first = Pager(1, size, total)
    return first._replace(number=min(max(wanted, 1), first.last))


def matching(names: list[str], query: Query) -> list[str]:
    """The names that hold every word of the search, in any case, and escaped or not."""
    for word in query.get("q", "").lower().replace("\\", "").split()[:8]:
        names = [name for name in names if word in name.lower().replace("\\", "")]
    return names


def address_order(address: str) -> str:
    """Puts [2] before [10]. It is several times quicker than parsing, which counts at 100,000."""
    if "]." in address:
        return _INDEX.sub(lambda found: f"[{found[1]:0>12}]", address)
    if address[-1:] != "]" or not address[-2:-1].isdigit():
        return address
    resource, _, index = address.rpartition("[")
    return f"{resource}[{index:0>12}"
