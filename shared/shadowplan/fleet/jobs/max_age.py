"""`--max-age`: trusting that an instance is unchanged, because it was recently found to be.

Each instance has two marks, which are keyed digests. The read mark says that its object was read
and had not drifted, and when. A watch renews it. The plan mark says that a plan of this very job
changed nothing.
"""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from shadowplan.addresses import ConfigResource, parse_address
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.driving.configured import ConfiguredProvider
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.store import Write
from shadowplan.journal.keys import partition_of
from shadowplan.lifecycle.jobs import Change, DiffJob, Result
from shadowplan.lifecycle.objects import marked, read_object
from shadowplan.planning.memory import Memory
from shadowplan.planning.model import JobId, Phase, Planned
from shadowplan.planning.order.plan import expand
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks import diffs
from shadowplan.records.events import InstanceState

_READ, _PLANNED = "read ", "planned "


def after_read(
    run: OpenRun, address: str, state: InstanceState, provider: ConfiguredProvider, result: Result
) -> Write:
    """Return the write that renews an instance's read mark, or drops it if anything changed.

    A watch also plans. If that shows a change, the last plan cannot be trusted either.
    """
    same = result.object is not None and result.object == state.current and not result.drift
    if not same or result.errors or (result.change and result.change.action != "no-op"):
        return forgetting(run, address)
    mark = f"{run.began} {_read_mark(run, state, provider)}"
    return partition_of(run.name).unchanged(run.name), _READ + address, mark.encode()


def after_diff(
    run: OpenRun, diff: diffs.Diff, provider: ConfiguredProvider, planned: Planned
) -> Iterator[Write]:
    """Yield the writes that set both marks of an instance after its diff."""
    job = diff.task.job
    if job.subject.mode == "managed" and job.stored and job.refresh and not job.deposed:
        yield after_read(run, planned.address, diff.state, provider, planned.result)
        mark = _plan_mark(run, job, provider) if planned.settled else ""
        yield partition_of(run.name).unchanged(run.name), _PLANNED + planned.address, mark.encode()


def forgetting(run: OpenRun, address: str) -> Write:
    """Return the write that drops the read mark after a failure. An intent drops it too."""
    return partition_of(run.name).unchanged(run.name), _READ + address, b""


def trusted(run: OpenRun, planner: Planner, diff: diffs.Diff) -> Planned | None:
    """Return a no-op plan if both marks hold and are fresh enough, or None to plan as usual."""
    job, state, marks = diff.task.job, diff.state, run.unchanged
    when, _, read = marks.get(_READ + job.subject.address, "").partition(" ")
    if not (read and job.stored) or job.deposed or job.subject.address in run.context.moved_from:
        return None
    provider, age = run.world.provider(diff.task.setup), run.began - int(when)
    if not (
        0 <= age < run.request.max_age
        and read == _read_mark(run, state, provider)
        and marks.get(_PLANNED + job.subject.address) == _plan_mark(run, job, provider)
    ):
        return None
    typed = read_object(job.stored, diff.task.schema)
    value = marked(diff.task.schema.block, typed.value, typed.sensitive)
    result = Result(object=job.stored, change=Change(action="no-op", before=value, after=value))
    planned = diffs.planned_by(planner, diff, result)
    # State may have yet to learn of a new dependency, or a provider's new alias.
    settled = diffs.is_settled(diff, planned, on_record=True)
    return replace(planned, settled=True, trusted_age=age) if settled else None


def without_trusted(
    run: OpenRun, phase: Phase, states: Mapping[str, InstanceState]
) -> tuple[Phase, list[Write]]:
    """Drop the jobs of instances that are trusted and depend only on trusted ones.

    Return the smaller phase, and the writes that store those instances' plans.
    """
    memory, whole = Memory(states), set[ConfigResource]()
    planner = Planner(run.basis, memory)
    for name, resource in planner.resources.items():
        if name.mode != "managed" or not planner.targets.touches(name):
            continue
        if resource.dependencies <= whole and (resource.static_keys or not run.config.imports):
            try:
                jobs = expand(planner, resource)
                found = {job: _at_once(run, planner, memory, JobId.parse(job)) for job in jobs}
            except ShadowplanError:  # Its own job will say so.
                continue
            memory.plans |= {job: planned for job, planned in found.items() if planned}
            if all(found.values()):
                whole.add(name)
    done = {*memory.plans, *(str(JobId("expand", "", str(name))) for name in whole)}
    gates = [
        gate._replace(jobs=[job for job in gate.jobs if job not in done]) for gate in phase.gates
    ]
    writes = [run.runs.result_write(run.id, job, planned) for job, planned in memory.plans.items()]
    return phase._replace(gates=gates), writes


def _at_once(run: OpenRun, planner: Planner, memory: Memory, job: JobId) -> Planned | None:
    (state,) = memory.current([job.address])
    if not state.current or state.intents or not run.unchanged.get(_READ + job.address):
        return None
    diff = diffs.to_diff(planner, parse_address(job.address), job.slot, state)
    return diff and trusted(run, planner, diff)


def _read_mark(run: OpenRun, state: InstanceState, provider: ConfiguredProvider) -> str:
    return _digest(run, state.version, state.current, provider.build.digest, provider.key)


def _plan_mark(run: OpenRun, job: DiffJob, provider: ConfiguredProvider) -> str:
    return _digest(run, job, provider.key, run.plugins.rules_digest)


def _digest(run: OpenRun, *parts: object) -> str:
    return run.journal.keyring.digest(msgspec.msgpack.encode(parts))
