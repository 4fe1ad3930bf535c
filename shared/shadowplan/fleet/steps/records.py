"""Writing the record of a phase, from which a shadow replays the planner."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.model import JobReport
from shadowplan.journal.store import Append
from shadowplan.lifecycle.jobs import Marked
from shadowplan.planning.cited_schemas import cite
from shadowplan.planning.model import Gate, JobId, Planned, SavedPlan
from shadowplan.planning.records import IN_ITS_JOB, PhaseRecord
from shadowplan.records.events import CURRENT, RUNS, InstanceState, RunEvent


def first_phase_record(
    run: OpenRun,
    planned: Mapping[str, Planned],
    errors: list[JobReport],
    secrets: tuple[str, ...],
    **fields: Any,
) -> Append:
    """Return the record of a plan, a refresh or an import. `fields` go into it as they are."""
    gates = run.results.snapshot().gates
    refreshed = [job for job in _jobs_that_ran(gates, errors) if job.startswith("refresh:")]
    ran = {*planned, *refreshed}
    states = _states_before(run, ran, planned)
    if run.basis.goal.mode == "import" and not errors:
        states.pop(run.request.targets[0], None)
    # A late answer may have deposed an object that no job saw, and a replay must find that answer.
    deposed = [str(JobId("diff", CURRENT, name)) for name, state in states.items() if state.deposed]
    stored_types = set()
    for written, state in states.items():
        if state.provider:
            address = parse_address(written)
            stored_types.add((state.provider.source, address.mode, address.type))
    return _append(
        run,
        gates,
        [*ran, *deposed],
        errors,
        secrets,
        sources=run.sources,
        builds=run.context.builds,
        schemas=cite(run.config, stored_types, run.world.schemas, run.journal.put_schema),
        states={address: _trimmed(state, run.request.kind) for address, state in states.items()},
        held=frozenset(report.job for report in errors if report.status == "held"),
        planned={job: (result.provider, result.settled) for job, result in planned.items()},
        has_hooks=run.world.has_hooks,
        **fields,
    )


def apply_record(run: OpenRun, plan: SavedPlan, errors: list[JobReport], **fields: Any) -> Append:
    """Return the record of an apply's own phase, which cites the record of its plan."""
    return _append(
        run, run.results.snapshot().gates, (), errors, plan.secrets, plan=plan.record, **fields
    )


def _append(
    run: OpenRun,
    gates: list[Gate],
    ran: Iterable[str],
    errors: list[JobReport],
    secrets: tuple[str, ...],
    **fields: Any,
) -> Append:
    failed = frozenset(report.job for report in errors)
    laid_out = [job for gate in gates for job in gate.jobs]
    jobs = [JobId.parse(job) for job in {*ran, *laid_out, *failed}]
    addresses = list({job.address for job in jobs if job.operation != "expand" and job.address})
    snapshot = run.results.snapshot()
    *heads, own = snapshot.head_numbers([*addresses, RUNS])
    record = PhaseRecord(
        goal=run.basis.goal,
        gates=gates,
        heads=dict(zip(addresses, heads, strict=True)),
        failed=failed,
        answers=snapshot.answers | run.world.answers,
        **fields,
    )
    event = RunEvent(run=run.id, record=msgspec.msgpack.encode(record), secrets=secrets)
    return Append(stack=run.name, address=RUNS, event=event, since=own)


def _states_before(
    run: OpenRun, ran: Iterable[str], planned: Mapping[str, Planned]
) -> dict[str, InstanceState]:
    """Return the stack's state, with a marker for each object that a job's own event holds."""
    states = dict(run.results.states())
    for job in map(JobId.parse, ran):
        address = run.context.moved_from.get(job.address, job.address)
        state, found = states.get(address), planned.get(str(job))
        if found and found.result.object is None and job.operation == "refresh":
            state = state or InstanceState(provider=found.provider)
        if state and (job.slot in state.objects or job.operation == "refresh"):
            states[address] = replace(state, objects=state.objects | {job.slot: IN_ITS_JOB})
    if run.basis.goal.mode == "refresh":
        return {address: _as_read(state) for address, state in states.items()}
    return states


def _jobs_that_ran(gates: list[Gate], errors: list[JobReport]) -> Iterable[str]:
    """Yield the jobs that succeeded: those that did not fail, and waited for none that did."""
    failed = {report.job for report in errors}
    stopped = {number for number, gate in enumerate(gates) if not failed.isdisjoint(gate.jobs)}
    for number, gate in enumerate(gates):  # In a first phase, each comes after those it waits for.
        if stopped.isdisjoint(gate.after):
            yield from (job for job in gate.jobs if job not in failed)
        else:
            stopped.add(number)


def _as_read(state: InstanceState) -> InstanceState:
    """Keep the objects that a refresh has read. Any other came with a late answer since."""
    read = {slot: stored for slot, stored in state.objects.items() if stored == IN_ITS_JOB}
    return replace(state, objects=read) if read else state


def _trimmed(state: InstanceState, kind: str) -> InstanceState:
    """Leave out what the planner does not read.

    Of the config that was last applied, it asks only whether there is one, and only in a refresh.
    """
    applied = None
    if kind == "refresh" and state.applied and state.objects.get(CURRENT):
        applied = replace(state.applied, config=state.applied.config and Marked())
    return InstanceState(
        objects=state.objects, intents=state.intents, provider=state.provider, applied=applied
    )
