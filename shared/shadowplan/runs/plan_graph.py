"""The diff and refresh jobs of a run, and their order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from shadowplan.journal.events import CURRENT, InstanceState
from shadowplan.runs.model import Gate, JobId, Phase
from shadowplan.runs.scope import Scope, keys_field
from shadowplan.runs.store import Write
from shadowplan.stack.addresses import Address
from shadowplan.stack.model import Resource


def plan_phase(scope: Scope) -> tuple[Phase, list[Write]]:
    """One gate per resource. A count or for_each that needs other resources waits in its gate."""
    if scope.request.destroy:
        doomed = {name: _destroy_jobs(scope, name) for name in (*scope.resources, *scope.states)}
        return Phase("plan", "diff", "planned", _providers_first(scope, doomed)), []
    gates: list[Gate] = []
    position: dict[str, int] = {}
    writes: list[Write] = []
    for name, resource in scope.resources.items():
        if scope.targets.touches(name):
            jobs = [str(JobId("expand", "", name))]
            if resource.static_keys:
                jobs, kept = expand(scope, resource)
                writes += kept
            position[name] = len(gates)
            gates.append(Gate(jobs, {position[one] for one in resource.dependencies}))
    for name, states in scope.states.items():
        if name not in scope.resources:
            needs = {position[one] for one in _provider_needs(scope, states) if one in position}
            gates.append(Gate(list(_covered_jobs(scope, states)), needs))
    return Phase("plan", "diff", "planned", gates), writes


def expand(scope: Scope, resource: Resource) -> tuple[list[str], list[Write]]:
    """A resource's diff jobs, for the instances that it should have and those that it has."""
    name = resource.address.resource
    keys = scope.evaluator("planned").keys(resource)
    wanted = (resource.address.with_key(key) for key in keys)
    jobs = [str(JobId("diff", CURRENT, str(one))) for one in wanted if scope.targets.covers(one)]
    jobs = list(dict.fromkeys([*jobs, *_covered_jobs(scope, scope.states.get(name, {}))]))
    if resource.repetition == "single":
        return jobs, []
    return jobs, [scope.runs.result_write(scope.run, keys_field(name), keys)]


def refresh_phase(scope: Scope) -> Phase:
    jobs = {
        name: [
            job
            for address, state in states.items()
            if scope.targets.names(address) and _can_refresh(scope, address, state)
            for job in _jobs("refresh", address, state)
        ]
        for name, states in scope.states.items()
    }
    return Phase("refresh", "refresh", "finish", _providers_first(scope, jobs))


def _destroy_jobs(scope: Scope, name: str) -> list[str]:
    """A data source that configures a provider is read again, whether or not it is doomed."""
    states = scope.states.get(name, {})
    if name in scope.provider_inputs and (resource := scope.resources[name]).address.mode == "data":
        addresses = [resource.address] if resource.repetition == "single" else []
        return [str(JobId("diff", CURRENT, str(one))) for one in {*addresses, *states}]
    doomed = {one: state for one, state in states.items() if scope.targets.dooms(one, state)}
    return [job for address, state in doomed.items() for job in _jobs("diff", address, state)]


def _providers_first(scope: Scope, jobs: Mapping[str, list[str]]) -> list[Gate]:
    """Jobs by resource, which wait for nothing but what their providers are configured from."""
    inputs = [name for name in scope.resources if name in scope.provider_inputs]
    position = {name: number for number, name in enumerate(inputs)}
    gates = [
        Gate(jobs.get(name, []), {position[one] for one in scope.resources[name].dependencies})
        for name in inputs
    ]
    waiting: dict[frozenset[str], list[str]] = defaultdict(list)
    for name, own in jobs.items():
        if name not in position:
            waiting[frozenset(_provider_needs(scope, scope.states.get(name, {})))] += own
    return gates + [Gate(own, {position[one] for one in needs}) for needs, own in waiting.items()]


def _can_refresh(scope: Scope, address: Address, state: InstanceState) -> bool:
    if address.mode == "data":
        # Reading one can run a program, which nobody expects of a drift watch.
        return bool(state.applied and state.applied.config and not scope.request.background)
    return bool(state.objects) and (state.applied is not None or not state.recorded)


def _covered_jobs(scope: Scope, states: Mapping[Address, InstanceState]) -> Iterator[str]:
    for address, state in states.items():
        if scope.targets.covers(address):
            yield from _jobs("diff", address, state)


def _jobs(operation: str, address: Address, state: InstanceState) -> list[str]:
    slots = {*state.objects, *([CURRENT] if state.open_creates and operation == "diff" else [])}
    return [str(JobId(operation, slot, str(address))) for slot in sorted(slots)]


def _provider_needs(scope: Scope, states: Mapping[Address, InstanceState]) -> set[str]:
    stack = scope.stack
    refs = {state.provider for state in states.values() if state.provider}
    return {
        name
        for ref in refs
        if stack and stack.has_provider(ref)
        for name in stack.provider_dependencies(ref)
    }
