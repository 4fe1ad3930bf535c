"""Which attributes of which resources an expression is written from, through any module.

The walk reads the text alone. It evaluates nothing, so it follows both arms of a conditional, and
a computed key may stand for any instance.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shadowplan.addresses import ROOT_INSTANCE, Address, ConfigResource, Key, ModuleInstance
from shadowplan.config.linking.uses import use_of
from shadowplan.config.model import Config, Module, ResourceBlock, Use
from shadowplan.language.forms import as_traversal
from shadowplan.language.references import reference_at
from shadowplan.language.syntax import AttributeNode, Body, Expr
from shadowplan.language.syntax.body import name_of
from shadowplan.language.syntax.tree import Literal, Splat, Step, Traversal
from shadowplan.language.syntax.walk import walk
from shadowplan.values.types import Path


class PlacedTree(NamedTuple):
    """An expression or a body in one instance of its module.

    `resource` is the block that it stands in, whose count or for_each `each` and `count` mean.
    """

    module: ModuleInstance
    tree: Expr | Body
    resource: ResourceBlock | None = None


class ReferredAttribute(NamedTuple):
    """An attribute that something refers to. With no key, it may be of any instance.

    It is `exact` unless a splat or a computed key stands between the resource and the path.
    """

    resource: ConfigResource
    key: Key
    path: Path
    exact: bool
    module: ModuleInstance

    @property
    def address(self) -> Address:
        return self.resource.instance(self.module, self.key)


def relevant_attributes(
    config: Config, changing: Iterable[Address], outputs: Iterable[tuple[ModuleInstance, str]]
) -> set[tuple[Address, Path]]:
    """Return what the changing instances and outputs refer to, and what that is written from.

    As in OpenTofu, a splat or a computed key refers to the whole resource, with an empty path.
    """
    pending: list[PlacedTree] = []
    for module, name in outputs:
        if output := config.modules[module.path].outputs.get(name):
            pending.append(PlacedTree(module, output.value))
    for block, module in {(address.config, address.module) for address in changing}:
        if block in config.resources:
            pending += _arguments(config.resources[block], module)
    found: set[tuple[Address, Path]] = set()
    for referred in follow_references(config, pending):
        path = referred.path if referred.exact else ()
        if (referred.address, path) not in found:
            found.add((referred.address, path))
            pending += _arguments(config.resources[referred.resource], referred.module, path)
    return found


def attributes_used(config: Config, address: Address) -> Iterator[ReferredAttribute]:
    """Yield the attributes that one instance's arguments, count or for_each refer to."""
    resource = config.resources[address.config]
    pending = _arguments(resource, address.module)
    if resource.repetition:
        pending.append(PlacedTree(address.module, resource.repetition.expression))
    return follow_references(config, pending, address)


def module_outputs(
    config: Config, addresses: Iterable[Address]
) -> list[tuple[ModuleInstance, str]]:
    """List the outputs of each child module's instances, whose keys `addresses` reveal."""
    instances = {ROOT_INSTANCE}
    for module in {address.module for address in addresses}:
        instances.update(ModuleInstance(module[: depth + 1]) for depth in range(len(module)))
    pending = [instance for instance in instances if instance.path in config.modules]
    outputs = []
    while pending:
        instance = pending.pop()
        declared = config.modules[instance.path]
        if instance:
            outputs += [(instance, name) for name in declared.outputs]
        for name, child in declared.children.items():
            if child.call and not child.call.repetition and instance.child(name) not in instances:
                pending.append(instance.child(name))
    return outputs


def follow_references(
    config: Config, pending: list[PlacedTree], reader: Address | None = None
) -> Iterator[ReferredAttribute]:
    """Yield each resource attribute that the trees reach through locals, variables and outputs.

    The caller may add to `pending` while it iterates. In the module of `reader`, a key written as
    `count.index` or `each.key` is taken to be that instance's own.
    """
    seen: set[tuple[ModuleInstance, int]] = set()
    while pending:
        placed = pending.pop()
        if (placed.module, id(placed.tree)) in seen:
            continue
        seen.add((placed.module, id(placed.tree)))
        module = config.modules[placed.module.path]
        own_key = reader.key if reader and reader.module.path == module.path else None
        for expression in walk(placed.tree):
            if not isinstance(expression, Traversal):
                continue
            reference = reference_at(expression)
            if reference is None:
                continue
            if reference.root in ("count", "each"):
                if placed.resource and placed.resource.repetition:
                    pending.append(PlacedTree(placed.module, placed.resource.repetition.expression))
            elif use := use_of(reference):
                if resource := module.resources.get(use.name):
                    name_length = 1 if reference.root == resource.address.type else 2
                    steps = expression.steps[name_length:]
                    yield _referred(resource, placed.module, steps, own_key)
                else:
                    pending += _definitions(module, placed.module, use)


def _definitions(module: Module, instance: ModuleInstance, use: Use) -> list[PlacedTree]:
    """Return the expressions that give a local, a variable or a module call its value."""
    kind, name = use.name[0], use.name[-1]
    if kind == "local" and name in module.locals:
        return [PlacedTree(instance, module.locals[name])]
    if kind == "var" and module.call and name in module.call.arguments:
        return [PlacedTree(instance.parent, module.call.arguments[name])]
    if kind == "module" and name in module.children:
        outputs = module.children[name].outputs
        called = instance.child(name, use.key)
        if use.rest and use.rest[0] in outputs:
            return [PlacedTree(called, outputs[str(use.rest[0])].value)]
        return [PlacedTree(called, output.value) for output in outputs.values()]
    return []


def _arguments(
    resource: ResourceBlock, module: ModuleInstance, path: Path = ()
) -> list[PlacedTree]:
    """Return a resource's arguments and nested blocks, or only those that `path` starts with."""
    trees = []
    for entry in resource.body.entries():
        if not path or name_of(entry) == path[0]:
            tree = entry.expr if isinstance(entry, AttributeNode) else entry.body
            trees.append(PlacedTree(module, tree, resource))
    return trees


def _referred(
    resource: ResourceBlock, module: ModuleInstance, steps: tuple[Step, ...], own_key: Key
) -> ReferredAttribute:
    """Read the steps after a resource's name as a key and a path."""
    key, exact = None, True
    if steps and resource.repetition and resource.repetition.kind != "enabled":
        index = steps[0]
        key = _constant(index)
        exact = key is not None
        steps = index.each if isinstance(index, Splat) else steps[1:]
        if isinstance(index, Expr) and str(as_traversal(index)) in ("count.index", "each.key"):
            key = own_key
    path = []
    for step in steps:
        constant = _constant(step)
        if constant is None:
            break
        path.append(constant)
    return ReferredAttribute(resource.address, key, tuple(path), exact, module)


def _constant(step: Step) -> Key:
    value = step.value.raw if isinstance(step, Literal) else step
    return value if isinstance(value, str | int) else None
