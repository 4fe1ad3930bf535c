"""`shadowplan shadow` and `shadowplan groups`."""

import time
from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import asdict

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service import groups as service
from shadowplan.service.operation import Answer, Operation
from shadowplan.settings import load_settings
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.cli.shadow_options import (
    candidate_option,
    comparison_options,
    filter_options,
    with_options,
)
from shadowplan_workers.terminal import print_json, say, say_lines

_NAMED = 20

_start_option = click.option(
    "--start",
    type=click.Choice(["beginning", "now"]),
    help="Where a new group starts in the feeds.  [default: beginning]",
)


@click.command("shadow")
@click.option("--group", metavar="NAME", help="Shadows of one group share its jobs.")
@_start_option
@filter_options
@comparison_options
def shadow(**options: Any) -> None:
    """Replay jobs as they end, or try a candidate provider on each instance as it changes.

    It also serves the previews that come through the API.
    """
    from shadowplan_workers.shadow_process import run_shadow  # Only this command needs Celery.

    settings = with_options(load_settings(), options)
    if not settings.shadow.candidates and (options["no_refresh"] or options["read_data"]):
        raise InputError("--no-refresh and --read-data go with --candidate SOURCE@VERSION.")
    run_shadow(settings)


@click.group("groups", invoke_without_command=True)
@json_option
@click.pass_context
def groups(context: click.Context, as_json: bool) -> None:
    """List shadow groups, or show, create or delete one."""
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)
    elif as_json:
        raise InputError("--json goes with `groups` alone, or after `groups list`.")


@groups.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List groups, with their shadows, lag and verdicts."""
    listed = sorted(_call(service.ListGroups()).groups, key=lambda health: health.group.name)
    if as_json:
        print_json({"groups": list(map(_document, listed))})
        return
    if not listed:
        say("There are no groups. `shadowplan shadow` makes one.")
    for health in listed:
        say(health.group.name, "heading")
        say_lines(("plain", f"  {text}") for text in _facts(health))


@groups.command("show")
@click.argument("name")
def show(name: str) -> None:
    """Show a group's open findings, by cause."""
    report = _call(service.GetGroup(name, with_lines=True))
    say(report.health.headline, "heading")
    say_lines(("plain", text) for text in _facts(report.health))
    say_lines(report.lines)
    notes = []
    for reason, count in report.skipped.items():
        notes.append(f"Not covered, {count:,}: {reason}")
        notes += [f"  {verdict_id}" for verdict_id in report.gaps.get(reason, [])[:_NAMED]]
    notes += [f"Ignored, {count:,}: {rule}" for rule, count in report.ignored.items()]
    notes += [f"Set aside, {job}: {why}" for job, why in list(report.set_aside.items())[:_NAMED]]
    notes += [f"Note: {warning}" for warning in report.warnings]
    if notes:
        say_lines(("plain", text) for text in ["", *notes])


@groups.command("create")
@click.argument("group", metavar="NAME")
@candidate_option
@_start_option
def create(**options: Any) -> None:
    """Make a group ahead of its shadows, so that the feeds keep its place."""
    settings = with_options(load_settings(), options)
    say(f"The group {_call(service.CreateGroup(settings.shadow))} is ready.")


@groups.command("close")
@click.argument("name")
@click.argument("cause")
def close(name: str, cause: str) -> None:
    """Forget a cause that has been dealt with, so that retention may drop its records.

    The cause `not-covered` stands for the jobs that were skipped or missed so far.
    """
    _call(service.CloseCause(name, cause))
    say(f"Closed {cause}.")


@groups.command("delete")
@click.argument("name")
@click.option("--force", is_flag=True, help="Although its shadows seem to be running.")
def delete(name: str, force: bool) -> None:
    """Delete a group, with its place in the feeds and its findings."""
    _call(service.DeleteGroup(name, force))
    say(f"Deleted the group {name}.")


def _call(operation: Operation[Answer]) -> Answer:
    with Session(load_settings(), read_only=True) as session:
        return session.call(operation)


def _facts(health: service.GroupHealth) -> Iterator[str]:
    group = health.group
    if health.is_elsewhere:
        yield f"Its findings are kept in another Redis. Jobs waiting: {health.lag:,}."
        return
    does = f"Tries {group.candidate}" if group.candidate else "Replays the engine"
    yield does + (f", for {group.scope}." if group.scope else ".")
    if group.one_off:
        yield f"Ran once, at {time.strftime('%F %T', time.localtime(health.updated / 1000))}."
    else:
        yield f"Shadows running: {health.live_shadows}. Jobs waiting: {health.lag:,}."
    if health.stacks_tried:
        tried, total = health.stacks_tried
        yield f"{tried:,} of {total:,} stacks tried."
    yield ", ".join(f"{count:,} {outcome}" for outcome, count in health.counts.items()) + "."
    if health.missed:
        yield f"It fell behind retention, and missed {health.missed:,} jobs."


def _document(health: service.GroupHealth) -> dict[str, Any]:
    group = asdict(health.group)
    group["once"] = group.pop("one_off")
    counts = {"missed": health.missed, "already_on_candidate": health.already, **health.counts}
    lag = None if health.group.one_off else health.lag
    return {**group, "shadows": health.shadows, "lag": lag, **counts}
