"""Checking a configuration against its providers' schemas, as `tofu validate` does.

Every variable and every resource is unknown, so the answer holds for all stacks of one bundle, and
for blocks that have no instance.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, Protocol

from shadowplan.addresses import ModulePath, ProviderRef
from shadowplan.addresses.sources import short_source
from shadowplan.config.early import EarlyScope
from shadowplan.config.model import (
    Condition,
    Config,
    Module,
    ProvisionerBlock,
    ResourceBlock,
    Trigger,
    Use,
)
from shadowplan.config.outputs import fit_output
from shadowplan.config.schema_paths import reference_objection
from shadowplan.config.variables import fit
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.decode import decode, span_at
from shadowplan.language.failures import EvalError
from shadowplan.language.limits import Budget
from shadowplan.language.problems import NOWHERE, Problem, Problems, Span
from shadowplan.language.references import references
from shadowplan.language.syntax import Body, BodySchema
from shadowplan.language.syntax.body import NativeBody
from shadowplan.lifecycle.functions import Signature
from shadowplan.lifecycle.jobs import Diagnostic, Marked
from shadowplan.lifecycle.steps.ignore_changes import pattern_problem
from shadowplan.lifecycle.validation import Kind
from shadowplan.values.bridge import sensitive_paths, to_wire
from shadowplan.values.language_value import Val, unknown
from shadowplan.values.paths import format_path, parse_pattern
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch

# From a provider's source, a kind, a type's name, its schema and a config.
Validate = Callable[[str, Kind, str, Schema, Marked], Iterable[Diagnostic]]

_KINDS = {"managed": "resource type", "data": "data source", "ephemeral": "ephemeral resource"}
_BLOCKS = {"managed": "resource", "data": "data", "ephemeral": "ephemeral"}
_LOCAL_EXEC = BodySchema(
    ("command", "working_dir", "interpreter", "environment", "quiet"), required=("command",)
)


class Schemas(Protocol):
    """The schemas of one provider build."""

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
    config: Config,
    schemas: Callable[[str], Schemas],
    validate: Validate,
    *,
    every: bool = False,
    recorded: bool = False,
) -> Problems:
    """Return the mistakes that the providers' schemas, and the providers themselves, reveal.

    A provider is asked only about blocks that may have no instance or be read late, since it hears
    of the others when they are planned. With `every`, it is asked about all. A `recorded` stack is
    run by another tool, so it may use what we cannot run.
    """
    checker = _Checker(config, schemas, validate, every)
    seen = set()
    for module in config.modules.values():
        sources = tuple(resource.provider.source for resource in module.resources.values())
        same_answer = (id(module.uses), sources, config.may_be_absent(module.path))
        if same_answer not in seen:
            seen.add(same_answer)
            checker.check_module(module)
            if not recorded:
                _refuse_actions(module, checker.problems)
    return checker.problems


def _refuse_actions(module: Module, problems: Problems) -> None:
    advice = "Remove it, or keep running this stack with terraform under `shadowplan record`."
    for address, span in module.actions.items():
        problems.add(span, f'"action" blocks are not supported. {advice}', address)
    for resource in module.resources.values():
        if resource.action_trigger:
            message = f'"action_trigger" blocks are not supported. {advice}'
            problems.add(resource.action_trigger, message, str(resource.address))


def problem_of(diagnostic: Diagnostic, body: Body, block: BlockSchema, address: str) -> Problem:
    """Turn a provider's diagnostic into a problem at the argument that it is about."""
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


def trigger_problems(
    config: Config, schemas: Callable[[str], Schemas], trigger: Trigger
) -> list[Problem]:
    """Return what is wrong with one entry of replace_triggered_by."""
    target = config.resources.get(trigger.resource)
    if target is None:
        module = config.modules[trigger.resource.module]
        return [Problem(module.invalid_references[trigger.span], trigger.span)]
    path = tuple(step if isinstance(step, str) else 0 for step in trigger.path[:1])
    return _path_problems(target, schemas, path, trigger.span)


def _path_problems(
    resource: ResourceBlock, schemas: Callable[[str], Schemas], path: Path, span: Span
) -> list[Problem]:
    address = resource.address
    schema = schema_in(schemas(short_source(resource.provider.source)), address.mode, address.type)
    objection = reference_objection(path, schema.block.type) if schema else None
    if objection is None:
        return []
    message = f"{address._replace(module=ModulePath())}: {objection.message}"
    name = objection.unknown_name
    return [Problem(message, span, code="unknown-name" if name else "", name=name)]


class _BodyKind(NamedTuple):
    """Which of a provider's schemas a body is written for."""

    source: str
    kind: Kind
    type: str


class _Checker:
    def __init__(
        self, config: Config, schemas: Callable[[str], Schemas], validate: Validate, every: bool
    ) -> None:
        self.problems = Problems()
        self._config = config
        self._schemas = schemas
        self._validate = validate
        self._every = every
        self._answers: dict[tuple[_BodyKind, bytes], tuple[Diagnostic, ...]] = {}
        self._used = config.used_providers()
        self._with_resources = {block.provider.block for block in config.resources.values()}

    def check_module(self, module: Module) -> None:
        def variable(name: str) -> Val:
            constraint = module.variables[name].constraint
            return fit(module.variables[name], unknown(constraint.type if constraint else DYNAMIC))

        problems = self.problems
        scope = EarlyScope(
            module.folder,
            variable,
            module.locals,
            problems,
            invalid_references=module.invalid_references,
        )
        self._check_values(module, scope)
        for child in module.children.values():
            with problems.about(str(child.path)):
                self._check_call(child, scope)
        for resource in module.resources.values():
            with problems.about(str(resource.address)):
                self._check_resource(resource, scope)
        for ref in sorted(self._used):
            if ref.module == str(module.path):
                self._check_provider(ref, scope)
        for owner, uses in module.uses.items():
            user = module.resources.get(owner)
            with problems.about(str(user.address) if user else ""):
                for use in uses:
                    self._check_use(module, use)

    def _check_values(self, module: Module, scope: EarlyScope) -> None:
        prefix = f"{module.path}." if module.path else ""
        for name in module.locals:
            scope.local(name)
        for name, variable in module.variables.items():
            _evaluate(variable.validations, scope, f"{prefix}var.{name}")
        for name, output in module.outputs.items():
            subject = f"{prefix}output.{name}"
            value = scope.value(output.value, subject)
            try:
                fit_output(output, value)
            except EvalError as error:
                self.problems.extend(error.problems(subject))
            _evaluate(output.preconditions, scope, subject)
        if not self._config.may_be_absent(module.path):
            for name, block in module.checks.items():
                _evaluate(block.asserts, scope, f"{prefix}check.{name}")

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
        address = resource.address
        source = short_source(resource.provider.source)
        schema = schema_in(self._schemas(source), address.mode, address.type)
        if schema is None:
            self._report_unknown_type(resource, source)
            return
        if resource.repetition:
            scope.value(resource.repetition.expression)
        may_be_absent = bool(resource.repetition) or self._config.may_be_absent(address.module)
        kind = _BodyKind(source, address.mode, address.type)
        value = self._decode(resource.body, schema, scope, kind, str(address))
        may_be_deferred = address.mode == "data" and bool(resource.dependencies)
        asks = self._every or may_be_absent or may_be_deferred
        # A backend that we cannot read is no mistake until an instance is to read it.
        if value and asks and address.type != "terraform_remote_state":
            self._ask_provider(resource.body, schema, value, kind, str(address))
        _evaluate((*resource.preconditions, *resource.postconditions), scope, str(address))
        for provisioner in resource.provisioners:
            for argument in provisioner.body.just_attributes(self.problems).values():
                scope.value(argument.expr)
            if self._every:
                self._check_provisioner(provisioner, resource)
        self._check_ignored(resource, schema)
        if not may_be_absent:
            for trigger in resource.triggers:
                self.problems.extend(trigger_problems(self._config, self._schemas, trigger))

    def _check_provisioner(self, provisioner: ProvisionerBlock, resource: ResourceBlock) -> None:
        """Report what stops a tool's plan, though a worker meets it only when it provisions."""
        if provisioner.name == "local-exec":
            provisioner.body.content(_LOCAL_EXEC, self.problems)
        for used in references(provisioner.body):
            if used.root == "self":
                self.problems.extend(
                    _path_problems(resource, self._schemas, used.path[:1], used.span)
                )

    def _report_unknown_type(self, resource: ResourceBlock, source: str) -> None:
        address = resource.address
        schemas = self._schemas(source)
        hint = self.problems.suggest(address.type, types_in(schemas, address.mode))
        for mode, block_type in _BLOCKS.items():
            if schema_in(schemas, mode, address.type):
                hint = f' It belongs under "{block_type}".'
                break
        message = f'{source} has no {_KINDS[address.mode]} "{address.type}".{hint}'
        self.problems.add(resource.span, message)

    def _check_ignored(self, resource: ResourceBlock, schema: Schema) -> None:
        patterns = resource.lifecycle.ignore_changes
        for written, span in zip(patterns, resource.ignored_at, strict=True):
            if objection := pattern_problem(parse_pattern(written), schema.block.type):
                hint = " To ignore everything, write all with no list." if written == "all" else ""
                self.problems.add(span, objection[0].upper() + objection[1:] + hint)

    def _check_provider(self, ref: ProviderRef, scope: EarlyScope) -> None:
        block = self._config.providers.get(ref)
        body = block.body if block else NativeBody((), NOWHERE)
        if not body.entries() and ref not in self._with_resources:
            return  # Its functions may need no configuration.
        schema = self._schemas(ref.source).provider
        address = f"provider {ref}"
        kind = _BodyKind(ref.source, "provider", "")
        with self.problems.about(address):
            value = self._decode(body, schema, scope, kind, address)
            if value and self._every:
                self._ask_provider(body, schema, value, kind, address)

    def _decode(
        self, body: Body, schema: Schema, scope: EarlyScope, kind: _BodyKind, address: str
    ) -> Val | None:
        """Return a body's value, or None after adding its mistakes."""
        found = Problems()
        scope.budget = Budget()
        value = decode(body, schema.block, scope, found, address, validating=True)
        # A line of a provider block, or one that sets something sensitive, may hold a secret.
        quoted = kind.kind != "provider" and not schema.block.has_sensitive
        self.problems.extend(replace(problem, quoted=quoted) for problem in found.errors)
        return None if found else value

    def _ask_provider(
        self, body: Body, schema: Schema, value: Val, kind: _BodyKind, address: str
    ) -> None:
        block = schema.block
        encoded = block.codec.encode(to_wire(value, block.type))
        if (kind, encoded) not in self._answers:
            config = Marked(value=encoded, sensitive=tuple(sensitive_paths(value)))
            self._answers[kind, encoded] = tuple(self._validate(*kind, schema, config))
        for diagnostic in self._answers[kind, encoded]:
            self.problems.append(problem_of(diagnostic, body, block, address))

    def _check_use(self, module: Module, use: Use) -> None:
        """Check the attributes that a reference to one instance of a resource names."""
        resource = module.resources.get(use.name)
        if resource is None or use.in_dynamic:
            return
        has_keys = bool(resource.repetition and resource.repetition.has_keys)
        if has_keys == (use.key is not None):
            self.problems.extend(_path_problems(resource, self._schemas, use.rest, use.span))


def _evaluate(conditions: Iterable[Condition], scope: EarlyScope, subject: str) -> None:
    for condition in conditions:
        scope.value(condition.condition, subject)
        scope.value(condition.message, subject)
