"""The jobs that carry out a plan, in OpenTofu's order.

1. A resource is made after all that it depends on. Within a module that has several instances,
   it waits for its own instance alone; and where it names a literal key, for that key alone.
2. An object is deleted after all that depended on it are.
3. A replacement deletes and then creates, or the reverse under create_before_destroy.
4. Where a delete and a change are related by a dependency, either way round, the delete goes
   first, unless it is create_before_destroy, when it goes last.
5. A delete waits for what its provider is configured from, if that is yet to be created or read;
   one that goes last, for any change to that.

Dependencies in state and in the files may contradict each other. A cycle is broken at an edge of
rule 4, or else of rule 5, or else of rule 2, where one that the files have goes before one that
only state has. The other rules cannot form one.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise

from shadowplan.addresses import (
    Address,
    ConfigResource,
    Key,
    ModuleInstance,
    parse_address,
    parse_config_resource,
)
from shadowplan.config.model import Needs, ResourceBlock
from shadowplan.errors import InternalError
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import Gate, JobId, Phase, Planned
from shadowplan.planning.planner import Planner
from shadowplan.records.events import CURRENT

_Edge = tuple[int, int]  # The earlier gate, and the later.
_Changes = dict[ModuleInstance, list[tuple[Address, Planned]]]
_MAKING = {"update": "update", "read": "read", "forget": "forget"}


@dataclass(slots=True, eq=False)
class _GateRange:
    """Some gates, which all open after `first` and are all passed before `last` is."""

    first: int
    last: int
    needs: Needs = frozenset()  # What the objects depended on.
    inputs: set[ConfigResource] = field(default_factory=set)  # Of their providers.


@dataclass(slots=True)
class _Group:
    """One resource's changes, or its deletes of one kind, by module instance and as a whole."""

    parts: dict[ModuleInstance, _GateRange] = field(default_factory=dict)
    whole: _GateRange | None = None


@dataclass(slots=True)
class _DeleteEdges:
    """The edges that order deletes, by their rule."""

    related: set[_Edge] = field(default_factory=set)  # Rule 4.
    configuring: set[_Edge] = field(default_factory=set)  # Rule 5.
    declared: set[_Edge] = field(default_factory=set)  # Rule 2, where the files have the need.
    remembered: set[_Edge] = field(default_factory=set)  # Rule 2, where only state has it.


def deposed_key(run: str, address: str) -> str:
    """Return the slot that a run puts an instance's old object in, under create_before_destroy."""
    return hashlib.sha256(f"{run} {address}".encode()).hexdigest()[:8]


def apply_phase(planner: Planner, planned: Iterable[Planned]) -> Phase:
    """Return the gates of the jobs that carry out these changes."""
    by_resource: dict[ConfigResource, _Changes] = defaultdict(lambda: defaultdict(list))
    renamed: dict[ConfigResource, set[ConfigResource]] = defaultdict(set)
    for plan in planned:
        address = parse_address(plan.address)
        if plan.moved_from:
            renamed[parse_config_resource(plan.moved_from)].add(address.config)
        if not plan.settled or plan.unverified:
            by_resource[address.config][address.module].append((address, plan))
    graph = _GateGraph(planner, by_resource, renamed)
    if by_resource:
        undeclared = [name for name in by_resource if name not in planner.resources]
        for name in (*planner.resources, *undeclared):
            graph.add(name, planner.resources.get(name), by_resource.get(name, {}))
        graph.order_deletes()
    return Phase("apply", "apply", "finish", graph.gates)


class _GateGraph:
    """The gates of an apply while they are being laid out."""

    def __init__(
        self,
        planner: Planner,
        changes: dict[ConfigResource, _Changes],
        renamed: dict[ConfigResource, set[ConfigResource]],
    ) -> None:
        self.gates: list[Gate] = []
        self._planner = planner
        self._renamed = renamed
        self._stored: dict[tuple[str, ...], Needs] = {}
        self._covers: dict[Needs, list[ConfigResource]] = {}
        # By module path: the instances in which anything changes.
        self._busy: dict[object, dict[ModuleInstance, None]] = defaultdict(dict)
        for name, instances in changes.items():
            self._busy[name.module] |= dict.fromkeys(instances)
        # The keys of each resource that some reference names literally.
        self._picked: dict[ConfigResource, set[Key]] = defaultdict(set)
        for resource in planner.resources.values():
            for name, keys in resource.picks.items():
                self._picked[name] |= keys
        # What a resource waits for in every instance of its module.
        self._common: dict[ConfigResource, set[int]] = {}
        # What is passed once a resource is made in one module instance.
        self._within: dict[tuple[ConfigResource, ModuleInstance], set[int]] = {}
        # The last gate of each instance that has gates of its own.
        self._ends: dict[Address, int] = {}
        # What is passed once a resource is made in all module instances.
        self._made: dict[ConfigResource, set[int]] = {}
        self._changing: dict[ConfigResource, _Group] = defaultdict(_Group)
        self._arriving: set[ConfigResource] = set()  # With an object yet to be made or read.
        # Each resource's deletes, by whether they go last.
        self._deleted: dict[ConfigResource, dict[bool, _Group]] = defaultdict(dict)

    def add(self, name: ConfigResource, resource: ResourceBlock | None, changes: _Changes) -> None:
        """Add the gates of one resource, after those of all that it depends on."""
        siblings = resource.siblings if resource else frozenset()
        dependencies = resource.dependencies if resource else frozenset()
        common: set[int] = set()
        for need in dependencies:
            common |= self._common[need] if need in siblings else self._waits(resource, need, None)
        common = self._common[name] = self._joined(common)
        made = set(common)
        for module in self._busy[name.module]:
            after = common.union(*(self._waits(resource, need, module) for need in siblings))
            if module in changes:
                after = {self._add_part(name, resource, module, changes[module], after)}
            self._within[name, module] = after = self._joined(after)
            made |= after
        self._made[name] = self._joined(made)

    def order_deletes(self) -> None:
        """Add the edges of rules 2, 4 and 5, once every resource has been added."""
        if not self._deleted:
            return
        edges = _DeleteEdges()
        changing = frozenset(self._changing)
        for name, groups in self._deleted.items():
            for last, module, deletes in _ranges(groups):
                for provider_input in deletes.inputs & (changing if last else self._arriving):
                    for gate in self._made[provider_input]:
                        edges.configuring.add((gate, deletes.first))
                self._order_against_deletes(name, module, deletes, edges)
                for need in (deletes.needs & changing) - {name}:
                    for changes in self._facing(name, module, need, [self._changing[need]]):
                        edges.related.add(_relate(deletes, changes, last))
        for name, group in self._changing.items():
            for module, changes in group.parts.items():
                self._order_changes_against_deletes(name, module, changes, edges)
        weakest_first = (edges.related, edges.configuring, edges.declared, edges.remembered)
        for earlier, later in chain(*weakest_first):
            self.gates[later].after.add(earlier)
        self._break_cycles(*weakest_first)

    def _order_against_deletes(
        self, name: ConfigResource, module: ModuleInstance, deletes: _GateRange, edges: _DeleteEdges
    ) -> None:
        """Put a resource's deletes before those of what it depended on."""
        declared = self._planner.ancestry.of(name)
        for need in self._nearest(name, module, deletes.needs):
            kind = edges.declared if need in declared else edges.remembered
            for later in self._facing(name, module, need, self._deleted[need].values()):
                kind.add((deletes.last, later.first))

    def _order_changes_against_deletes(
        self, name: ConfigResource, module: ModuleInstance, changes: _GateRange, edges: _DeleteEdges
    ) -> None:
        """Order a resource's changes against the deletes of what it depends or depended on."""
        needs = changes.needs | self._planner.ancestry.of(name)
        for need in (needs & self._deleted.keys()) - {name}:
            for last, group in self._deleted[need].items():
                for deletes in self._facing(name, module, need, [group]):
                    edges.related.add(_relate(deletes, changes, last))

    def _waits(
        self, resource: ResourceBlock | None, need: ConfigResource, module: ModuleInstance | None
    ) -> set[int]:
        """Return the gates of `need` that a resource waits for in one module instance,
        or in all.
        """
        keys = resource.picks.get(need) if resource else None
        if not keys:
            return self._made[need] if module is None else self._within[need, module]
        found = set(self._common[need])
        instances = list(self._busy[need.module]) if module is None else [module]
        for instance in instances:
            picked = [need.instance(instance, key) for key in keys]
            if all(address in self._ends for address in picked):
                found.update(self._ends[address] for address in picked)
            else:
                found |= self._within[need, instance]
        return found

    def _add_part(
        self,
        name: ConfigResource,
        resource: ResourceBlock | None,
        module: ModuleInstance,
        changes: list[tuple[Address, Planned]],
        after: set[int],
    ) -> int:
        """Add a resource's changes in one module instance, and return the gate that ends them."""
        first = self._gate([], set(after))
        gate_range = _GateRange(first, first)
        together: list[str] = []  # Jobs that nothing waits for one by one.
        ends: dict[Address, int] = {}
        with_deposed = {address for address, plan in changes if plan.slot}
        for address, plan in sorted(changes, key=lambda pair: pair[1].slot):
            jobs = _making_jobs(plan, resource)
            if plan.action == "delete":
                successor = [ends[address]] if address in ends else []
                self._delete(address, plan, plan.slot, _goes_last(plan), *successor)
                continue
            changing = plan.action not in ("no-op", "forget")
            if changing:
                self._changing[name].parts[module] = gate_range
                self._note_needs(gate_range, plan)
                if plan.action not in ("update", *REPLACEMENTS):
                    self._arriving.add(name)
            awaited = address in with_deposed or address.key in self._picked.get(name, ())
            if len(jobs) > 1 or plan.action in REPLACEMENTS or (changing and awaited):
                ends[address] = self._chain(address, plan, jobs, first)
            else:
                together += jobs
        if ends:
            gate_range.last = self._gate([], {*ends.values(), self._gate(together, {first})})
        else:
            self.gates[first].jobs.extend(together)
        self._ends |= ends
        return gate_range.last

    def _chain(self, address: Address, planned: Planned, jobs: list[str], first: int) -> int:
        """Give an instance gates of its own, so that its failure holds back none of its siblings.

        Return the gate after which its new object stands.
        """
        after = {first}
        if planned.action == "delete-create":
            after.add(self._delete(address, planned, CURRENT, last=False))
        for job in jobs:
            after = {self._gate([job], after)}
        (end,) = after
        if planned.action == "create-delete":
            slot = deposed_key(self._planner.goal.run, planned.address)
            self._delete(address, planned, slot, True, end)
        return end

    def _delete(
        self, address: Address, planned: Planned, slot: str, last: bool, *after: int
    ) -> int:
        """Add the gate of one delete, and return it."""
        parts = self._deleted[address.config].setdefault(last, _Group()).parts
        if address.module not in parts:
            parts[address.module] = _GateRange(self._gate([], set()), self._gate([], set()))
        gate_range = parts[address.module]
        gate = self._gate([str(JobId("delete", slot, planned.address))], {gate_range.first, *after})
        self.gates[gate_range.last].after.add(gate)
        self._note_needs(gate_range, planned)
        gate_range.inputs |= self._planner.config.provider_dependencies(planned.provider)
        return gate

    def _nearest(
        self, name: ConfigResource, module: ModuleInstance, needs: Needs
    ) -> Iterable[ConfigResource]:
        """Return the needs that have deletes, without those that another of them goes before
        anyway.
        """
        if any(key is not None for _, key in module):
            return (needs & self._deleted.keys()) - {name}
        if needs not in self._covers:
            self._covers[needs] = list(self._cover(needs, None))
        usual = self._covers[needs]
        in_cycle = name in needs or any(name in self._plain_needs(need) for need in usual)
        return self._cover(needs, name) if in_cycle else usual

    def _cover(self, needs: Needs, own: ConfigResource | None) -> Iterator[ConfigResource]:
        """Yield few enough of the deleted needs to imply the rest.

        Nothing is implied through `own`.
        """
        behind = {}
        for need in needs:
            if need in self._deleted and need != own:
                behind[need] = self._plain_needs(need)
        implied: set[ConfigResource] = set()
        for need in sorted(behind, key=lambda name: (-len(behind[name]), name)):
            if need not in implied:
                yield need
                if own not in behind[need]:
                    implied |= behind[need]

    def _plain_needs(self, name: ConfigResource) -> Needs:
        """Return what a resource's deletes go before, if they are of one kind in a module
        with no key.
        """
        ranges = list(_ranges(self._deleted[name]))
        if len(ranges) != 1:
            return frozenset()
        _, module, deletes = ranges[0]
        return deletes.needs if all(key is None for _, key in module) else frozenset()

    def _facing(
        self,
        name: ConfigResource,
        module: ModuleInstance,
        other: ConfigResource,
        groups: Iterable[_Group],
    ) -> Iterator[_GateRange]:
        """Yield the ranges of `other` that a resource in this module instance is ordered
        against.
        """
        for group in groups:
            if other.module != name.module:
                yield self._whole(group)
            elif module in group.parts:
                yield group.parts[module]

    def _whole(self, group: _Group) -> _GateRange:
        """Return one range around a group's ranges in all module instances."""
        if group.whole is None:
            ranges = list(group.parts.values())
            if len(ranges) == 1:
                return ranges[0]
            group.whole = _GateRange(
                self._gate([], set()), self._gate([], {gate_range.last for gate_range in ranges})
            )
            for gate_range in ranges:
                self.gates[gate_range.first].after.add(group.whole.first)
        return group.whole

    def _note_needs(self, gate_range: _GateRange, planned: Planned) -> None:
        """Add a stored object's dependencies to a range, also under the names that they move to."""
        names = planned.result.object.dependencies if planned.result.object else ()
        if (needs := self._stored.get(names)) is None:
            needs = frozenset(map(parse_config_resource, names))
            moved = (self._renamed[old] for old in needs & self._renamed.keys())
            needs = self._stored[names] = needs.union(*moved)
        gate_range.needs = gate_range.needs | needs if gate_range.needs else needs

    def _joined(self, gates: set[int]) -> set[int]:
        """Return at most one gate that stands for all of these."""
        return gates if len(gates) < 2 else {self._gate([], gates)}

    def _gate(self, jobs: list[str], after: set[int]) -> int:
        """Add a gate, and return its position."""
        self.gates.append(Gate(jobs, after))
        return len(self.gates) - 1

    def _break_cycles(self, *breakable: set[_Edge]) -> None:
        """Remove one edge from each cycle, taking it from the first of these sets that has one."""
        while cycle := self._find_cycle():
            for kind in breakable:
                if found := [edge for edge in cycle if edge in kind]:
                    earlier, later = found[0]
                    self.gates[later].after.remove(earlier)
                    break
            else:
                raise InternalError("The plan's jobs cannot be put in order. Please report this.")

    def _find_cycle(self) -> list[_Edge]:
        sorter = TopologicalSorter({number: gate.after for number, gate in enumerate(self.gates)})
        try:
            sorter.prepare()
        except CycleError as cycle:
            return list(pairwise(cycle.args[1]))
        return []


def _making_jobs(planned: Planned, resource: ResourceBlock | None) -> list[str]:
    """Return the jobs, other than a delete, that carry out one change, in their order."""
    unchanged = planned.action == "no-op"
    operations = []
    if not unchanged:
        operations.append(_MAKING.get(planned.action, "create"))
    elif not planned.settled:
        operations.append("keep")
    if resource and planned.action != "forget" and planned.result.change:
        if operations == ["create"] and resource.provisions_on_create:
            operations.append("provision")
        has_conditions_left = planned.unverified if unchanged else bool(resource.postconditions)
        if has_conditions_left:
            operations.append("verify")
    return [str(JobId(operation, planned.slot, planned.address)) for operation in operations]


def _ranges(groups: dict[bool, _Group]) -> Iterator[tuple[bool, ModuleInstance, _GateRange]]:
    """Yield each range of deletes, with whether it goes last and with its module instance."""
    for last, group in groups.items():
        for module, gate_range in group.parts.items():
            yield last, module, gate_range


def _goes_last(planned: Planned) -> bool:
    """Return whether a delete waits for the changes that are related to it."""
    stored = planned.result.object
    return bool(planned.slot or (stored and stored.create_before_destroy))


def _relate(deletes: _GateRange, changes: _GateRange, delete_goes_last: bool) -> _Edge:
    """Return the edge of rule 4 between some deletes and some changes."""
    return (changes.last, deletes.first) if delete_goes_last else (deletes.last, changes.first)
