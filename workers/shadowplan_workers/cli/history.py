"""`history`: an instance's journal, with no values."""

from collections.abc import Iterator

import click

from shadowplan.client.session import Session
from shadowplan.service.history import GetHistory, HistoryEvent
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
    with Session(load_settings()) as session:
        found = session.call(GetHistory(session.stack_name(stack), address))
    if as_json:
        print_json(found)
    else:
        say_lines(line for event in found.events for line in _lines(event))


def _lines(event: HistoryEvent) -> Iterator[tuple[str, str]]:
    yield "heading", f"{event.number:>4}  {event.time}  {event.event}: {event.outcome}  {event.run}"
    for call in event.calls or ():
        style = "plain" if call.answer == "ok" else "error"
        yield style, f"        {call.method:<28}{call.answer:<10}{call.milliseconds:>9} ms"
        for line in call.output.splitlines():
            yield "plain", f"        | {line}"
