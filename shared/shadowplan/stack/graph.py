"""Checking a stack's references, and working out from them what depends on what.

The graph's nodes are resources, locals and provider configurations. Only resources are kept:
a resource inherits what the locals and the provider that it uses depend on.
"""

from collections.abc import Callable, Collection, Iterable

import msgspec

from shadowplan.addresses import ProviderRef
from shadowplan.stack.expressions import Use
from shadowplan.stack.model import Resource, Stack
from shadowplan.stack.ordering import order
from shadowplan.stack.problems import Problems, Where
from shadowplan.stack.syntax import Index, Reference

_NOTHING: frozenset[str] = frozenset()
_INSTANCE_NAMES = {"single": (), "count": ("count.index",), "for_each": ("each.key", "each.value")}
_OUT_OF_PLACE = {
    "count.index": "count.index can be used only in the body of a block that has count.",
    "each.key": "each.key can be used only in the body of a block that has for_each.",
    "each.value": "each.value can be used only in the body of a block that has for_each.",
    "self.": "self can be used only in a provisioner.",
}
_CYCLE_SHOWN = 12


def link(stack: Stack, problems: Problems) -> None:
    """Fill in the stack's dependencies, and put its resources in order."""
    graph = _Graph(stack, problems)
    ordered, cycles = order(graph.needs)
    for cycle in cycles:
        names = [*cycle[:_CYCLE_SHOWN], *(["..."] if cycle[_CYCLE_SHOWN:] else []), cycle[0]]
        message = f"Reference cycle: {' -> '.join(names)}. Remove one of these references."
        problems.add(graph.places[cycle[0]], message)
    outputs = {
        name: graph.targets([*output.value.uses, *output.depends_on])
        for name, output in stack.outputs.items()
    }
    if cycles:
        return
    for node in ordered:
        graph.reach[node] = graph.resources_behind(graph.needs[node])
    stack.resources = {node: stack.resources[node] for node in ordered if node in stack.resources}
    for node, resource in stack.resources.items():
        resource.dependencies = graph.reach[node]
        if resource.repeat:
            resource.static_keys = not graph.resources_behind(graph.targets(resource.repeat.uses))
        if resource.address.mode == "data":
            resource.waits_for = graph.waits_for(resource)
    for block in stack.providers.values():
        block.dependencies = graph.reach[_provider_node(block.ref)]
    stack.output_dependencies = {name: graph.resources_behind(to) for name, to in outputs.items()}
    spread_create_before_destroy(stack)


def _provider_node(ref: ProviderRef) -> str:
    return f"provider {ref}"


def spread_create_before_destroy(stack: Stack, planned: Callable[[str], bool] = bool) -> None:
    """To all that a resource depends on. One that is not `planned`, by its name, spreads none."""
    forced: set[str] = set()
    for node, resource in reversed(stack.resources.items()):
        declared = resource.lifecycle.create_before_destroy and not resource.inherits_order
        if (declared and planned(node)) or node in forced:
            forced |= resource.dependencies
        inherits = not declared and node in forced and resource.address.mode == "managed"
        if inherits != resource.inherits_order:
            resource.inherits_order = inherits
            spread = msgspec.structs.replace(resource.lifecycle, create_before_destroy=inherits)
            resource.lifecycle = spread


class _Graph:
    def __init__(self, stack: Stack, problems: Problems) -> None:
        self.stack = stack
        self.problems = problems
        self.needs: dict[str, list[str]] = {}
        self.places: dict[str, Where] = {}
        self.reach: dict[str, frozenset[str]] = {}
        for node, resource in stack.resources.items():
            self.needs[node], self.places[node] = self._needed_by(resource), resource.body.where
        others = {f"local.{name}": local for name, local in stack.locals.items()}
        others |= {_provider_node(block.ref): block.body for block in stack.providers.values()}
        for node, compiled in others.items():
            self.needs[node], self.places[node] = self.targets(compiled.uses), compiled.where

    def resources_behind(self, nodes: Collection[str]) -> frozenset[str]:
        if not nodes:
            return _NOTHING
        resources = self.stack.resources
        direct = frozenset(node for node in nodes if node in resources)
        inherited = [self.reach[node] for node in set(nodes) - direct]
        return inherited[0] if len(inherited) == 1 and not direct else direct.union(*inherited)

    def waits_for(self, data: Resource) -> frozenset[str]:
        """Managed resources that it names itself. One reached through a local does not count."""
        resources = self.stack.resources
        uses = [*data.body.uses, *data.depends_on, *(data.repeat.uses if data.repeat else ())]
        found = {use.reference.name for use in uses if use.reference.root == "resource"}
        pending = [f"local.{to.name}" for to, _ in data.depends_on if to.root == "local"]
        behind: set[str] = set()
        while pending:
            fresh = set(self.needs.get(pending.pop(), ())) - behind
            behind |= fresh
            pending += fresh
        return frozenset(
            node
            for node in found | behind
            if node in resources and resources[node].address.mode == "managed"
        )

    def _needed_by(self, resource: Resource) -> list[str]:
        own = _INSTANCE_NAMES[resource.repetition]
        nodes = self.targets(resource.body.uses, own)
        nodes += self.targets(resource.depends_on)
        nodes += self.targets(resource.repeat.uses if resource.repeat else ())
        for use in resource.triggered_by:
            keys = [step.key for step in use.reference.steps if isinstance(step, Index)]
            inner = [Use(key, use.where) for key in keys if isinstance(key, Reference)]
            nodes += self.targets([use, *inner], own)
        for provisioner in resource.provisioners:
            uses = provisioner.body.uses
            if provisioner.when == "destroy":
                self._check_destroy_time(uses)
            # As in Terraform, a provisioner may name its own resource.
            needed = self.targets(uses, (*own, "self."))
            nodes += [node for node in needed if node != str(resource.address.config)]
        if self.stack.providers or resource.provider.alias:
            nodes += self._provider_of(resource)
        return nodes

    def _check_destroy_time(self, uses: list[Use]) -> None:
        for to, where in uses:
            if to.root not in ("self", "count") and (to.root, to.name) != ("each", "key"):
                message = "A destroy-time provisioner can use only self, count.index and each.key."
                self.problems.add(where, message)

    def _provider_of(self, resource: Resource) -> list[str]:
        ref = resource.provider
        if ref.identity in self.stack.providers:
            return [_provider_node(ref)]
        if ref.alias:
            aliases = [
                alias for source, alias, _ in self.stack.providers if source == ref.identity[0]
            ]
            hint = self.problems.suggest(ref.alias, aliases) or " Add one."
            message = f'No provider block has the alias "{ref.alias}".{hint}'
            self.problems.add(resource.body.where.at("provider"), message)
        return []

    def targets(self, uses: Iterable[Use], allowed: Collection[str] = ()) -> list[str]:
        nodes = []
        for reference, where in uses:
            if objection := self._objection(reference, allowed):
                self.problems.add(where, objection)
            elif reference.root == "resource":
                nodes.append(reference.name)
            elif reference.root == "local":
                nodes.append(f"local.{reference.name}")
        return nodes

    def _objection(self, reference: Reference, allowed: Collection[str]) -> str:
        root, name, stack = reference.root, reference.name, self.stack
        if root == "resource":
            if name in stack.resources:
                return _misuse(reference, stack.resources[name])
            return f"{name} is not declared.{self.problems.suggest(name, stack.resources)}"
        if root in ("var", "local"):
            declared = stack.variables if root == "var" else stack.locals
            if name in declared:
                return ""
            return f"{root}.{name} is not declared.{self.problems.suggest(name, declared)}"
        written = f"{root}.{name}"
        if written in allowed:
            return ""
        return _OUT_OF_PLACE.get(
            written, f"There is no {written}. Use count.index, each.key or each.value."
        )


def _misuse(reference: Reference, resource: Resource) -> str:
    first = reference.steps[0] if reference.steps else None
    name = reference.name
    if resource.repetition == "count" and isinstance(first, str):
        return f"{name} has count. Pick an instance, as in {name}[0].{first} or {name}[*].{first}."
    if resource.repetition == "single" and isinstance(first, Index) and type(first.key) is int:
        return f"{name} has no count or for_each, so it takes no index."
    return ""
