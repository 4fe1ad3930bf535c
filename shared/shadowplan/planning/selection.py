"""Which instances a run covers, and what follows from dependencies at any distance."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from shadowplan.addresses import (
    Address,
    ConfigResource,
    Endpoint,
    parse_address,
    parse_config_resource,
    parse_endpoint,
)
from shadowplan.config.model import Needs, ResourceBlock
from shadowplan.errors import InputError, suggestion
from shadowplan.records.events import InstanceState

Resources = Mapping[ConfigResource, ResourceBlock]


class Ancestry:
    """All that a resource depends on. Resources with equal dependencies share one answer."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._known: dict[Needs, Needs] = {}
        self._written: dict[Needs, tuple[str, ...]] = {}
        self._names = {name: str(name) for name in resources if name.mode != "ephemeral"}

    def of(self, resource: ConfigResource) -> Needs:
        found = self._resources.get(resource)
        return self.behind(found.dependencies) if found else frozenset()

    def behind(self, direct: Needs) -> Needs:
        """These, and all that they depend on."""
        if direct not in self._known:
            found, pending = set(direct), list(direct)
            while pending:
                needs = self._resources[pending.pop()].dependencies
                if needs in self._known:
                    found |= self._known[needs]
                else:
                    pending += needs - found
                    found |= needs
            self._known[direct] = frozenset(found)
        return self._known[direct]

    def written(self, resource: ConfigResource) -> tuple[str, ...]:
        """As a state file lists them."""
        needs = self.of(resource)
        if needs not in self._written:
            self._written[needs] = tuple(sorted(filter(None, map(self._names.get, needs))))
        return self._written[needs]


def stored_needs(state: InstanceState) -> set[ConfigResource]:
    listed = [one.dependencies for one in state.objects.values()]
    listed += [one.dependencies for one in state.intents.values()]
    return {parse_config_resource(name) for names in listed for name in names}


class Targets:
    """No targets means everything. A target brings in all instances of what it depends on, except
    that a module instance brings in nothing from its siblings."""

    def __init__(self, written: Iterable[str], resources: Resources, ancestry: Ancestry) -> None:
        self._endpoints = list(dict.fromkeys(map(parse_endpoint, written)))
        self._resources = resources
        self._ancestry = ancestry
        self._aimed: dict[ConfigResource, list[Endpoint]] = {}

    def __bool__(self) -> bool:
        return bool(self._endpoints)

    def names(self, address: Address) -> bool:
        return not self or any(one.contains(address) for one in self._aimed_at(address.config))

    def covers(self, address: Address) -> bool:
        return self.names(address) or address.config in self._needed

    def touches(self, resource: ConfigResource) -> bool:
        return not self or resource in self._needed or bool(self._aimed_at(resource))

    def dooms(self, address: Address, state: InstanceState) -> bool:
        """In a destroy, a target brings in all that depends on it instead."""
        if self.names(address):
            return True
        own = [one for one in self._aimed_at(address.config) if not one.resource]
        needs = stored_needs(state) | self._ancestry.of(address.config)
        return any(
            one not in own and _reaches(one, address)
            for need in needs
            for one in self._aimed_at(need)
        )

    def check(self, known: Collection[ConfigResource], modules: Collection[object]) -> None:
        for one in self._endpoints:
            if any(map(one.touches, known)) or (not one.resource and one.module.path in modules):
                continue
            near = suggestion(str(one), map(str, known))
            raise InputError(
                f"The target {one} is neither in the stack nor in its state."
                f"{near or ' `shadowplan state list` shows the addresses.'}"
            )

    def check_moves(self, moved_from: Mapping[str, str]) -> None:
        """Half of a move would make a second object, or lose the order of a delete."""
        ends = {parse_address(end) for move in moved_from.items() for end in move} if self else ()
        if missing := sorted({str(end.with_key(None)) for end in ends if not self.names(end)}):
            raise InputError(
                "Some instances have moved, and the targets leave them out. Plan with no target, "
                f"or add {' '.join(f'--target {one}' for one in missing)}."
            )

    def _aimed_at(self, resource: ConfigResource) -> list[Endpoint]:
        if resource not in self._aimed:
            self._aimed[resource] = [one for one in self._endpoints if one.touches(resource)]
        return self._aimed[resource]

    @cached_property
    def _needed(self) -> set[ConfigResource]:
        needed: set[ConfigResource] = set()
        for endpoint in self._endpoints:
            touched = frozenset(filter(endpoint.touches, self._resources))
            needed |= self._ancestry.behind(touched) - touched
        return needed


def _reaches(target: Endpoint, dependent: Address) -> bool:
    """An instance of a module does not depend on what lies in its siblings."""
    for (name, key), (other_name, other_key) in zip(target.module, dependent.module, strict=False):
        if name != other_name:
            break
        if key is not None and key != other_key:
            return False
    return True


def going_last(resources: Resources, targets: Targets) -> set[ConfigResource]:
    """Those with create_before_destroy, which spreads to all that a planned resource needs."""
    forced: set[ConfigResource] = set()
    for name, resource in reversed(list(resources.items())):
        if name in forced or (resource.lifecycle.create_before_destroy and targets.touches(name)):
            forced |= resource.dependencies
    return {name for name in forced if name.mode == "managed"}
