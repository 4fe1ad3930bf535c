"""The `moved`, `removed` and `import` blocks of all modules, checked against each other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shadowplan.addresses import Endpoint, ModuleInstance, ModulePath
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.model import Config, Move, Removed
from shadowplan.config.ordering import order
from shadowplan.language.problems import Problems

_ANY = object()
# An end of a move, from the root: a name and a key for each call, then for the resource.
_Place = tuple[tuple[object, object], ...]


def link_refactoring(
    config: Config, declared: Mapping[ModulePath, Declarations], problems: Problems
) -> None:
    """Fill in the configuration's `moves` and `removed`, and check those and its imports."""
    moves: dict[tuple[ModulePath, Endpoint, Endpoint], Move] = {}
    for path, own in declared.items():
        for move in own.moves:
            moves.setdefault((path, move.source, move.target), move._replace(module=path))
        for removed in own.removed:
            config.removed += (_placed_removal(config, path, removed, problems),)
        for block in own.imports:
            if path:
                message = "An import block belongs in the root module. Move it there."
                problems.add(block.span, message)
    config.moves = _in_order(list(moves.values()), problems)
    for block in config.imports:
        resource = config.resources.get(block.resource)
        if resource is None:
            hint = problems.suggest(str(block.resource), map(str, config.resources))
            message = f"The import's target, {block.resource}, is not declared."
            problems.add(block.span, message + (hint or " Add its block."))
        elif block.provider and str(block.provider) != str(resource.provider_name):
            problems.add(block.provider.span, f"{block.resource} has another provider. Use that.")


def _placed_removal(
    config: Config, path: ModulePath, removed: Removed, problems: Problems
) -> Removed:
    """Make a removed block's address absolute, and check that what it names is gone."""
    calls = [(name, None) for name in path]
    source = removed.source._replace(module=ModuleInstance((*calls, *removed.source.module)))
    if source.address:
        is_declared = source.address.config in config.resources
    else:
        is_declared = source.module.path in config.modules
    if is_declared:
        problems.add(removed.span, f"{source} is still declared. Remove its block, or this one.")
    return removed._replace(source=source, module=path)


class _End(NamedTuple):
    """The source or the target of the move at position `move`."""

    move: int
    is_target: bool
    place: _Place


class _Ends:
    """The ends of all moves, indexed by the names in their places and then by the last key."""

    def __init__(self) -> None:
        self._by_names: dict[tuple[object, ...], dict[object, list[_End]]] = defaultdict(dict)

    def add(self, end: _End) -> bool:
        """Add an end, and return whether another move has the same source, or the same target."""
        alike = self._by_names[_names(end.place)].setdefault(end.place[-1][1], [])
        is_taken = any(other[1:] == end[1:] for other in alike)
        alike.append(end)
        return is_taken

    def around(self, place: _Place) -> Iterator[tuple[_End, bool]]:
        """Yield the ends that are at this place or hold it, each with whether it is larger."""
        for depth in range(1, len(place) + 1):
            by_key = self._by_names.get(_names(place[:depth]), {})
            key = place[depth - 1][1]
            is_last = depth == len(place)
            keys = list(by_key) if key is _ANY and not is_last else list({key, _ANY})
            for held in keys:
                for end in by_key.get(held, ()):
                    if _keys_agree(end.place, place):
                        yield end, not is_last or held != key


def _in_order(moves: list[Move], problems: Problems) -> tuple[Move, ...]:
    """Order moves so that carrying out each one once resolves every chain.

    A move follows those that fill its source. A part leaves before the whole does, and joins after
    the whole has arrived.
    """
    ends, index = [], _Ends()
    for number, move in enumerate(moves):
        for word, endpoint in (("from", move.source), ("to", move.target)):
            ends.append(_End(number, word == "to", _place(move, endpoint)))
            if index.add(ends[-1]):
                problems.add(move.span, f"Another block also moves {word} {endpoint}. Keep one.")
    needs: dict[int, set[int]] = {number: set() for number in range(len(moves))}
    for end in ends:
        for other, is_larger in index.around(end.place):
            if other.is_target and (is_larger or not end.is_target):
                needs[end.move].add(other.move)
            elif is_larger and not _rekeys_module(moves[other.move]):
                needs[other.move].add(end.move)
    ordered, cycles = order({number: sorted(own - {number}) for number, own in needs.items()})
    for cycle in cycles:
        message = "These moves form a cycle. Remove the ones that are past."
        problems.add(moves[cycle[0]].span, message)
    return tuple(moves[number] for number in ordered)


def _keys_agree(left: _Place, right: _Place) -> bool:
    """Return whether two places may have the same keys, as far as both go."""
    for (_, left_key), (_, right_key) in zip(left, right, strict=False):
        if left_key != right_key and _ANY not in (left_key, right_key):
            return False
    return True


def _place(move: Move, end: Endpoint) -> _Place:
    steps: list[tuple[object, object]] = [*((name, _ANY) for name in move.module), *end.module]
    if end.resource:
        steps.append((end.resource[:3], end.resource.key))
    if move.source.key is None and move.target.key is None:
        steps[-1] = steps[-1][0], _ANY
    return tuple(steps)


def _names(place: _Place) -> tuple[object, ...]:
    return tuple(name for name, _ in place)


def _rekeys_module(move: Move) -> bool:
    """Return whether a move only changes the key of a module's instance."""
    return not move.source.resource and move.source.module.path == move.target.module.path
