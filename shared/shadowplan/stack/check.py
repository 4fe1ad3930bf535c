"""Checking a stack against its providers' schemas, before any job runs.

Every resource stands for an unknown value of its type. A block that may have no instances is
checked with unknown variables too, as Terraform's validation does: `count = 0` is how people
switch off a block whose variables are empty.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Protocol

from shadowplan.addresses import Key
from shadowplan.stack.evaluate import Evaluator
from shadowplan.stack.expressions import evaluate
from shadowplan.stack.loose import ANYTHING, Loose
from shadowplan.stack.model import Resource, Stack
from shadowplan.stack.problems import Fault, Problems, near
from shadowplan.stack.scope import Scope
from shadowplan.values.paths import Pattern, Wildcard, parse_pattern
from shadowplan.values.schema import Block, Schema
from shadowplan.values.sources import short_source
from shadowplan.values.types import Type, list_of, map_of
from shadowplan.values.value import UNKNOWN, Typed, Unknown


class Schemas(Protocol):
    @property
    def provider(self) -> Schema: ...

    @property
    def resource_names(self) -> Iterable[str]: ...

    @property
    def data_source_names(self) -> Iterable[str]: ...

    def resource(self, name: str, /) -> Schema | None: ...

    def data_source(self, name: str, /) -> Schema | None: ...


def check_stack(stack: Stack, schemas: Callable[[str], Schemas]) -> None:
    problems = Problems()
    schemas = cache(schemas)
    blocks = {
        address: schema.block
        for address, resource in stack.resources.items()
        if (schema := _schema(resource, schemas(short_source(resource.provider.source)), problems))
    }

    def unknown(address: str) -> Loose:
        return _unknown(stack.resources[address], blocks.get(address))

    exact, vague = (
        Evaluator(stack, lambda _: None, scope=Scope(stack, variables, unknown))
        for variables in (stack.variables, dict.fromkeys(stack.variables, ANYTHING))
    )
    used = {resource.provider for resource in stack.resources.values()}
    for ref in sorted(used | {block.ref for block in stack.providers.values()}):
        # Terraform does not configure a provider that nothing uses, so its block may be empty.
        if ref in used or stack.providers[ref.identity].body.expression:
            exact.decode_provider(ref, schemas(short_source(ref.source)).provider.block, problems)
    for name, local in stack.locals.items():
        try:
            exact.scope.local(name)
        except Fault as fault:
            problems.fault(local.where, fault)
    for address, block in blocks.items():
        _check_resource(stack.resources[address], block, exact, vague, problems)
    exact.decode_outputs(stack.outputs, problems)
    problems.raise_any()


def _schema(resource: Resource, schemas: Schemas, problems: Problems) -> Schema | None:
    name, managed = resource.address.type, resource.address.mode == "managed"
    schema = schemas.resource(name) if managed else schemas.data_source(name)
    if schema is None:
        names = schemas.resource_names if managed else schemas.data_source_names
        if schemas.data_source(name) if managed else schemas.resource(name):
            hint = f' It belongs under "{"data" if managed else "resource"}".'
        else:
            hint = problems.suggest(name, names)
        kind = "resource type" if managed else "data source"
        source = short_source(resource.provider.source)
        problems.add(resource.body.where, f'{source} has no {kind} "{name}".{hint}')
    return schema


def _unknown(resource: Resource, block: Block | None) -> Typed:
    if block is None:
        return ANYTHING
    if resource.repetition == "single":
        return _unknown_instance(block)
    return Typed((list_of if resource.repetition == "count" else map_of)(block.type), UNKNOWN)


def _unknown_instance(block: Block) -> Typed:
    marks = frozenset((name,) for name, one in block.attributes.items() if one.sensitive)
    return Typed(block.type, UNKNOWN, marks)


def _check_resource(
    resource: Resource, block: Block, exact: Evaluator, vague: Evaluator, problems: Problems
) -> None:
    expansion = exact.expand(resource, problems)
    evaluator = exact if expansion else vague
    keys: Iterable[Key | Unknown] = expansion or [UNKNOWN]
    if expansion and isinstance(expansion, range):
        keys = {0, expansion[-1]}
    before = len(problems)
    for key in keys:
        evaluator.decode(resource, key, block, problems)
        if resource.provisioners:
            own = _unknown_instance(block)
            evaluator.decode_provisioners(resource, key, "create", own, problems)
            evaluator.decode_provisioners(resource, key, "destroy", own, problems)
        if len(problems) > before:
            break
    for reference, where in resource.triggered_by:
        try:
            evaluate(reference, lambda to: exact.scope.resolve(to) if to is reference else ANYTHING)  # noqa: B023
        except Fault as fault:
            problems.fault(where, fault)
    for written, where in zip(resource.lifecycle.ignore_changes, resource.ignored_at, strict=True):
        if objection := _pattern_objection(parse_pattern(written), block.type):
            hint = " To ignore everything, write `ignore_changes: all`." if written == "all" else ""
            problems.add(where, objection + hint)


def _pattern_objection(pattern: Pattern, type_: Type) -> str:
    if not pattern or type_.kind == "dynamic":
        return ""
    step, rest = pattern[0], pattern[1:]
    if type_.kind == "map":
        return _pattern_objection(rest, type_.element)
    if isinstance(step, Wildcard):
        members = [*type_.items, *type_.attributes.values()]
        objections = [_pattern_objection(rest, member) for member in members]
        if objections:
            return objections[0] if all(objections) else ""
    elif type_.kind == "set":
        return "A set's elements have no index or name. Name the whole set."
    elif child := type_.child(step):
        return _pattern_objection(rest, child)
    elif type_.kind == "object":
        return f'There is no attribute "{step}".{near(str(step), type_.attributes)}'
    if type_.kind in ("list", "tuple"):
        return f'A list has no "{step}". Pick an element, as in [0] or [*].'
    return f"A {type_} has no parts to ignore. Name the whole attribute."
