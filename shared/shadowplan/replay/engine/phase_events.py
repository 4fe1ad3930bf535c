"""Finding the events of a run's phase in the journal, and the states that the phase began with.

A run holds its stack's lock, so its events lie together at the end of each instance's journal. Only
a late answer can come between them: the answer to a call that an earlier attempt was given up on.
One from another run may change state at any moment, also after a job has read that state and
before the phase's record is written.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.store import Entry
from shadowplan.lifecycle.jobs import AnyJob, ApplyJob, DiffJob
from shadowplan.planning.model import JobId
from shadowplan.planning.records import IN_ITS_JOB, PhaseRecord
from shadowplan.records.events import CURRENT, Effect, InstanceState, JobEvent
from shadowplan.replay.engine.run_findings import OutOfReach
from shadowplan.replay.records import Records, is_job, open_job

_GAP = 8  # Retention leaves gaps between the events of one run.


class LateChange(NamedTuple):
    """What another run's late answer did to an instance."""

    address: str
    effect: Effect
    follows_plan: bool  # It came after this run had planned the instance.


@dataclass
class PhaseEvents:
    jobs: dict[str, JobEvent] = field(default_factory=dict)  # The result that counted, by job.
    late_changes: list[LateChange] = field(default_factory=list)  # The newest first.


def phase_events(records: Records, record: PhaseRecord) -> PhaseEvents:
    found = PhaseEvents()
    planned: set[str] = set()  # The addresses whose diff has been passed, on the way back.
    for address, event in _newest_first(records, record):
        if event.run != record.goal.run:
            if event.effect:
                found.late_changes.append(LateChange(address, event.effect, address not in planned))
        elif event.job and event.result:
            if isinstance(event.job, DiffJob):
                planned.add(address)
            job = str(_id_of(event.job))
            if job not in found.jobs or _weight(event) > _weight(found.jobs[job]):
                found.jobs[job] = event
    return found


def first_states(record: PhaseRecord, events: PhaseEvents) -> dict[str, InstanceState]:
    """Return the states as the jobs of a run's first phase saw them.

    The record has them as they were at the phase's end, less the objects that its jobs hold.
    """
    states = dict(record.states)
    moved_from = record.goal.moved_from
    moved_to = {old: new for new, old in moved_from.items()}
    operation = "refresh" if record.goal.mode == "refresh" else "diff"
    for address, state in record.states.items():
        objects = dict(state.objects)
        for slot, stored in state.objects.items():
            if stored == IN_ITS_JOB:
                event = events.jobs.get(str(JobId(operation, slot, moved_to.get(address, address))))
                if not (event and event.job and event.job.stored):
                    raise OutOfReach
                objects[slot] = event.job.stored
        states[address] = replace(state, objects=objects)
    laid_out = {job for gate in record.gates for job in gate.jobs}.union(record.planned)
    for address, effect, _ in events.late_changes:
        for slot, made in effect.objects.items():
            job = str(JobId(operation, slot, moved_to.get(address, address)))
            state, event = states.get(address, InstanceState()), events.jobs.get(job)
            objects = dict(state.objects)
            if made and slot != CURRENT and job not in laid_out:
                objects.pop(slot, None)  # It was deposed after the jobs had been laid out.
                states[address] = replace(state, objects=objects)
            elif not made and event and event.job and event.job.stored and job in record.planned:
                objects[slot] = event.job.stored  # It was deleted after its job had read it.
                states[address] = replace(state, objects=objects, provider=record.planned[job][0])
    return states


def _newest_first(records: Records, record: PhaseRecord) -> Iterator[tuple[str, JobEvent]]:
    """Yield the ends of the run's jobs, and the late answers among them, with their addresses."""
    numbers = {address: head for address, head in record.heads.items() if head}
    while numbers:
        wanted = [
            (instance_id(record.goal.stack, address), number) for address, number in numbers.items()
        ]
        earlier = {}
        for (address, number), entry in zip(numbers.items(), records.entries(wanted), strict=True):
            if entry is None and record.heads[address] - number > _GAP:
                continue
            if entry and is_job(entry):
                event = _opened(records, entry)
                if event is None or (event.run != record.goal.run and not event.late):
                    continue
                yield address, event
            if number > 1:
                earlier[address] = number - 1
        numbers = earlier


def _opened(records: Records, entry: Entry) -> JobEvent | None:
    try:
        event = open_job(records, entry)
    except (RecordError, WrongKeyError):
        return None
    return event if isinstance(event, JobEvent) else None


def _weight(event: JobEvent) -> tuple[bool, bool]:
    """Rank one job's answers. A late one counted only if it took effect and none came in time."""
    return not event.late, event.effect is not None


def _id_of(job: AnyJob) -> JobId:
    operation = job.step if isinstance(job, ApplyJob) else str(job.__struct_config__.tag)
    return JobId(operation, job.deposed, job.subject.address)
