"""Which attributes of which resources an expression is written from, through any module."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shadowplan.addresses import Address, ConfigResource, Key
from shadowplan.config.linking.uses import use_of
from shadowplan.config.model import Config, Module, Resource
from shadowplan.language.references import reference_at
from shadowplan.language.static import as_traversal
from shadowplan.language.syntax import Attribute, Body, Expr
from shadowplan.language.syntax.body import name_of
from shadowplan.language.syntax.tree import Literal, Splat, Step, Traversal
from shadowplan.language.syntax.walk import walk
from shadowplan.values.types import Path

_Pending = list[tuple[Module, Expr | Body]]


class Referred(NamedTuple):
    """With no key, any instance. It is `exact` unless a splat or a computed key led to the path."""

    resource: ConfigResource
    key: Key
    path: Path
    exact: bool = True

    def names(self, address: Address) -> bool:
        return address.config == self.resource and self.key in (None, address.key)


def relevant_attributes(
    config: Config, changing: Iterable[ConfigResource], outputs: Iterable[str]
) -> set[Referred]:
    """OpenTofu's: what these refer to, and what those attributes were in turn written from."""
    declared = config.root.outputs
    pending: _Pending = [
        (config.root, declared[name].value) for name in outputs if name in declared
    ]
    for name in set(changing) & config.resources.keys():
        pending += _trees(config, config.resources[name])
    found, followed = set(), set()
    for one in _follow(config, pending, None):
        found.add(one)
        if (one.resource, one.path[:1]) not in followed:
            followed.add((one.resource, one.path[:1]))
            pending += _trees(config, config.resources[one.resource], one.path[:1])
    return found


def attributes_used(config: Config, address: Address) -> Iterator[Referred]:
    """What this very instance refers to."""
    return _follow(config, _trees(config, config.resources[address.config]), address)


def _trees(config: Config, resource: Resource, within: Path = ()) -> _Pending:
    entries = (one for one in resource.body.entries() if within in ((), (name_of(one),)))
    trees = [one.expr if isinstance(one, Attribute) else one.body for one in entries]
    trees += [resource.repetition.expression] if resource.repetition else []
    return [(config.modules[resource.address.module], tree) for tree in trees]


def _follow(config: Config, pending: _Pending, own: Address | None) -> Iterator[Referred]:
    """The caller may add to `pending` as it goes."""
    seen = set()
    while pending:
        module, tree = pending.pop()
        if (module, id(tree)) in seen:
            continue
        seen.add((module, id(tree)))
        for expression in walk(tree):
            reference = isinstance(expression, Traversal) and reference_at(expression)
            use = use_of(reference) if reference else None
            if use is None:
                continue
            assert isinstance(expression, Traversal)
            kind, name = use.name[0], use.name[-1]
            if resource := module.resources.get(use.name):
                steps = expression.steps[
                    1 if kind == "managed" and reference and reference.root != "resource" else 2 :
                ]
                same = own is not None and own.module.path == module.path
                yield _referred(resource, steps, own.key if own and same else None)
            elif kind == "local" and name in module.locals:
                pending.append((module, module.locals[name]))
            elif kind == "var" and module.call and name in module.call.arguments:
                pending.append((config.modules[module.path.parent], module.call.arguments[name]))
            elif kind == "module" and (child := module.children.get(name)):
                named = [child.outputs[one] for one in use.rest[:1] if one in child.outputs]
                pending += [(child, one.value) for one in named or child.outputs.values()]


def _referred(resource: Resource, steps: tuple[Step, ...], own_key: Key) -> Referred:
    key, exact = None, True
    if steps and resource.repetition and resource.repetition.kind != "enabled":
        first = steps[0]
        key, steps = _constant(first), first.each if isinstance(first, Splat) else steps[1:]
        exact = key is not None
        if isinstance(first, Expr) and str(as_traversal(first)) in ("count.index", "each.key"):
            key = own_key
    path = []
    for step in map(_constant, steps):
        if step is None:
            break
        path.append(step)
    return Referred(resource.address, key, tuple(path), exact)


def _constant(step: Step) -> Key:
    value = step.value.raw if isinstance(step, Literal) else step
    return value if isinstance(value, str | int) else None
