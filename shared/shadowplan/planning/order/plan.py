"""The diff and refresh jobs of a run, and their order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from shadowplan.addresses import Address, ConfigResource, ModulePath
from shadowplan.config.model import ResourceBlock
from shadowplan.language.problems import ConfigError
from shadowplan.planning.imports import check_imports
from shadowplan.planning.model import Gate, JobId, Phase
from shadowplan.planning.moves import leaves
from shadowplan.planning.planner import Planner
from shadowplan.records.events import CURRENT, InstanceState

_States = Mapping[Address, InstanceState]


def first_phase(planner: Planner) -> Phase:
    mode = planner.goal.mode
    if mode == "refresh":
        return Phase("refresh", "refresh", "finish", _refresh_gates(planner))
    if mode == "import":
        return Phase("import", "refresh", "finish", _import_gates(planner))
    gates = _destroy_gates(planner) if mode == "destroy" else _plan_gates(planner)
    return Phase("plan", "diff", "planned", gates)


def _plan_gates(planner: Planner) -> list[Gate]:
    """One gate per resource. A count or for_each that needs other resources waits in its gate."""
    gates: list[Gate] = []
    position: dict[ConfigResource, int] = {}
    importing = {one.resource for one in planner.config.imports}
    problems: list[ConfigError] = []
    for name, resource in planner.resources.items():
        if not planner.targets.touches(name):
            continue
        jobs = [] if name.mode == "ephemeral" else [str(JobId("expand", "", str(name)))]
        if jobs and resource.static_keys and name not in importing:
            try:
                jobs = expand(planner, resource)
            except ConfigError as error:
                problems.append(error)
        position[name] = len(gates)
        gates.append(Gate(jobs, {position[n] for n in resource.dependencies if n in position}))
    if problems:
        raise planner.basis.joined(problems)
    for name, states in planner.states.items():
        if name not in planner.resources:
            needs = {position[one] for one in _provider_needs(planner, states) if one in position}
            gates.append(Gate(list(_covered_jobs(planner, states)), needs))
    return gates


def expand(planner: Planner, resource: ResourceBlock) -> list[str]:
    """A resource's diff jobs, for the instances that it should have and those that it has."""
    wanted = planner.planned.addresses(resource)
    _check_vacated(planner, resource, wanted)
    check_imports(planner.planned, resource)
    jobs = [str(JobId("diff", CURRENT, str(one))) for one in wanted if planner.targets.covers(one)]
    stored = _covered_jobs(planner, planner.states.get(resource.address, {}))
    return list(dict.fromkeys([*jobs, *stored]))


def _check_vacated(planner: Planner, resource: ResourceBlock, wanted: list[Address]) -> None:
    block = resource.address
    places: list[ConfigResource | ModulePath] = [
        block,
        *(ModulePath(block.module[: at + 1]) for at in range(len(block.module))),
    ]
    for move in (move for place in places for move in planner.vacating.get(place, ())):
        if still := next((address for address in wanted if leaves(move, address)), None):
            raise ConfigError.at(
                move.span,
                f"{still} is still declared, though it moves to {move.target}. Take it out of its "
                "count or for_each, or remove the moved block.",
            )


def _refresh_gates(planner: Planner) -> list[Gate]:
    jobs = {
        name: [
            job
            for address, state in states.items()
            if planner.targets.names(address) and _can_refresh(planner, address, state)
            for job in _jobs("refresh", address, state)
        ]
        for name, states in planner.states.items()
    }
    return _providers_first(planner, jobs)


def _import_gates(planner: Planner) -> list[Gate]:
    reads = {name: _input_reads(planner, name) for name in planner.provider_inputs}
    gates = _providers_first(planner, reads if planner.goal.refresh else {})
    job = JobId("import", "", planner.goal.targets[0])
    return [*gates, Gate([str(job)], set(range(len(gates))))]


def _destroy_gates(planner: Planner) -> list[Gate]:
    def jobs(name: ConfigResource) -> list[str]:
        return _input_reads(planner, name) or [
            job
            for address, state in planner.states.get(name, {}).items()
            if planner.targets.dooms(address, state)
            for job in _jobs("diff", address, state)
        ]

    return _providers_first(planner, {n: jobs(n) for n in (*planner.resources, *planner.states)})


def _input_reads(planner: Planner, name: ConfigResource) -> list[str]:
    """A data source that configures a provider is read again, since its token may have expired."""
    if name.mode != "data" or name not in planner.provider_inputs:
        return []
    try:
        declared = planner.stored.addresses(planner.resources[name])
    except ConfigError:
        declared = []
    addresses = dict.fromkeys([*declared, *planner.states.get(name, {})])
    return [str(JobId("diff", CURRENT, str(one))) for one in addresses]


def _providers_first(planner: Planner, jobs: Mapping[ConfigResource, list[str]]) -> list[Gate]:
    """Jobs by resource, which wait for nothing but what their providers are configured from."""
    inputs = [name for name in planner.resources if name in planner.provider_inputs]
    position = {name: number for number, name in enumerate(inputs)}
    gates = [
        Gate(jobs.get(name, []), {position[one] for one in planner.resources[name].dependencies})
        for name in inputs
    ]
    waiting: dict[frozenset[ConfigResource], list[str]] = defaultdict(list)
    for name, own in jobs.items():
        if name not in position:
            waiting[_provider_needs(planner, planner.states.get(name, {}))] += own
    return gates + [Gate(own, {position[one] for one in needs}) for needs, own in waiting.items()]


def _can_refresh(planner: Planner, address: Address, state: InstanceState) -> bool:
    if address.mode == "data":
        # Reading one can run a program, so a drift watch reads only what its providers need.
        needed = not planner.goal.watching or address.config in planner.provider_inputs
        return bool(needed and state.applied and state.applied.config)
    return bool(state.objects) and (state.applied is not None or not state.recorded)


def _covered_jobs(planner: Planner, states: _States) -> Iterator[str]:
    """What a target merely needs keeps its deposed objects, which others may still use."""
    for address, state in states.items():
        if planner.targets.names(address):
            yield from _jobs("diff", address, state)
        elif planner.targets.covers(address) and (state.current or state.open_creates):
            yield str(JobId("diff", CURRENT, str(address)))


def _jobs(operation: str, address: Address, state: InstanceState) -> list[str]:
    slots = {*state.objects, *([CURRENT] if state.open_creates and operation == "diff" else [])}
    return [str(JobId(operation, slot, str(address))) for slot in sorted(slots)]


def _provider_needs(planner: Planner, states: _States) -> frozenset[ConfigResource]:
    refs = {state.provider for state in states.values() if state.provider}
    return frozenset().union(*map(planner.config.provider_dependencies, refs))
