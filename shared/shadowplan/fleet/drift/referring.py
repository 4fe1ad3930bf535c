"""What refers to what: all that the drift code asks of a stack's files."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from shadowplan.addresses import Address, Key
from shadowplan.errors import InputError
from shadowplan.fleet.scope import Scope
from shadowplan.lifecycle.jobs import Lifecycle, Marked
from shadowplan.stack.evaluate import Evaluator
from shadowplan.stack.expressions import Use
from shadowplan.stack.model import Resource, Stack
from shadowplan.stack.syntax import Index, Reference, Splat
from shadowplan.values.types import Path, Step
from shadowplan.values.value import Typed


class Attribute(NamedTuple):
    address: str  # An instance's, or a resource's where the reference has no constant key.
    path: Path


class Dependent(NamedTuple):
    """An instance under two sets of values. A config is None where there is no such instance, or
    where it cannot be evaluated."""

    address: Address
    lifecycle: Lifecycle
    before: Marked | None
    after: Marked | None


def relevant_attributes(
    stack: Stack, changing: Iterable[Address], outputs: Iterable[str]
) -> set[Attribute]:
    """OpenTofu's: what these refer to, and what those attributes were in turn written from."""
    resources = {str(one.config) for one in changing} & stack.resources.keys()
    pending = [use for name in resources for use in _uses(stack.resources[name])]
    pending += [
        use for name in outputs if name in stack.outputs for use in stack.outputs[name].value.uses
    ]
    found, followed = set(), set()
    for reference in _resource_references(stack, pending):
        target = stack.resources[reference.name]
        address, path = _target(target, reference, None)
        found.add(Attribute(address, path))
        if (reference.name, path[:1]) not in followed:
            followed.add((reference.name, path[:1]))
            pending += _uses(target, path[:1])
    return found


def attributes_used(stack: Stack, address: Address) -> Iterator[Attribute]:
    """What this very instance refers to."""
    for reference in _resource_references(stack, _uses(stack.resources[str(address.config)])):
        yield _target(stack.resources[reference.name], reference, address.key, into_splats=True)


def dependents(scope: Scope, moved: Mapping[Address, tuple[Typed, Typed]]) -> Iterator[Dependent]:
    """The instances of all that refers to `moved`, which gives values before and after."""
    stack = scope.stack
    if stack is None:
        return
    sides: dict[str, tuple[dict[Key, Typed], dict[Key, Typed]]] = {}
    for address, pair in moved.items():
        olds, news = sides.setdefault(str(address.config), ({}, {}))
        olds[address.key], news[address.key] = pair

    def evaluator(side: int) -> Evaluator:
        def values(resource: str) -> Mapping[Key, Typed] | None:
            stored = scope.stored_values(resource)
            return {**(stored or {}), **sides[resource][side]} if resource in sides else stored

        return Evaluator(stack, values)

    before, after = evaluator(0), evaluator(1)
    for resource in stack.resources.values():
        if not resource.dependencies.isdisjoint(sides):
            old, new = _configs(scope, before, resource), _configs(scope, after, resource)
            for key in old | new:
                address = resource.address.with_key(key)
                yield Dependent(address, resource.lifecycle, old.get(key), new.get(key))


def _configs(scope: Scope, evaluator: Evaluator, resource: Resource) -> dict[Key, Marked]:
    try:
        block = scope.schema(resource.provider, resource.address).block
        return {key: evaluator.config(resource, key, block) for key in evaluator.keys(resource)}
    except InputError:
        return {}


def _uses(resource: Resource, within: Path = ()) -> list[Use]:
    depth = len(resource.body.where.path)
    own = [use for use in resource.body.uses if use.where.path[depth:][: len(within)] == within]
    return own + (resource.repeat.uses if resource.repeat else [])


def _resource_references(stack: Stack, pending: list[Use]) -> Iterator[Reference]:
    """Through locals. The caller may add to `pending` as it goes."""
    followed = set()
    while pending:
        reference = pending.pop().reference
        if reference.root == "resource":
            yield reference
        elif reference.root == "local" and reference.name not in followed:
            followed.add(reference.name)
            pending += stack.locals[reference.name].uses


def _target(
    resource: Resource, reference: Reference, own_key: Key, *, into_splats: bool = False
) -> Attribute:
    address, steps = resource.address, reference.steps
    if resource.repeat and steps:
        first = steps[0]
        key = _constant(first)
        if key is None and isinstance(first, Index) and _is_own_key(first):
            key = own_key
        if key is None and not into_splats:
            return Attribute(str(address), ())
        address, steps = (
            address.with_key(key),
            first.each if isinstance(first, Splat) else steps[1:],
        )
    path: list[Step] = []
    for step in map(_constant, steps):
        if step is None:
            break
        path.append(step)
    return Attribute(str(address), tuple(path))


def _constant(step: str | Index | Splat) -> Step | None:
    key = step.key if isinstance(step, Index) else step
    return key if isinstance(key, str | int) else None


def _is_own_key(step: Index) -> bool:
    key = step.key
    return isinstance(key, Reference) and (key.root, key.name) in (
        ("count", "index"),
        ("each", "key"),
    )
