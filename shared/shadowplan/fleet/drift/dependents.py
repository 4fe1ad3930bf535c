"""The configs of all that refers to some drifted objects, before the drift and after it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from shadowplan.addresses import Address, Key, ModuleInstance, ProviderRef
from shadowplan.config.model import ResourceBlock
from shadowplan.errors import InputError
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.lifecycle.jobs import Lifecycle, Marked
from shadowplan.planning.evaluation.bodies import config_of
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.evaluation.objects import RunObjects
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup
from shadowplan.values.bridge import from_typed
from shadowplan.values.language_value import Val
from shadowplan.values.wire_value import Typed


class Dependent(NamedTuple):
    """An instance that refers to a drifted object, with its config before and after the drift.

    A config is None where there is no such instance, or where it cannot be evaluated.
    """

    address: Address
    lifecycle: Lifecycle
    before: Marked | None
    after: Marked | None


def dependents(run: OpenRun, moved: Mapping[Address, tuple[Typed, Typed]]) -> Iterator[Dependent]:
    """Yield the instances that depend on these objects, each given as its old and new value."""
    blocks = {address.config for address in moved}
    old_values = {address: old for address, (old, _) in moved.items()}
    new_values = {address: new for address, (_, new) in moved.items()}
    before = Evaluation(run.basis, _Overlaid(run, old_values))
    after = Evaluation(run.basis, _Overlaid(run, new_values))
    for resource in run.config.resources.values():
        if resource.address.mode != "ephemeral" and not resource.dependencies.isdisjoint(blocks):
            old, new = _configs(before, resource), _configs(after, resource)
            for address in old | new:
                yield Dependent(address, resource.lifecycle, old.get(address), new.get(address))


def _configs(evaluation: Evaluation, resource: ResourceBlock) -> dict[Address, Marked]:
    try:
        addresses = evaluation.addresses(resource)
        return {address: config_of(evaluation, resource, address).config for address in addresses}
    except InputError:
        return {}


class _Overlaid:
    """The objects in state, with other values laid over some of them."""

    stage: Stage = "prior"

    def __init__(self, run: OpenRun, values: Mapping[Address, Typed]) -> None:
        self._stored = RunObjects(run.planner, "prior")
        self._values = values

    def values(
        self, evaluation: Evaluation, resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]:
        found = zip(addresses, self._stored.values(evaluation, resource, addresses), strict=True)
        return [
            from_typed(self._values[address]) if address in self._values else own
            for address, own in found
        ]

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]:
        return self._stored.stored_keys(resource, module)

    def provider_setup(self, evaluation: Evaluation, ref: ProviderRef) -> Setup:
        return self._stored.provider_setup(evaluation, ref)
