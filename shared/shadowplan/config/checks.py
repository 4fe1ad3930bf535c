"""Checking a configuration against its providers' schemas, as `tofu validate` does.

Every variable and every resource is unknown, so the answer holds for all stacks of one bundle, and
for blocks that have no instance.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

from shadowplan.addresses import ModulePath, ProviderRef
from shadowplan.addresses.sources import short_source
from shadowplan.config.early import EarlyScope
from shadowplan.config.model import Condition, Config, Module, ResourceBlock, Use
from shadowplan.config.schema_paths import reference_objection
from shadowplan.config.variables import fit
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.decode import decode, span_at
from shadowplan.language.limits import Budget
from shadowplan.language.problems import NOWHERE, Problem, Problems
from shadowplan.language.syntax import Body
from shadowplan.language.syntax.body import NativeBody
from shadowplan.lifecycle.functions import Signature
from shadowplan.lifecycle.jobs import Diagnostic, Marked
from shadowplan.lifecycle.steps.ignore_changes import pattern_problem
from shadowplan.lifecycle.validation import Kind
from shadowplan.values.bridge import sensitive_paths, to_wire
from shadowplan.values.language_value import Val, unknown
from shadowplan.values.paths import format_path, parse_pattern
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, TypeMismatch

# From a provider's source, a kind, a type's name, its schema and a config.
Validate = Callable[[str, Kind, str, Schema, Marked], Iterable[Diagnostic]]

_KINDS = {"managed": "resource type", "data": "data source", "ephemeral": "ephemeral resource"}
_BLOCKS = {"managed": "resource", "data": "data", "ephemeral": "ephemeral"}


class Schemas(Protocol):
    @property
    def provider(self) -> Schema: ...

    @property
    def provider_meta(self) -> Schema | None: ...

    @property
    def resource_names(self) -> Iterable[str]: ...

    @property
    def data_source_names(self) -> Iterable[str]: ...

    @property
    def ephemeral_names(self) -> Iterable[str]: ...

    def resource(self, name: str, /) -> Schema | None: ...

    def data_source(self, name: str, /) -> Schema | None: ...

    def ephemeral(self, name: str, /) -> Schema | None: ...

    def function(self, name: str, /) -> Signature | None: ...


def schema_in(schemas: Schemas, mode: str, type_: str) -> Schema | None:
    if mode == "managed":
        return schemas.resource(type_)
    return schemas.data_source(type_) if mode == "data" else schemas.ephemeral(type_)


def types_in(schemas: Schemas, mode: str) -> Iterable[str]:
    if mode == "managed":
        return schemas.resource_names
    return schemas.data_source_names if mode == "data" else schemas.ephemeral_names


def check(
    config: Config, schemas: Callable[[str], Schemas], validate: Validate, *, every: bool = False
) -> Problems:
    """A provider is asked only about blocks that may have no instance, unless about `every` one:
    it hears of the others when they are planned."""
    checker, seen = _Checker(config, schemas, validate, every), set()
    for module in config.modules.values():
        sources = tuple(one.provider.source for one in module.resources.values())
        same = (id(module.uses), sources, checker.may_be_absent(module.path))
        if same not in seen:
            seen.add(same)
            checker.check_module(module)
    return checker.problems


def problem_of(diagnostic: Diagnostic, body: Body, block: BlockSchema, address: str) -> Problem:
    """A provider's words, at the argument that they are about."""
    place = f", at {format_path(diagnostic.path, block.type)}" if diagnostic.path else ""
    return Problem(
        " ".join([f"{diagnostic.summary.rstrip('.')}.", *diagnostic.detail.split()]),
        span_at(body, block, diagnostic.path),
        address + place,
        diagnostic.severity == "warning",
        address,
        diagnostic.summary,
        quoted=False,
    )


class _Checker:
    def __init__(
        self, config: Config, schemas: Callable[[str], Schemas], validate: Validate, every: bool
    ) -> None:
        self.problems = Problems()
        self._config = config
        self._schemas = schemas
        self._validate = validate
        self._every = every
        self._answers: dict[tuple[str, Kind, str, bytes], tuple[Diagnostic, ...]] = {}
        self._used = {one.provider.block for one in config.resources.values()}

    def may_be_absent(self, path: ModulePath) -> bool:
        calls = (self._config.modules[ModulePath(path[: at + 1])].call for at in range(len(path)))
        return any(call and call.repetition for call in calls)

    def check_module(self, module: Module) -> None:
        def variable(name: str) -> Val:
            constraint = module.variables[name].constraint
            return fit(module.variables[name], unknown(constraint.type if constraint else DYNAMIC))

        problems, prefix = self.problems, f"{module.path}." if module.path else ""
        scope = EarlyScope(module.folder, variable, module.locals, problems)
        for name in module.locals:
            scope.local(name)
        for name, one in module.variables.items():
            _evaluate(one.validations, scope, f"{prefix}var.{name}")
        for name, output in module.outputs.items():
            scope.value(output.value, f"{prefix}output.{name}")
            _evaluate(output.preconditions, scope, f"{prefix}output.{name}")
        for name, block in module.checks.items():
            _evaluate(block.asserts, scope, f"{prefix}check.{name}")
        for child in module.children.values():
            with problems.about(str(child.path)):
                self._check_call(child, scope)
        for resource in module.resources.values():
            with problems.about(str(resource.address)):
                self._check_resource(resource, scope)
        for ref in {*self._config.providers, *self._used}:
            if ref.module == str(module.path):
                self._check_provider(ref, scope)
        for owner, uses in module.uses.items():
            named = owner in module.resources
            with problems.about(prefix + ".".join(owner).removeprefix("managed.") if named else ""):
                for use in uses:
                    self._check_use(module, use)

    def _check_call(self, child: Module, scope: EarlyScope) -> None:
        assert child.call
        if child.call.repetition:
            scope.value(child.call.repetition.expression)
        for name, argument in child.call.arguments.items():
            try:
                fit(child.variables[name], scope.value(argument))
            except TypeMismatch as mismatch:
                message = f'Invalid value for "{name}": {mismatch_text(mismatch)}.'
                self.problems.add(argument.span, message)

    def _check_resource(self, resource: ResourceBlock, scope: EarlyScope) -> None:
        address, source = resource.address, short_source(resource.provider.source)
        schemas = self._schemas(source)
        schema = schema_in(schemas, address.mode, address.type)
        if schema is None:
            other = next((m for m in _KINDS if schema_in(schemas, m, address.type)), "")
            near = self.problems.suggest(address.type, types_in(schemas, address.mode))
            hint = f' It belongs under "{_BLOCKS[other]}".' if other else near
            message = f'{source} has no {_KINDS[address.mode]} "{address.type}".{hint}'
            self.problems.add(resource.span, message)
            return
        if resource.repetition:
            scope.value(resource.repetition.expression)
        absent = bool(resource.repetition) or self.may_be_absent(address.module)
        self._check_body(
            resource.body, schema, scope, (source, address.mode, address.type), str(address), absent
        )
        _evaluate((*resource.preconditions, *resource.postconditions), scope, str(address))
        for provisioner in resource.provisioners:
            for argument in provisioner.body.just_attributes(self.problems).values():
                scope.value(argument.expr)
        for written, span in zip(
            resource.lifecycle.ignore_changes, resource.ignored_at, strict=True
        ):
            if objection := pattern_problem(parse_pattern(written), schema.block.type):
                hint = " To ignore everything, write all with no list." if written == "all" else ""
                self.problems.add(span, objection[0].upper() + objection[1:] + hint)
        for trigger in resource.triggers:
            path = tuple(step if isinstance(step, str) else 0 for step in trigger.path[:1])
            target = self._config.resources[trigger.resource]
            self._check_path(target, Use(trigger.resource[:3], None, path, trigger.span))

    def _check_provider(self, ref: ProviderRef, scope: EarlyScope) -> None:
        block = self._config.providers.get(ref)
        body = block.body if block else NativeBody((), NOWHERE)
        # One that nothing uses is not configured, so its block may be empty.
        if ref in self._used or body.entries():
            schema, address = self._schemas(ref.source).provider, f"provider {ref}"
            with self.problems.about(address):
                self._check_body(body, schema, scope, (ref.source, "provider", ""), address, False)

    def _check_body(
        self,
        body: Body,
        schema: Schema,
        scope: EarlyScope,
        what: tuple[str, Kind, str],
        address: str,
        may_be_absent: bool,
    ) -> None:
        found, block = Problems(), schema.block
        scope.budget = Budget()
        value = decode(body, block, scope, found, address, validating=True)
        # A line of a provider block, or one that sets something sensitive, may hold a secret.
        quoted = what[1] != "provider" and not block.has_sensitive
        self.problems.extend(replace(one, quoted=quoted) for one in found.errors)
        if found or not (may_be_absent or self._every):
            return
        question = (*what, block.codec.encode(to_wire(value, block.type)))
        if question not in self._answers:
            config = Marked(value=question[-1], sensitive=tuple(sensitive_paths(value)))
            self._answers[question] = tuple(self._validate(*what, schema, config))
        self.problems.extend(problem_of(d, body, block, address) for d in self._answers[question])

    def _check_use(self, module: Module, use: Use) -> None:
        if resource := module.resources.get(use.name):
            keyed = resource.repetition and resource.repetition.kind != "enabled"
            if bool(keyed) == (use.key is not None):
                self._check_path(resource, use)

    def _check_path(self, resource: ResourceBlock, use: Use) -> None:
        address = resource.address
        schema = schema_in(self._schemas(short_source(resource.provider.source)), *address[:2])
        if schema and (objection := reference_objection(use.rest, schema.block.type)):
            message = f"{address._replace(module=ModulePath())}: {objection.message}"
            name = objection.unknown_name
            self.problems.add(use.span, message, code="unknown-name" if name else "", name=name)


def _evaluate(conditions: Iterable[Condition], scope: EarlyScope, subject: str) -> None:
    for one in conditions:
        scope.value(one.condition, subject)
        scope.value(one.message, subject)
