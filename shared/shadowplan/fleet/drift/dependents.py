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
    """A config is None where there is no such instance, or where it cannot be evaluated."""

    address: Address
    lifecycle: Lifecycle
    before: Marked | None
    after: Marked | None


def dependents(run: OpenRun, moved: Mapping[Address, tuple[Typed, Typed]]) -> Iterator[Dependent]:
    blocks = {address.config for address in moved}
    before, after = (
        Evaluation(run.basis, _Overlaid(run, {one: pair[side] for one, pair in moved.items()}))
        for side in (0, 1)
    )
    for resource in run.config.resources.values():
        if resource.address.mode != "ephemeral" and not resource.dependencies.isdisjoint(blocks):
            old, new = _configs(before, resource), _configs(after, resource)
            for address in old | new:
                yield Dependent(address, resource.lifecycle, old.get(address), new.get(address))


def _configs(evaluation: Evaluation, resource: ResourceBlock) -> dict[Address, Marked]:
    try:
        addresses = evaluation.addresses(resource)
        return {one: config_of(evaluation, resource, one).config for one in addresses}
    except InputError:
        return {}


class _Overlaid:
    """The objects in state, but for some."""

    stage: Stage = "prior"

    def __init__(self, run: OpenRun, values: Mapping[Address, Typed]) -> None:
        self._stored = RunObjects(run.planner, "prior")
        self._values = values

    def values(
        self, evaluation: Evaluation, resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]:
        found = zip(addresses, self._stored.values(evaluation, resource, addresses), strict=True)
        return [from_typed(self._values[one]) if one in self._values else own for one, own in found]

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]:
        return self._stored.stored_keys(resource, module)

    def provider_setup(self, evaluation: Evaluation, ref: ProviderRef) -> Setup:
        return self._stored.provider_setup(evaluation, ref)
