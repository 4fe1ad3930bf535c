"""Pages of long lists, and the words that narrow them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_INDEX = re.compile(r"\[(\d+)\]")
_MAX_WORDS = 8


class Pager(NamedTuple):
    """One page of a list. The first has the number 1."""

    number: int
    size: int
    total: int

    @classmethod
    def nearest(cls, wanted: int, total: int, size: int = 50) -> "Pager":
        """Return the nearest page that exists, since lists shrink while links to them stay."""
        first = cls(1, size, total)
        return first._replace(number=min(max(wanted, 1), first.last))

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


def matching(names: Iterable[str], words: str) -> list[str]:
    """Return the names that hold every word, in any case, and escaped or not."""
    found = list(names)
    for word in words.lower().replace("\\", "").split()[:_MAX_WORDS]:
        found = [name for name in found if word in name.lower().replace("\\", "")]
    return found


def address_order(address: str) -> str:
    """Return a sort key that puts [2] before [10]. It is several times quicker than parsing."""
    if "]." in address:
        return _INDEX.sub(lambda found: f"[{found[1]:0>12}]", address)
    if address[-1:] != "]" or not address[-2:-1].isdigit():
        return address
    resource, _, index = address.rpartition("[")
    return f"{resource}[{index:0>12}"
