"""Finding the elements of a set that could match one which is partly unknown or unset."""

from collections.abc import Hashable, Sequence
from decimal import Decimal

from shadowplan.values.wire_value import WireValue, bare

_PRIMITIVE = (str, int, Decimal)


class Alike:
    """An index of a set's elements by those of their members that are simple to compare."""

    def __init__(self, elements: Sequence[WireValue]) -> None:
        self._members = [_plain_members(element) for element in elements]
        self._not_objects = [
            position for position, element in enumerate(elements) if not isinstance(element, dict)
        ]
        self._by_names: dict[tuple[str, ...], dict[tuple[Hashable, ...], list[int]]] = {}

    def to(self, pattern: WireValue) -> Sequence[int]:
        """Return the positions of the elements that could match a pattern.

        Those are the objects that have the pattern's plain members, and all that are not objects.
        """
        wanted = _plain_members(pattern)
        names = tuple(wanted)
        if not names:
            return range(len(self._members))
        if names not in self._by_names:
            index = self._by_names[names] = {}
            for position, members in enumerate(self._members):
                index.setdefault(tuple(map(members.get, names)), []).append(position)
        matching = self._by_names[names].get(tuple(wanted.values()), ())
        return sorted([*matching, *self._not_objects])


def _plain_members(element: WireValue) -> dict[str, Hashable]:
    """Return the members of an object that are primitives or sequences of primitives."""
    found: dict[str, Hashable] = {}
    if not isinstance(element, dict):
        return found
    for name, wrapped in element.items():
        member = bare(wrapped)
        if isinstance(member, _PRIMITIVE):
            found[name] = member
        elif isinstance(member, list | tuple) and member:
            items = tuple(map(bare, member))
            if all(isinstance(item, _PRIMITIVE) for item in items):
                found[name] = items
    return found
