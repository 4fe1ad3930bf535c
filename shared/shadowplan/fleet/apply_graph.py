"""The jobs that carry out a plan, in Terraform's order.

1. A resource is made after all that it depends on.
2. An object is deleted after all that depended on it are.
3. A replacement deletes and then creates, or the reverse under create_before_destroy.
4. Where a delete and a change are related by a dependency, either way round, the delete goes
   first, unless it is create_before_destroy, when it goes last.
5. A delete waits for what its provider is configured from, if that is yet to be created or read.

Dependencies in state and in the stack may contradict each other. A cycle is broken at an edge of
rule 4, or else of rule 5, or else of rule 2, where one that the stack has goes before one that only
state has. The other rules cannot form one.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from shadowplan.addresses import parse_address
from shadowplan.errors import InternalError
from shadowplan.fleet.queue.model import Gate, JobId, Phase, Planned
from shadowplan.fleet.selection import Ancestry
from shadowplan.journal.events import CURRENT
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.stack.model import Resource, Stack

_Edge = tuple[int, int]  # The earlier gate, and the later.


class _Span(NamedTuple):
    """A group of gates that all open after `first`, and are all passed before `last` is."""

    first: int
    last: int


class _Deletes(NamedTuple):
    span: _Span
    needs: set[str]  # What the objects depended on.
    inputs: set[str]  # What their providers are configured from.


def deposed_key(run: str, address: str) -> str:
    return hashlib.sha256(f"{run} {address}".encode()).hexdigest()[:8]


def apply_phase(
    run: str,
    stack: Stack,
    ancestry: Ancestry,
    planned: Iterable[Planned],
    renamed: Mapping[str, str],
) -> Phase:
    """`renamed` maps old resource addresses, which stored dependencies may use, to new ones."""
    by_resource: dict[str, list[Planned]] = defaultdict(list)
    for one in planned:
        if not one.settled:
            by_resource[str(parse_address(one.address).config)].append(one)
    graph = _Graph(run, stack, ancestry, renamed)
    if by_resource:
        for name, resource in stack.resources.items():
            graph.add(name, resource, by_resource.pop(name, []))
        for name, orphans in by_resource.items():
            graph.add(name, None, orphans)
        graph.order_deletes()
    return Phase("apply", "apply", "finish", graph.gates)


class _Graph:
    def __init__(
        self, run: str, stack: Stack, ancestry: Ancestry, renamed: Mapping[str, str]
    ) -> None:
        self.gates: list[Gate] = []
        self._run = run
        self._stack = stack
        self._ancestry = ancestry
        self._renamed = renamed
        self._made: dict[str, _Span] = {}
        self._changing: dict[str, set[str]] = {}  # Resource -> its stored dependencies.
        self._arriving: set[str] = set()  # Those with an object that is yet to be made or read.
        self._deleted: dict[str, dict[bool, _Deletes]] = defaultdict(dict)  # By "goes last".

    def add(self, name: str, resource: Resource | None, planned: list[Planned]) -> None:
        after = {self._made[one].last for one in resource.dependencies} if resource else set()
        first = self._gate([], after)
        together: list[str] = []  # Jobs that nothing in this resource waits for.
        ends: dict[str, int] = {}
        with_deposed = {one.address for one in planned if one.slot}
        for one in sorted(planned, key=lambda one: one.slot):
            jobs = _making_jobs(one, resource)
            if one.action == "delete":
                successor = [ends[one.address]] if one.address in ends else []
                self._delete(name, one, one.slot, _goes_last(one), *successor)
            elif one.action == "no-op":
                together += jobs
            else:
                self._changing.setdefault(name, set()).update(self._stored_dependencies(one))
                if one.action not in ("update", *REPLACEMENTS):
                    self._arriving.add(name)
                if jobs[1:] or one.action in REPLACEMENTS or one.address in with_deposed:
                    ends[one.address] = self._chain(name, one, jobs, first)
                else:
                    together += jobs
        if ends:
            last = self._gate([], {*ends.values(), self._gate(together, {first})})
            self._made[name] = _Span(first, last)
        else:
            self.gates[first].jobs.extend(together)
            self._made[name] = _Span(first, first)

    def order_deletes(self) -> None:
        if not self._deleted:
            return
        related: set[_Edge] = set()
        configuring: set[_Edge] = set()
        declared: set[_Edge] = set()
        remembered: set[_Edge] = set()
        for name, groups in self._deleted.items():
            in_stack = set(self._ancestry.of(name))
            for last, (span, needs, inputs) in groups.items():
                configuring |= {(self._made[n].last, span.first) for n in inputs & self._arriving}
                for need in needs - {name}:
                    edges = declared if need in in_stack else remembered
                    edges |= {
                        (span.last, d.span.first) for d in self._deleted.get(need, {}).values()
                    }
                    if need in self._changing:
                        related.add(_relate(span, self._made[need], last))
        for name, stored in self._changing.items():
            for need in {*stored, *self._ancestry.of(name)} - {name}:
                for last, deletes in self._deleted.get(need, {}).items():
                    related.add(_relate(deletes.span, self._made[name], last))
        for earlier, later in related | configuring | declared | remembered:
            self.gates[later].after.add(earlier)
        self._break_cycles(related, configuring, declared, remembered)

    def _chain(self, name: str, planned: Planned, jobs: list[str], first: int) -> int:
        """Gates of the instance's own, so that its failure holds back none of its siblings."""
        after = {first}
        if planned.action == "delete-create":
            after.add(self._delete(name, planned, CURRENT, last=False))
        for job in jobs:
            after = {self._gate([job], after)}
        (end,) = after
        if planned.action == "create-delete":
            self._delete(name, planned, deposed_key(self._run, planned.address), True, end)
        return end

    def _delete(self, name: str, planned: Planned, slot: str, last: bool, *after: int) -> int:
        if last not in self._deleted[name]:
            span = _Span(self._gate([], set()), self._gate([], set()))
            self._deleted[name][last] = _Deletes(span, set(), set())
        span, needs, inputs = self._deleted[name][last]
        gate = self._gate([str(JobId("delete", slot, planned.address))], {span.first, *after})
        self.gates[span.last].after.add(gate)
        needs |= self._stored_dependencies(planned)
        inputs |= self._stack.provider_dependencies(planned.provider)
        return gate

    def _stored_dependencies(self, planned: Planned) -> set[str]:
        stored = planned.result.object
        return {self._renamed.get(one, one) for one in stored.dependencies} if stored else set()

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


def _making_jobs(planned: Planned, resource: Resource | None) -> list[str]:
    operations = [
        {"no-op": "keep", "update": "update", "read": "read"}.get(planned.action, "create")
    ]
    if operations == ["create"] and resource and resource.provisions("create"):
        operations.append("provision")
    return [str(JobId(operation, planned.slot, planned.address)) for operation in operations]


def _goes_last(planned: Planned) -> bool:
    stored = planned.result.object
    return bool(planned.slot or (stored and stored.create_before_destroy))


def _relate(deletes: _Span, changes: _Span, delete_goes_last: bool) -> _Edge:
    return (changes.last, deletes.first) if delete_goes_last else (deletes.last, changes.first)
