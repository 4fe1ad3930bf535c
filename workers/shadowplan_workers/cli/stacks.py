"""`stacks` and `rollout`."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import click

from shadowplan.client.rollout import Rollout
from shadowplan.client.session import Session
from shadowplan.config.gather import read_given
from shadowplan.errors import InputError
from shadowplan.fleet.drift.store import drift_of
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.stacks import Stack, delete_stack, list_stacks, require_stack
from shadowplan.settings import load_settings
from shadowplan.wording import counted
from shadowplan_workers.cli import options
from shadowplan_workers.cli.terminal import confirm, print_json, say, say_lines

_RUNS = 20
_RUN_FIELDS = ("id", "kind", "status", "created", "ended")


@click.command("stacks")
@click.argument("words", nargs=-1, metavar="[PATTERN | show NAME | delete NAME]")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="List at most N.")
@click.option("--after", metavar="NAME", default="", help="Go on after this stack.")
@options.json_option
def stacks(words: tuple[str, ...], limit: int | None, after: str, as_json: bool) -> None:
    """List the stacks that match PATTERN, show one's runs and drift, or forget an empty one."""
    if words and len(words) != (2 if words[0] in ("show", "delete") else 1):
        raise InputError("Give one pattern, in quotes; or `show NAME`; or `delete NAME`.")
    if as_json and words[:1] == ("delete",):
        raise InputError("--json does not go with delete. Leave it out.")
    with Session(load_settings()) as session, session.reading() as runs:
        if not words[1:]:
            listed = list_stacks(runs.journal, words[0] if words else "*", after)
            found = list(islice(listed, limit))
            _list(found, found[-1].name if next(listed, None) else "", as_json)
        elif words[0] == "delete":
            delete_stack(runs.journal, words[1])
            say(f"The stack {words[1]} is deleted, with its files and variables.")
        else:
            document = _document(require_stack(runs.journal, words[1])) | {
                "runs": [_run_document(one) for one in runs.of_stack(words[1], limit or _RUNS)],
                "drift": [one._asdict() for one in drift_of(runs.journal.redis, words[1])],
            }
            print_json(document) if as_json else say_lines(_shown(document))


@click.command("rollout")
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--stack", "pattern", metavar="PATTERN", required=True, help="These stacks.")
@click.option(
    "--canary", type=click.IntRange(min=1), default=1, metavar="N", help="Stacks to go first."
)
@click.option(
    "--allow", metavar="replace,delete", multiple=True, help="Do not hold plans that do this."
)
@click.option("--auto-approve", is_flag=True, help="Do not ask after the preview.")
@options.variable_options
def rollout(
    path: Path,
    pattern: str,
    canary: int,
    allow: tuple[str, ...],
    auto_approve: bool,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
) -> int:
    """Apply the files at PATH to every matching stack, each with its own variables.

    Run it again to go on. Exits with 1 if a stack failed, and with 2 if one was held.
    """
    allowed = [word.strip() for one in allow for word in one.split(",")]
    given = read_given(assignments=var, var_files=var_file)
    with Session(load_settings(), worker=True) as session:
        rolling = Rollout(session, path, pattern, given, canary, allowed, named_by_root=True)
        report, told = rolling.report, 0
        if report.waiting or report.failed:
            say(f"{rolling.preview}\n")
        question = f"Roll this out to {counted(len(report.waiting), 'stack')}?"
        if report.waiting and not (report.failed or auto_approve or confirm(question)):
            return 1
        try:
            with closing(rolling.steps()) as steps:
                for runs in steps:
                    if len(report.applied) > told:
                        told = len(report.applied)
                        say(f"{told:,} applied, {len(report.waiting):,} to go.")
                    session.until_ended(runs)
        except KeyboardInterrupt:
            say("Cancelling. Calls in flight are awaited; Ctrl-C again stops waiting.", err=True)
            rolling.cancel()
            raise
        finally:
            say_lines(report.lines())
    return 1 if report.failed else 2 if report.held else 0


def _list(found: list[Stack], more_after: str, as_json: bool) -> None:
    if as_json:
        print_json({"stacks": list(map(_document, found)), "more_after": more_after or None})
        return
    rows = [("Stack", "Instances", "Drifted", "Last run", "Providers"), *map(_row, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    say_lines(("plain", line) for line in lines) if found else say("No stack matches.")
    if more_after:
        say(f"There are more. Give --after the last name, {more_after}.", err=True)


def _row(stack: Stack) -> tuple[str, ...]:
    run = stack.last_run
    return (
        stack.name,
        "destroyed" if stack.destroyed else f"{stack.instances:,}",
        "cannot tell" if stack.blind else f"{stack.drifted:,}",
        "recorded" if stack.recorded else f"{run.kind} {run.status}" if run else "",
        ", ".join(f"{source} {version}" for source, version in sorted(stack.providers.items())),
    )


def _document(stack: Stack) -> dict[str, Any]:
    return stack._asdict() | {"last_run": stack.last_run and _run_document(stack.last_run)}


def _run_document(run: Progress) -> dict[str, Any]:
    return {name: getattr(run, name) for name in _RUN_FIELDS}


def _shown(stack: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "heading", f"{stack['name']}: {stack['instances']:,} instances"
    yield from (("plain", f"  {source} {one}") for source, one in stack["providers"].items())
    none = "cannot tell, since its watch cannot read" if stack["blind"] else "none is known"
    yield "heading", "Drift:" if stack["drift"] else f"Drift: {none}"
    for one in stack["drift"]:
        what = "gone" if one["gone"] else ", ".join(one["attributes"])
        yield "update", f"  {one['address']}: {what}"
    yield "heading", "Runs:" if stack["runs"] else "Runs: none"
    for run in stack["runs"]:
        style = "error" if run["status"] == "failed" else "plain"
        yield style, f"  {run['id']}  {run['kind']:<8} {run['status']}"
