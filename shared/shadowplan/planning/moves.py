"""Where `moved` blocks, and the adding or removing of count, take the instances in state.

As in OpenTofu, nothing moves onto an address that is taken, a whole resource does not move to one
that has any instance, and a module instance does not move to one that has any resource.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

from shadowplan.addresses import (
    Address,
    ConfigResource,
    Endpoint,
    Key,
    ModuleInstance,
    ModulePath,
    parse_address,
)
from shadowplan.config.model import Config, Move, Repetition
from shadowplan.records.events import InstanceState

States = dict[ConfigResource, dict[Address, InstanceState]]


def find_moves(config: Config, addresses: Collection[str]) -> dict[str, str]:
    """Return the old address of each instance that moves, by its new address."""
    places = _Places(addresses)
    modules_before = set(places.in_module)
    # What a moved block names does not follow a new or a removed count. As in OpenTofu, nor does
    # a module that has a moved resource.
    named_resources, named_calls = set(), set()
    for move in config.moves:
        for end in (move.source, move.target):
            named_calls.add(ModulePath(move.module + end.module.path))
            if end.resource:
                named_resources.add(_block(move.module, end))
    for old in list(places.origin):
        resource = config.resources.get(old.config)
        if resource and old.config not in named_resources:
            places.move(old, old.with_key(_implied_key(resource.repetition, old.key)))
    for move in config.moves:
        pairs = [(old, _moved(move, old)) for old in places.leaving(move)]
        # What is free is decided first, since the first instance to move would take the place.
        free = [(old, new) for old, new in pairs if places.is_free(move, new)]
        for old, new in free:
            places.move(old, new)
    for old in list(places.origin):
        module = _implied_module(config, old.module, named_calls)
        if module != old.module and module not in modules_before:
            places.move(old, old._replace(module=module))
    return {str(new): old for new, old in places.origin.items() if str(new) != old}


def blocked_moves(config: Config, states: States) -> tuple[str, ...]:
    """Return a warning for each moved block whose source is still there after the moves."""
    if not config.moves:
        return ()
    places = _Places(map(str, chain.from_iterable(states.values())))
    warnings = []
    for move in config.moves:
        if left := places.leaving(move):
            warnings.append(
                f"{_placed(move, move.source, left[0])} does not move to "
                f"{_placed(move, move.target, left[0])}, where state already has an object. "
                "Check what the plan deletes; to keep it, move it to a free address."
            )
    return tuple(warnings)


def vacated(config: Config) -> Iterator[tuple[ConfigResource | ModulePath, Move]]:
    """Yield each resource or call that a move takes instances from, with that move."""
    for move in config.moves:
        if move.source.resource:
            yield _block(move.module, move.source), move
        else:
            yield ModulePath(move.module + move.source.module.path), move


def leaves(move: Move, address: Address) -> bool:
    """Return whether a move takes this instance, whose block must be one that it takes from."""
    source = _placed(move, move.source, address)
    if not source.contains(address):
        return False
    own = address.key if source.resource else address.module[len(source.module) - 1][1]
    return _is_whole(move) or own == source.key


def after_moves(states: Mapping[str, InstanceState], moved_from: Mapping[str, str]) -> States:
    """Group states by resource, each under the address that it will have."""
    moved_to = {old: new for new, old in moved_from.items()}
    grouped: States = {}
    for written, state in states.items():
        address = parse_address(moved_to.get(written, written))
        grouped.setdefault(address.config, {})[address] = state
    return grouped


class _Places:
    """The addresses in state as they move, indexed so that a move costs only what it moves."""

    def __init__(self, addresses: Iterable[str]) -> None:
        self.origin: dict[Address, str] = {}
        self.in_module: Counter[ModuleInstance] = Counter()
        self._in_resource: Counter[Address] = Counter()
        self._under: dict[object, dict[Address, None]] = defaultdict(dict)
        for written in addresses:
            self._enter(parse_address(written), written)

    def leaving(self, move: Move) -> list[Address]:
        """Return the addresses that a move takes."""
        source = move.source
        if source.address is None:
            near: Iterable[Address] = self._under[move.module + source.module.path]
        elif move.module or _is_whole(move):
            near = self._under[_block(move.module, source)]
        else:
            near = [source.address] if source.address in self.origin else []
        return [address for address in near if leaves(move, address)]

    def is_free(self, move: Move, new: Address) -> bool:
        """Return whether the move's target holds nothing that keeps it from moving there."""
        if move.source.resource is None:
            return not self.in_module[new.module]
        return not (_is_whole(move) and self._in_resource[new.with_key(None)])

    def move(self, old: Address, new: Address) -> None:
        """Move an instance, unless its new address is taken."""
        if new in self.origin:
            return
        self.in_module[old.module] -= 1
        self._in_resource[old.with_key(None)] -= 1
        for group in _groups(old):
            del self._under[group][old]
        self._enter(new, self.origin.pop(old))

    def _enter(self, address: Address, written: str) -> None:
        self.origin[address] = written
        self.in_module[address.module] += 1
        self._in_resource[address.with_key(None)] += 1
        for group in _groups(address):
            self._under[group][address] = None


def _groups(address: Address) -> list[object]:
    """Return an address's block and each module above it, under which it is indexed."""
    block = address.config
    return [block, *(block.module[: depth + 1] for depth in range(len(block.module)))]


def _is_whole(move: Move) -> bool:
    """Return whether a move names no key, and so takes all instances with their keys."""
    return move.source.key is None and move.target.key is None


def _block(module: ModulePath, end: Endpoint) -> ConfigResource:
    assert end.resource
    return ConfigResource(*end.resource[:3], ModulePath(module + end.module.path))


def _placed(move: Move, end: Endpoint, beside: Address) -> Endpoint:
    """Return a move's end, within the instance of the move's module that holds this address."""
    return Endpoint(ModuleInstance(beside.module[: len(move.module)] + end.module), end.resource)


def _moved(move: Move, old: Address) -> Address:
    """Return the address that a move gives an instance."""
    target = _placed(move, move.target, old)
    if target.address:
        return target.address.with_key(old.key) if _is_whole(move) else target.address
    depth = len(move.module) + len(move.source.module)
    module = target.module
    if _is_whole(move):
        module = module.parent.child(module[-1][0], old.module[depth - 1][1])
    return old._replace(module=ModuleInstance(module + old.module[depth:]))


def _implied_key(repetition: Repetition | None, key: Key) -> Key:
    """Return the key that an instance takes when count is added to its block, or removed."""
    kind = repetition.kind if repetition else "enabled"
    if kind == "count" and key is None:
        return 0
    if kind == "enabled" and key == 0:
        return None
    return key


def _implied_module(config: Config, old: ModuleInstance, named: set[ModulePath]) -> ModuleInstance:
    """Return the module instance that `old` becomes when calls gain or lose count."""
    new, module = ModuleInstance(), config.root
    for depth, (name, key) in enumerate(old):
        if name not in module.children:
            return ModuleInstance(new + old[depth:])
        module = module.children[name]
        assert module.call
        is_named = module.path in named
        new = new.child(name, key if is_named else _implied_key(module.call.repetition, key))
    return new
