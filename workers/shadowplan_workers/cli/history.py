"""`history`: an instance's journal, with no values."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from shadowplan.client.session import Session
from shadowplan.errors import InputError, suggestion
from shadowplan.journal.store import Entry
from shadowplan.lifecycle.jobs import ApplyJob
from shadowplan.records.events import AnyEvent, Call, EditEvent, IntentEvent, JobEvent
from shadowplan.settings import load_settings
from shadowplan_workers.cli import options
from shadowplan_workers.cli.edits import split_address
from shadowplan_workers.cli.terminal import print_json, say_lines


@click.command("history")
@click.argument("address")
@options.together(options.stack_option, options.json_option)
def history(address: str, stack: str | None, as_json: bool) -> None:
    """Show every job, call and edit of ADDRESS, oldest first."""
    stack, address = split_address(address, stack)
    with Session(load_settings()) as session, session.reading() as runs:
        journal, name = runs.journal, session.stack_name(stack)
        rows = [_row(one, one.open(journal.keyring)) for one in journal.history(name, address)]
        if not rows:
            near = suggestion(address, journal.addresses(name)) or " Check --stack."
            raise InputError(f"Nothing is recorded for {address} in the stack {name}.{near}")
    if as_json:
        print_json({"stack": name, "address": address, "events": rows})
    else:
        say_lines(line for row in rows for line in _lines(row))


def _row(entry: Entry, event: AnyEvent) -> dict[str, Any]:
    time = datetime.fromtimestamp(entry.milliseconds / 1000, UTC).isoformat(timespec="seconds")
    row = {"id": entry.job_id, "number": entry.number, "time": time, "run": event.run}
    if isinstance(event, JobEvent):
        calls = [_call(call) for call in event.calls]
        return row | {"event": _operation(event), "outcome": _outcome(event), "calls": calls}
    if isinstance(event, IntentEvent):
        return row | {"event": "intent", "outcome": f"about to call {event.call.method}"}
    if isinstance(event, EditEvent):
        return row | {"event": "edit", "outcome": event.reason}
    return row | {"event": "snapshot", "outcome": "stands for all earlier events"}


def _operation(event: JobEvent) -> str:
    return str(event.job.__struct_config__.tag) if event.job else "job"


def _outcome(event: JobEvent) -> str:
    job, result = event.job, event.result
    intents = event.effect.intents.values() if event.effect else ()
    if result is None:
        unknown = any(intent and intent.unknown for intent in intents)
        return f"{'outcome unknown' if unknown else 'interrupted'}: {event.failure}"
    if result.errors:
        return f"failed: {result.errors[0].summary}"
    action = job.step if isinstance(job, ApplyJob) else result.change and result.change.action
    notes = {"drifted": result.drift, "late": event.late, "recorded": event.recorded}
    return ", ".join([str(action or "done"), *(note for note, holds in notes.items() if holds)])


def _call(call: Call) -> dict[str, Any]:
    diagnostics = (call.response or {}).get("diagnostics", ())
    failed = any(one.get("severity") == "error" for one in diagnostics)
    answer = "no answer" if call.response is None else "error" if failed else "ok"
    row = {"method": call.method, "answer": answer, "milliseconds": round(call.micros / 1000, 1)}
    return row | {"output": call.output} if call.output else row


def _lines(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield (
        "heading",
        f"{row['number']:>4}  {row['time']}  {row['event']}: {row['outcome']}  {row['run']}",
    )
    for call in row.get("calls", ()):
        style = "plain" if call["answer"] == "ok" else "error"
        yield style, f"        {call['method']:<28}{call['answer']:<10}{call['milliseconds']:>9} ms"
        yield from (("plain", f"        | {line}") for line in call.get("output", "").splitlines())
