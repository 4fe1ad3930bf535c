"""Where `moved` blocks, and the adding or removing of count, take the instances in state.

As in OpenTofu, nothing moves onto an address that is taken, a whole resource does not move to one
that has any instance, and a module instance does not move to one that has any resource.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from shadowplan.addresses import (
    Address,
    ConfigResource,
    Endpoint,
    ModuleInstance,
    ModulePath,
    parse_address,
)
from shadowplan.config.model import Config, Move, Repetition
from shadowplan.records.events import InstanceState

States = dict[ConfigResource, dict[Address, InstanceState]]


def find_moves(config: Config, addresses: Collection[str]) -> dict[str, str]:
    """New address -> old."""
    places = _Places(addresses)
    modules_before = set(places.in_module)
    named = [(move.module, end) for move in config.moves for end in (move.source, move.target)]
    resources = {_block(module, end) for module, end in named if end.resource}
    # As in OpenTofu, a module that has a moved resource does not follow its call's count unasked.
    calls = {ModulePath(module + end.module.path) for module, end in named}
    for old in list(places.origin):
        resource = config.resources.get(old.config)
        if resource and old.config not in resources and _implies(resource.repetition, old.key):
            places.move(old, old.with_key(0 if old.key is None else None))
    for move in config.moves:
        pairs = [(old, _moved(move, old)) for old in places.leaving(move)]
        for old, new in [pair for pair in pairs if places.is_free(move, pair[1])]:
            places.move(old, new)
    for old in list(places.origin):
        module = _implied_module(config, old.module, calls)
        if module != old.module and module not in modules_before:
            places.move(old, old._replace(module=module))
    return {str(new): old for new, old in places.origin.items() if str(new) != old}


def blocked_moves(config: Config, states: States) -> tuple[str, ...]:
    """A warning for each moved block whose source is still there after the moves."""
    if not config.moves:
        return ()
    places = _Places(str(address) for instances in states.values() for address in instances)
    return tuple(
        f"{_placed(move, move.source, left[0])} does not move to "
        f"{_placed(move, move.target, left[0])}, where state already has an object. "
        "Check what the plan deletes; to keep it, move it to a free address."
        for move in config.moves
        if (left := places.leaving(move))
    )


def vacated(config: Config) -> Iterator[tuple[ConfigResource | ModulePath, Move]]:
    """Each resource or call that a move takes instances from."""
    for move in config.moves:
        if move.source.resource:
            yield _block(move.module, move.source), move
        else:
            yield ModulePath(move.module + move.source.module.path), move


def leaves(move: Move, address: Address) -> bool:
    """The address's block must be one that the move takes instances from."""
    source = _placed(move, move.source, address)
    if not source.contains(address):
        return False
    own = address.key if source.resource else address.module[len(source.module) - 1][1]
    return _is_whole(move) or own == source.key


def after_moves(states: Mapping[str, InstanceState], moved_from: Mapping[str, str]) -> States:
    """States by resource, each under the address that it will have."""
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
        source = move.source
        if source.address is None:
            near: Iterable[Address] = self._under[move.module + source.module.path]
        elif move.module or _is_whole(move):
            near = self._under[_block(move.module, source)]
        else:
            near = [source.address] if source.address in self.origin else []
        return [one for one in near if leaves(move, one)]

    def is_free(self, move: Move, new: Address) -> bool:
        if move.source.resource is None:
            return not self.in_module[new.module]
        return not (_is_whole(move) and self._in_resource[new.with_key(None)])

    def move(self, old: Address, new: Address) -> None:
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
    block = address.config
    return [block, *(block.module[: depth + 1] for depth in range(len(block.module)))]


def _is_whole(move: Move) -> bool:
    return move.source.key is None and move.target.key is None


def _block(module: ModulePath, end: Endpoint) -> ConfigResource:
    assert end.resource
    return ConfigResource(*end.resource[:3], ModulePath(module + end.module.path))


def _placed(move: Move, end: Endpoint, beside: Address) -> Endpoint:
    """The end, in the instance of the move's module that holds this address."""
    return Endpoint(ModuleInstance(beside.module[: len(move.module)] + end.module), end.resource)


def _moved(move: Move, old: Address) -> Address:
    target = _placed(move, move.target, old)
    if target.address:
        return target.address.with_key(old.key) if _is_whole(move) else target.address
    depth = len(move.module) + len(move.source.module)
    module = target.module
    if _is_whole(move):
        module = module.parent.child(module[-1][0], old.module[depth - 1][1])
    return old._replace(module=ModuleInstance(module + old.module[depth:]))


def _implies(repetition: Repetition | None, key: object) -> bool:
    kind = repetition.kind if repetition else "enabled"
    return (kind, key) in (("count", None), ("enabled", 0))


def _implied_module(config: Config, old: ModuleInstance, named: set[ModulePath]) -> ModuleInstance:
    new, module = ModuleInstance(), config.root
    for depth, (name, key) in enumerate(old):
        if name not in module.children:
            return ModuleInstance(new + old[depth:])
        module = module.children[name]
        assert module.call
        flips = module.path not in named and _implies(module.call.repetition, key)
        new = new.child(name, (0 if key is None else None) if flips else key)
    return new
