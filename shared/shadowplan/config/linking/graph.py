"""Working out what depends on what.

The graph has a node for each variable, local, output, call, provider block and resource, so that a
dependency passes through a module value by value. Only the nearest resources are kept as a node's
dependencies.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shadowplan.addresses import ROOT, ConfigResource, Key, ModulePath, ProviderRef, parse_module
from shadowplan.addresses.resources import MODES
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.linking.uses import uses_in
from shadowplan.config.model import (
    Config,
    Module,
    ModuleCall,
    Name,
    Needs,
    Node,
    ResourceBlock,
    Use,
    provider_function,
)
from shadowplan.config.ordering import order
from shadowplan.language.problems import Problems, Span

# Besides what `Uses` has, a module has OPEN, which all in it waits for, and CLOSE, which waits
# for all in it.
OPEN, CLOSE = ("open",), ("close",)
_CYCLE_SHOWN = 12

_Edge = tuple[Node, Key]  # To a node, with the literal key that picks one of its instances.


class _Reach(NamedTuple):
    """The nearest resources behind a node: those used whole, and those picked by literal keys."""

    whole: Needs = frozenset()
    picked: frozenset[tuple[ConfigResource, Key]] = frozenset()


_NOTHING = _Reach()


class DependencyGraph:
    def __init__(
        self, config: Config, declared: Mapping[ModulePath, Declarations], problems: Problems
    ) -> None:
        self._config = config
        self._declared = declared
        self._problems = problems
        self._edges: dict[Node, list[_Edge]] = {}
        self._function_edges: dict[Node, list[_Edge]] = {}  # By module and owner.
        self._places: dict[Node, Span] = {}
        self._reach: dict[Node, _Reach] = {}
        self._shared: dict[Needs, Needs] = {}  # One object for all equal sets, to save memory.
        self._closures: dict[Needs, Needs] = {}  # The answers that `_closure` has given.

    def link(self) -> None:
        """Fill in the dependencies, and put the resources in order."""
        self._function_edges = self._edges_of_function_calls()
        ordered, cycles = self._ordered()
        if cycles and self._function_edges:
            # Most functions need no configuration, so a provider's block may well call its own.
            self._function_edges = {}
            ordered, cycles = self._ordered()
        for cycle in cycles:
            self._report(cycle)
        if cycles:
            return
        config = self._config
        config.resources = {}
        for node in ordered:
            self._reach[node] = self._behind(self._edges[node])
            if resource := self._resource(node):
                config.resources[resource.address] = resource
        outside = {path: self._outside(module) for path, module in config.modules.items()}
        for resource in config.resources.values():
            self._fill(resource, outside[resource.address.module])
        for block in config.providers.values():
            block.dependencies = self._needs(self._reach[_provider_node(config, block.ref)])
        for path, module in config.modules.items():
            for name, output in module.outputs.items():
                output.dependencies = self._needs(self._reach[path, ("output", name)])

    def _ordered(self) -> tuple[list[Node], list[list[Node]]]:
        """Build the graph, and return its nodes in order and its cycles."""
        config = self._config
        for module in config.modules.values():
            self._add_module(module)
        for position, block in enumerate(config.imports):
            target = (block.resource.module, block.resource[:3])
            self._edges.get(target, []).extend(self._used(ROOT, ("import", str(position))))
        needs = {}
        for node, edges in self._edges.items():
            needs[node] = [needed for needed, _ in edges]
        config.needs = needs
        return order(needs)

    def _edges_of_function_calls(self) -> dict[Node, list[_Edge]]:
        """Make whatever calls a provider's function wait for that provider's block."""
        edges: dict[Node, list[_Edge]] = {}
        for path, module in self._config.modules.items():
            for written, owners in module.callers.items():
                function = provider_function(written)
                ref = module.function_providers.get(function[:2]) if function else None
                if ref and ref.block in self._config.providers:
                    edge = _provider_node(self._config, ref), None
                    for owner in owners:
                        edges.setdefault((path, owner), []).append(edge)
        return edges

    def _add_module(self, module: Module) -> None:
        path = module.path
        declared = self._declared[path]
        members: dict[Name, Span] = {}
        for name, variable in module.variables.items():
            members["var", name] = variable.span
        for name, local in declared.locals.items():
            members["local", name] = local.span
        for name, output in module.outputs.items():
            members["output", name] = output.span
        for member, resource in module.resources.items():
            members[member] = resource.span
        opening: list[_Edge] = [((path, OPEN), None)] if module.call else []
        for member, span in members.items():
            self._places[path, member] = span
            self._edges[path, member] = self._used(path, member) + opening
        for (name, alias), block in declared.providers.items():
            member = ("provider", name, alias)
            self._places[path, member] = block.span
            self._edges[path, member] = self._used(path, member)
        for name in module.checks:
            self._edges[path, ("check", name)] = self._used(path, ("check", name)) + opening
        for member, resource in module.resources.items():
            if resource.provider.block in self._config.providers:
                provider = _provider_node(self._config, resource.provider)
                self._edges[path, member].append((provider, None))
        if module.call:
            self._add_call(module, module.call, members)

    def _add_call(self, module: Module, call: ModuleCall, members: Iterable[Name]) -> None:
        """Join a module to its caller."""
        path = module.path
        self._places[path, OPEN] = self._places[path, CLOSE] = call.span
        self._edges[path, OPEN] = self._used(path.parent, ("module", call.name))
        if path.parent:
            self._edges[path, OPEN].append(((path.parent, OPEN), None))
        inside = [(path, member) for member in members]
        inside += [(child.path, CLOSE) for child in module.children.values()]
        self._edges[path, CLOSE] = [(node, None) for node in (*inside, (path, OPEN))]
        for variable in module.variables:
            argument = ("argument", call.name, variable)
            self._edges[path, ("var", variable)] += self._used(path.parent, argument)

    def _used(self, path: ModulePath, owner: Name) -> list[_Edge]:
        """Return the edges for an owner's references, depends_on and function calls."""
        uses = self._config.modules[path].uses.get(owner, ())
        edges = [self._edge(path, use) for use in uses] + self._after(path, owner)
        return edges + self._function_edges.get((path, owner), [])

    def _after(self, path: ModulePath, owner: Name) -> list[_Edge]:
        """Return the edges for an owner's depends_on."""
        uses = self._config.modules[path].uses.get(("after", *owner), ())
        return [self._edge(path, use) for use in uses]

    def _edge(self, path: ModulePath, use: Use) -> _Edge:
        if use.name[0] != "module":
            return (path, use.name), use.key
        child = self._config.modules[path].children[use.name[1]]
        assert child.call
        has_keys = bool(child.call.repetition and child.call.repetition.has_keys)
        names_one_instance = (use.key is not None) == has_keys
        output = str(use.rest[0]) if use.rest and names_one_instance else ""
        if output in child.outputs:
            if reason := child.outputs[output].deprecated:
                self._problems.warn(use.span, f"The output {output} is deprecated: {reason}")
            return (child.path, ("output", output)), None
        if output and not use.in_dynamic and not uses_in(self._declared[path]).is_tried(use.span):
            hint = self._problems.suggest(output, child.outputs)
            self._problems.add(use.span, f'module.{use.name[1]} has no output "{output}".{hint}')
        return (child.path, CLOSE), None

    def _behind(self, edges: Iterable[_Edge]) -> _Reach:
        """Return the nearest resources along these edges, sharing an earlier answer where
        one fits.
        """
        whole, picked = set[ConfigResource](), set[tuple[ConfigResource, Key]]()
        inherited: dict[int, _Reach] = {}
        for node, key in edges:
            if resource := self._resource(node):
                kind = resource.repetition.kind if resource.repetition else ""
                if (kind, type(key)) in (("count", int), ("for_each", str)):
                    picked.add((resource.address, key))
                else:
                    whole.add(resource.address)
            elif (reach := self._reach[node]) is not _NOTHING:
                inherited[id(reach)] = reach
        if not whole and not picked and len(inherited) < 2:
            return next(iter(inherited.values()), _NOTHING)
        others = inherited.values()
        return _Reach(
            frozenset(whole.union(*(other.whole for other in others))),
            frozenset(picked.union(*(other.picked for other in others))),
        )

    def _resource(self, node: Node) -> ResourceBlock | None:
        path, name = node
        return self._config.modules[path].resources[name] if name[0] in MODES.values() else None

    def _needs(self, reach: _Reach) -> Needs:
        """Return all the resources of a reach, as one object for equal sets."""
        needs = reach.whole.union(name for name, _ in reach.picked) if reach.picked else reach.whole
        return self._shared.setdefault(needs, needs)

    def _outside(self, module: Module) -> Needs:
        """Return the resources that reach a module from its caller, and so all its instances."""
        if not module.call:
            return frozenset()
        names = [OPEN, *(("var", name) for name in module.variables)]
        return self._needs(self._behind(((module.path, name), None) for name in names))

    def _fill(self, resource: ResourceBlock, outside: Needs) -> None:
        """Set a resource's dependencies and the fields that refine them."""
        path, name = resource.address.module, resource.address[:3]
        reach = self._reach[path, name]
        resource.dependencies = needs = self._needs(reach)
        resource.siblings = frozenset(need for need in needs if need.module == path) - outside
        picks: dict[ConfigResource, set[Key]] = {}
        for need, key in reach.picked:
            if need not in reach.whole:
                picks.setdefault(need, set()).add(key)
        resource.picks = {need: frozenset(keys) for need, keys in picks.items()}
        keys = self._used(path, ("keys", *name))
        if path:
            keys.append(((path, OPEN), None))
        resource.static_keys = self._behind(keys) is _NOTHING
        if resource.address.mode != "managed":
            waited = self._waits_for(resource)
            resource.waits_for = frozenset(need for need in waited if need.mode == "managed")
            awaited = self._depends_on(resource)
            resource.waits_for_calls = frozenset(at for (at, end), _ in awaited if end == CLOSE)

    def _depends_on(self, resource: ResourceBlock) -> list[_Edge]:
        """Return the edges of the calls' depends_on above it, and of its own to no resource."""
        path = resource.address.module
        after = self._after(path, resource.address[:3])
        edges = [edge for edge in after if not self._resource(edge[0])]
        for depth in range(len(path)):
            edges += self._after(ModulePath(path[:depth]), ("module", path[depth]))
        return edges

    def _waits_for(self, resource: ResourceBlock) -> Needs:
        """Return the resources whose pending changes defer a data source or an ephemeral resource.

        Those are the resources that it names itself, and all that lies behind anything else in its
        depends_on or in that of a module above it. One that it reaches through a local counts only
        if it has conditions.
        """
        path, name = resource.address.module, resource.address[:3]
        if resource.preconditions or resource.postconditions:
            return self._closure(resource.dependencies)
        waited = set(self._closure(self._needs(self._behind(self._depends_on(resource)))))
        for node, _ in self._used(path, name):
            if named := self._resource(node):
                waited.add(named.address)
        return frozenset(waited)

    def _closure(self, direct: Needs) -> Needs:
        """Return these resources and all that they depend on."""
        if direct not in self._closures:
            found, pending = set(direct), list(direct)
            while pending:
                fresh = self._config.resources[pending.pop()].dependencies - found
                found |= fresh
                pending += fresh
            self._closures[direct] = frozenset(found)
        return self._closures[direct]

    def _report(self, cycle: list[Node]) -> None:
        names = [_written(node) for node in cycle[:_CYCLE_SHOWN]]
        if len(cycle) > _CYCLE_SHOWN:
            names.append("...")
        chain = " -> ".join([*names, names[0]])
        message = f"Reference cycle: {chain}. Remove one of these references."
        self._problems.add(self._places[cycle[0]], message)


def _provider_node(config: Config, ref: ProviderRef) -> Node:
    block = config.providers[ref.block]
    return parse_module(ref.module).path, ("provider", block.name, block.ref.alias)


def _written(node: Node) -> str:
    path, name = node
    local = "" if name in (OPEN, CLOSE) else ".".join(filter(None, name)).removeprefix("managed.")
    return ".".join(filter(None, (str(path), local)))
