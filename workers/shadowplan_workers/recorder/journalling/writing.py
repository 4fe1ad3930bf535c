"""Writing a finished run into the journal.

Afterwards the stack's state here is the tool's: the state that it wrote, or, after a plan, the
one that it read and refreshed, as far as baseline.py allows. Whatever the run's jobs do not account
for, such as the work of an unrecorded run, is an edit. Planned values never become state.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from shadowplan.addresses import ProviderRef
from shadowplan.addresses.sources import short_source
from shadowplan.config.gather import Gathered
from shadowplan.config.inputs import unpack_sources
from shadowplan.errors import InputError
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.recording import record_provider_setup
from shadowplan.journal.sizes import fitted_event
from shadowplan.journal.stacks import StackRecord, read_stack_record, update_stack_record
from shadowplan.journal.store import Append, Journal
from shadowplan.lifecycle.jobs import StoredObject, Subject
from shadowplan.providers.builtin.provider import builtin_schemas
from shadowplan.providers.catalog import BUILTIN_BUILD
from shadowplan.records.events import (
    CURRENT,
    AnyEvent,
    Applied,
    EditEvent,
    Effect,
    InstanceState,
)
from shadowplan.records.fold import EMPTY, fold
from shadowplan.values import exact_json
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed
from shadowplan_workers.recorder.attribution.calls import Calls
from shadowplan_workers.recorder.attribution.histories import ObjectHistory
from shadowplan_workers.recorder.attribution.objects import attribute
from shadowplan_workers.recorder.destination import Destination
from shadowplan_workers.recorder.journalling.baseline import Baseline
from shadowplan_workers.recorder.journalling.events import Events, applied_after
from shadowplan_workers.recorder.journalling.files import keep_files
from shadowplan_workers.recorder.journalling.jobs import Jobs, RecordedJob
from shadowplan_workers.recorder.tool.installed import InstalledProvider
from shadowplan_workers.recorder.tool.state_and_plan import StateAndPlan

EDIT_REASON = "state of a recorded run"

_BATCH = 200
_BUILT_IN_TYPE = "terraform_data"


@dataclass
class JournalledRun:
    stack: str
    jobs: int = 0
    instances: int = 0
    twins: list[str] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)


@dataclass
class _Instance:
    provider: ProviderRef | None = None
    schema: Schema | None = None
    objects: dict[str, StoredObject] = field(default_factory=dict)  # As the tool now has them.
    steps: list[tuple[ObjectHistory, RecordedJob]] = field(default_factory=list)
    applied: Applied | None = None  # Of one that has no steps.


def journal_run(
    journal: Journal,
    destination: Destination,
    providers: Mapping[str, InstalledProvider],
    calls: Calls,
    reported: StateAndPlan,
    files: Gathered | None = None,
) -> JournalledRun:
    stack = _choose_stack(journal, destination, reported, files)
    found = attribute(calls, reported)
    versions = {short_source(one): providers[one].version for one in calls.schemas}
    record = read_stack_record(journal, stack)
    update_stack_record(journal, stack, partial(_taken, journal, stack, reported, versions))
    states = dict(journal.states(stack))
    run = f"recorded-{os.urandom(6).hex()}"
    events = Events(journal, run, providers, calls, reported, found.histories)
    instances = _instances(stack, found.histories, reported, events)
    instances |= _built_in(journal, stack, reported)
    unseen = (one for one in found.bypassed if one.type != _BUILT_IN_TYPE)
    for address in states.keys() - set(map(str, unseen)):
        instances.setdefault(address, _Instance())
    steps = (step for one in instances.values() for _, step in one.steps)
    baseline = Baseline(record, states, reported, steps)
    batch: list[Append] = []
    moved: dict[str, str] = {}
    for address, instance in instances.items():
        moves = baseline.moves(address, (history for history, _ in instance.steps))
        if moves and instance.steps:
            source = short_source(instance.steps[0][0].kind.source)
            moved[source] = versions[source]
        for event in _events(instance, states.get(address, EMPTY), events, moves=moves):
            batch.append(Append(stack=stack, address=address, event=event))
        if len(batch) >= _BATCH:
            _append(journal, stack, batch)
            batch = []
    _append(journal, stack, batch)
    update_stack_record(journal, stack, partial(_caught_up, reported, moved, destination.unit))
    replacing = baseline.is_current or not (record and record.sources)
    keep_files(journal, stack, files, replacing=replacing)
    return JournalledRun(
        stack=stack,
        jobs=sum(len(one.steps) for one in instances.values()),
        instances=sum(bool(one.steps) for one in instances.values()),
        twins=sorted({str(history.address) for history in found.histories if history.ambiguous}),
        unnamed=found.unnamed,
    )


def _choose_stack(
    journal: Journal, destination: Destination, reported: StateAndPlan, files: Gathered | None
) -> str:
    """Find the stack that a Terragrunt unit is recorded in already, or else name a new one."""
    if not destination.unit:
        return destination.name
    lineage = (reported.after or reported.before).lineage
    for name in (destination.name, *destination.other_names):
        record = read_stack_record(journal, name)
        if record is None:
            continue
        if record.lineage:
            is_same = record.lineage == lineage
        elif record.unit:
            is_same = record.unit == destination.unit
        else:  # It is empty, and its format did not keep the unit.
            recorded_in = unpack_sources(record.sources).cwd
            is_same = files is not None and files.sources.cwd == recorded_in
        if is_same:
            return name
    return destination.name


def _append(journal: Journal, stack: str, batch: list[Append]) -> None:
    # Redis looks for an earlier attempt among all the events after `since`.
    heads = journal.heads(stack, [one.address for one in batch])
    journal.append([replace(one, since=at.number) for one, at in zip(batch, heads, strict=True)])


def _taken(
    journal: Journal,
    stack: str,
    reported: StateAndPlan,
    versions: dict[str, str],
    record: StackRecord | None,
) -> StackRecord:
    """Once this is stored, no run but a refresh can start on the stack."""
    state = reported.after or reported.before
    if not record.recorded if record else _is_being_managed(journal, stack):
        raise InputError(f"shadowplan itself manages the stack {stack}. Name another with --stack.")
    if record and record.lineage not in ("", state.lineage):
        raise InputError(
            f"The stack {stack} was recorded from another state file. Name another with --stack."
        )
    lineage = state.lineage if state.instances else ""  # An empty stack is free for any state.
    outputs = exact_json.dumps(state.outputs)
    known = record or StackRecord(recorded=True)
    return replace(known, lineage=lineage, versions=versions | known.versions, outputs=outputs)


def _caught_up(
    reported: StateAndPlan, versions: dict[str, str], unit: str, record: StackRecord | None
) -> StackRecord:
    """Last of all, so that the next recording makes up for one that was cut short."""
    assert record
    serial = (reported.after or reported.before).serial
    return replace(record, versions=record.versions | versions, tool_serial=serial, unit=unit)


def _is_being_managed(journal: Journal, stack: str) -> bool:
    states = journal.states(stack)
    return bool(Runs(journal).lock_holder(stack)) or any(not one.recorded for _, one in states)


def _instances(
    stack: str, histories: list[ObjectHistory], reported: StateAndPlan, events: Events
) -> dict[str, _Instance]:
    instances: dict[str, _Instance] = {}
    for history in histories:
        subject = events.subject(stack, history)
        jobs = Jobs(history, subject, reported)
        instance = instances.setdefault(subject.address, _Instance(history.provider))
        instance.schema = history.kind.schema
        instance.steps += [(history, step) for step in jobs.steps()]
        only_planned = history.imported or (history.kind.mode != "data" and not history.before)
        if not reported.after and jobs.refreshed and not only_planned:
            instance.objects[history.slot] = jobs.refreshed
    for one in reported.after.instances if reported.after else ():
        if written := instances.get(str(one.address)):
            written.provider = one.provider
            written.objects = ({CURRENT: one.current} if one.current else {}) | one.deposed
    return instances


def _built_in(journal: Journal, stack: str, reported: StateAndPlan) -> dict[str, _Instance]:
    """The tool answers for `terraform_data` itself, so only its state tells of those."""
    instances, build, schemas = {}, BUILTIN_BUILD, builtin_schemas()
    for one in (reported.after or reported.before).instances:
        if one.address.type == _BUILT_IN_TYPE and (schema := schemas.resource(_BUILT_IN_TYPE)):
            named = build.source, build.version, build.digest
            settings = Typed(schemas.provider.block.type, {})
            subject = Subject(
                stack=stack,
                address=str(one.address),
                type=_BUILT_IN_TYPE,
                source=build.source,
                version=build.version,
                build=build.digest,
            )
            applied = Applied(
                subject=subject,
                schema=journal.put_schema(schema),
                provider_setup=record_provider_setup(journal, named, schemas.provider, settings),
            )
            objects = ({CURRENT: one.current} if one.current else {}) | one.deposed
            instances[subject.address] = _Instance(one.provider, schema, objects, applied=applied)
    return instances


def _events(
    instance: _Instance, state: InstanceState, events: Events, *, moves: bool
) -> Iterator[AnyEvent]:
    """Yield an instance's events. With `moves`, they leave the state as the tool's."""
    applied = instance.applied or state.applied
    for position, (history, step) in enumerate(instance.steps, 1):
        event = events.event(history, step)
        if history.slot == CURRENT:
            applied = applied_after(event, step, applied)
        last = position == len(instance.steps)
        objects = _patch(state, instance.objects) if last else step.objects
        if moves and (last or objects):
            event = replace(event, effect=_effect(instance, state, objects, applied))
            state = fold(state, event, 0)
        yield fitted_event(event)
    if moves and not instance.steps and (objects := _patch(state, instance.objects)):
        effect = _effect(instance, state, objects, applied)
        yield EditEvent(run=events.run, effect=effect, reason=EDIT_REASON)


def _effect(
    instance: _Instance,
    state: InstanceState,
    objects: dict[str, StoredObject | None],
    applied: Applied | None,
) -> Effect | None:
    same = applied == state.applied and instance.provider == state.provider
    if not objects and (same or state.is_empty):
        return None
    return Effect(objects=objects, provider=instance.provider, applied=applied, recorded=True)


def _patch(
    state: InstanceState, objects: dict[str, StoredObject]
) -> dict[str, StoredObject | None]:
    slots = state.objects.keys() | objects.keys()
    return {one: objects.get(one) for one in slots if objects.get(one) != state.objects.get(one)}
