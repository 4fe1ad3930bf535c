"""One instance: its state with its timeline, and one of its jobs call by call."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import asdict

from shadowplan.errors import NotFoundError, RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.store import Entry, Journal
from shadowplan.journal.versions import deleted_at
from shadowplan.lifecycle.jobs import ApplyJob
from shadowplan.records.events import (
    RUNS,
    AnyEvent,
    EditEvent,
    InstanceState,
    IntentEvent,
    JobEvent,
)
from shadowplan.records.fold import EMPTY
from shadowplan.secrets.mask import Mask, stored_value
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.views.calls import Note, ShownCall, Table, notes, shown_call, value_table
from shadowplan.service.views.paging import Pager
from shadowplan.service.views.stacks import status_of
from shadowplan.values.schema import Schema

_EVENTS_PER_PAGE = 20


class Moment(NamedTuple):
    """An event in brief. It holds no value."""

    job_id: str
    milliseconds: int
    title: str
    outcome: str = ""
    note: str = ""
    run: str = ""
    calls: tuple[tuple[str, int, bool], ...] = ()  # Method, microseconds, and whether it failed.
    is_job: bool = False


class InstanceView(NamedTuple):
    status: str
    closed: str  # Why its state cannot be opened, if it cannot.
    provider: str
    version: str  # Of the provider that it was last applied with.
    exists: bool
    deposed: list[str]
    dependencies: tuple[str, ...]
    attributes: Table | None  # None if no schema says which of them are sensitive.
    moments: list[Moment]
    pager: Pager
    compacted: int  # How many earlier events retention has dropped.


class ViewInstance(Operation[InstanceView]):
    """Return an instance's state, with a page of its events, the newest first."""

    right = "read"

    stack: str
    address: str
    page: int = 1

    def perform(self, backend: Backend, caller: Caller) -> InstanceView:
        journal, instance = backend.journal, instance_id(self.stack, self.address)
        (head,) = journal.head_numbers(self.stack, [self.address])
        entries = journal.entries([(instance, head)]) if head and self.address != RUNS else []
        if not _of_this_stack(journal, self.stack, entries):
            raise NotFoundError(f"The journal has no instance {instance!r}. Try the search.")
        (oldest,) = journal.entries_from(self.stack, {self.address: 1}, 1)
        first = oldest[0].number if oldest else head + 1
        pager = Pager.nearest(self.page, head - first + 1, _EVENTS_PER_PAGE)
        wanted = [(instance, head - offset) for offset in range(pager.start, pager.stop)]
        entries_shown = _of_this_stack(journal, self.stack, journal.entries(wanted))
        opened = [(entry, _open(journal, entry)) for entry in entries_shown]
        state, closed = _state(journal, self.stack, self.address)
        schema = _schema_of(journal, state, (event for _, event in opened))
        return InstanceView(
            status="sealed" if closed else status_of(state),
            closed=closed,
            provider=str(state.provider or ""),
            version=state.applied.subject.version if state.applied else "",
            exists=state.current is not None,
            deposed=list(state.deposed),
            dependencies=state.current.dependencies if state.current else (),
            attributes=self._attributes(backend, state, schema),
            moments=[_moment(entry, event) for entry, event in opened],
            pager=pager,
            compacted=first - 1,
        )

    def _attributes(
        self, backend: Backend, state: InstanceState, schema: Schema | None
    ) -> Table | None:
        if schema is None or state.current is None:
            return None
        if (value := stored_value(state.current, schema)) is None:
            return None
        mask = Mask(schema.block, of_stack=backend.secrets.of(self.stack))
        mask.note_state(state, schema)
        return value_table({("", "value"): value}, mask, schema)


class JobView(NamedTuple):
    moment: Moment
    provider: str  # Its source and version. It is empty if the job's record was lost.
    calls: list[ShownCall]
    notes: list[Note]
    shows_values: bool


class ViewJob(Operation[JobView]):
    """Return one job of an instance, with what each call sent and what was answered."""

    right = "read"

    stack: str
    address: str
    number: int

    def perform(self, backend: Backend, caller: Caller) -> JobView:
        journal, instance = backend.journal, instance_id(self.stack, self.address)
        entries = journal.entries([(instance, self.number)]) if self.number else []
        entry = next(iter(_of_this_stack(journal, self.stack, entries)), None)
        event = entry.open(journal.keyring) if entry else None
        if entry is None or not isinstance(event, JobEvent):
            raise NotFoundError(
                f"The journal has no job {f'{instance}@{self.number}'!r}. Retention may have "
                "compacted it."
            )
        provider = f"{event.job.subject.source} {event.job.subject.version}" if event.job else ""
        if not event.schema:
            return JobView(_moment(entry, event), provider, [], [], True)
        schema = journal.schema(event.schema)
        mask = Mask(schema.block, of_stack=backend.secrets.of(self.stack))
        state, _ = _state(journal, self.stack, self.address)
        mask.note_state(state, _schema_of(journal, state, [event]))
        mask.note_job(event, schema)
        diagnostics = event.result.diagnostics if event.result else ()
        return JobView(
            _moment(entry, event),
            provider,
            [shown_call(call, mask, schema) for call in event.calls],
            notes(map(asdict, diagnostics), event.calls, mask, schema),
            not mask.hides_all,
        )


def _of_this_stack(journal: Journal, stack: str, entries: Iterable[Entry | None]) -> list[Entry]:
    """Leave out the entries that are gone, and those of a deleted stack that had this name."""
    (deleted,) = deleted_at(journal, [stack])
    return [entry for entry in entries if entry and (not deleted or entry.milliseconds > deleted)]


def _open(journal: Journal, entry: Entry) -> AnyEvent | str:
    """Return the event, or why it stays closed."""
    try:
        return entry.open(journal.keyring)
    except (WrongKeyError, RecordError) as error:
        return str(error)


def _state(journal: Journal, stack: str, address: str) -> tuple[InstanceState, str]:
    """Return the instance's state, or an empty one with the reason why it stays closed."""
    try:
        return journal.head(stack, address).state, ""
    except (WrongKeyError, RecordError) as error:
        return EMPTY, str(error)


def _schema_of(
    journal: Journal, state: InstanceState, events: Iterable[AnyEvent | str]
) -> Schema | None:
    """Return the schema of the build that wrote the object. Another may mark less of it."""
    if state.current is None:
        return None
    known = [(state.applied.subject.build, state.applied.schema)] if state.applied else []
    for event in events:
        if isinstance(event, JobEvent) and event.job:
            known.append((event.job.subject.build, event.schema))
    for build, digest in known:
        if digest and state.current.build in (build, ""):
            return journal.schema(digest)
    return None


def _moment(entry: Entry, event: AnyEvent | str) -> Moment:
    when = entry.job_id, entry.milliseconds
    if isinstance(event, str):
        return Moment(*when, entry.kind.replace("look", "job").capitalize(), "sealed", event)
    if isinstance(event, JobEvent):
        title = str(event.job.__struct_config__.tag).capitalize() if event.job else "Job"
        calls = tuple((call.method, call.micros, call.response is None) for call in event.calls)
        return Moment(*when, title, _outcome(event), _remarks(event), event.run, calls, is_job=True)
    if isinstance(event, IntentEvent):
        intents = event.effect.intents.values() if event.effect else ()
        step = next((intent.step for intent in intents if intent), "call the provider")
        return Moment(*when, f"Intent to {step}", run=event.run)
    if isinstance(event, EditEvent):
        return Moment(*when, "State edited", note=event.reason, run=event.run)
    return Moment(*when, "Snapshot", note="It stands for every earlier event.")


def _outcome(event: JobEvent) -> str:
    result = event.result
    if result is None:
        return "unanswered" if event.job else "interrupted"
    if result.errors:
        return "failed"
    if isinstance(event.job, ApplyJob):
        return event.job.step
    if result.change:
        return result.change.action
    return "drift" if result.drift else "done"


def _remarks(event: JobEvent) -> str:
    remarks = []
    if event.result and event.result.drift and _outcome(event) != "drift":
        remarks.append("The object had drifted.")
    if event.job and event.job.deposed:
        remarks.append("On a deposed object.")
    if event.late:
        remarks.append("The answer came late.")
    if event.recorded:
        remarks.append("Run by terraform or tofu.")
    return " ".join(remarks)
