"""From a run's calls and the tool's own word to one history for each object."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial

from shadowplan.addresses import Address, Mode, ProviderRef
from shadowplan.addresses.sources import short_source
from shadowplan.formats.state_file import StateInstance
from shadowplan.values.wire_value import WireValue, children
from shadowplan_workers.recorder.attribution.calls import Calls
from shadowplan_workers.recorder.attribution.histories import CallAssigner, ObjectHistory
from shadowplan_workers.recorder.attribution.naming import ObjectNamer
from shadowplan_workers.recorder.attribution.plans import PlanFinder
from shadowplan_workers.recorder.tool.state_and_plan import PlanEntry, StateAndPlan


@dataclass
class Attribution:
    histories: list[ObjectHistory] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)  # The type of each apply that has no address.
    bypassed: set[Address] = field(default_factory=set)  # Their provider was not proxied.


@dataclass
class _ToolsWord:
    """What the tool's states and plan say about one type."""

    before: list[StateInstance] = field(default_factory=list)
    entries: list[PlanEntry] = field(default_factory=list)
    after: list[StateInstance] = field(default_factory=list)


def attribute(calls: Calls, reported: StateAndPlan) -> Attribution:
    dealer = CallAssigner(cache(partial(_declared_settings, calls, reported)))
    found = _attribute(calls, reported, dealer)
    # A later type may have shown which alias is which.
    ambiguous = any(history.ambiguous for history in found.histories)
    return _attribute(calls, reported, dealer) if ambiguous else found


def _declared_settings(calls: Calls, reported: StateAndPlan, provider: ProviderRef) -> set[bytes]:
    """Return the settings that were sent and that agree with the plain strings in a block."""
    literals = reported.declarations.provider_literals(provider)
    agreeing = set()
    for source, sent in calls.settings.items():
        if literals and source in calls.schemas and short_source(source) == provider.identity[0]:
            codec = calls.schemas[source].provider.codec
            agreeing |= {data for data in sent if literals.items() <= _strings(codec.decode(data))}
    return agreeing


def _strings(config: WireValue) -> set[tuple[str, str]]:
    return {(str(name), value) for name, value in children(config) if isinstance(value, str)}


def _attribute(calls: Calls, reported: StateAndPlan, dealer: CallAssigner) -> Attribution:
    found = Attribution()
    for (source, mode, name), said in _by_type(calls, reported).items():
        kind = calls.kind(source, mode, name)
        if not kind:
            found.bypassed |= {instance.address for instance in said.before + said.after}
            continue
        naming = ObjectNamer(kind, reported, dealer)
        if mode == "data":
            found.histories += naming.data_sources(said.before, said.entries, said.after)
            continue
        histories = naming.resources(said.before, said.entries, said.after)
        for history in histories:
            assert history.address
            history.settled = reported.succeeded and reported.applies
            history.declared = reported.declarations.resource(history.address)
        PlanFinder(kind, reported, dealer, histories).find(naming.writes)
        found.histories += histories
        if not any("apply" in history.ambiguous for history in histories):
            found.unnamed += [name for _ in naming.writes.left() + naming.deletes.left()]
    return found


def _by_type(calls: Calls, reported: StateAndPlan) -> dict[tuple[str, Mode, str], _ToolsWord]:
    # OpenTofu reads a provider of Terraform's registry in a state as one of its own.
    proxied = {short_source(source): source for source in calls.schemas}
    found: dict[tuple[str, Mode, str], _ToolsWord] = defaultdict(
        _ToolsWord, {key: _ToolsWord() for key in calls.kinds}
    )

    def about(source: str, address: Address) -> _ToolsWord:
        known = source if source in calls.schemas else proxied.get(short_source(source), source)
        return found[known, address.mode, address.type]

    for instance in reported.before.instances:
        about(instance.provider.source, instance.address).before.append(instance)
    for entry in reported.plan or ():
        about(entry.provider.source, entry.address).entries.append(entry)
    if reported.after:
        for instance in reported.after.instances:
            about(instance.provider.source, instance.address).after.append(instance)
    return found
