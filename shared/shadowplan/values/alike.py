"""Finding the elements of a set that could match one which is partly unknown or unset."""

from collections.abc import Hashable, Sequence
from decimal import Decimal

from shadowplan.values.wire_value import WireValue, bare

_PRIMITIVE = (str, int, Decimal)


class Alike:
    def __init__(self, elements: Sequence[WireValue]) -> None:
        self._members = [_plain_members(one) for one in elements]
        self._others = [at for at, one in enumerate(elements) if not isinstance(one, dict)]
        self._by_names: dict[tuple[str, ...], dict[tuple[Hashable, ...], list[int]]] = {}

    def to(self, pattern: WireValue) -> Sequence[int]:
        """The positions of those that have its plain members, and of any that is no object."""
        wanted = _plain_members(pattern)
        if not (names := tuple(wanted)):
            return range(len(self._members))
        if names not in self._by_names:
            index = self._by_names[names] = {}
            for at, members in enumerate(self._members):
                index.setdefault(tuple(map(members.get, names)), []).append(at)
        return sorted([*self._by_names[names].get(tuple(wanted.values()), ()), *self._others])


def _plain_members(element: WireValue) -> dict[str, Hashable]:
    """Primitives, and sequences of them."""
    found: dict[str, Hashable] = {}
    for name, wrapped in element.items() if isinstance(element, dict) else ():
        if isinstance(member := bare(wrapped), _PRIMITIVE):
            found[name] = member
        elif isinstance(member, list | tuple) and member:
            items = tuple(map(bare, member))
            found |= {name: items} if all(isinstance(one, _PRIMITIVE) for one in items) else {}
    return found
