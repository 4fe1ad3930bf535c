"""What a resource stands for at each stage of a run."""

from collections.abc import Collection, Sequence
from typing import Protocol

from shadowplan.addresses import Address, ConfigResource, Key, ModuleInstance, ProviderRef
from shadowplan.config.model import ResourceBlock
from shadowplan.config.remote_outputs import is_remote_state
from shadowplan.lifecycle.jobs import REPLACEMENTS, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.planning.evaluation.bodies import config_of, provider_of, setup_of
from shadowplan.planning.evaluation.conditions import verify
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.model import Goal, JobId, Planned, Stage
from shadowplan.planning.moves import States
from shadowplan.planning.world import Results, Setup
from shadowplan.records.events import CURRENT
from shadowplan.values.bridge import from_typed, from_wire
from shadowplan.values.language_value import EPHEMERAL, Val, secrets, unknown
from shadowplan.values.schema import Schema

UNCHANGED = ("no-op", "delete", "forget")
EXISTING = (*UNCHANGED, "update", *REPLACEMENTS)


class RunFacts(Protocol):
    """The facts about a run that its objects follow from. `Planner` describes each of these."""

    goal: Goal
    results: Results
    applying: bool

    @property
    def states(self) -> States: ...

    def stored_keys(self, resource: ConfigResource, module: ModuleInstance) -> Collection[Key]: ...

    def is_deferred(self, resource: ResourceBlock, module: ModuleInstance) -> bool: ...


class RunObjects:
    """The objects of a run at one stage.

    In the prior stage, an instance whose action is among `as_read` stands for what its job has
    read. That is newer than state, which may hold an expired token. Any other stands for what state
    has.
    """

    def __init__(self, run: RunFacts, stage: Stage, as_read: Collection[str] = ()) -> None:
        self.stage = stage
        self._run = run
        self._results = run.results
        self._as_read = as_read

    def values(
        self, evaluation: Evaluation, resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]:
        """Return each instance's value, or None where it has no object."""
        found = self._values(evaluation, resource, addresses)
        if is_remote_state(resource.address):
            return [value and _as_its_backend_gives(value, evaluation) for value in found]
        return found

    def _values(
        self, evaluation: Evaluation, resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]:
        if self.stage == "unplanned":
            return [None] * len(addresses)
        if resource.address.mode == "ephemeral":
            return [self._opened(evaluation, resource, address) for address in addresses]
        schema = evaluation.basis.schema_of(resource)
        if self.stage == "applied":
            return [_value(stored, schema) for stored in self._current(addresses)]
        if self.stage == "planned":
            return [
                _after(plan, schema) if plan else _value(self._stored(address), schema)
                for address, plan in zip(addresses, self._plans(addresses), strict=True)
            ]
        found = self._prior(addresses)
        return [_value(found[address], schema) for address in addresses]

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]:
        return self._run.stored_keys(resource.address, module)

    def provider_setup(self, evaluation: Evaluation, ref: ProviderRef) -> Setup:
        return setup_of(evaluation, ref)

    def _prior(self, addresses: Sequence[Address]) -> dict[Address, StoredObject | None]:
        plans = self._plans(addresses) if self._as_read else [None] * len(addresses)
        found: dict[Address, StoredObject | None] = {}
        for address, plan in zip(addresses, plans, strict=True):
            if plan and plan.action in self._as_read:
                found[address] = plan.result.object
            elif not self._run.applying:
                found[address] = self._stored(address)
        rest = [address for address in addresses if address not in found]
        if rest:
            found.update(zip(rest, self._current(rest), strict=True))
        return found

    def _plans(self, addresses: Sequence[Address]) -> list[Planned | None]:
        operation = "refresh" if self._run.goal.mode == "refresh" else "diff"
        return self._results.planned(
            [str(JobId(operation, CURRENT, str(address))) for address in addresses]
        )

    def _current(self, addresses: Sequence[Address]) -> list[StoredObject | None]:
        """Return the objects that state has now, which an apply may have changed."""
        return [state.current for state in self._results.current(list(map(str, addresses)))]

    def _stored(self, address: Address) -> StoredObject | None:
        """Return the object that state had when the run began."""
        state = self._run.states.get(address.config, {}).get(address)
        return state.current if state else None

    def _opened(self, evaluation: Evaluation, resource: ResourceBlock, address: Address) -> Val:
        """Open an ephemeral resource, checking its conditions, and return its value."""
        basis, marks = evaluation.basis, frozenset([EPHEMERAL])
        schema = basis.schema_of(resource)
        if self.stage == "planned" and self._run.is_deferred(resource, address.module):
            return unknown(schema.block.type).marked(marks)
        scope = evaluation.instance_scope(resource, address, " conditions")
        known_before = verify(resource.preconditions, scope, "precondition", address)
        setup = setup_of(evaluation, provider_of(evaluation, resource, address))
        config = config_of(evaluation, resource, address).config
        value = from_typed(basis.world.open(address, setup, schema, config)).marked(marks)
        scope = scope.with_self(address, value)
        known_after = verify(resource.postconditions, scope, "postcondition", address)
        evaluation.verified[str(address)] = known_before and known_after
        return value


def _as_its_backend_gives(state: Val, evaluation: Evaluation) -> Val:
    """Drop the marks of another tool's outputs, as that tool does. They are still masked."""
    if not state.is_known or state.raw["backend"].raw == "shadowplan":
        return state
    outputs = state.raw["outputs"]
    evaluation.basis.world.note_secrets(secrets(outputs.deep_marks()))
    return Val(state.type, state.raw | {"outputs": outputs.deep_unmarked()}, state.marks)


def _value(stored: StoredObject | None, schema: Schema) -> Val | None:
    return from_typed(read_object(stored, schema)) if stored else None


def _after(plan: Planned, schema: Schema) -> Val | None:
    """Return the object as the plan would leave it."""
    if plan.result.change is None:
        return None
    after = plan.result.change.after
    return from_wire(
        schema.block.type, schema.codec.decode(after.value), frozenset(after.sensitive)
    )
