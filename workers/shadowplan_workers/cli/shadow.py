"""`shadowplan shadow` and `shadowplan groups`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from msgspec.structs import asdict

from shadowplan.access import open_journal
from shadowplan.cores import keep_to_one_core
from shadowplan.errors import InputError
from shadowplan.journal.feeds import Feeds
from shadowplan.replay.findings.report import cause_lines, headline, tally
from shadowplan.replay.findings.store import Findings, GroupStatus
from shadowplan.settings import load_settings
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.cli.shadow_options import (
    candidate_option,
    comparison_options,
    filter_options,
    with_options,
)
from shadowplan_workers.cli.terminal import print_json, say, say_lines
from shadowplan_workers.logs import configure_logs
from shadowplan_workers.shadow import groups as known
from shadowplan_workers.signals import stop_on_signal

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
    """Replay jobs as they end, or try a candidate provider on each instance as it changes."""
    from shadowplan_workers.shadow.consumer import open_shadow

    settings, stop = with_options(load_settings(), options), stop_on_signal()
    configure_logs(settings.log_level)
    keep_to_one_core()
    with open_journal(settings) as access, open_shadow(access.journal, access.settings) as running:
        running.run(stop)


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
    with _stores() as (feeds, findings):
        listed = known.list_groups(feeds, findings)
    if as_json:
        print_json({"groups": [_document(*one) for one in listed]})
        return
    if not listed:
        say("There are no groups. `shadowplan shadow` makes one.")
    for status, lag in listed:
        say(status.group.name, "heading")
        say_lines(("plain", f"  {text}") for text in _facts(status, lag))


@groups.command("show")
@click.argument("name")
def show(name: str) -> None:
    """Show a group's open findings, by cause."""
    with _stores() as (feeds, findings):
        status, report = known.find_group(feeds, findings, name), findings.report(name)
        lag, causes = feeds.lags().get(name), report.causes if report else []
        say(headline(status.coverage, causes, status.group.candidate), "heading")
        say_lines(("plain", text) for text in _facts(status, lag))
        for one in causes:
            say_lines(cause_lines(one, findings.examples(name, one.cause.id)))
    if report:
        notes = [f"Not covered, {count:,}: {why}" for why, count in report.skipped.items()]
        notes += [f"Ignored, {count:,}: {rule}" for rule, count in report.ignored.items()]
        notes += [f"Set aside, {job}: {why}" for job, why in list(report.set_aside.items())[:20]]
        notes += [f"Note: {warning}" for warning in report.warnings]
        say_lines(("plain", text) for text in ["", *notes] if notes)


@groups.command("create")
@click.argument("group", metavar="NAME")
@candidate_option
@_start_option
def create(**options: Any) -> None:
    """Make a group ahead of its shadows, so that the feeds keep its place."""
    settings = with_options(load_settings(), options)
    group = known.describe_group(settings)
    with _stores() as (feeds, findings):
        known.create_group(feeds, findings, group, from_now=settings.shadow.start == "now")
    say(f"The group {group.name} is ready.")


@groups.command("close")
@click.argument("name")
@click.argument("cause")
def close(name: str, cause: str) -> None:
    """Forget a cause that has been dealt with, so that retention may drop its records.

    The cause `not-covered` stands for the jobs that were skipped or missed so far.
    """
    with _stores() as (feeds, findings):
        known.find_group(feeds, findings, name)
        findings.close(name, cause)
    say(f"Closed {cause}.")


@groups.command("delete")
@click.argument("name")
@click.option("--force", is_flag=True, help="Although its shadows seem to be running.")
def delete(name: str, force: bool) -> None:
    """Delete a group, with its place in the feeds and its findings."""
    with _stores() as (feeds, findings):
        known.delete_group(feeds, findings, name, force=force)
    say(f"Deleted the group {name}.")


@contextmanager
def _stores() -> Iterator[tuple[Feeds, Findings]]:
    with open_journal(load_settings()) as access:
        findings = known.reach_findings(access.settings, access.journal.keyring)
        yield Feeds(access.journal), findings


def _facts(status: GroupStatus, lag: int | None) -> Iterator[str]:
    group = status.group
    if not status.counts:
        yield f"Its findings are kept in another Redis. Jobs waiting: {lag or 0:,}."
        return
    does = f"Tries {group.candidate}" if group.candidate else "Replays the engine"
    yield does + (f", for {group.scope}." if group.scope else ".")
    if group.one_off:
        yield f"Ran once, at {time.strftime('%F %T', time.localtime(status.updated / 1000))}."
    else:
        yield f"Shadows running: {len(status.alive)}. Jobs waiting: {lag or 0:,}."
    yield tally(status.counts)
    if status.missed:
        yield f"It fell behind retention, and missed {status.missed:,} jobs."


def _document(status: GroupStatus, lag: int | None) -> dict[str, Any]:
    group = asdict(status.group)
    group["once"] = group.pop("one_off")
    counts = {"missed": status.missed, "already_on_candidate": status.already, **status.counts}
    return {**group, "shadows": status.alive, "lag": lag, **counts}
