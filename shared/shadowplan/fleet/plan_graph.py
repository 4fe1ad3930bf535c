"""The diff and refresh jobs of a run, and their order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from shadowplan.addresses import Address, Key
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Gate, JobId, Phase
from shadowplan.fleet.queue.store import Write
from shadowplan.fleet.scope import Scope, keys_field
from shadowplan.journal.events import CURRENT, InstanceState
from shadowplan.stack.model import Resource
from shadowplan.stack.problems import Problems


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
    name = str(resource.address.config)
    keys = scope.evaluator("planned").keys(resource)
    _check_vacated(scope, resource, keys)
    wanted = (resource.address.with_key(key) for key in keys)
    jobs = [str(JobId("diff", CURRENT, str(one))) for one in wanted if scope.targets.covers(one)]
    jobs = list(dict.fromkeys([*jobs, *_covered_jobs(scope, scope.states.get(name, {}))]))
    if resource.repetition == "single":
        return jobs, []
    return jobs, [scope.runs.result_write(scope.run, keys_field(name), keys)]


def _check_vacated(scope: Scope, resource: Resource, keys: list[Key]) -> None:
    if resource.repetition == "single" or scope.stack is None:
        return
    for source, target in scope.stack.moves:
        if str(source.config) == str(resource.address.config) and source.key in keys:
            raise InputError(
                f"{resource.body.where}: {source} is still declared, though it moves to {target}. "
                f"Take it out of {resource.repetition}, or remove the moved block."
            )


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


def import_phase(scope: Scope, address: str) -> Phase:
    inputs = scope.provider_inputs if scope.request.kind == "import" else ()
    gates = _providers_first(scope, {name: _input_reads(scope, name) for name in inputs})
    gates.append(Gate([str(JobId("import", "", address))], set(range(len(gates)))))
    return Phase("import", "refresh", "finish", gates)


def _input_reads(scope: Scope, name: str) -> list[str]:
    """A data source that configures a provider is read again, since its token may have expired."""
    resource = scope.resources[name] if name in scope.provider_inputs else None
    if resource is None or resource.address.mode != "data":
        return []
    keys = scope.evaluator("stored").expand(resource, Problems()) or ()
    addresses = {*map(resource.address.with_key, keys), *scope.states.get(name, {})}
    return [str(JobId("diff", CURRENT, str(one))) for one in addresses]


def _destroy_jobs(scope: Scope, name: str) -> list[str]:
    if reads := _input_reads(scope, name):
        return reads
    states = scope.states.get(name, {})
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
        # Reading one can run a program, so a drift watch reads only what its providers need.
        needed = not scope.request.background or str(address.config) in scope.provider_inputs
        return bool(needed and state.applied and state.applied.config)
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
