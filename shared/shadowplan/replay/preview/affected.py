"""Which parts of a configuration a change can reach, so that a preview evaluates nothing else.

The unit is a node of `Config.needs`: a variable, local, output, check, provider block or resource.
A node is edited if its text differs, and reached if it is edited or refers to a node that is
reached. What is not reached gets the same inputs in both plans, so it can show nothing new.

Every doubt counts as an edit. A comment belongs to the block above it, and a change to a
`terraform`, `provider`, `moved`, `removed` or `import` block reaches everything.

Weak spot: a reference that is no edge of the graph would be missed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shadowplan.addresses import ROOT, ConfigResource, ModulePath
from shadowplan.addresses.resources import MODES
from shadowplan.config.blocks.declared import is_override, parse_bytes
from shadowplan.config.bundle import LOCK_FILE, Bundle
from shadowplan.config.linking.graph import CLOSE, OPEN
from shadowplan.config.model import Config, Module, Name, Node
from shadowplan.config.remote_outputs import output_uses
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import AttributeNode, BlockNode
from shadowplan.recent import Recent

Nodes = frozenset[Node]

_WHOLE_MODULE: Name = ("whole module",)
_EVERYTHING: Name = ("everything",)
_NAMED_BLOCKS = {"variable": "var", "output": "output", "check": "check"}


class _ChangedFiles(NamedTuple):
    code: frozenset[str]
    data: frozenset[str]


class ConfigGraph:
    """Answers questions about one configuration's graph. Stacks of one template share it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.everything: Nodes = frozenset(config.needs)
        self._users: dict[Node, list[Node]] = {}
        for node, needed in config.needs.items():
            for need in needed:
                self._users.setdefault(need, []).append(node)
        self._downstream: Recent[Nodes] = Recent(32)
        self._edited: Recent[Nodes] = Recent(32)
        self._changed_files: Recent[_ChangedFiles] = Recent(32)
        self._narrowed: Recent[Config] = Recent(32)

    def downstream(self, starts: Iterable[Node]) -> Nodes:
        """Return these nodes, and all that refer to them at any distance."""
        known = self.everything.intersection(starts)
        return self._downstream.get(known, lambda: closure(known, self._users))

    def users_of(self, node: Node) -> list[Node]:
        return self._users.get(node, [])

    def narrowed(self, wanted: Iterable[Node]) -> Config:
        """Return the configuration with only these nodes, its providers, and what those need."""
        known = self.everything.intersection(wanted)
        if known == self.everything:
            return self.config
        return self._narrowed.get(known, lambda: self._narrow(known))

    def callers(self, is_wanted: Callable[[str], bool]) -> set[Node]:
        """Return the nodes that call a function whose name is wanted."""
        found: set[Node] = set()
        for module in self.config.modules.values():
            for function in filter(is_wanted, module.callers):
                for owner in module.callers[function]:
                    found.update(self._nodes_of(module, owner))
        return found

    def reached_by_output(self, remote_state: ConfigResource, output: str) -> Nodes:
        """Return the nodes that one output of a `terraform_remote_state` can reach."""
        module, starts = self.config.modules[remote_state.module], set[Node]()
        for owner, used in output_uses(self.config, remote_state):
            if used in (output, None):
                starts.update(self._nodes_of(module, owner))
        return self.downstream(starts)

    def edited_since(self, current: Config) -> Nodes:
        """Return the nodes whose text is not as it is in the current configuration."""
        if current is self.config:
            return frozenset()
        return self._edited.get(current.bundle.digest, lambda: self._find_edited(current))

    def files_changed_since(self, current: Config) -> frozenset[str]:
        """Return the places of the files, other than those of blocks, that are not as they were."""
        return self._changes_since(current).data

    def code_changed_since(self, current: Config) -> frozenset[str]:
        """Return the places of the files of blocks, and of the lock file, that have changed."""
        return self._changes_since(current).code

    def _changes_since(self, current: Config) -> _ChangedFiles:
        old, new = current.bundle, self.config.bundle
        return self._changed_files.get(old.digest, lambda: _changed_files(old, new))

    def _find_edited(self, current: Config) -> Nodes:
        edited: set[Node] = set()
        for path, module in self.config.modules.items():
            for name in _edited_names(current.bundle, self.config.bundle, path):
                if name == _EVERYTHING or (name == _WHOLE_MODULE and path == ROOT):
                    return self.everything
                nodes = self.everything.intersection(self._nodes_of(module, name))
                # If it is gone, whatever takes the module as a whole sees that.
                edited.update(nodes or [(path, CLOSE)])
        return frozenset(edited)

    def _nodes_of(self, module: Module, owner: Name) -> Iterator[Node]:
        """Yield the nodes that hold the expressions of a key of `Module.uses`."""
        path, kind = module.path, owner[0]
        if owner == _WHOLE_MODULE:
            yield path, OPEN
        elif kind == "module":
            yield path.child(owner[1]), OPEN
        elif kind == "argument":
            is_variable = (path.child(owner[1]), ("var", owner[2])) in self.everything
            yield path.child(owner[1]), ("var", owner[2]) if is_variable else OPEN
        elif kind == "keys":
            yield path, owner[1:]
        elif kind == "import":
            yield from (node_of(block.resource) for block in self.config.imports)
        else:
            yield path, owner
        for resource in module.resources.values():
            is_in_check = owner == ("check", resource.check)
            if is_in_check or (kind == "provisioner" and resource.provisioners):
                yield node_of(resource.address)

    def _narrow(self, wanted: Nodes) -> Config:
        config = self.config
        providers = [node for node in config.needs if node[1][0] == "provider"]
        openings = [(path, OPEN) for path, _ in providers if path != ROOT]
        # A module's end needs all that is in it, and has nothing of its own to evaluate.
        evaluated = [node for node in wanted if node[1] != CLOSE]
        kept = closure([*evaluated, *providers, *openings], config.needs)
        modules: dict[ModulePath, Module] = {}
        for path, module in config.modules.items():
            if path == ROOT or (path, OPEN) in kept:
                modules[path] = _narrowed_module(module, kept)
                if path != ROOT:
                    modules[path.parent].children[path[-1]] = modules[path]
        resources = {name: each for name, each in config.resources.items() if node_of(name) in kept}
        imports = tuple(block for block in config.imports if block.resource in resources)
        return replace(
            config, root=modules[ROOT], modules=modules, resources=resources, imports=imports
        )


def node_of(resource: ConfigResource) -> Node:
    return resource.module, resource[:3]


def output_node(name: str) -> Node:
    return ROOT, ("output", name)


def _changed_files(current: Bundle, proposed: Bundle) -> _ChangedFiles:
    blocks = {LOCK_FILE}
    for placed in (*current.modules.values(), *proposed.modules.values()):
        blocks.update(placed.files)
    paths = current.files.keys() | proposed.files.keys()
    changed = {path for path in paths if current.files.get(path) != proposed.files.get(path)}
    changed |= paths & (set(current.executables) ^ set(proposed.executables))
    return _ChangedFiles(code=frozenset(changed & blocks), data=frozenset(changed - blocks))


def closure(starts: Iterable[Node], edges: Mapping[Node, list[Node]]) -> Nodes:
    """Return these nodes, and all that the edges lead to from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        for node in edges.get(pending.pop(), ()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return frozenset(found)


def _narrowed_module(module: Module, kept: Nodes) -> Module:
    def is_kept(*name: str) -> bool:
        return (module.path, name) in kept

    return replace(
        module,
        variables={name: each for name, each in module.variables.items() if is_kept("var", name)},
        locals={name: each for name, each in module.locals.items() if is_kept("local", name)},
        outputs={name: each for name, each in module.outputs.items() if is_kept("output", name)},
        resources={name: each for name, each in module.resources.items() if is_kept(*name)},
        checks={name: each for name, each in module.checks.items() if is_kept("check", name)},
        children={},
    )


def _edited_names(current: Bundle, proposed: Bundle, path: ModulePath) -> set[Name]:
    """Return the names of what one module's files declare differently."""
    key = ".".join(path)
    before, after = current.modules.get(key), proposed.modules[key]
    if before is None or before.folder != after.folder:
        return {_WHOLE_MODULE}
    old = {(name, current.files[name]) for name in before.files}
    new = {(name, proposed.files[name]) for name in after.files}
    balance: Counter[tuple[Name, str, str]] = Counter()
    for files, weight in ((old - new, -1), (new - old, 1)):
        for file_name, data in files:
            body = parse_bytes(file_name, data, "", Problems())
            if body is None or not body.span.source.native:
                return {_EVERYTHING}
            # Blocks may move between ordinary files, but override files apply in the names' order.
            rank = file_name if is_override(file_name) else ""
            for name, text in _declarations(body.entries(), body.span.source.text):
                balance[name, rank, text.strip()] += weight
    return {name for (name, _, _), count in balance.items() if count}


def _declarations(
    entries: Sequence[AttributeNode | BlockNode], text: str
) -> Iterator[tuple[Name, str]]:
    """Yield each thing that a file declares, with its text."""
    for entry, end in _with_ends(entries, len(text)):
        whole = text[entry.span.start : end]
        if isinstance(entry, AttributeNode):
            yield _EVERYTHING, whole
        elif entry.type in MODES:
            yield (MODES[entry.type], *entry.labels), whole
        elif entry.type in _NAMED_BLOCKS:
            yield (_NAMED_BLOCKS[entry.type], *entry.labels), whole
        elif entry.type in ("locals", "module"):
            for inner, inner_end in _with_ends(entry.body.entries(), end):
                written = text[inner.span.start : inner_end]
                if isinstance(inner, AttributeNode):  # A new neighbour makes `fmt` move its "=".
                    written = written.partition("=")[2]
                yield _inner_name(entry, inner), written
        else:
            yield _EVERYTHING, whole


def _inner_name(block: BlockNode, entry: AttributeNode | BlockNode) -> Name:
    if isinstance(entry, BlockNode):
        return "module", *block.labels
    if block.type == "locals":
        return "local", entry.name
    return "argument", *block.labels, entry.name


def _with_ends(
    entries: Sequence[AttributeNode | BlockNode], end: int
) -> Iterator[tuple[AttributeNode | BlockNode, int]]:
    """Pair each entry with the offset at which the next one starts."""
    ends = [entry.span.start for entry in entries[1:]]
    return zip(entries, [*ends, end], strict=False)
