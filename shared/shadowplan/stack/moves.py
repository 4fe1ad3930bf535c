"""`moved` blocks. With no key on either side one moves a whole resource, else one instance."""

from collections import defaultdict
from collections.abc import Mapping

from shadowplan.addresses import Address, Key, parse_address
from shadowplan.errors import InputError
from shadowplan.stack.model import Move, Resource
from shadowplan.stack.ordering import order
from shadowplan.stack.problems import Problems, Where, unsupported
from shadowplan.stack.sections import Section


def read_moves(
    sections: list[Section], resources: Mapping[str, Resource], problems: Problems
) -> list[Move]:
    """The moves in an order in which applying each once resolves every chain."""
    places: dict[Move, Where] = {}
    for section in sections:
        section.allow(("from", "to"), problems)
        source, target = (_address(section, name, problems) for name in ("from", "to"))
        if source and target:
            places.setdefault(Move(source, target), section.where)
    ends: set[tuple[str, Address, bool]] = set()
    for move, where in places.items():
        if message := _objection(move, resources):
            problems.add(where, message)
        for end in (("from", move.source, move.whole), ("to", move.target, move.whole)):
            if end in ends:
                problems.add(where, f"Another block also moves {end[0]} {end[1]}. Keep one.")
            ends.add(end)
    ordered, cycles = order(_predecessors(list(places)))
    for cycle in cycles:
        problems.add(places[cycle[0]], "These moves form a cycle. Remove the ones that are past.")
    return ordered


def _address(section: Section, name: str, problems: Problems) -> Address | None:
    written, where = section.word(name, problems), section.where.at(name)
    if written.startswith("module."):
        problems.add(where, unsupported("Modules"))
        return None
    try:
        return parse_address(written)
    except InputError:
        problems.add(where, "An address is required, like random_pet.name or random_pet.web[0].")
        return None


def _objection(move: Move, resources: Mapping[str, Resource]) -> str:
    source, target = move
    if source == target:
        return "This moves an address to itself. Remove the block."
    if source.mode != target.mode:
        return "Nothing can move between a resource and a data source."
    if source.type != target.type:
        return unsupported("Moves between resource types")
    declared = resources.get(str(source.config))
    if declared and source.key is None and (move.whole or declared.repetition == "single"):
        return f"{source} is still declared. Rename its block to match, or remove this move."
    return ""


def _predecessors(moves: list[Move]) -> dict[Move, list[Move]]:
    """As in OpenTofu: a move follows those that fill its source. An instance leaves a resource
    before the rest does, and joins one after the rest has arrived."""
    arriving: dict[str, dict[Key | tuple[()], list[Move]]] = defaultdict(dict)
    leaving: dict[str, list[Move]] = defaultdict(list)
    for move in moves:
        arriving[str(move.target.config)].setdefault(
            () if move.whole else move.target.key, []
        ).append(move)
        if not move.whole:
            leaving[str(move.source.config)].append(move)
    needs = {}
    for move in moves:
        into = arriving[str(move.source.config)]
        keys = list(into) if move.whole else [(), move.source.key]
        earlier = [one for key in keys for one in into.get(key, ())]
        if move.whole:
            earlier += leaving[str(move.source.config)]
        else:
            earlier += arriving[str(move.target.config)].get((), ())
        needs[move] = [one for one in dict.fromkeys(earlier) if one != move]
    return needs
