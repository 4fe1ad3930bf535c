"""One run, as its jobs see it.

Every worker can build a run's planner, and all get the same, so it is only a cache. Threads share
one: two may work out the same entry, and both get the same value.
"""

from collections.abc import Collection
from functools import cached_property

from msgspec.structs import replace

from shadowplan.addresses import (
    Address,
    ConfigResource,
    Key,
    ModuleInstance,
    ModulePath,
    ProviderRef,
)
from shadowplan.config.model import Move, Needs, Removed, ResourceBlock
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.planning.basis import Basis
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.evaluation.objects import EXISTING, UNCHANGED, RunObjects
from shadowplan.planning.exclusions import Exclusions, Selection
from shadowplan.planning.model import JobId
from shadowplan.planning.moves import States, after_moves, vacated
from shadowplan.planning.selection import Ancestry, Targets, going_last
from shadowplan.planning.world import Results
from shadowplan.records.events import CURRENT


class Planner:
    """The evaluations and look-ups that the jobs of one phase share.

    `prior`, `planned` and `applied` are the evaluations at those stages. `applying` is set for the
    planner of an apply's own phase, during which state changes.
    """

    def __init__(self, basis: Basis, results: Results, *, applying: bool = False) -> None:
        self.basis = basis
        self.results = results
        self.applying = applying
        self.goal = basis.goal
        self.world = basis.world
        self.config = basis.config
        self.resources = basis.config.resources
        self.ancestry = Ancestry(self.resources)
        self.targets: Selection = Targets(self.goal.targets, self.resources, self.ancestry)
        if self.goal.exclude:
            self.targets = Exclusions(self.goal.exclude, self.ancestry, lambda: self.states)
        self.prior = Evaluation(basis, RunObjects(self, "prior", EXISTING))
        self.planned = Evaluation(basis, RunObjects(self, "planned"))
        self.applied = Evaluation(basis, RunObjects(self, "applied"))
        self._changing: dict[ConfigResource, set[ModuleInstance]] = {}
        self._standing: dict[ProviderRef, Evaluation] = {}
        self._keys: dict[ConfigResource, dict[ModuleInstance, list[Key]]] = {}

    @cached_property
    def states(self) -> States:
        """The stack's state when first asked for, under the addresses that it is moving to."""
        return after_moves(self.results.states(), {} if self.applying else self.goal.moved_from)

    @cached_property
    def unplanned(self) -> Evaluation:
        """The evaluation in which every resource is unknown."""
        return Evaluation(self.basis, RunObjects(self, "unplanned"))

    @cached_property
    def stored(self) -> Evaluation:
        """The evaluation with each object as state has it, for use before any job has read one."""
        return Evaluation(self.basis, RunObjects(self, "prior"))

    @cached_property
    def provider_inputs(self) -> Needs:
        """The resources that providers' configurations depend on, at any distance."""
        blocks = self.config.providers.values()
        return self.ancestry.behind(frozenset().union(*(block.dependencies for block in blocks)))

    @cached_property
    def vacating(self) -> dict[ConfigResource | ModulePath, list[Move]]:
        """The moved blocks, by the resource or the call that they take instances from."""
        found: dict[ConfigResource | ModulePath, list[Move]] = {}
        for place, move in vacated(self.config):
            found.setdefault(place, []).append(move)
        return found

    def standing(self, ref: ProviderRef) -> Evaluation:
        """Return the evaluation for the provider of a delete that goes last.

        It has each object as the apply has left it. Each provider has its own, since such deletes
        wait only for what their provider needs.
        """
        if ref not in self._standing:
            self._standing[ref] = Evaluation(self.basis, RunObjects(self, "prior", UNCHANGED))
        return self._standing[ref]

    def lifecycle(self, resource: ResourceBlock) -> Lifecycle:
        """Return a resource's lifecycle, with any create_before_destroy that it inherits."""
        if resource.address in self._going_last and not resource.lifecycle.create_before_destroy:
            return replace(resource.lifecycle, create_before_destroy=True)
        return resource.lifecycle

    def removal(self, address: Address) -> Removed | None:
        """Return the most specific removed block that names an instance whose own block is gone."""
        if address.config in self.resources:
            return None
        named = [
            removed for removed in self.config.removed if removed.source.touches(address.config)
        ]
        return max(named, key=lambda removed: len(str(removed.source)), default=None)

    def stored_keys(self, resource: ConfigResource, module: ModuleInstance) -> Collection[Key]:
        """Return the keys that state has for a resource in one module instance."""
        if resource not in self._keys:
            grouped: dict[ModuleInstance, list[Key]] = {}
            for address in self.states.get(resource, ()):
                grouped.setdefault(address.module, []).append(address.key)
            self._keys[resource] = grouped
        return self._keys[resource].get(module, ())

    def is_deferred(self, resource: ResourceBlock, module: ModuleInstance) -> bool:
        """Return whether something that a data source or ephemeral resource waits for will change.

        A change in another instance of its own module does not count.
        """
        for name in resource.waits_for:
            changing = self._changing_in(name)
            if module in changing or (changing and name.module != resource.address.module):
                return True
        if resource.address.mode != "data":
            return False
        return any(call in self._calls_losing_a_block for call in resource.waits_for_calls)

    @cached_property
    def _calls_losing_a_block(self) -> set[ModulePath]:
        """The calls in which, at any depth, the run takes away an object whose block is gone."""
        calls: set[ModulePath] = set()
        for name, states in self.states.items():
            if name.mode != "managed" or name in self.resources:
                continue
            if any(state.objects and self.targets.names(at) for at, state in states.items()):
                calls.update(ModulePath(name.module[: end + 1]) for end in range(len(name.module)))
        return calls

    def _changing_in(self, name: ConfigResource) -> set[ModuleInstance]:
        """Return the module instances in which a resource changes or is deleted.

        Ask only once its diff jobs have ended.
        """
        if name not in self._changing:
            jobs: dict[str, ModuleInstance] = {}
            if name in self.resources:
                for address in self.planned.addresses(self.resources[name]):
                    jobs[str(JobId("diff", CURRENT, str(address)))] = address.module
            for address, state in self.states.get(name, {}).items():
                for slot in state.objects:
                    jobs[str(JobId("diff", slot, str(address)))] = address.module
            plans = zip(jobs.values(), self.results.planned(list(jobs)), strict=True)
            self._changing[name] = {
                module for module, plan in plans if plan and plan.action != "no-op"
            }
        return self._changing[name]

    @cached_property
    def _going_last(self) -> set[ConfigResource]:
        return going_last(self.resources, self.targets.touches)
