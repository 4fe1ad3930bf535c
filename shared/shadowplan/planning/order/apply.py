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
from itertools import pairwise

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
class _Span:
    """Gates that all open after `first`, and are all passed before `last` is."""

    first: int
    last: int
    needs: Needs = frozenset()  # What the objects depended on.
    inputs: set[ConfigResource] = field(default_factory=set)  # Of their providers.


@dataclass(slots=True)
class _Group:
    """One resource's changes, or its deletes of one kind, by module instance and as a whole."""

    parts: dict[ModuleInstance, _Span] = field(default_factory=dict)
    whole: _Span | None = None


def deposed_key(run: str, address: str) -> str:
    return hashlib.sha256(f"{run} {address}".encode()).hexdigest()[:8]


def apply_phase(planner: Planner, planned: Iterable[Planned]) -> Phase:
    by_resource: dict[ConfigResource, _Changes] = defaultdict(lambda: defaultdict(list))
    renamed: dict[ConfigResource, set[ConfigResource]] = defaultdict(set)
    for one in planned:
        address = parse_address(one.address)
        if one.moved_from:
            renamed[parse_config_resource(one.moved_from)].add(address.config)
        if not one.settled or one.unverified:
            by_resource[address.config][address.module].append((address, one))
    graph = _Graph(planner, by_resource, renamed)
    if by_resource:
        for name in (*planner.resources, *(n for n in by_resource if n not in planner.resources)):
            graph.add(name, planner.resources.get(name), by_resource.get(name, {}))
        graph.order_deletes()
    return Phase("apply", "apply", "finish", graph.gates)


class _Graph:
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
        self._busy: dict[object, dict[ModuleInstance, None]] = defaultdict(dict)  # By module path.
        for name, instances in changes.items():
            self._busy[name.module] |= dict.fromkeys(instances)
        self._picked: dict[ConfigResource, set[Key]] = defaultdict(set)
        for resource in planner.resources.values():
            for name, keys in resource.picks.items():
                self._picked[name] |= keys
        # The gates to wait for: what all instances of a resource's module do, what one does, what
        # one key in it does, and all of these together.
        self._common: dict[ConfigResource, set[int]] = {}
        self._within: dict[tuple[ConfigResource, ModuleInstance], set[int]] = {}
        self._ends: dict[Address, int] = {}
        self._made: dict[ConfigResource, set[int]] = {}
        self._changing: dict[ConfigResource, _Group] = defaultdict(_Group)
        self._arriving: set[ConfigResource] = set()  # With an object yet to be made or read.
        self._deleted: dict[ConfigResource, dict[bool, _Group]] = defaultdict(dict)  # By "last".

    def add(self, name: ConfigResource, resource: ResourceBlock | None, changes: _Changes) -> None:
        siblings = resource.siblings if resource else frozenset()
        common: set[int] = set()
        for need in resource.dependencies if resource else ():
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
        if not self._deleted:
            return
        related: set[_Edge] = set()
        configuring: set[_Edge] = set()
        declared: set[_Edge] = set()
        remembered: set[_Edge] = set()
        ancestry, changing = self._planner.ancestry, frozenset(self._changing)
        for name, groups in self._deleted.items():
            for last, module, span in _spans(groups):
                inputs = span.inputs & (changing if last else self._arriving)
                configuring |= {(gate, span.first) for n in inputs for gate in self._made[n]}
                for need in self._nearest(name, module, span.needs):
                    edges = declared if need in ancestry.of(name) else remembered
                    others = self._deleted[need].values()
                    edges |= {
                        (span.last, s.first) for s in self._facing(name, module, need, others)
                    }
                for need in (span.needs & changing) - {name}:
                    changes = self._facing(name, module, need, [self._changing[need]])
                    related |= {_relate(span, one, last) for one in changes}
        for name, group in self._changing.items():
            for module, span in group.parts.items():
                for need in ((span.needs | ancestry.of(name)) & self._deleted.keys()) - {name}:
                    for last, deletes in self._deleted[need].items():
                        found = self._facing(name, module, need, [deletes])
                        related |= {_relate(one, span, last) for one in found}
        for earlier, later in related | configuring | declared | remembered:
            self.gates[later].after.add(earlier)
        self._break_cycles(related, configuring, declared, remembered)

    def _waits(
        self, resource: ResourceBlock | None, need: ConfigResource, module: ModuleInstance | None
    ) -> set[int]:
        """For one instance of its module, or for all."""
        keys = resource.picks.get(need) if resource else None
        if not keys:
            return self._made[need] if module is None else self._within[need, module]
        found = set(self._common[need])
        for one in self._busy[need.module] if module is None else [module]:
            ends = [self._ends.get(need.instance(one, key), -1) for key in keys]
            found |= self._within[need, one] if -1 in ends else set(ends)
        return found

    def _add_part(
        self,
        name: ConfigResource,
        resource: ResourceBlock | None,
        module: ModuleInstance,
        changes: list[tuple[Address, Planned]],
        after: set[int],
    ) -> int:
        first = self._gate([], set(after))
        span = _Span(first, first)
        together: list[str] = []  # Jobs that nothing waits for one by one.
        ends: dict[Address, int] = {}
        with_deposed = {address for address, one in changes if one.slot}
        for address, one in sorted(changes, key=lambda pair: pair[1].slot):
            jobs = _making_jobs(one, resource)
            if one.action == "delete":
                successor = [ends[address]] if address in ends else []
                self._delete(address, one, one.slot, _goes_last(one), *successor)
                continue
            changing = one.action not in ("no-op", "forget")
            if changing:
                self._changing[name].parts[module] = span
                self._note_needs(span, one)
                if one.action not in ("update", *REPLACEMENTS):
                    self._arriving.add(name)
            awaited = address in with_deposed or address.key in self._picked.get(name, ())
            if jobs[1:] or one.action in REPLACEMENTS or (changing and awaited):
                ends[address] = self._chain(address, one, jobs, first)
            else:
                together += jobs
        if ends:
            span.last = self._gate([], {*ends.values(), self._gate(together, {first})})
        else:
            self.gates[first].jobs.extend(together)
        self._ends |= ends
        return span.last

    def _chain(self, address: Address, planned: Planned, jobs: list[str], first: int) -> int:
        """Gates of the instance's own, so that its failure holds back none of its siblings."""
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
        parts = self._deleted[address.config].setdefault(last, _Group()).parts
        if address.module not in parts:
            parts[address.module] = _Span(self._gate([], set()), self._gate([], set()))
        span = parts[address.module]
        gate = self._gate([str(JobId("delete", slot, planned.address))], {span.first, *after})
        self.gates[span.last].after.add(gate)
        self._note_needs(span, planned)
        span.inputs |= self._planner.config.provider_dependencies(planned.provider)
        return gate

    def _nearest(
        self, name: ConfigResource, module: ModuleInstance, needs: Needs
    ) -> Iterable[ConfigResource]:
        """Those with deletes, less those that one of the others puts after itself anyway."""
        if any(key is not None for _, key in module):
            return (needs & self._deleted.keys()) - {name}
        if needs not in self._covers:
            self._covers[needs] = list(self._cover(needs, None))
        usual = self._covers[needs]
        in_cycle = name in needs or any(name in self._plain_needs(one) for one in usual)
        return self._cover(needs, name) if in_cycle else usual

    def _cover(self, needs: Needs, own: ConfigResource | None) -> Iterator[ConfigResource]:
        implied: set[ConfigResource] = set()
        behind = {n: self._plain_needs(n) for n in needs if n in self._deleted and n != own}
        for need in sorted(behind, key=lambda one: (-len(behind[one]), one)):
            if need not in implied:
                yield need
                implied |= behind[need] if own not in behind[need] else set()

    def _plain_needs(self, name: ConfigResource) -> Needs:
        """What its deletes go before, if its module has no keys."""
        spans = list(_spans(self._deleted[name]))
        plain = len(spans) == 1 and all(key is None for _, key in spans[0][1])
        return spans[0][2].needs if plain else frozenset()

    def _facing(
        self,
        name: ConfigResource,
        module: ModuleInstance,
        other: ConfigResource,
        groups: Iterable[_Group],
    ) -> Iterator[_Span]:
        """The spans of another resource that one in this module instance is ordered against."""
        for group in groups:
            if other.module != name.module:
                yield self._whole(group)
            elif module in group.parts:
                yield group.parts[module]

    def _whole(self, group: _Group) -> _Span:
        if group.whole is None:
            spans = list(group.parts.values())
            if len(spans) == 1:
                return spans[0]
            group.whole = _Span(self._gate([], set()), self._gate([], {s.last for s in spans}))
            for span in spans:
                self.gates[span.first].after.add(group.whole.first)
        return group.whole

    def _note_needs(self, span: _Span, planned: Planned) -> None:
        """Stored dependencies may use the addresses from before a move."""
        names = planned.result.object.dependencies if planned.result.object else ()
        if (needs := self._stored.get(names)) is None:
            needs = frozenset(map(parse_config_resource, names))
            moved = (self._renamed[old] for old in needs & self._renamed.keys())
            needs = self._stored[names] = needs.union(*moved)
        span.needs = span.needs | needs if span.needs else needs

    def _joined(self, gates: set[int]) -> set[int]:
        return gates if len(gates) < 2 else {self._gate([], gates)}

    def _gate(self, jobs: list[str], after: set[int]) -> int:
        self.gates.append(Gate(jobs, after))
        return len(self.gates) - 1

    def _break_cycles(self, *breakable: set[_Edge]) -> None:
        while True:
            try:
                TopologicalSorter({n: gate.after for n, gate in enumerate(self.gates)}).prepare()
                return
            except CycleError as cycle:
                edges = list(pairwise(cycle.args[1]))
            weakest = next((edge for kind in breakable for edge in edges if edge in kind), None)
            if weakest is None:
                raise InternalError("The plan's jobs cannot be put in order. Please report this.")
            self.gates[weakest[1]].after.remove(weakest[0])


def _making_jobs(planned: Planned, resource: ResourceBlock | None) -> list[str]:
    if planned.action == "no-op":
        operations = [] if planned.settled else ["keep"]
    else:
        operations = [_MAKING.get(planned.action, "create")]
    if resource and planned.action != "forget" and planned.result.change:
        if operations == ["create"] and any(p.when == "create" for p in resource.provisioners):
            operations.append("provision")
        if planned.unverified if planned.action == "no-op" else resource.postconditions:
            operations.append("verify")
    return [str(JobId(operation, planned.slot, planned.address)) for operation in operations]


def _spans(groups: dict[bool, _Group]) -> Iterator[tuple[bool, ModuleInstance, _Span]]:
    for last, group in groups.items():
        for module, span in group.parts.items():
            yield last, module, span


def _goes_last(planned: Planned) -> bool:
    stored = planned.result.object
    return bool(planned.slot or (stored and stored.create_before_destroy))


def _relate(deletes: _Span, changes: _Span, delete_goes_last: bool) -> _Edge:
    return (changes.last, deletes.first) if delete_goes_last else (deletes.last, changes.first)
