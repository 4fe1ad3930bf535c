"""What a resource stands for at each stage of a run."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from shadowplan.addresses import Address, Key, ModuleInstance
from shadowplan.config.model import ResourceBlock
from shadowplan.lifecycle.jobs import REPLACEMENTS, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.planning.evaluation.bodies import config_of, provider_of, setup_of
from shadowplan.planning.evaluation.conditions import verify
from shadowplan.planning.evaluation.named import Evaluation, Stage
from shadowplan.planning.model import JobId, Planned
from shadowplan.records.events import CURRENT
from shadowplan.values.bridge import from_typed, from_wire
from shadowplan.values.language_value import EPHEMERAL, Val, unknown
from shadowplan.values.schema import Schema

if TYPE_CHECKING:
    from shadowplan.planning.planner import Planner


UNCHANGED = ("no-op", "delete", "forget")
EXISTING = (*UNCHANGED, "update", *REPLACEMENTS)


class RunObjects:
    """In the prior stage, an instance whose action is among `as_read` is what its job has read,
    which is newer than state: that may hold an expired token. Any other is what state has."""

    def __init__(self, planner: "Planner", stage: Stage, as_read: Collection[str] = ()) -> None:
        self.stage = stage
        self._planner = planner
        self._results = planner.results
        self._as_read = as_read

    def values(
        self, evaluation: Evaluation, resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]:
        if self.stage == "unplanned":
            return [None] * len(addresses)
        if resource.address.mode == "ephemeral":
            return [self._opened(evaluation, resource, one) for one in addresses]
        schema = evaluation.basis.schema_of(resource)
        if self.stage == "applied":
            return [_value(one, schema) for one in self._current(addresses)]
        if self.stage == "planned":
            return [
                _after(plan, schema) if plan else _value(self._stored(address), schema)
                for address, plan in zip(addresses, self._plans(addresses), strict=True)
            ]
        found = self._prior(addresses)
        return [_value(found[address], schema) for address in addresses]

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]:
        return self._planner.stored_keys(resource.address, module)

    def _prior(self, addresses: Sequence[Address]) -> dict[Address, StoredObject | None]:
        plans = self._plans(addresses) if self._as_read else [None] * len(addresses)
        found: dict[Address, StoredObject | None] = {}
        for address, plan in zip(addresses, plans, strict=True):
            if plan and plan.action in self._as_read:
                found[address] = plan.result.object
            elif not self._planner.applying:
                found[address] = self._stored(address)
        rest = [address for address in addresses if address not in found]
        return found | dict(zip(rest, self._current(rest) if rest else (), strict=True))

    def _plans(self, addresses: Sequence[Address]) -> list[Planned | None]:
        operation = "refresh" if self._planner.goal.mode == "refresh" else "diff"
        return self._results.planned([str(JobId(operation, CURRENT, str(a))) for a in addresses])

    def _current(self, addresses: Sequence[Address]) -> list[StoredObject | None]:
        return [state.current for state in self._results.current(list(map(str, addresses)))]

    def _stored(self, address: Address) -> StoredObject | None:
        state = self._planner.states.get(address.config, {}).get(address)
        return state.current if state else None

    def _opened(self, evaluation: Evaluation, resource: ResourceBlock, address: Address) -> Val:
        basis, marks = evaluation.basis, frozenset([EPHEMERAL])
        schema = basis.schema_of(resource)
        if self.stage == "planned" and self._planner.is_deferred(resource, address.module):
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


def _value(stored: StoredObject | None, schema: Schema) -> Val | None:
    return from_typed(read_object(stored, schema)) if stored else None


def _after(plan: Planned, schema: Schema) -> Val | None:
    if plan.result.change is None:
        return None
    after = plan.result.change.after
    return from_wire(
        schema.block.type, schema.codec.decode(after.value), frozenset(after.sensitive)
    )
