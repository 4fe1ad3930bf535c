"""The named values of a configuration: variables, locals, outputs, calls and resources.

Each is worked out when first asked for, and remembered. So ask about a block only when all that it
depends on has settled, which is what the gates see to. A literal key, as in `a.b[0]` or
`module.m["x"].out`, reads that one instance or output and no other.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

from shadowplan.addresses import ROOT_INSTANCE, Address, Key, ModuleInstance, ModulePath, key_order
from shadowplan.config.checks import schema_in
from shadowplan.config.model import Module, Repetition, ResourceBlock
from shadowplan.config.variables import fit
from shadowplan.language import limits
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.evaluate import EvalError, Failure, LimitError, evaluate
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
from shadowplan.values.types import TypeMismatch
from shadowplan.values.val import DYNAMIC_VAL, EPHEMERAL, Val, object_val, secrets, sensitive

# "unplanned" knows no resource. "prior" has each object as the run found it, "planned" as the plan
# would leave it, and "applied" as the apply has left it.
Stage = Literal["unplanned", "prior", "planned", "applied"]

# The work that all of a stack's named values may take together, and more for each module instance.
_WORK, _WORK_PER_MODULE = 5 * limits.WORK, 200_000


class Decoded(NamedTuple):
    """A resource's body. `secrets` are the texts that its sensitive parts were made from."""

    config: Marked
    secrets: frozenset[str]


class Objects(Protocol):
    """What resources stand for."""

    @property
    def stage(self) -> Stage: ...

    def values(
        self, evaluation: "Evaluation", resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]: ...

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]: ...


class Evaluation:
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
        """`owner` tells its calls of `uuid()` from all others in the run."""
        return InstanceScope(self, module, owner, each)

    @contextmanager
    def reporting(self, subject: object = "") -> Iterator[None]:
        """A failure inside becomes a ConfigError, which no `try` further out can catch."""
        try:
            yield
        except Failure as failure:
            raise self.error(failure, subject) from None

    def error(self, failure: Failure, subject: object = "") -> ConfigError:
        problems = Problems()
        problems.extend(failure.problems(str(subject)))
        return problems.error(self.basis.secrets())

    def module_instances(self, path: ModulePath) -> list[ModuleInstance]:
        """Raises if they are not known. Before a plan, those that are not known are left out."""
        if not path:
            return [ROOT_INSTANCE]

        def make() -> list[ModuleInstance]:
            call, name = self._modules[path].call, path[-1]
            assert call
            return [
                parent.child(name, key)
                for parent in self.module_instances(path.parent)
                for key in self._known(self.call_expansion(parent, name), call.repetition, path)
            ]

        return self.memo.get(("modules", path), make)

    def addresses(self, resource: ResourceBlock) -> list[Address]:
        block = resource.address
        return [
            block.instance(module, key)
            for module in self.module_instances(block.module)
            for key in self._known(self.expansion(resource, module), resource.repetition, block)
        ]

    def declares(self, resource: ResourceBlock, address: Address) -> bool:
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
        """None if it is not known yet."""
        if resource.repetition is None:
            return SINGLE
        return self._expansion(resource.repetition, module, resource.address.instance(module))

    def call_expansion(self, parent: ModuleInstance, name: str) -> Expansion | None:
        call = self.module(parent).children[name].call
        assert call
        if call.repetition is None:
            return SINGLE
        return self._expansion(call.repetition, parent, parent.child(name))

    def call_scope(self, module: ModuleInstance, owner: object) -> InstanceScope:
        """That of the block which calls this instance."""
        name, key = module[-1]
        each = Each(key, lambda: self.call_expansion(module.parent, name))
        return self.scope(module.parent, owner, each)

    def instance_scope(
        self, resource: ResourceBlock, address: Address, role: str = ""
    ) -> InstanceScope:
        each = Each(address.key, lambda: self.expansion(resource, address.module))
        return self.scope(address.module, f"{address}{role}", each)

    def variable(self, module: ModuleInstance, name: str) -> Val:
        def make() -> Val:
            value, owner = self.given(module, name), qualified(module, f"var.{name}")
            validations = self.module(module).variables[name].validations
            if validations and self.stage != "prior":
                scope = self.scope(module, owner).validating()
                self.verified[owner] = verify(validations, scope, "validation", owner)
            return value

        return self.memo.get(("var", module, name), make)

    def given(self, module: ModuleInstance, name: str) -> Val:
        """A variable before its validation."""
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
        def make() -> Val:
            names = self.module(module).outputs
            return object_val({name: self.output(module, name) for name in names})

        return self.memo.get(("outputs", module), make)

    def call(self, parent: ModuleInstance, name: str) -> Val:
        def make() -> Val:
            call, keys = self.module(parent).children[name].call, self.call_expansion(parent, name)
            assert call
            if keys is None:
                return DYNAMIC_VAL
            return gathered(call.repetition, {k: self.outputs(parent.child(name, k)) for k in keys})

        return self.memo.get(("call", parent, name), make)

    def resource(self, resource: ResourceBlock, module: ModuleInstance) -> Val:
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
        """Those that a reference sees."""
        if self.stage == "unplanned":
            return None
        if self.stage != "prior" or resource.repetition is None:
            return self.expansion(resource, module)
        return self.memo.get(("keys", module, resource), lambda: self._found(resource, module))

    def _found(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key] | None:
        """Before a plan, a resource has the instances that exist, whatever its count now says."""
        try:
            declared = self.expansion(resource, module)
        except ConfigError:
            declared = None
        stored = self._objects.stored_keys(resource, module)
        keys = sorted({*(declared or ()), *stored}, key=key_order)
        keys = [key for key in keys if fits(resource.repetition, key)]
        self._read(resource, [resource.address.instance(module, key) for key in keys])
        keys = [key for key in keys if self._values[resource.address.instance(module, key)]]
        if not keys and (declared is None or declared):
            return None
        return range(keys[-1] + 1) if keys and isinstance(keys[-1], int) else dict.fromkeys(keys)

    def _read(self, resource: ResourceBlock, addresses: Sequence[Address]) -> list[Val]:
        if unread := [one for one in addresses if one not in self._values]:
            found = self._objects.values(self, resource, unread)
            for address, value in zip(unread, found, strict=True):
                self._values.setdefault(address, value)
                if value and (texts := secrets(value.deep_marks())):
                    self.basis.world.note_secrets(texts | self._checksums(resource, value))
        return [self._values[one] or DYNAMIC_VAL for one in addresses]

    def _checksums(self, resource: ResourceBlock, value: Val) -> set[str]:
        schemas = self.basis.world.schemas(resource.provider.source)
        schema = schema_in(schemas, resource.address.mode, resource.address.type)
        members = value.raw.items() if value.is_known else ()
        return (
            checksums(schema.block, {name: one.raw for name, one in members}) if schema else set()
        )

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
        if expansion is not None or self.stage in ("unplanned", "prior"):
            return expansion or {}
        assert repetition
        raise self._refusal(
            repetition.expression.span,
            f"Invalid {repetition.kind} argument: it depends on values that are known only after "
            "apply, so the instances cannot be planned. Apply what it depends on first, with "
            "--target.",
            block,
        )

    def _evaluate(self, expression: Expr, scope: InstanceScope) -> Val:
        try:
            if self._work < 0:
                message = "The stack's locals, variables and outputs take too long to evaluate."
                raise LimitError(expression.span, f"{message} Split it.")
            return evaluate(expression, scope)
        except Failure as failure:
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
