"""What one block's expressions see, in one instance of its module."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from shadowplan.addresses import Address, Key, Mode, ModuleInstance, ProviderRef
from shadowplan.addresses.resources import MODES
from shadowplan.config.model import Module, Repetition, ResourceBlock
from shadowplan.language.failures import EvalError, InvalidReference
from shadowplan.language.limits import Budget
from shadowplan.language.problems import near
from shadowplan.language.scope import Reference
from shadowplan.planning.basis import Basis
from shadowplan.planning.evaluation.provider_functions import call_provider
from shadowplan.planning.evaluation.repetition import Expansion
from shadowplan.planning.evaluation.run_files import RunFiles
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    EPHEMERAL,
    NOT_NULL,
    Val,
    count,
    string,
    unknown,
)
from shadowplan.values.types import BOOL, STRING


class NamedValues(Protocol):
    """The values that a scope looks up. `Evaluation` describes each of these."""

    basis: Basis
    stage: Stage

    def module(self, instance: ModuleInstance) -> Module: ...

    def variable(self, module: ModuleInstance, name: str) -> Val: ...

    def given(self, module: ModuleInstance, name: str) -> Val: ...

    def local(self, module: ModuleInstance, name: str) -> Val: ...

    def output(self, module: ModuleInstance, name: str) -> Val: ...

    def outputs(self, module: ModuleInstance) -> Val: ...

    def call(self, parent: ModuleInstance, name: str) -> Val: ...

    def call_expansion(self, parent: ModuleInstance, name: str) -> Expansion | None: ...

    def resource(self, resource: ResourceBlock, module: ModuleInstance) -> Val: ...

    def instance(self, resource: ResourceBlock, address: Address) -> Val: ...

    def keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key] | None: ...

    def provider_setup(self, ref: ProviderRef) -> Setup: ...


class Each(NamedTuple):
    """What `each` and `count` stand for in one instance.

    The expansion is asked for only by `each.value`, since an instance that is being destroyed has
    none.
    """

    key: Key
    expansion: Callable[[], Expansion | None]
    any_key: bool = False  # An import's for_each may be a list.


class InstanceScope:
    """The scope of one block in one module instance.

    After an evaluation, `varies` tells whether the result could differ between the block's
    instances.
    """

    def __init__(
        self, evaluation: NamedValues, module: ModuleInstance, owner: object, each: Each | None
    ) -> None:
        self.evaluation = evaluation
        self.owner = owner
        self.budget = Budget()
        self.varies = False
        self._instance = module
        self._module = evaluation.module(module)
        self._each = each
        self._variable = evaluation.variable
        self._own: tuple[Address, Val] | None = None

    def validating(self) -> "InstanceScope":
        """Make variables stand for their values before validation, as a validation needs."""
        self._variable = self.evaluation.given
        return self

    def with_self(self, address: Address, value: Val) -> "InstanceScope":
        """Make `self` stand for this value."""
        self._own = address, value
        return self

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        """Return the value that a reference starts with, and how many of its steps lead to it."""
        invalid = self._module.invalid_references
        if invalid and reference.span in invalid:
            raise InvalidReference(reference.span, invalid[reference.span])
        root, steps = reference.root, reference.steps
        name = steps[0] if steps and type(steps[0]) is str else _name(reference, 0)
        if root == "var" and name in self._module.variables:
            return self._variable(self._instance, name), 1
        if root == "local" and name in self._module.locals:
            return self.evaluation.local(self._instance, name), 1
        if root == "each" or root == "count":
            return self._repeated(reference, name), 1
        if root == "module" and name in self._module.children:
            return self._called(reference, name)
        if root == "self" and self._own:
            return self._own[1], 0
        if root in ("path", "terraform", "tofu"):
            return self._fixed(reference, name), 1
        if root in MODES:
            return self._resource(reference, (MODES[root], name, _name(reference, 1)), 2)
        return self._resource(reference, ("managed", root, name), 1)

    def provider_function(self, name: str, args: Sequence[Val]) -> Val:
        evaluation = self.evaluation
        world = evaluation.basis.world
        return call_provider(
            world, evaluation.stage, evaluation.provider_setup, self._module, name, args
        )

    def _repeated(self, reference: Reference, name: str) -> Val:
        """Return count.index, each.key or each.value."""
        self.varies = True
        key = self._each.key if self._each else None
        if (reference.root, name) == ("count", "index") and isinstance(key, int):
            return count(key)
        keyed = isinstance(key, str) or (self._each and self._each.any_key)
        if reference.root != "each" or name not in ("key", "value") or not keyed:
            message = f"This instance has no {reference.root}.{name}."
            raise EvalError(reference.span, f"{message} Check its count or for_each.")
        if name == "key":
            return count(key) if isinstance(key, int) else string(str(key))
        assert self._each
        members = self._each.expansion()
        if members is None:
            return DYNAMIC_VAL
        if isinstance(members, range) or key not in members:
            raise EvalError(reference.span, "for_each no longer has this instance's key.")
        return members[key]

    def _called(self, reference: Reference, name: str) -> tuple[Val, int]:
        """Resolve a reference to a module call, reading no more instances or outputs than
        it names.
        """
        evaluation, child = self.evaluation, self._module.children[name]
        assert child.call
        keys = evaluation.call_expansion(self._instance, name)
        if keys is None:
            return DYNAMIC_VAL, len(reference.steps)
        key, used = _picked(child.call.repetition, reference, 1)
        if used == 1 and (_is_keyed(child.call.repetition) or not keys):
            return evaluation.call(self._instance, name), 1
        if key not in keys:
            raise _no_instance(reference, key)
        instance, output = self._instance.child(name, key), _name(reference, used)
        if output in child.outputs:
            return evaluation.output(instance, output), used + 1
        if output:
            hint = near(output, child.outputs)
            raise EvalError(reference.span, f'module.{name} has no output "{output}".{hint}')
        return evaluation.outputs(instance), used

    def _resource(
        self, reference: Reference, local: tuple[Mode, str, str], named: int
    ) -> tuple[Val, int]:
        """Resolve a reference to a resource, whose name takes up the first `named` steps."""
        evaluation, resource = self.evaluation, self._module.resources.get(local)
        if resource is None:
            raise EvalError(reference.span, f"{reference} is not declared in this module.")
        if self._own and self._own[0][:3] == local:
            if _is_keyed(resource.repetition):
                raise EvalError(reference.span, "A block reaches its own instance through self.")
            return self._own[1], named
        key, used = _picked(resource.repetition, reference, named)
        if used == named:
            return evaluation.resource(resource, self._instance), named
        keys = evaluation.keys(resource, self._instance)
        if keys is None:
            return DYNAMIC_VAL, used
        if key not in keys:
            raise _no_instance(reference, key)
        return evaluation.instance(resource, resource.address.instance(self._instance, key)), used

    def _fixed(self, reference: Reference, name: str) -> Val:
        """Return one of the values under `path` and `terraform`."""
        basis = self.evaluation.basis
        match reference.root, name:
            case "path", "module":
                return string(self._module.folder)
            case "path", "root":
                return string(basis.config.root.folder)
            case "path", "cwd":
                return string(basis.files.cwd)
            case "terraform" | "tofu", "workspace":
                return string(basis.goal.workspace)
            case "terraform" | "tofu", "applying":
                return Val(BOOL, self.evaluation.stage == "applied", frozenset([EPHEMERAL]))
        raise EvalError(reference.span, f"There is no {reference.root}.{name}.")

    # What functions may ask for.

    @property
    def host(self) -> "InstanceScope":
        return self

    @property
    def files(self) -> RunFiles:
        return RunFiles(self.evaluation.basis.files, self._written_at)

    def _written_at(self, place: str) -> Mapping[str, bytes]:
        stage = self.evaluation.stage
        if stage == "unplanned":
            return {}
        written = self.evaluation.basis.world.written(f"file {stage} {self.owner} {place}", place)
        if written:
            self.varies = True
        return written

    def plan_timestamp(self) -> Val:
        moment = self.evaluation.basis.goal.planned_at
        return string(moment) if moment else unknown(STRING, NOT_NULL)

    def impure(self, site: str, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        """Return the run's one answer for a call such as `uuid()`. In a plan it is unknown."""
        self.varies = True
        evaluation, answer = self.evaluation, None
        if evaluation.stage in ("prior", "applied"):
            given = " ".join(str(argument.raw) for argument in args)
            answer = evaluation.basis.world.answer(
                f"{name} {self.owner} {site}", lambda: str(make().raw), given
            )
        return unknown(STRING, NOT_NULL) if answer is None else string(answer)


def _name(reference: Reference, position: int) -> str:
    """Return a reference's step as text, or nothing if it has no such step."""
    step = reference.steps[position] if position < len(reference.steps) else ""
    return step if isinstance(step, str) else str(step.value)


def _is_keyed(repetition: Repetition | None) -> bool:
    return repetition is not None and repetition.has_keys


def _picked(repetition: Repetition | None, reference: Reference, position: int) -> tuple[Key, int]:
    """Return the literal key at this step, if there is one, and the position after it."""
    if repetition is None or not repetition.has_keys or position >= len(reference.steps):
        return None, position
    written = _name(reference, position)
    if repetition.kind == "for_each":
        return written, position + 1
    if written.isascii() and written.isdigit() and len(written) < 19:
        return int(written), position + 1
    return None, position


def _no_instance(reference: Reference, key: Key) -> EvalError:
    def message() -> str:
        kind = "index" if isinstance(key, int) else "key"
        return (
            f"Invalid index: {reference} names an instance that does not exist. Check the {kind}."
        )

    return EvalError(reference.span, message)
