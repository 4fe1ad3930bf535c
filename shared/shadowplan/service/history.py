"""An instance's journal, with no values."""

from datetime import UTC, datetime
from typing import Literal

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.errors import NotFoundError, suggestion
from shadowplan.journal.store import Entry
from shadowplan.lifecycle.jobs import ApplyJob
from shadowplan.records.events import AnyEvent, Call, EditEvent, IntentEvent, JobEvent
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Operation


class HistoryCall(msgspec.Struct, omit_defaults=True):
    method: str
    answer: Literal["ok", "error", "no answer"]
    milliseconds: float
    output: str = ""


class HistoryEvent(msgspec.Struct, omit_defaults=True):
    id: str
    number: int
    time: str
    run: str
    event: str
    outcome: str
    calls: list[HistoryCall] | None = None  # Only a job has them.


class History(msgspec.Struct):
    stack: str
    address: str
    events: list[HistoryEvent]


class GetHistory(Operation[History]):
    """Return every job, call and edit of an instance, the oldest first."""

    right = "read"
    route = "GET stacks/{stack}/history"

    stack: str
    address: str

    def perform(self, backend: Backend, caller: Caller) -> History:
        journal, address = backend.journal, str(parse_address(self.address))
        events = [
            _described(entry, entry.open(journal.keyring), caller)
            for entry in journal.history(self.stack, address)
        ]
        if not events:
            advice = suggestion(address, journal.addresses(self.stack)) or " Check --stack."
            raise NotFoundError(
                f"Nothing is recorded for {address} in the stack {self.stack}.{advice}"
            )
        return History(self.stack, address, events)


def _described(entry: Entry, event: AnyEvent, caller: Caller) -> HistoryEvent:
    calls = None
    if isinstance(event, JobEvent):
        name = str(event.job.__struct_config__.tag) if event.job else "job"
        outcome = _outcome(event)
        calls = [_described_call(call, caller) for call in event.calls]
    elif isinstance(event, IntentEvent):
        name, outcome = "intent", f"about to call {event.call.method}"
    elif isinstance(event, EditEvent):
        name, outcome = "edit", event.reason
    else:
        name, outcome = "snapshot", "stands for all earlier events"
    time = datetime.fromtimestamp(entry.milliseconds / 1000, UTC).isoformat(timespec="seconds")
    return HistoryEvent(entry.job_id, entry.number, time, event.run, name, outcome, calls)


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


def _described_call(call: Call, caller: Caller) -> HistoryCall:
    answer: Literal["ok", "error", "no answer"] = "ok"
    if call.response is None:
        answer = "no answer"
    elif any(found.get("severity") == "error" for found in call.response.get("diagnostics", ())):
        answer = "error"
    output = call.output if caller.can("secrets") else ""
    return HistoryCall(call.method, answer, round(call.micros / 1000, 1), output)
