"""`stacks`."""

from collections.abc import Iterator

import click
from msgspec.structs import asdict

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.runs import ListStackRuns, RunStatus
from shadowplan.service.stacks import (
    DeleteStack,
    Drifted,
    GetDrift,
    GetStack,
    ListReaders,
    Stack,
    StackPage,
)
from shadowplan.settings import load_settings
from shadowplan.wording import some_of
from shadowplan_workers.cli import options
from shadowplan_workers.terminal import print_json, say, say_lines, say_table

_RUNS = 20


@click.command("stacks")
@click.argument("words", nargs=-1, metavar="[PATTERN | show NAME | delete NAME]")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="List at most N.")
@click.option("--after", metavar="NAME", default="", help="Go on after this stack.")
@click.option("--force", is_flag=True, help="Delete it even if other stacks read it.")
@options.json_option
def stacks(
    words: tuple[str, ...], limit: int | None, after: str, force: bool, as_json: bool
) -> None:
    """List the stacks that match PATTERN, show one's runs and drift, or forget an empty one."""
    if words and len(words) != (2 if words[0] in ("show", "delete") else 1):
        raise InputError("Give one pattern, in quotes; or `show NAME`; or `delete NAME`.")
    if as_json and words[:1] == ("delete",):
        raise InputError("--json does not go with delete. Leave it out.")
    if after and len(words) == 2:
        raise InputError(f"--after goes with a list of stacks, not with {words[0]}. Leave it out.")
    if limit and words[:1] == ("delete",):
        raise InputError("--limit does not go with delete. Leave it out.")
    if force and words[:1] != ("delete",):
        raise InputError("--force goes only with delete. Leave it out.")
    with Session(load_settings()) as session:
        if len(words) < 2:
            _print_list(session.list_stacks(words[0] if words else "*", after, limit), as_json)
        elif words[0] == "delete":
            session.call(DeleteStack(words[1], force))
            say(f"The stack {words[1]} is deleted, with its files and variables.")
        else:
            stack = session.call(GetStack(words[1]))
            runs = session.call(ListStackRuns(stack.name, limit or _RUNS)).runs
            drift = session.call(GetDrift(stack.name)).drift
            readers = session.call(ListReaders(stack.name)).readers
            if as_json:
                print_json(asdict(stack) | {"readers": readers, "runs": runs, "drift": drift})
            else:
                say_lines(_stack_lines(stack, readers, runs, drift))


def _print_list(page: StackPage, as_json: bool) -> None:
    if as_json:
        print_json(page)
    elif not page.stacks:
        say("No stack matches.")
    else:
        heading = ("Stack", "Instances", "Drifted", "Behind", "Last run", "Providers")
        say_table([heading, *map(_row, page.stacks)])
        if page.more_after:
            say(f"There are more. Give --after the last name, {page.more_after}.", err=True)


def _row(stack: Stack) -> tuple[str, ...]:
    last_run = ""
    if stack.recorded:
        last_run = "recorded"
    elif stack.last_run:
        last_run = f"{stack.last_run.kind} {stack.last_run.status}"
    return (
        stack.name,
        "destroyed" if stack.destroyed else f"{stack.instances:,}",
        "cannot tell" if stack.blind else f"{stack.drifted:,}",
        some_of(stack.behind),
        last_run,
        ", ".join(f"{source} {version}" for source, version in sorted(stack.providers.items())),
    )


def _stack_lines(
    stack: Stack, readers: list[str], runs: list[RunStatus], drift: list[Drifted]
) -> Iterator[tuple[str, str]]:
    yield "heading", f"{stack.name}: {stack.instances:,} instances"
    for source, version in stack.providers.items():
        yield "plain", f"  {source} {version}"
    if stack.reads:
        yield "heading", "Reads:"
    for source in stack.reads:
        if source in stack.behind:
            yield "update", f"  {source}, whose changed outputs it has yet to apply"
        else:
            yield "plain", f"  {source}"
    if readers:
        yield "heading", "Read by:"
    for reader in readers:
        yield "plain", f"  {reader}"
    if drift:
        yield "heading", "Drift:"
    elif stack.blind:
        yield "heading", "Drift: cannot tell, since its watch cannot read"
    else:
        yield "heading", "Drift: none is known"
    for drifted in drift:
        what = "gone" if drifted.gone else ", ".join(drifted.attributes)
        yield "update", f"  {drifted.address}: {what}"
    yield "heading", "Runs:" if runs else "Runs: none"
    for run in runs:
        style = "error" if run.status == "failed" else "plain"
        yield style, f"  {run.id}  {run.kind:<8} {run.status}"
