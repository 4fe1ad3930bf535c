"""An instance's history: what each change did to it, who asked for that, and why."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.errors import NotFoundError, suggestion
from shadowplan.fleet.queue.model import Progress, is_run_id
from shadowplan.fleet.stacks import described_stacks
from shadowplan.formats.value_text import member_lines
from shadowplan.journal.stack_secrets import SecretHistory
from shadowplan.journal.store import Journal
from shadowplan.journal.streams import read_streams
from shadowplan.journal.versions import Transition, deleted_at, transitions
from shadowplan.lifecycle.jobs import ApplyJob, StoredObject
from shadowplan.lifecycle.objects import read_object, typed
from shadowplan.records.events import (
    CURRENT,
    Call,
    EditEvent,
    InstanceState,
    IntentEvent,
    JobEvent,
)
from shadowplan.records.fold import EMPTY, fold
from shadowplan.secrets.known import Secrets
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import Typed

_ABSENT = Typed(DYNAMIC, None)
_NO_SCHEMA = "# No run here had read it, so it is not known which of its values are sensitive."


class HistoryCall(msgspec.Struct, omit_defaults=True):
    method: str
    answer: Literal["ok", "error", "no answer"]
    milliseconds: float
    output: str = ""


class HistoryEvent(msgspec.Struct):
    """One event. `by`, `commit` and `message` are its run's, for as long as that is kept."""

    id: str
    number: int
    time: str
    run: str
    event: str
    outcome: str
    calls: list[HistoryCall] | msgspec.UnsetType = msgspec.UNSET  # Only a job has them.
    notable: bool = False  # It changed the instance, or failed, or found drift.
    diff: list[Line] = []  # Masked for every caller.
    by: str = ""
    commit: str = ""
    clean: bool = False
    message: str = ""


class History(msgspec.Struct):
    stack: str
    address: str
    events: list[HistoryEvent]


class GetHistory(Operation[History]):
    """Return every event of an instance, the oldest first, with a masked diff for each change."""

    right = "read"
    route = "GET stacks/{stack}/history"

    stack: str
    address: str

    def perform(self, backend: Backend, caller: Caller) -> History:
        journal, address = backend.journal, str(parse_address(self.address))
        since = self._visible_since(journal, caller)
        (stream,) = read_streams(journal, self.stack, [address])
        describer = _Describer(journal, caller, SecretHistory(journal).of(self.stack))
        events = [
            describer.described(transition)
            for transition in transitions(journal, stream)
            if transition.entry.milliseconds > since
        ]
        if not events or (since and all(event.event == "snapshot" for event in events)):
            (known,) = journal.names([self.stack], gone_too=not since)
            advice = suggestion(address, set(known) - {address}) or " Check --stack."
            raise NotFoundError(
                f"Nothing is recorded for {address} in the stack {self.stack}.{advice}"
            )
        _add_runs(backend, events)
        return History(self.stack, address, events)

    def _visible_since(self, journal: Journal, caller: Caller) -> int:
        """Return when the stack's name was last freed, if what came before is to be left out.

        Only a key holder sees a deleted stack's history, and only until its name is taken again.
        """
        (deleted,) = deleted_at(journal, [self.stack])
        if deleted and caller.has_key and not any(described_stacks(journal, [self.stack])):
            return 0
        return deleted


def _add_runs(backend: Backend, events: list[HistoryEvent]) -> None:
    ids = sorted({event.run for event in events if is_run_id(event.run)})
    runs: dict[str, Progress | None] = dict(zip(ids, backend.runs.progresses(ids), strict=True))
    for event in events:
        if run := runs.get(event.run):
            event.by, event.message = run.by, run.message
            event.commit, event.clean = run.commit, run.clean


class _Describer:
    def __init__(self, journal: Journal, caller: Caller, secrets: Secrets) -> None:
        self._journal = journal
        self._caller = caller
        self._secrets = secrets

    def described(self, transition: Transition) -> HistoryEvent:
        entry, event = transition.entry, transition.event
        time = datetime.fromtimestamp(entry.milliseconds / 1000, UTC).isoformat(timespec="seconds")
        shown = HistoryEvent(entry.job_id, entry.number, time, event.run, "snapshot", "")
        if isinstance(event, JobEvent):
            shown.event = str(event.job.__struct_config__.tag) if event.job else "job"
            shown.outcome = _outcome(event)
            shown.calls = [self._described_call(call) for call in event.calls]
            shown.notable = event.result is None or bool(event.result.errors or event.result.drift)
            shown.notable |= isinstance(event.job, ApplyJob) or event.late
        elif isinstance(event, IntentEvent):
            shown.event, shown.outcome = "intent", f"about to call {event.call.method}"
        elif isinstance(event, EditEvent):
            shown.event, shown.outcome, shown.notable = "edit", event.reason, True
        else:
            shown.outcome = "stands for all earlier events"
        shown.outcome = self._secrets.hidden(shown.outcome)
        if event.effect:
            shown.diff = list(self._diff(transition))
            shown.notable |= bool(shown.diff)
        return shown

    def _described_call(self, call: Call) -> HistoryCall:
        answer: Literal["ok", "error", "no answer"] = "ok"
        if call.response is None:
            answer = "no answer"
        elif any(said.get("severity") == "error" for said in call.response.get("diagnostics", ())):
            answer = "error"
        output = self._secrets.hidden(call.output) if self._caller.can("secrets") else ""
        return HistoryCall(call.method, answer, round(call.micros / 1000, 1), output)

    def _diff(self, transition: Transition) -> Iterator[Line]:
        """Yield what an event did to the instance's objects, as a plan would show it."""
        before, after = _sides(transition)
        gone, new = _only_in(before, after), _only_in(after, before)
        schema = transition.event.schema if isinstance(transition.event, JobEvent) else ""
        for slot in sorted(gone.keys() | new.keys()):
            if slot != CURRENT:
                yield "heading", f"    # The deposed object {slot}:"
            old_value = self._value(gone.get(slot), before, schema, after)
            new_value = self._value(new.get(slot), after, schema, before)
            if old_value is None or new_value is None:
                yield "plain", f"    {_NO_SCHEMA}"
            else:
                yield from member_lines(old_value, new_value, hidden=self._secrets.hidden)

    def _value(
        self,
        stored: StoredObject | None,
        state: InstanceState,
        job_schema: str,
        other: InstanceState,
    ) -> Typed | None:
        """Return an object's value with its marks, or None if none of the schemas is its own."""
        if stored is None:
            return _ABSENT
        applied = [side.applied for side in (state, other) if side.applied]
        for digest in filter(None, [job_schema, *(config.schema for config in applied)]):
            schema = self._journal.schema(digest)
            if schema.version == stored.schema_version and not stored.flatmap:
                value = read_object(stored, schema)
                marks = set(value.sensitive)
                marks.update(*(side.config.sensitive for side in applied if side.config))
                return typed(schema.block, value.value, marks)
        return None


def _sides(transition: Transition) -> tuple[InstanceState, InstanceState]:
    """Return the states around an event. Where retention has lost them, its job tells enough."""
    if transition.before is not None and transition.after is not None:
        return transition.before, transition.after
    event, before = transition.event, EMPTY
    if isinstance(event, JobEvent) and event.job and event.job.stored:
        before = InstanceState(objects={event.job.deposed or CURRENT: event.job.stored})
    return before, fold(before, event, transition.entry.number)


def _only_in(state: InstanceState, other: InstanceState) -> dict[str, StoredObject]:
    """Return the objects of one state that the other has in no slot, by slot."""
    known = [(stored.attributes, stored.flatmap) for stored in other.objects.values()]
    return {
        slot: stored
        for slot, stored in state.objects.items()
        if (stored.attributes, stored.flatmap) not in known
    }


def _outcome(event: JobEvent) -> str:
    job, result = event.job, event.result
    if result is None:
        intents = event.effect.intents.values() if event.effect else ()
        is_unknown = any(intent and intent.unknown for intent in intents)
        return f"{'outcome unknown' if is_unknown else 'interrupted'}: {event.failure}"
    if result.errors:
        return f"failed: {result.errors[0].summary}"
    action = job.step if isinstance(job, ApplyJob) else result.change and result.change.action
    notes = {"drifted": result.drift, "late": event.late, "recorded": event.recorded}
    return ", ".join([str(action or "done"), *(note for note, holds in notes.items() if holds)])
