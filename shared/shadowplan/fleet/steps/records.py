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
from shadowplan.records.events import CURRENT, RUNS, Applied, InstanceState, RunEvent


def first_phase_record(
    run: OpenRun,
    planned: Mapping[str, Planned],
    errors: list[JobReport],
    secrets: tuple[str, ...],
    **fields: Any,
) -> Append:
    gates = run.runs.gates(run.id)
    ran = {*planned, *(job for job in _opened(gates, errors) if job.startswith("refresh:"))}
    states = dict(run.journal.states(run.name))
    for job in map(JobId.parse, ran):
        address = run.context.moved_from.get(job.address, job.address)
        state, found = states.get(address), planned.get(str(job))
        if found and found.result.object is None and job.operation == "refresh":
            state = state or InstanceState(provider=found.provider)
        if state and (job.slot in state.objects or job.operation == "refresh"):
            states[address] = replace(state, objects=state.objects | {job.slot: IN_ITS_JOB})
    if run.basis.goal.mode == "refresh":
        states = {address: _as_read(state) for address, state in states.items()}
    if run.basis.goal.mode == "import" and not errors:
        states.pop(run.request.targets[0], None)
    stored = {
        (one.provider.source, *parse_address(a)[:2]) for a, one in states.items() if one.provider
    }
    return _append(
        run,
        gates,
        ran,
        errors,
        secrets,
        sources=run.sources,
        builds=run.context.builds,
        schemas=cite(run.config, stored, run.world.schemas, run.journal.put_schema),
        states={address: _bare(one, run.request.kind) for address, one in states.items()},
        held=frozenset(one.job for one in errors if one.status == "held"),
        planned={job: (one.provider, one.settled) for job, one in planned.items()},
        has_hooks=run.world.has_hooks,
        **fields,
    )


def apply_record(run: OpenRun, plan: SavedPlan, errors: list[JobReport], **fields: Any) -> Append:
    return _append(
        run, run.runs.gates(run.id), (), errors, plan.secrets, plan=plan.record, **fields
    )


def _append(
    run: OpenRun,
    gates: list[Gate],
    ran: Iterable[str],
    errors: list[JobReport],
    secrets: tuple[str, ...],
    **fields: Any,
) -> Append:
    jobs = map(
        JobId.parse, {*ran, *(job for gate in gates for job in gate.jobs), *(e.job for e in errors)}
    )
    addresses = list({job.address for job in jobs if job.operation != "expand" and job.address})
    *heads, own = run.journal.head_numbers(run.name, [*addresses, RUNS])
    record = PhaseRecord(
        goal=run.basis.goal,
        gates=gates,
        heads=dict(zip(addresses, heads, strict=True)),
        failed=frozenset(one.job for one in errors),
        answers=run.runs.answers(run.id),
        **fields,
    )
    event = RunEvent(run=run.id, record=msgspec.msgpack.encode(record), secrets=secrets)
    return Append(stack=run.name, address=RUNS, event=event, since=own)


def _opened(gates: list[Gate], errors: list[JobReport]) -> Iterable[str]:
    failed = {one.job for one in errors}
    stopped = {number for number, gate in enumerate(gates) if not failed.isdisjoint(gate.jobs)}
    for number, gate in enumerate(gates):  # In a first phase, each comes after those it waits for.
        if stopped.isdisjoint(gate.after):
            yield from (job for job in gate.jobs if job not in failed)
        else:
            stopped.add(number)


def _as_read(state: InstanceState) -> InstanceState:
    """A refresh reads all of an instance's objects. Any other came with a late answer since."""
    read = {slot: one for slot, one in state.objects.items() if one == IN_ITS_JOB}
    return replace(state, objects=read) if read else state


def _bare(state: InstanceState, kind: str) -> InstanceState:
    """Of what it was applied with, the planner asks only whether a refresh has a config."""
    applied: Applied | None = (
        state.applied if kind == "refresh" and state.objects.get(CURRENT) else None
    )
    applied = applied and replace(applied, config=applied.config and Marked())
    return InstanceState(
        objects=state.objects, intents=state.intents, provider=state.provider, applied=applied
    )
