"""Which instances a run covers, and which of them have moved."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from shadowplan.addresses import Address, parse_address
from shadowplan.errors import InputError, suggestion
from shadowplan.journal.events import InstanceState
from shadowplan.stack.model import Stack


class Ancestry:
    """All that a resource depends on, at any distance, as a state file lists it."""

    def __init__(self, stack: Stack | None) -> None:
        self._resources = stack.resources if stack else {}
        self._known: dict[str, tuple[str, ...]] = {}

    def of(self, resource: str) -> tuple[str, ...]:
        if resource not in self._known:
            found: set[str] = set()
            pending = [resource] if resource in self._resources else []
            while pending:
                for dependency in self._resources[pending.pop()].dependencies - found:
                    found.add(dependency)
                    if dependency in self._known:
                        found.update(self._known[dependency])
                    else:
                        pending.append(dependency)
            self._known[resource] = tuple(sorted(found))
        return self._known[resource]


class Targets:
    """No targets means everything. A target brings in all that it depends on."""

    def __init__(self, written: Iterable[str], ancestry: Ancestry) -> None:
        self._addresses = {parse_address(one) for one in written}
        self._ancestry = ancestry

    def __bool__(self) -> bool:
        return bool(self._addresses)

    @cached_property
    def resources(self) -> set[str]:
        return {str(address.config) for address in self._addresses}

    @cached_property
    def _needed(self) -> set[str]:
        return {needed for one in self.resources for needed in self._ancestry.of(one)}

    def names(self, address: Address) -> bool:
        return not self or bool({address, address.with_key(None)} & self._addresses)

    def covers(self, address: Address) -> bool:
        return self.names(address) or str(address.config) in self._needed

    def touches(self, resource: str) -> bool:
        return not self or resource in self.resources or resource in self._needed

    def covers_whole(self, resource: str) -> bool:
        return self.covers(parse_address(resource))

    def dooms(self, address: Address, state: InstanceState) -> bool:
        """In a destroy, a target brings in all that depends on it instead."""
        stored = (name for one in state.objects.values() for name in one.dependencies)
        needs = {*stored, *self._ancestry.of(str(address.config))} if self else set()
        return self.names(address) or not self.resources.isdisjoint(needs)

    def check(self, known: Collection[str]) -> None:
        for resource in sorted(self.resources - set(known)):
            raise InputError(
                f"The target {resource} is neither in the stack nor in its state."
                f"{suggestion(resource, known) or ' `shadowplan state list` shows the addresses.'}"
            )

    def check_moves(self, moved_from: Mapping[str, str]) -> None:
        """Half of a move would make a second object, or lose the order of a delete."""
        ends = {parse_address(end) for move in moved_from.items() for end in move} if self else ()
        if missing := sorted({str(end.config) for end in ends if not self.names(end)}):
            raise InputError(
                "Some instances have moved, and the targets leave them out. Plan with no target, "
                f"or add {' '.join(f'--target {one}' for one in missing)}."
            )


def find_moves(stack: Stack, addresses: Collection[str]) -> dict[str, str]:
    """New address -> old. As in Terraform, nothing moves onto an address that is taken, and a
    whole resource does not move to one that has any instance."""
    origin = {parse_address(written): written for written in addresses}
    for move in stack.moves:
        source, target = move
        if not move.whole:
            _move(origin, source, target)
        elif not any(one.with_key(None) == target for one in origin):
            for old in [one for one in origin if one.with_key(None) == source]:
                _move(origin, old, target.with_key(old.key))
    # Adding or removing count implies a move, unless a moved block names the resource.
    spoken_for = {str(end.config) for move in stack.moves for end in move}
    for address in [one for one in origin if one.key is None or one.key == 0]:
        resource = stack.resources.get(str(address.config))
        if resource and resource.repetition != "for_each" and str(address.config) not in spoken_for:
            _move(origin, address, address.with_key(0 if resource.repetition == "count" else None))
    return {str(new): old for new, old in origin.items() if str(new) != old}


def blocked_moves(stack: Stack, states: Mapping[str, Collection[Address]]) -> tuple[str, ...]:
    """A warning for each moved block whose source is still there after the moves."""
    return tuple(
        f"{move.source} does not move to {move.target}, where state already has an object. Check "
        "what the plan deletes; to keep it, move it to a free address."
        for move in stack.moves
        if (left := states.get(str(move.source.config))) and (move.whole or move.source in left)
    )


def _move(origin: dict[Address, str], old: Address, new: Address) -> None:
    if old in origin and new not in origin:
        origin[new] = origin.pop(old)


def after_moves(
    states: Mapping[str, InstanceState], moved_from: Mapping[str, str]
) -> dict[str, dict[Address, InstanceState]]:
    """States by resource, each under the address that it will have."""
    moved_to = {old: new for new, old in moved_from.items()}
    grouped: dict[str, dict[Address, InstanceState]] = {}
    for written, state in states.items():
        address = parse_address(moved_to.get(written, written))
        grouped.setdefault(str(address.config), {})[address] = state
    return grouped
