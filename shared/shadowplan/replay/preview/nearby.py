"""The part of a configuration that an edit most likely stays within.

Nearly all of a network refers to its VPC, but only to the id, which an edit to the VPC seldom
changes. So a preview first plans only what is *nearby*: it does not follow a reference to a single
attribute of a resource. Both plans then show whether each such attribute kept its value. If all
did, what lies behind them gets the same inputs in both, and can show nothing new.

Every other edge is followed: a whole resource, a computed index, depends_on, replace_triggered_by,
and whatever a pending change would defer.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shadowplan.addresses import ConfigResource
from shadowplan.config.model import Config, Module, Name, Node, Use
from shadowplan.errors import InputError
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.recent import Recent
from shadowplan.replay.preview.affected import Nodes, closure, node_of
from shadowplan.values.language_value import Val

_WHOLE = ""


class Nearby(NamedTuple):
    nodes: Nodes
    # By resource among them: the attributes that something outside refers to.
    borders: Mapping[ConfigResource, set[str]]


class AttributeGraph:
    """A configuration's graph, with the attributes that each reference to a resource names."""

    def __init__(self, config: Config) -> None:
        self._attributes = _attributes_used(config)
        self._followed: dict[Node, list[Node]] = {}
        self._nearby: Recent[Nearby] = Recent(32)
        # An output that leads to no resource is cheap, and often just passes an attribute on.
        behind_resources = closure(map(node_of, config.resources), config.needs)
        for user, needed in config.needs.items():
            for need in needed:
                attributes = self._attributes.get((need, user), {_WHOLE})
                if _WHOLE in attributes or user not in behind_resources:
                    self._followed.setdefault(need, []).append(user)
        for block, resource in config.resources.items():
            for awaited in resource.waits_for:
                self._followed.setdefault(node_of(awaited), []).append(node_of(block))
        self._blocks = {node_of(block): block for block in config.resources}

    def nearby(self, starts: Nodes) -> Nearby:
        return self._nearby.get(starts, lambda: self._find_nearby(starts))

    def _find_nearby(self, starts: Nodes) -> Nearby:
        nodes = closure(starts, self._followed)
        borders: dict[ConfigResource, set[str]] = {}
        for (resource, user), attributes in self._attributes.items():
            if resource in nodes and user not in nodes:
                borders.setdefault(self._blocks[resource], set()).update(attributes)
        return Nearby(nodes, borders)


def borders_hold(nearby: Nearby, control: Evaluation, candidate: Evaluation) -> bool:
    """Return whether both plans have the same instances and known values at every border."""
    for block, names in nearby.borders.items():
        try:
            before = _values(control, block, names)
            if before is None or before != _values(candidate, block, names):
                return False
        except InputError:
            return False
    return True


def _values(
    evaluation: Evaluation, block: ConfigResource, names: set[str]
) -> dict[tuple[object, str], Val] | None:
    """Return these attributes of each instance, or None if one is missing or not known."""
    resource = evaluation.basis.config.resources.get(block)
    if resource is None:
        return None
    values: dict[tuple[object, str], Val] = {}
    for address in evaluation.addresses(resource):
        instance = evaluation.instance(resource, address)
        for name in names:
            value = instance.raw.get(name) if type(instance.raw) is dict else None
            if value is None or not value.is_wholly_known:
                return None
            values[address, name] = value.marked(instance.marks)
    return values


def _attributes_used(config: Config) -> dict[tuple[Node, Node], set[str]]:
    """Return what is used of a managed resource, by its node and that of its user."""
    found: dict[tuple[Node, Node], set[str]] = {}
    for module in config.modules.values():
        for user, use in _uses_by_node(config, module):
            if use.name[0] == "managed":
                edge = (module.path, use.name), user
                found.setdefault(edge, set()).add(_attribute_of(module, use))
    return found


def _uses_by_node(config: Config, module: Module) -> Iterator[tuple[Node, Use]]:
    """Yield the uses of the nodes that have a name. An edge of any other node is followed."""
    for owner, uses in module.uses.items():
        name: Name = owner[1:] if owner[0] == "after" else owner
        user = module.path, name
        if name[0] == "argument":
            user = module.path.child(name[1]), ("var", name[2])
        if user in config.needs:
            for use in uses:
                yield user, use._replace(rest=()) if owner[0] == "after" else use


def _attribute_of(module: Module, use: Use) -> str:
    """Return the one attribute of one instance that a use names, or else `_WHOLE`."""
    repetition = module.resources[use.name].repetition
    names_an_instance = bool(repetition and repetition.has_keys) == (use.key is not None)
    if names_an_instance and use.rest and isinstance(use.rest[0], str):
        return use.rest[0]
    return _WHOLE
