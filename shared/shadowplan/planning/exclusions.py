"""Which instances a run covers when it is told what to leave out.

A plan leaves out what is excluded, and every block that depends on a block with an excluded
instance. A destroy leaves out what is excluded, and what that depends on.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property

from shadowplan.addresses import (
    Address,
    ConfigResource,
    Endpoint,
    ModuleInstance,
    parse_address,
    parse_endpoint,
)
from shadowplan.errors import InputError, suggestion
from shadowplan.planning.moves import States
from shadowplan.planning.selection import Ancestry, Targets, stored_needs
from shadowplan.records.events import InstanceState


class Exclusions:
    """What a run with `--exclude` covers. It answers the same questions as `Targets`."""

    def __init__(
        self, written: Iterable[str], ancestry: Ancestry, states: Callable[[], States]
    ) -> None:
        self._endpoints = list(dict.fromkeys(map(parse_endpoint, written)))
        self._ancestry = ancestry
        self._states = states
        self._touched: dict[ConfigResource, bool] = {}

    def __bool__(self) -> bool:
        """Always be true, as `Targets` is when a run covers only part of the stack."""
        return True

    def touches(self, resource: ConfigResource) -> bool:
        """Whether the run may cover an instance of this block."""
        if resource not in self._touched:
            needs = self._ancestry.of(resource)
            self._touched[resource] = not any(
                _covers_block(endpoint, resource) or any(map(endpoint.touches, needs))
                for endpoint in self._endpoints
            )
        return self._touched[resource]

    def covers(self, address: Address) -> bool:
        """Whether the run plans this instance."""
        return self.touches(address.config) and not self._excludes(address)

    names = covers

    def dooms(self, address: Address, state: InstanceState) -> bool:
        """Whether a destroy deletes this instance."""
        if self._excludes(address):
            return False
        users = self._modules_of_users.get(address.config, ())
        return not any(_may_depend(module, address.module) for module in users)

    def check(self, known: Collection[ConfigResource], modules: Collection[object]) -> None:
        """Refuse an address that names nothing, since a typo would change what it was to spare."""
        for endpoint in self._endpoints:
            is_known_module = not endpoint.resource and endpoint.module.path in modules
            if is_known_module or any(map(endpoint.touches, known)):
                continue
            advice = suggestion(str(endpoint), map(str, known))
            raise InputError(
                f"{endpoint}, which is to be excluded, is neither in the stack nor in its state."
                f"{advice or ' `shadowplan state list` shows the addresses.'}"
            )

    def check_moves(self, moved_from: Mapping[str, str]) -> None:
        """Refuse to leave out either end of a move, which could make a second object."""
        for new, old in sorted(moved_from.items()):
            if not (self.covers(parse_address(new)) and self.covers(parse_address(old))):
                raise InputError(
                    f"{old} has moved to {new}, and --exclude leaves that out. Plan without it."
                )

    def _excludes(self, address: Address) -> bool:
        return any(
            endpoint.contains(address) or _covers_block(endpoint, address.config)
            for endpoint in self._endpoints
        )

    @cached_property
    def _modules_of_users(self) -> dict[ConfigResource, set[ModuleInstance]]:
        """Return, for each block, the module instances in which an excluded object needs it."""
        found: dict[ConfigResource, set[ModuleInstance]] = {}
        for block, states in self._states().items():
            for address, state in states.items():
                if self._excludes(address):
                    for need in stored_needs(state) | self._ancestry.of(block):
                        found.setdefault(need, set()).add(address.module)
        return found


Selection = Targets | Exclusions


def _covers_block(endpoint: Endpoint, resource: ConfigResource) -> bool:
    """Whether the endpoint stands for all of a block's instances, as one with no key does."""
    has_key = endpoint.key is not None or any(key is not None for _, key in endpoint.module)
    return not has_key and endpoint.touches(resource)


def _may_depend(user: ModuleInstance, used: ModuleInstance) -> bool:
    """Whether one module instance may depend on another. It cannot on one in its siblings."""
    for (name, key), (other_name, other_key) in zip(user, used, strict=False):
        if name != other_name:
            break
        if key != other_key:
            return False
    return True
