"""The `moved`, `removed` and `import` blocks of all modules, checked against each other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from shadowplan.addresses import Endpoint, ModuleInstance, ModulePath
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.model import Config, Move
from shadowplan.config.ordering import order
from shadowplan.language.problems import Problems

_ANY = object()
# An end of a move, from the root: a name and a key for each call, then for the resource.
_Place = tuple[tuple[object, object], ...]


def link_refactoring(
    config: Config, declared: Mapping[ModulePath, Declarations], problems: Problems
) -> None:
    moves: dict[tuple[ModulePath, Endpoint, Endpoint], Move] = {}
    for path, own in declared.items():
        for move in own.moves:
            moves.setdefault((path, move.source, move.target), move._replace(module=path))
        for one in own.removed:
            module = ModuleInstance((*((name, None) for name in path), *one.source.module))
            source = one.source._replace(module=module)
            config.removed += (one._replace(source=source, module=path),)
            address = source.address
            if address.config in config.resources if address else module.path in config.modules:
                problems.add(
                    one.span, f"{source} is still declared. Remove its block, or this one."
                )
        for block in own.imports if path else ():
            problems.add(block.span, "An import block belongs in the root module. Move it there.")
    config.moves = _in_order(list(moves.values()), problems)
    for block in config.imports:
        resource = config.resources.get(block.resource)
        if resource is None:
            hint = problems.suggest(str(block.resource), map(str, config.resources))
            message = f"The import's target, {block.resource}, is not declared."
            problems.add(block.span, message + (hint or " Add its block."))
        elif block.provider and str(block.provider) != str(resource.provider_name):
            problems.add(block.provider.span, f"{block.resource} has another provider. Use that.")


def _in_order(moves: list[Move], problems: Problems) -> tuple[Move, ...]:
    """A move follows those that fill its source. A part leaves before the whole does, and joins
    after the whole has arrived."""
    ends = [(_place(one, one.source), _place(one, one.target)) for one in moves]
    by_name: dict[tuple[object, ...], dict[object, list[tuple[int, int]]]] = defaultdict(dict)
    for number, pair in enumerate(ends):
        for side, place in enumerate(pair):
            same = by_name[_names(place)].setdefault(place[-1][1], [])
            if any(ends[other][side] == place for other, at in same if at == side):
                end = ("from", moves[number].source) if not side else ("to", moves[number].target)
                message = f"Another block also moves {end[0]} {end[1]}. Keep one."
                problems.add(moves[number].span, message)
            same.append((number, side))

    def around(place: _Place) -> Iterator[tuple[int, int, bool]]:
        """The ends that are at this place or hold it, and whether they are larger."""
        for depth in range(1, len(place) + 1):
            here, key, last = (
                by_name.get(_names(place[:depth]), {}),
                place[depth - 1][1],
                depth == len(place),
            )
            for held in here if key is _ANY and not last else {key, _ANY}:
                for other, side in here.get(held, ()):
                    steps = zip(ends[other][side], place, strict=False)
                    if all(_ANY in (a, b) or a == b for (_, a), (_, b) in steps):
                        yield other, side, not last or held != key

    needs: dict[int, set[int]] = {number: set() for number in range(len(moves))}
    for number, pair in enumerate(ends):
        for own, place in enumerate(pair):
            for other, side, larger in around(place):
                if side and (larger or not own):
                    needs[number].add(other)
                elif larger and not _rekeys_module(moves[other]):
                    needs[other].add(number)
    ordered, cycles = order({number: sorted(own - {number}) for number, own in needs.items()})
    for cycle in cycles:
        message = "These moves form a cycle. Remove the ones that are past."
        problems.add(moves[cycle[0]].span, message)
    return tuple(moves[number] for number in ordered)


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
    return not move.source.resource and move.source.module.path == move.target.module.path
