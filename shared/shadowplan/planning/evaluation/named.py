"""The named values of a configuration: variables, locals, outputs, calls and resources.

Each is worked out when first asked for, and remembered. So ask about a block only when all that it
depends on has settled, which is what the gates see to. A literal key, as in `a.b[0]` or
`module.m["x"].out`, reads that one instance or output and no other.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from shadowplan.addresses import (
    ROOT_INSTANCE,
    Address,
    Key,
    ModuleInstance,
    ModulePath,
    ProviderRef,
    key_order,
)
from shadowplan.config.checks import schema_in
from shadowplan.config.model import Module, Repetition, ResourceBlock
from shadowplan.config.outputs import fit_output
from shadowplan.config.variables import fit
from shadowplan.language import limits
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.evaluate import EvalError, EvalFailure, LimitError, evaluate
from shadowplan.language.problems import ConfigError, Problems, Span
from shadowplan.language.syntax import Expr
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.sensitivity import checksums
from shadowplan.planning.basis import Basis
from shadowplan.planning.evaluation.conditions import verify
from shadowplan.planning.evaluation.memo import Memo
from shadowplan.planning.evaluation.repetition import (
    MAX_INSTANCES,
    SINGLE,
    TOO_MANY,
    Expansion,
    expansion_of,
    fits,
    gathered,
)
from shadowplan.planning.evaluation.scopes import Each, InstanceScope
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    EPHEMERAL,
    Val,
    object_val,
    secrets,
    sensitive,
)
from shadowplan.values.types import TypeMismatch

# The work that all of a stack's named values may take together, and more for each module instance.
_WORK = 5 * limits.WORK
_WORK_PER_MODULE = 200_000


class Decoded(NamedTuple):
    """A resource's body. `secrets` are the texts that its sensitive parts were made from."""

    config: Marked
    secrets: frozenset[str]


class Objects(Protocol):
    """The source of what resources and providers stand for at one stage."""

    @property
    def stage(self) -> Stage: ...

    def values(
        self, evaluation: "Evaluation", resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]: ...

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]: ...

    def provider_setup(self, evaluation: "Evaluation", ref: ProviderRef) -> Setup: ...


class Evaluation:
    """All the values of one configuration at one stage of a run."""

    def __init__(self, basis: Basis, objects: Objects) -> None:
        self.basis = basis
        self.stage = objects.stage
        self.memo = Memo()
        self.shared_bodies: dict[tuple[ResourceBlock, ModuleInstance], Decoded] = {}
        # For each variable, output and ephemeral resource whose conditions have been evaluated,
        # by its address: whether all of them were known.
        self.verified: dict[str, bool] = {}
        self._objects = objects
        self._modules = basis.config.modules
        self._values: dict[Address, Val | None] = {}
        self._instances = 0
        self._work = _WORK

    def module(self, instance: ModuleInstance) -> Module:
        return self._modules[instance.path]

    def scope(
        self, module: ModuleInstance, owner: object, each: Each | None = None
    ) -> InstanceScope:
        """Make a scope. `owner` tells its calls of `uuid()` from all others in the run."""
        return InstanceScope(self, module, owner, each)

    @contextmanager
    def reporting(self, subject: object = "") -> Iterator[None]:
        """Turn a failure inside into a ConfigError, which no `try` further out can catch."""
        try:
            yield
        except EvalFailure as failure:
            raise self.error(failure, subject) from None

    def error(self, failure: EvalFailure, subject: object = "") -> ConfigError:
        problems = Problems()
        problems.extend(failure.problems(str(subject)))
        return problems.error(self.basis.secrets())

    def module_instances(self, path: ModulePath) -> list[ModuleInstance]:
        """Return a module's instances.

        If some are not known yet, a plan raises, and an earlier stage leaves them out.
        """
        if not path:
            return [ROOT_INSTANCE]

        def make() -> list[ModuleInstance]:
            call = self._modules[path].call
            assert call
            instances = []
            for parent in self.module_instances(path.parent):
                keys = self._known(self.call_expansion(parent, call.name), call.repetition, path)
                instances += [parent.child(call.name, key) for key in keys]
            return instances

        return self.memo.get(("modules", path), make)

    def addresses(self, resource: ResourceBlock) -> list[Address]:
        """Return the instances that a resource should have, in all instances of its module."""
        block = resource.address
        addresses = []
        for module in self.module_instances(block.module):
            keys = self._known(self.expansion(resource, module), resource.repetition, block)
            addresses += [block.instance(module, key) for key in keys]
        return addresses

    def declares(self, resource: ResourceBlock, address: Address) -> bool:
        """Return whether the configuration asks for this instance of the resource."""
        return self.declares_module(address.module) and _has(
            self.expansion(resource, address.module), address.key
        )

    def declares_module(self, instance: ModuleInstance) -> bool:
        parent = ROOT_INSTANCE
        for name, key in instance:
            declared = name in self.module(parent).children
            if not declared or not _has(self.call_expansion(parent, name), key):
                return False
            parent = parent.child(name, key)
        return True

    def expansion(self, resource: ResourceBlock, module: ModuleInstance) -> Expansion | None:
        """Return a resource's keys in one module instance, or None if they are not known yet."""
        if resource.repetition is None:
            return SINGLE
        return self._expansion(resource.repetition, module, resource.address.instance(module))

    def call_expansion(self, parent: ModuleInstance, name: str) -> Expansion | None:
        """Return a module call's keys, or None if they are not known yet."""
        call = self.module(parent).children[name].call
        assert call
        if call.repetition is None:
            return SINGLE
        return self._expansion(call.repetition, parent, parent.child(name))

    def call_scope(self, module: ModuleInstance, owner: object) -> InstanceScope:
        """Return the scope of the `module` block that calls this instance."""
        name, key = module[-1]
        each = Each(key, lambda: self.call_expansion(module.parent, name))
        return self.scope(module.parent, owner, each)

    def instance_scope(
        self, resource: ResourceBlock, address: Address, role: str = ""
    ) -> InstanceScope:
        each = Each(address.key, lambda: self.expansion(resource, address.module))
        return self.scope(address.module, f"{address}{role}", each)

    def provider_setup(self, ref: ProviderRef) -> Setup:
        return self._objects.provider_setup(self, ref)

    def variable(self, module: ModuleInstance, name: str) -> Val:
        """Return a variable's value, once it has passed its validations."""

        def make() -> Val:
            value, owner = self.given(module, name), qualified(module, f"var.{name}")
            validations = self.module(module).variables[name].validations
            if validations and self.stage != "prior":
                scope = self.scope(module, owner).validating()
                self.verified[owner] = verify(validations, scope, "validation", owner)
            return value

        return self.memo.get(("var", module, name), make)

    def given(self, module: ModuleInstance, name: str) -> Val:
        """Return a variable's value before its validation."""
        if not module:
            return self.basis.variables[name]

        def make() -> Val:
            here, owner = self.module(module), qualified(module, f"var.{name}")
            assert here.call
            expression, variable = here.call.arguments.get(name), here.variables[name]
            if expression is None:
                return fit(variable, None)
            value = self._evaluate(expression, self.call_scope(module, owner))
            try:
                return fit(variable, value)
            except TypeMismatch as mismatch:
                message = f"Invalid value: {mismatch_text(mismatch)}."
                raise self._refusal(expression.span, message, owner) from None

        return self.memo.get(("given", module, name), make)

    def local(self, module: ModuleInstance, name: str) -> Val:
        def make() -> Val:
            scope = self.scope(module, qualified(module, f"local.{name}"))
            return self._evaluate(self.module(module).locals[name], scope)

        return self.memo.get(("local", module, name), make)

    def output(self, module: ModuleInstance, name: str) -> Val:
        def make() -> Val:
            output, owner = self.module(module).outputs[name], qualified(module, f"output.{name}")
            if output.preconditions and self.stage != "prior":
                scope = self.scope(module, owner)
                self.verified[owner] = verify(output.preconditions, scope, "precondition", owner)
            value = self._evaluate(output.value, self.scope(module, owner))
            with self.reporting(owner):
                value = fit_output(output, value)
            if value.has_ephemeral and not output.ephemeral:
                advice = "Add `ephemeral = true` to it" if module else "Use ephemeralasnull()"
                raise self._refusal(output.span, f"It holds an ephemeral value. {advice}.", owner)
            if value.has_sensitive and not output.sensitive and not module:
                setting = "sensitive = true" if output.span.source.native else "sensitive: true"
                message = f"This holds a sensitive value. Add `{setting}` to the output."
                raise self._refusal(output.value.span, message, owner)
            value = sensitive(value) if output.sensitive and module else value
            return value.marked(frozenset([EPHEMERAL])) if output.ephemeral else value

        return self.memo.get(("output", module, name), make)

    def outputs(self, module: ModuleInstance) -> Val:
        """Return all the outputs of one module instance, as an object."""

        def make() -> Val:
            names = self.module(module).outputs
            return object_val({name: self.output(module, name) for name in names})

        return self.memo.get(("outputs", module), make)

    def call(self, parent: ModuleInstance, name: str) -> Val:
        """Return what `module.NAME` stands for, with all its instances."""

        def make() -> Val:
            call, keys = self.module(parent).children[name].call, self.call_expansion(parent, name)
            assert call
            if keys is None:
                return DYNAMIC_VAL
            return gathered(
                call.repetition, {key: self.outputs(parent.child(name, key)) for key in keys}
            )

        return self.memo.get(("call", parent, name), make)

    def resource(self, resource: ResourceBlock, module: ModuleInstance) -> Val:
        """Return what a reference to a whole resource stands for."""

        def make() -> Val:
            keys = self.keys(resource, module)
            if keys is None:
                return DYNAMIC_VAL
            values = self._read(resource, [resource.address.instance(module, key) for key in keys])
            return gathered(resource.repetition, dict(zip(keys, values, strict=True)))

        return self.memo.get(("resource", module, resource), make)

    def instance(self, resource: ResourceBlock, address: Address) -> Val:
        return self._values.get(address) or self._read(resource, [address])[0]

    def keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key] | None:
        """Return the keys that a reference to the resource sees, or None if they are unknown."""
        if self.stage == "unplanned":
            return None
        if self.stage != "prior" or resource.repetition is None:
            return self.expansion(resource, module)
        return self.memo.get(
            ("keys", module, resource), lambda: self._existing_keys(resource, module)
        )

    def _existing_keys(
        self, resource: ResourceBlock, module: ModuleInstance
    ) -> Collection[Key] | None:
        """Return the keys of the instances that exist, whatever the count or for_each now says.

        That is what a resource has before a plan. It is unknown until it has its first object.
        """
        try:
            declared = self.expansion(resource, module)
        except ConfigError:
            declared = None
        stored = self._objects.stored_keys(resource, module)
        keys = sorted({*(declared or ()), *stored}, key=key_order)
        addresses = [
            resource.address.instance(module, key) for key in keys if fits(resource.repetition, key)
        ]
        self._read(resource, addresses)
        existing = [address.key for address in addresses if self._values[address]]
        if not existing:
            is_meant_to_be_empty = declared is not None and not declared
            return {} if is_meant_to_be_empty else None
        if isinstance(existing[-1], int):
            return range(existing[-1] + 1)
        return dict.fromkeys(existing)

    def _read(self, resource: ResourceBlock, addresses: Sequence[Address]) -> list[Val]:
        """Return the instances' values, reading each once. One that has no object is unknown."""
        if unread := [address for address in addresses if address not in self._values]:
            found = self._objects.values(self, resource, unread)
            for address, value in zip(unread, found, strict=True):
                self._values.setdefault(address, value)
                if value and (texts := secrets(value.deep_marks())):
                    self.basis.world.note_secrets(texts | self._checksums(resource, value))
        return [self._values[address] or DYNAMIC_VAL for address in addresses]

    def _checksums(self, resource: ResourceBlock, value: Val) -> set[str]:
        """Return the attributes that are digests of the object's secrets, and so secrets too."""
        schemas = self.basis.world.schemas(resource.provider.source)
        schema = schema_in(schemas, resource.address.mode, resource.address.type)
        if schema is None or not value.is_known:
            return set()
        return checksums(schema.block, {name: member.raw for name, member in value.raw.items()})

    def _expansion(
        self, repetition: Repetition, module: ModuleInstance, block: Address | ModuleInstance
    ) -> Expansion | None:
        def make() -> Expansion | None:
            value = self._evaluate(repetition.expression, self.scope(module, block))
            with self.reporting(block):
                found = expansion_of(repetition, value)
                self._instances += len(found or ())
                if self._instances > MAX_INSTANCES:
                    raise EvalError(repetition.expression.span, TOO_MANY)
            if isinstance(block, ModuleInstance):
                self._work += _WORK_PER_MODULE * len(found or ())
            return found

        return self.memo.get(("expansion", block), make)

    def _known(
        self, expansion: Expansion | None, repetition: Repetition | None, block: object
    ) -> Expansion:
        """Return an expansion that a plan needs, or raise if it is known only after apply."""
        if expansion is not None or self.stage in ("unplanned", "prior"):
            return expansion or {}
        assert repetition
        error = EvalError(
            repetition.expression.span,
            f"Invalid {repetition.kind} argument: it depends on values that are known only after "
            "apply, so the instances cannot be planned. Apply what it depends on first, with "
            "--target.",
        )
        error.code = "unknown-instances"
        raise self.error(error, block)

    def _evaluate(self, expression: Expr, scope: InstanceScope) -> Val:
        """Evaluate a named value, and charge its work to the stack's allowance."""
        try:
            if self._work < 0:
                message = "The stack's locals, variables and outputs take too long to evaluate."
                raise LimitError(expression.span, f"{message} Split it.")
            return evaluate(expression, scope)
        except EvalFailure as failure:
            raise self.error(failure, scope.owner) from None
        finally:
            self._work -= scope.budget.units - scope.budget.left

    def _refusal(self, span: Span, message: str, subject: object) -> ConfigError:
        return self.error(EvalError(span, message), subject)


def qualified(module: ModuleInstance, name: str) -> str:
    """Put a module instance's address before a name such as `var.size`."""
    return f"{module}.{name}" if module else name


def _has(expansion: Expansion | None, key: Key) -> bool:
    if isinstance(expansion, range):
        return type(key) is int and key in expansion
    return expansion is not None and key in expansion
