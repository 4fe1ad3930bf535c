"""What `state mv` does: which instances go where, and the edits that take them there."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from shadowplan.addresses import Address, Endpoint, ModuleInstance, parse_address
from shadowplan.errors import InputError, suggestion
from shadowplan.planning.effects import Edit, emptied
from shadowplan.records.events import Effect, InstanceState


def new_addresses(source: Endpoint, target: Endpoint, stored: Collection[str]) -> dict[str, str]:
    """Return where each instance under `source` goes, by its old address."""
    addresses = [parse_address(written) for written in stored]
    leaving = [address for address in addresses if source.contains(address)]
    if not leaving:
        advice = suggestion(str(source), stored) or " `shadowplan state list` shows what it holds."
        raise InputError(f"The state holds no {source}.{advice}")
    if source.resource and target.resource:
        if source.resource[:2] != target.resource[:2]:
            raise InputError(f"{source} cannot move to {target}, which is of another type.")
    elif source.resource or target.resource:
        raise InputError(
            f"{source} cannot move to {target}. Move a resource to a resource, and a module to a "
            "module."
        )
    keeps_keys = source.key is None and any(
        _key_at(source, address) is not None for address in leaving
    )
    if keeps_keys and target.key is not None:
        raise InputError(
            f"{source} has several instances, so it cannot move to the one instance {target}. "
            "Give both addresses a key, or neither."
        )
    staying = set(addresses) - set(leaving)
    for address in staying:
        if target.contains(address) and (keeps_keys or _key_at(target, address) == target.key):
            raise InputError(
                f"{source} cannot move to {target}, where state already has {address}."
            )
    moves = {str(old): str(_moved(source, target, old, keeps_keys)) for old in leaving}
    if all(old == new for old, new in moves.items()):
        raise InputError(f"{source} is already at {target}. Give another address to move it to.")
    return moves


def moving_edits(moves: Mapping[str, str], states: Mapping[str, InstanceState]) -> Iterator[Edit]:
    """Yield the edits that move these instances, and that keep others' dependencies on them.

    `states` are all those of the stack.
    """
    renamed = _renamed_blocks(moves, states)
    moved_from = {new: old for old, new in moves.items()}
    for address in sorted({*states, *moved_from}):
        state = states.get(address, InstanceState())
        if address in moved_from:
            arriving = states[moved_from[address]]
            applied = arriving.applied
            if applied:
                applied = replace(applied, subject=replace(applied.subject, address=address))
            objects = emptied(state).objects | _with_dependencies(arriving, renamed).objects
            effect = Effect(objects=objects, provider=arriving.provider, applied=applied)
            yield Edit(address, f"moved from {moved_from[address]}", effect)
        elif address in moves:
            yield Edit(address, f"moved to {moves[address]}", emptied(state))
        elif (effect := _with_dependencies(state, renamed)).objects != state.objects:
            yield Edit(address, "what it depends on has moved", effect)


def _key_at(endpoint: Endpoint, address: Address) -> object:
    """Return the key that an address within the endpoint has at the endpoint's last step."""
    return address.key if endpoint.resource else address.module[len(endpoint.module) - 1][1]


def _moved(source: Endpoint, target: Endpoint, old: Address, keeps_keys: bool) -> Address:
    if target.address:
        return target.address.with_key(old.key) if keeps_keys else target.address
    depth, module = len(source.module), target.module
    if keeps_keys:
        module = module.parent.child(module[-1][0], old.module[depth - 1][1])
    return old._replace(module=ModuleInstance(module + old.module[depth:]))


def _renamed_blocks(moves: Mapping[str, str], stored: Collection[str]) -> dict[str, set[str]]:
    """For each block that instances leave, return the blocks that hold its instances afterwards."""
    left = {parse_address(old).config for old in moves}
    renamed: dict[str, set[str]] = {}
    for written in stored:
        if (block := parse_address(written).config) in left:
            now = parse_address(moves.get(written, written)).config
            renamed.setdefault(str(block), set()).add(str(now))
    return renamed


def _with_dependencies(state: InstanceState, renamed: Mapping[str, set[str]]) -> Effect:
    effect = Effect(objects={})
    for slot, stored in state.objects.items():
        if not renamed.keys().isdisjoint(stored.dependencies):
            names = {new for old in stored.dependencies for new in renamed.get(old, [old])}
            stored = replace(stored, dependencies=tuple(sorted(names)))
        effect.objects[slot] = stored
    return effect
