"""Which instances a run covers, and what follows from dependencies at any distance."""

from collections.abc import Callable, Collection, Iterable, Mapping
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
    """Finds all that a resource depends on. Resources with equal dependencies share one answer."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._known: dict[Needs, Needs] = {}
        self._written: dict[Needs, tuple[str, ...]] = {}
        self._names = {name: str(name) for name in resources if name.mode != "ephemeral"}

    def of(self, resource: ConfigResource) -> Needs:
        """Return all that a resource depends on, at any distance."""
        found = self._resources.get(resource)
        return self.behind(found.dependencies) if found else frozenset()

    def behind(self, direct: Needs) -> Needs:
        """Return these resources and all that they depend on."""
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
        """Return a resource's dependencies as a state file lists them."""
        needs = self.of(resource)
        if needs not in self._written:
            self._written[needs] = tuple(sorted(filter(None, map(self._names.get, needs))))
        return self._written[needs]


def stored_needs(state: InstanceState) -> set[ConfigResource]:
    """Return what an instance's objects depend on, and what its unanswered calls would."""
    names: set[str] = set()
    for stored in state.objects.values():
        names.update(stored.dependencies)
    for intent in state.intents.values():
        names.update(intent.dependencies)
    return set(map(parse_config_resource, names))


class Targets:
    """The instances that a run is limited to. With no targets, it covers everything.

    A target brings in all instances of what it depends on, except that a module instance brings in
    nothing from its siblings.
    """

    def __init__(self, written: Iterable[str], resources: Resources, ancestry: Ancestry) -> None:
        self._endpoints = list(dict.fromkeys(map(parse_endpoint, written)))
        self._resources = resources
        self._ancestry = ancestry
        self._aimed: dict[ConfigResource, list[Endpoint]] = {}

    def __bool__(self) -> bool:
        return bool(self._endpoints)

    def names(self, address: Address) -> bool:
        """Return whether an instance is itself a target, or lies within one."""
        return not self or any(
            target.contains(address) for target in self._aimed_at(address.config)
        )

    def covers(self, address: Address) -> bool:
        """Return whether an instance is a target, or something that a target needs."""
        return self.names(address) or address.config in self._needed

    def touches(self, resource: ConfigResource) -> bool:
        """Return whether the run may cover some instance of a resource."""
        return not self or resource in self._needed or bool(self._aimed_at(resource))

    def dooms(self, address: Address, state: InstanceState) -> bool:
        """Return whether a destroy takes an instance: it is a target, or depends on one."""
        if self.names(address):
            return True
        # A target that is another instance of its own module does not bring it in.
        own_modules = [target for target in self._aimed_at(address.config) if not target.resource]
        for need in stored_needs(state) | self._ancestry.of(address.config):
            for target in self._aimed_at(need):
                if target not in own_modules and _reaches(target, address):
                    return True
        return False

    def check(self, known: Collection[ConfigResource], modules: Collection[object]) -> None:
        """Raise for a target that names none of the known resources and modules."""
        for target in self._endpoints:
            if any(map(target.touches, known)) or (
                not target.resource and target.module.path in modules
            ):
                continue
            near = suggestion(str(target), map(str, known))
            raise InputError(
                f"The target {target} is neither in the stack nor in its state."
                f"{near or ' `shadowplan state list` shows the addresses.'}"
            )

    def check_moves(self, moved_from: Mapping[str, str]) -> None:
        """Raise if the targets leave out either end of a move.

        Half of a move would make a second object, or lose the order of a delete.
        """
        if not self:
            return
        ends = map(parse_address, [*moved_from, *moved_from.values()])
        if missing := sorted({str(end.with_key(None)) for end in ends if not self.names(end)}):
            options = " ".join(f"--target {address}" for address in missing)
            raise InputError(
                "Some instances have moved, and the targets leave them out. Plan with no target, "
                f"or add {options}."
            )

    def _aimed_at(self, resource: ConfigResource) -> list[Endpoint]:
        if resource not in self._aimed:
            self._aimed[resource] = [
                target for target in self._endpoints if target.touches(resource)
            ]
        return self._aimed[resource]

    @cached_property
    def _needed(self) -> set[ConfigResource]:
        needed: set[ConfigResource] = set()
        for endpoint in self._endpoints:
            touched = frozenset(filter(endpoint.touches, self._resources))
            needed |= self._ancestry.behind(touched) - touched
        return needed


def _reaches(target: Endpoint, dependent: Address) -> bool:
    """Return false if the dependent lies in a sibling of the target's module instance."""
    for (name, key), (other_name, other_key) in zip(target.module, dependent.module, strict=False):
        if name != other_name:
            break
        if key is not None and key != other_key:
            return False
    return True


def going_last(
    resources: Resources, is_planned: Callable[[ConfigResource], bool]
) -> set[ConfigResource]:
    """Return the resources that inherit create_before_destroy from a planned resource that needs
    them.
    """
    forced: set[ConfigResource] = set()
    for name, resource in reversed(list(resources.items())):
        if name in forced or (resource.lifecycle.create_before_destroy and is_planned(name)):
            forced |= resource.dependencies
    return {name for name in forced if name.mode == "managed"}
