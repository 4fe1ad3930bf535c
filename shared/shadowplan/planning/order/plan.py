"""The diff and refresh jobs of a run, and their order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from shadowplan.addresses import Address, ConfigResource, ModulePath
from shadowplan.config.model import Needs, ResourceBlock
from shadowplan.language.problems import ConfigError
from shadowplan.planning.imports import check_imports
from shadowplan.planning.model import Gate, JobId, Phase
from shadowplan.planning.moves import leaves
from shadowplan.planning.planner import Planner
from shadowplan.records.events import CURRENT, InstanceState

_States = Mapping[Address, InstanceState]


def first_phase(planner: Planner) -> Phase:
    """Return the jobs with which a plan, a destroy, a refresh or an import begins."""
    mode = planner.goal.mode
    if mode == "refresh":
        return Phase("refresh", "refresh", "finish", _refresh_gates(planner))
    if mode == "import":
        return Phase("import", "refresh", "finish", _import_gates(planner))
    gates = _destroy_gates(planner) if mode == "destroy" else _plan_gates(planner)
    return Phase("plan", "diff", "planned", gates)


def _plan_gates(planner: Planner) -> list[Gate]:
    """Give each resource one gate. A count or for_each that needs other resources waits in it."""
    gates: list[Gate] = []
    position: dict[ConfigResource, int] = {}
    importing = {block.resource for block in planner.config.imports}
    problems: list[ConfigError] = []

    def gates_of(needs: Needs) -> set[int]:
        return {position[need] for need in needs if need in position}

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
        gates.append(Gate(jobs, gates_of(resource.dependencies)))
    if problems:
        raise planner.basis.joined(problems)
    for name, states in planner.states.items():
        if name not in planner.resources:
            jobs = list(_covered_jobs(planner, states))
            gates.append(Gate(jobs, gates_of(_provider_needs(planner, states))))
    return gates


def expand(planner: Planner, resource: ResourceBlock) -> list[str]:
    """Return a resource's diff jobs, for the instances that it should have and those
    that it has.
    """
    wanted = planner.planned.addresses(resource)
    _check_vacated(planner, resource, wanted)
    check_imports(planner.planned, resource)
    jobs = [
        str(JobId("diff", CURRENT, str(address)))
        for address in wanted
        if planner.targets.covers(address)
    ]
    stored = _covered_jobs(planner, planner.states.get(resource.address, {}))
    return list(dict.fromkeys([*jobs, *stored]))


def _check_vacated(planner: Planner, resource: ResourceBlock, wanted: list[Address]) -> None:
    """Raise if a moved block takes away an instance that the files still ask for."""
    block = resource.address
    moves = list(planner.vacating.get(block, ()))
    for depth in range(len(block.module)):
        moves += planner.vacating.get(ModulePath(block.module[: depth + 1]), ())
    for move in moves:
        for address in wanted:
            if leaves(move, address):
                raise ConfigError.at(
                    move.span,
                    f"{address} is still declared, though it moves to {move.target}. Take it out "
                    "of its count or for_each, or remove the moved block.",
                )


def _refresh_gates(planner: Planner) -> list[Gate]:
    jobs: dict[ConfigResource, list[str]] = {}
    for name, states in planner.states.items():
        jobs[name] = []
        for address, state in states.items():
            if planner.targets.names(address) and _can_refresh(planner, address, state):
                jobs[name] += _jobs("refresh", address, state)
    return _providers_first(planner, jobs)


def _import_gates(planner: Planner) -> list[Gate]:
    reads = {name: _input_reads(planner, name) for name in planner.provider_inputs}
    gates = _providers_first(planner, reads if planner.goal.refresh else {})
    job = JobId("import", "", planner.goal.targets[0])
    return [*gates, Gate([str(job)], set(range(len(gates))))]


def _destroy_gates(planner: Planner) -> list[Gate]:
    jobs: dict[ConfigResource, list[str]] = {}
    for name in dict.fromkeys([*planner.resources, *planner.states]):
        jobs[name] = _input_reads(planner, name)
        if jobs[name]:
            continue
        for address, state in planner.states.get(name, {}).items():
            if planner.targets.dooms(address, state):
                jobs[name] += _jobs("diff", address, state)
    return _providers_first(planner, jobs)


def _input_reads(planner: Planner, name: ConfigResource) -> list[str]:
    """Return jobs to read a data source again if it configures a provider.

    Its stored answer may hold a token that has expired.
    """
    if name.mode != "data" or name not in planner.provider_inputs:
        return []
    try:
        declared = planner.stored.addresses(planner.resources[name])
    except ConfigError:
        declared = []
    addresses = dict.fromkeys([*declared, *planner.states.get(name, {})])
    return [str(JobId("diff", CURRENT, str(address))) for address in addresses]


def _providers_first(planner: Planner, jobs: Mapping[ConfigResource, list[str]]) -> list[Gate]:
    """Put jobs in gates that wait only for what their providers are configured from."""
    inputs = [name for name in planner.resources if name in planner.provider_inputs]
    position = {name: number for number, name in enumerate(inputs)}
    gates = []
    for name in inputs:
        after = {position[need] for need in planner.resources[name].dependencies}
        gates.append(Gate(jobs.get(name, []), after))
    waiting: dict[Needs, list[str]] = defaultdict(list)
    for name, own_jobs in jobs.items():
        if name not in position:
            waiting[_provider_needs(planner, planner.states.get(name, {}))] += own_jobs
    for needs, own_jobs in waiting.items():
        gates.append(Gate(own_jobs, {position[need] for need in needs}))
    return gates


def _can_refresh(planner: Planner, address: Address, state: InstanceState) -> bool:
    if address.mode == "data":
        # Reading one can run a program, so a drift watch reads only what its providers need.
        needed = not planner.goal.watching or address.config in planner.provider_inputs
        return bool(needed and state.applied and state.applied.config)
    return bool(state.objects) and (state.applied is not None or not state.recorded)


def _covered_jobs(planner: Planner, states: _States) -> Iterator[str]:
    """Yield the diff jobs for the stored instances that the run covers.

    What a target merely needs keeps its deposed objects, which others may still use.
    """
    for address, state in states.items():
        if planner.targets.names(address):
            yield from _jobs("diff", address, state)
        elif planner.targets.covers(address) and (state.current or state.open_creates):
            yield str(JobId("diff", CURRENT, str(address)))


def _jobs(operation: str, address: Address, state: InstanceState) -> list[str]:
    """Return a job for each of an instance's objects. A diff also takes up an unanswered create."""
    slots = set(state.objects)
    if state.open_creates and operation == "diff":
        slots.add(CURRENT)
    return [str(JobId(operation, slot, str(address))) for slot in sorted(slots)]


def _provider_needs(planner: Planner, states: _States) -> frozenset[ConfigResource]:
    """Return the resources that these instances' providers are configured from."""
    refs = {state.provider for state in states.values() if state.provider}
    return frozenset().union(*map(planner.config.provider_dependencies, refs))
