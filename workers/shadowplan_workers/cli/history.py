"""`runs` and `history`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

import click

from shadowplan.client.session import Session
from shadowplan.service.history import GetHistory, HistoryEvent
from shadowplan.service.operation import Line
from shadowplan.service.runs import RUNS_AT_ONCE, ListRuns, ListStackRuns, RunStatus
from shadowplan.settings import load_settings
from shadowplan_workers.cli import options
from shadowplan_workers.cli.edits import split_address
from shadowplan_workers.terminal import print_json, say, say_lines, say_table

_RUNS_SHOWN = 50
_COMMIT_DIGITS = 10
_MESSAGE_WIDTH = 60


@click.command("runs")
@click.option("--stack", metavar="NAME", help="Only this stack's runs.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000_000),
    metavar="N",
    help=f"Only the newest N.  [default: {_RUNS_SHOWN}, and all with --json]",
)
@options.json_option
def runs(stack: str | None, limit: int | None, as_json: bool) -> None:
    """List runs, the newest first, with who asked for each, its commit and its message."""
    limit = limit or (None if as_json else _RUNS_SHOWN)
    with Session(load_settings()) as session:
        name = None if stack is None else session.stack_name(stack)
        listed = _all_runs(session, name, min(limit or RUNS_AT_ONCE, RUNS_AT_ONCE))
        found = list(islice(listed, limit))
        has_more = not as_json and next(listed, None) is not None
    if as_json:
        print_json({"runs": found})
    elif not found:
        say("There are no runs.")
    else:
        heading = ("RUN", "STARTED (UTC)", "STACK", "KIND", "STATUS", "BY", "COMMIT", "MESSAGE")
        say_table([heading, *map(_run_row, found)])
    if has_more:
        say("There are older runs. Raise --limit to see them.", err=True)


def _all_runs(session: Session, stack: str | None, page_size: int) -> Iterator[RunStatus]:
    after = ""
    while True:
        if stack is None:
            page = session.call(ListRuns(page_size, after))
        else:
            page = session.call(ListStackRuns(stack, page_size, after))
        yield from page.runs
        if not (after := page.cursor):
            return


def _run_row(run: RunStatus) -> tuple[str, ...]:
    started = f"{datetime.fromtimestamp(run.created / 1000, UTC):%Y-%m-%d %H:%M:%S}"
    kind = f"recorded {run.kind}" if run.recorded else run.kind
    message = " ".join(run.message.split())
    if len(message) > _MESSAGE_WIDTH:
        message = f"{message[: _MESSAGE_WIDTH - 1]}…"
    commit = _shown_commit(run.commit, run.clean)
    return run.id, started, run.stack, kind, run.status, run.by, commit, message


def _shown_commit(commit: str, clean: bool) -> str:
    """Shorten a commit, and say as `git describe` does if the files differed from it."""
    short = commit[:_COMMIT_DIGITS]
    return f"{short}-dirty" if commit and not clean else short


@click.command("history")
@click.argument("address")
@click.option("--calls", is_flag=True, help="Show every job too, with its provider calls.")
@options.together(options.stack_option, options.json_option)
def history(address: str, calls: bool, stack: str | None, as_json: bool) -> None:
    """Show each change and failure of ADDRESS, the oldest first, with who asked for it and why."""
    stack, address = split_address(address, stack)
    with Session(load_settings()) as session:
        found = session.call(GetHistory(session.stack_name(stack), address))
    if as_json:
        print_json(found)
        return
    shown = [event for event in found.events if calls or event.notable]
    if not calls and any(event.event == "snapshot" for event in found.events):
        say("Retention has dropped its older history.")
    if shown:
        say_lines(line for event in shown for line in _event_lines(event, with_calls=calls))
    else:
        say(f"No change of {found.address} is kept. Add --calls to see its other events.")


def _event_lines(event: HistoryEvent, *, with_calls: bool) -> Iterator[Line]:
    yield "heading", f"{event.number:>4}  {event.time}  {event.event}: {event.outcome}  {event.run}"
    if event.notable and event.by:
        commit = _shown_commit(event.commit, event.clean)
        yield (
            "plain",
            f"      by {event.by}, at commit {commit}" if commit else f"      by {event.by}",
        )
        yield from (("plain", f"      > {line}") for line in event.message.splitlines())
    yield from ((style, f"    {text}") for style, text in event.diff)
    for call in event.calls or ():
        # Only a call that crashed its provider has output, which is the reason for the failure.
        if with_calls or call.output:
            style = "plain" if call.answer == "ok" else "error"
            yield style, f"        {call.method:<28}{call.answer:<10}{call.milliseconds:>9} ms"
            yield from (("plain", f"        | {line}") for line in call.output.splitlines())
