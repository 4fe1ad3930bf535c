"""Handing out calls that name no instance to the instances that could have made them.

Calls that are equal in request, response and provider settings form a bundle, and it does not
matter which of them an instance gets. An instance gets a call only when one bundle is left for it,
and that bundle has enough for all who are in the same position. Otherwise nobody guesses.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, Protocol, TypeVar

from shadowplan.values.paths import lookup
from shadowplan.values.types import Path
from shadowplan.values.wire_value import (
    Dynamic,
    ValueSet,
    WireUnknown,
    WireValue,
    bare,
    children,
    is_known,
)


class Signed(Protocol):
    @property
    def signature(self) -> Hashable: ...


C = TypeVar("C", bound=Signed)
T = TypeVar("T")


def likeness(value: WireValue) -> Hashable:
    """Return a key that is equal for one object on the wire, in a state file and in plan JSON.

    It is blind to order, and to whether a part is null, empty or unknown.
    """
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        parts = ((key, likeness(member)) for key, member in value.items())
        return frozenset(part for part in parts if part[1] is not None) or None
    if isinstance(value, list | tuple):
        return frozenset(map(likeness, value)) - {None} or None
    if isinstance(value, Dynamic):
        return likeness(value.value)
    scalar: Hashable = None if isinstance(value, WireUnknown) else value
    return scalar


def bundles(calls: Iterable[C]) -> list[list[C]]:
    found: dict[Hashable, list[C]] = {}
    for call in calls:
        found.setdefault(call.signature, []).append(call)
    return list(found.values())


class CallIndex(Generic[C]):
    """Bundles by a key. They are emptied as their calls are handed out."""

    def __init__(self, calls: Iterable[C], key: Callable[[C], Hashable]) -> None:
        self.bundles = bundles(calls)
        self._index: dict[Hashable, list[list[C]]] = {}
        for bundle in self.bundles:
            self._index.setdefault(key(bundle[0]), []).append(bundle)

    def at(self, key: Hashable) -> list[list[C]]:
        return [bundle for bundle in self._index.get(key, ()) if bundle]

    def left(self) -> list[C]:
        return [call for bundle in self.bundles for call in bundle]


class Patterns(Generic[C]):
    """A pool's bundles by a value with unknowns, to be found by what that value became."""

    def __init__(self, pool: CallIndex[C], pattern: Callable[[C], WireValue]) -> None:
        self._index: dict[tuple[Path, ...], dict[Hashable, list[list[C]]]] = {}
        for bundle in filter(None, pool.bundles):
            value = pattern(bundle[0])
            known = tuple(_known_paths(value, ()))
            self._index.setdefault(known, {}).setdefault(_parts(value, known), []).append(bundle)

    def fitting(self, value: WireValue) -> list[list[C]]:
        found = (by_parts.get(_parts(value, known), ()) for known, by_parts in self._index.items())
        return [bundle for each in found for bundle in each if bundle]


def _known_paths(value: WireValue, path: Path) -> Iterator[Path]:
    if is_known(value):
        yield path
    elif not isinstance(bare(value), ValueSet):
        for step, child in children(value):
            yield from _known_paths(child, (*path, step))


def _parts(value: WireValue, paths: tuple[Path, ...]) -> Hashable:
    return tuple(likeness(lookup(value, path)) for path in paths)


def narrowed(options: list[list[C]], *hints: Callable[[C], object]) -> list[list[C]]:
    """Let each hint in turn keep the bundles that it holds for, unless it holds for none."""
    for hint in hints:
        if len(options) > 1:
            options = [bundle for bundle in options if hint(bundle[0])] or options
    return options


def hand_out(options: Mapping[T, list[list[C]]]) -> tuple[dict[T, C], list[T]]:
    """Return who gets which call, and who cannot be told apart from another."""
    given: dict[T, C] = {}
    waiting = dict(options)
    while True:
        waiting = {who: list(filter(None, choices)) for who, choices in waiting.items()}
        waiting = {who: choices for who, choices in waiting.items() if choices}
        # Those who have one bundle left, grouped by that bundle.
        crowds: dict[int, list[T]] = {}
        for who, choices in waiting.items():
            if len(choices) == 1:
                crowds.setdefault(id(choices[0]), []).append(who)
        served = [crowd for crowd in crowds.values() if len(crowd) <= len(waiting[crowd[0]][0])]
        if not served:
            return given, list(waiting)
        for who in (who for crowd in served for who in crowd):
            given[who] = waiting.pop(who)[0].pop()
