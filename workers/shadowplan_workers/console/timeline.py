"""The pages of one instance: its state with its journal, and one job call by call."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import asdict

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.store import Entry, Journal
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
from shadowplan.replay.findings.store import split_job_id
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.mask import Mask, stored_value
from shadowplan.values.schema import Schema
from shadowplan_workers.console.calls import Table, notes, shown_call, value_table
from shadowplan_workers.console.stores import Context, NotFoundError, Query, Stores, pager

_EVENTS_PER_PAGE = 20


class Moment(NamedTuple):
    """An event in brief. It holds no value."""

    entry: Entry
    title: str
    outcome: str = ""
    note: str = ""
    run: str = ""
    calls: tuple[tuple[str, int, bool], ...] = ()  # Method, microseconds, and whether it failed.
    is_job: bool = False


def instance_page(stores: Stores, query: Query) -> Context:
    journal, instance = stores.journal, query.get("id", "")
    stack, address = split_instance_id(instance)
    (head,) = journal.head_numbers(stack, [address])
    if not head or address == RUNS:
        raise NotFoundError(f"The journal has no instance {instance!r}. Try the search.")
    (oldest,) = journal.entries_from(stack, {address: 1}, 1)
    first = oldest[0].number if oldest else head + 1
    paging = pager(query, head - first + 1, _EVENTS_PER_PAGE)
    wanted = [(instance, head - offset) for offset in range(paging.start, paging.stop)]
    opened = [(one, _open(journal, one)) for one in journal.entries(wanted) if one]
    state, closed = _state(journal, instance)
    schema = _schema_of(journal, state, (event for _, event in opened))
    return {
        "instance": instance,
        "stack": stack,
        "address": address,
        "state": state,
        "closed": closed,
        "attributes": _attributes(state, schema, stores.secrets.of(stack)),
        "moments": [_moment(entry, event) for entry, event in opened],
        "pager": paging,
        "compacted": first - 1,
    }


def job_page(stores: Stores, query: Query) -> Context:
    journal = stores.journal
    instance, number = split_job_id(query.get("id", ""))
    entry = journal.entries([(instance, number)])[0] if number else None
    event = entry.open(journal.keyring) if entry else None
    if entry is None or not isinstance(event, JobEvent):
        raise NotFoundError(
            f"The journal has no job {query.get('id', '')!r}. Retention may have compacted it."
        )
    stack, address = split_instance_id(instance)
    context: Context = {
        "instance": instance,
        "stack": stack,
        "address": address,
        "moment": _moment(entry, event),
        "subject": event.job and event.job.subject,
        "calls": [],
        "notes": [],
        "complete": True,
    }
    if not event.schema:
        return context
    schema = journal.schema(event.schema)
    mask = Mask(schema.block, of_stack=stores.secrets.of(stack))
    state, _ = _state(journal, instance)
    mask.note_state(state, _schema_of(journal, state, [event]))
    mask.note_job(event, schema)
    result = event.result
    return context | {
        "calls": [shown_call(call, mask, schema) for call in event.calls],
        "notes": notes(map(asdict, result.diagnostics if result else ()), mask, schema),
        "complete": not mask.hides_all,
    }


def _open(journal: Journal, entry: Entry) -> AnyEvent | str:
    """The event, or why it stays closed."""
    try:
        return entry.open(journal.keyring)
    except (WrongKeyError, RecordError) as error:
        return str(error)


def _state(journal: Journal, instance: str) -> tuple[InstanceState, str]:
    try:
        return journal.head(*split_instance_id(instance)).state, ""
    except (WrongKeyError, RecordError) as error:
        return EMPTY, str(error)


def _schema_of(
    journal: Journal, state: InstanceState, events: Iterable[AnyEvent | str]
) -> Schema | None:
    """The schema of the build that wrote the object. Another may not mark all that it does."""
    if state.current is None:
        return None
    known = [(state.applied.subject.build, state.applied.schema)] if state.applied else []
    known += [
        (event.job.subject.build, event.schema)
        for event in events
        if isinstance(event, JobEvent) and event.job
    ]
    digests = (digest for build, digest in known if digest and state.current.build in (build, ""))
    return journal.schema(digest) if (digest := next(digests, "")) else None


def _attributes(state: InstanceState, schema: Schema | None, secrets: Secrets) -> Table | None:
    value = stored_value(state.current, schema) if state.current and schema else None
    if schema is None or value is None:
        return None
    mask = Mask(schema.block, of_stack=secrets)
    mask.note_state(state, schema)
    return value_table({("", "value"): value}, mask, schema)


def _moment(entry: Entry, event: AnyEvent | str) -> Moment:
    if isinstance(event, str):
        return Moment(entry, entry.kind.replace("look", "job").capitalize(), "sealed", event)
    if isinstance(event, JobEvent):
        return _job_moment(entry, event)
    if isinstance(event, IntentEvent):
        intents = event.effect.intents.values() if event.effect else ()
        step = next((one.step for one in intents if one), "call the provider")
        return Moment(entry, f"Intent to {step}", run=event.run)
    if isinstance(event, EditEvent):
        return Moment(entry, "State edited", note=event.reason, run=event.run)
    return Moment(entry, "Snapshot", note="It stands for every earlier event.")


def _job_moment(entry: Entry, event: JobEvent) -> Moment:
    job, result = event.job, event.result
    title = str(job.__struct_config__.tag).capitalize() if job else "Job"
    if result is None:
        outcome = "unanswered" if job else "interrupted"
    elif result.errors:
        outcome = "failed"
    elif isinstance(job, ApplyJob):
        outcome = job.step
    else:
        outcome = result.change.action if result.change else "drift" if result.drift else "done"
    remarks = {
        "The object had drifted.": bool(result and result.drift and outcome != "drift"),
        "On a deposed object.": bool(job and job.deposed),
        "The answer came late.": event.late,
        "Run by terraform or tofu.": event.recorded,
    }
    calls = tuple((call.method, call.micros, call.response is None) for call in event.calls)
    note = " ".join(remark for remark, holds in remarks.items() if holds)
    return Moment(entry, title, outcome, note, event.run, calls, is_job=True)
