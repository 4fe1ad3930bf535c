"""What depends on what.

The graph has a node for each variable, local, output, call, provider block and resource, so that a
dependency passes through a module value by value. Only the nearest resources are kept.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shadowplan.addresses import ROOT, ConfigResource, Key, ModulePath, ProviderRef, parse_module
from shadowplan.addresses.resources import MODES
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.linking.uses import uses_in
from shadowplan.config.model import Config, Module, Name, Needs, Node, ResourceBlock, Use
from shadowplan.config.ordering import order
from shadowplan.language.problems import Problems, Span

# Besides what `Uses` has, a module has OPEN, which all in it waits for, and CLOSE, which waits
# for all in it.
OPEN, CLOSE = ("open",), ("close",)
_CYCLE_SHOWN = 12


class _Reach(NamedTuple):
    whole: Needs = frozenset()
    picked: frozenset[tuple[ConfigResource, Key]] = frozenset()


_NOTHING = _Reach()


class Graph:
    def __init__(
        self, config: Config, declared: Mapping[ModulePath, Declarations], problems: Problems
    ) -> None:
        self._config = config
        self._declared = declared
        self._problems = problems
        self._edges: dict[Node, list[tuple[Node, Key]]] = {}
        self._places: dict[Node, Span] = {}
        self._reach: dict[Node, _Reach] = {}
        self._shared: dict[Needs, Needs] = {}
        self._closures: dict[Needs, Needs] = {}

    def link(self) -> None:
        """Fill in the dependencies, and put the resources in order."""
        config = self._config
        for module in config.modules.values():
            self._add_module(module)
        for position, block in enumerate(config.imports):
            target = (block.resource.module, block.resource[:3])
            self._edges.get(target, []).extend(self._used(ROOT, ("import", str(position))))
        needs = {node: [to for to, _ in edges] for node, edges in self._edges.items()}
        config.needs = needs
        ordered, cycles = order(needs)
        for cycle in cycles:
            self._report(cycle)
        if cycles:
            return
        for node in ordered:
            self._reach[node] = self._behind(self._edges[node])
        resources = [
            config.modules[path].resources[name]
            for path, name in ordered
            if name[0] in MODES.values()
        ]
        config.resources = {one.address: one for one in resources}
        outside = {path: self._outside(module) for path, module in config.modules.items()}
        for resource in resources:
            self._fill(resource, outside[resource.address.module])
        for one in config.providers.values():
            one.dependencies = self._needs(self._reach[_provider_node(config, one.ref)])
        for path, module in config.modules.items():
            for name, output in module.outputs.items():
                output.dependencies = self._needs(self._reach[path, ("output", name)])

    def _add_module(self, module: Module) -> None:
        path, call, declared = module.path, module.call, self._declared[module.path]
        own: dict[Name, Span] = {("var", n): one.span for n, one in module.variables.items()}
        own |= {("local", name): one.span for name, one in declared.locals.items()}
        own |= {("output", name): one.span for name, one in module.outputs.items()}
        own |= {name: one.span for name, one in module.resources.items()}
        opening: list[tuple[Node, Key]] = [((path, OPEN), None)] if call else []
        for name, span in own.items():
            self._places[path, name] = span
            self._edges[path, name] = self._used(path, name) + opening
        for name, block in declared.providers.items():
            self._places[path, ("provider", *name)] = block.span
            self._edges[path, ("provider", *name)] = self._used(path, ("provider", *name))
        for check in module.checks:
            self._edges[path, ("check", check)] = self._used(path, ("check", check)) + opening
        for local, resource in module.resources.items():
            if resource.provider.block in self._config.providers:
                self._edges[path, local].append(
                    (_provider_node(self._config, resource.provider), None)
                )
        if call:
            above: list[tuple[Node, Key]] = [((path.parent, OPEN), None)] if path.parent else []
            self._edges[path, OPEN] = self._used(path.parent, ("module", call.name)) + above
            inside = [(path, name) for name in own] + [
                (one.path, CLOSE) for one in module.children.values()
            ]
            self._edges[path, CLOSE] = [(node, None) for node in inside] + opening
            self._places[path, OPEN] = self._places[path, CLOSE] = call.span
            for variable in module.variables:
                argument = ("argument", call.name, variable)
                self._edges[path, ("var", variable)] += self._used(path.parent, argument)

    def _used(self, path: ModulePath, owner: Name) -> list[tuple[Node, Key]]:
        uses = uses_in(self._declared[path]).of
        return [self._edge(path, use) for use in uses.get(owner, ())] + self._after(path, owner)

    def _after(self, path: ModulePath, owner: Name) -> list[tuple[Node, Key]]:
        uses = uses_in(self._declared[path]).of.get(("after", *owner), ())
        return [self._edge(path, use) for use in uses]

    def _edge(self, path: ModulePath, use: Use) -> tuple[Node, Key]:
        if use.name[0] != "module":
            return (path, use.name), use.key
        child = self._config.modules[path].children[use.name[1]]
        assert child.call
        keyed = child.call.repetition and child.call.repetition.kind != "enabled"
        output = str(use.rest[0]) if use.rest and (use.key is not None) == bool(keyed) else ""
        if output in child.outputs:
            if reason := child.outputs[output].deprecated:
                self._problems.warn(use.span, f"The output {output} is deprecated: {reason}")
            return (child.path, ("output", output)), None
        if output and not uses_in(self._declared[path]).is_tried(use.span):
            hint = self._problems.suggest(output, child.outputs)
            self._problems.add(use.span, f'module.{use.name[1]} has no output "{output}".{hint}')
        return (child.path, CLOSE), None

    def _behind(self, edges: Iterable[tuple[Node, Key]]) -> _Reach:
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
            frozenset(whole.union(*(one.whole for one in others))),
            frozenset(picked.union(*(one.picked for one in others))),
        )

    def _resource(self, node: Node) -> ResourceBlock | None:
        path, name = node
        return self._config.modules[path].resources[name] if name[0] in MODES.values() else None

    def _needs(self, reach: _Reach) -> Needs:
        needs = reach.whole.union(name for name, _ in reach.picked) if reach.picked else reach.whole
        return self._shared.setdefault(needs, needs)

    def _outside(self, module: Module) -> Needs:
        """What reaches a module from its caller, and so may belong to any of its instances."""
        if not module.call:
            return frozenset()
        names = [OPEN, *(("var", name) for name in module.variables)]
        return self._needs(self._behind(((module.path, name), None) for name in names))

    def _fill(self, resource: ResourceBlock, outside: Needs) -> None:
        path, name = resource.address.module, resource.address[:3]
        reach = self._reach[path, name]
        resource.dependencies = needs = self._needs(reach)
        resource.siblings = frozenset(one for one in needs if one.module == path) - outside
        picks: dict[ConfigResource, set[Key]] = {}
        for need, key in reach.picked:
            if need not in reach.whole:
                picks.setdefault(need, set()).add(key)
        resource.picks = {need: frozenset(keys) for need, keys in picks.items()}
        keys = self._used(path, ("keys", *name)) + ([((path, OPEN), None)] if path else [])
        resource.static_keys = self._behind(keys) is _NOTHING
        if resource.address.mode != "managed":
            waited = self._waits_for(resource)
            resource.waits_for = frozenset(one for one in waited if one.mode == "managed")

    def _waits_for(self, resource: ResourceBlock) -> Needs:
        """The resources that it names itself, and all that lies behind anything else in its
        depends_on, or behind anything in a module's. One that it reaches through a local does not
        count, unless it has conditions."""
        path, name = resource.address.module, resource.address[:3]
        if resource.preconditions or resource.postconditions:
            return self._closure(resource.dependencies)
        after = self._after(path, name)
        named = (self._resource(node) for node, _ in self._used(path, name))
        edges = [edge for edge in after if not self._resource(edge[0])]
        for depth in range(len(path)):
            edges += self._after(ModulePath(path[:depth]), ("module", path[depth]))
        indirect = self._behind(edges)
        return self._closure(self._needs(indirect)).union(one.address for one in named if one)

    def _closure(self, direct: Needs) -> Needs:
        if direct not in self._closures:
            found, pending = set(direct), list(direct)
            while pending:
                fresh = self._config.resources[pending.pop()].dependencies - found
                found |= fresh
                pending += fresh
            self._closures[direct] = frozenset(found)
        return self._closures[direct]

    def _report(self, cycle: list[Node]) -> None:
        names = [*map(_written, cycle[:_CYCLE_SHOWN]), *(["..."] if cycle[_CYCLE_SHOWN:] else [])]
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
