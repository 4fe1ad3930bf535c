"""`shadowplan replay` and `shadowplan export`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from shadowplan.access import open_journal
from shadowplan.addresses.sources import short_source
from shadowplan.cores import keep_to_one_core
from shadowplan.errors import InputError
from shadowplan.journal.connection import connect
from shadowplan.records.keyring import Keyring, new_key
from shadowplan.replay import exports
from shadowplan.replay.filters import Filters, line_ups
from shadowplan.replay.findings.groups import describe_group
from shadowplan.replay.findings.report import ReplayReport, tally
from shadowplan.replay.findings.shortfalls import shortfall
from shadowplan.replay.findings.store import Findings, Group
from shadowplan.replay.one_off import replay_one_off
from shadowplan.replay.records import JournalRecords, Records
from shadowplan.service.previews import PreviewReport
from shadowplan.settings import Settings, load_settings
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.cli.preview import check_format, format_options, print_report
from shadowplan_workers.cli.shadow_options import comparison_options, filter_options, with_options
from shadowplan_workers.cli.terminal import say
from shadowplan_workers.local import folder
from shadowplan_workers.shadow.publishing import publish

_COUNTER_SECONDS = 0.25


class _Replayed(NamedTuple):
    group: Group
    report: ReplayReport
    shortfall: str


@click.command("replay")
@filter_options
@comparison_options
@click.option(
    "--job", metavar="ID", default="", help="Only STACK/ADDRESS@NUMBER, or STACK/ADDRESS."
)
@click.option(
    "--from",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Replay a file that `export` wrote. Needs no Redis, and sends no alert.",
)
@format_options
def replay(job: str, file: Path | None, as_json: bool, as_markdown: bool, **options: Any) -> int:
    """Replay every recorded job and run through this build, or preview candidate providers.

    Exits with 0 if there is no finding, 2 if there is one, and 1 if something was not covered.
    """
    check_format(as_json, as_markdown)
    keep_to_one_core()
    settings = with_options(load_settings(), options)
    # A candidate in the file is for the long-running shadow.
    turns = [
        replace(settings, shadow=replace(settings.shadow, candidate=candidates))
        for candidates in line_ups(options["candidate"]) or [()]
    ]
    if not options["candidate"] and (options["no_refresh"] or options["read_data"]):
        raise InputError("--no-refresh and --read-data go with --candidate SOURCE@VERSION.")
    if file:
        records: Records = exports.ExportedRecords(file, _file_keyring(settings))
        return _show([_replayed(records, turn, job) for turn in turns], as_json, as_markdown)
    with open_journal(settings) as access:
        findings = Findings(connect(access.settings.findings_url), access.journal.keyring)
        outbox, records = Outbox(findings.redis, access.settings), JournalRecords(access.journal)
        replayed = [_replayed(records, turn, job) for turn in turns]
        try:
            return _show(replayed, as_json, as_markdown)
        finally:
            for group, report, _ in replayed:
                if warning := publish(report, group, findings, outbox, whole=not job):
                    say(warning, "warning", err=True)


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@filter_options
@click.option("--own-key", is_flag=True, help="Seal the file with a new key, and print that key.")
def export(file: Path, own_key: bool, **options: Any) -> None:
    """Write recorded jobs and states to FILE, for `replay --from FILE`. It stays encrypted."""
    settings = with_options(load_settings(), options)
    filters, key = Filters(settings.shadow), new_key() if own_key else ""
    with open_journal(settings) as access:
        keyring = Keyring(key) if key else access.journal.keyring
        counts = exports.export(JournalRecords(access.journal), filters, file, keyring)
    say(f"Wrote {counts['job']:,} jobs and {counts['state']:,} states to {file}.", err=own_key)
    if counts["left out"]:
        left = f"{counts['left out']:,} records that this key does not open are left out"
        say(f"{left}. A replay of the file counts them as not covered.", err=True)
    if key:
        say("Replay it with SHADOWPLAN_KEY set to this key, which opens nothing else:", err=True)
        say(key)


def _replayed(records: Records, settings: Settings, job: str) -> _Replayed:
    group = describe_group(settings, one_off=True)
    report, met = ReplayReport(group.candidate), set()
    # What a customizer prints must not end up in the report.
    with _counter() as show, redirect_stdout(sys.stderr):
        for verdict in replay_one_off(records, settings, job):
            report.add(verdict)
            met.add(verdict.source)
            show(report)
    if group.scope and not job:
        report.warnings.add(f"This covers only {group.scope}.")
    sources = [candidate.partition("@")[0] for candidate in settings.shadow.candidates]
    unmet = [source for source in sources if short_source(source) not in met]
    if job and met:
        unmet = []
    lacking = shortfall(report, settings.shadow.max_skipped, scope=group.scope, unmet=unmet)
    return _Replayed(group, report, lacking)


@contextmanager
def _counter() -> Iterator[Callable[[ReplayReport], None]]:
    """Show a running tally on a terminal, and wipe it before the report."""
    on_terminal, due = sys.stderr.isatty(), time.monotonic() + _COUNTER_SECONDS

    def show(report: ReplayReport) -> None:
        nonlocal due
        if on_terminal and time.monotonic() >= due:
            click.echo(f"\r{tally(report.counts)}..", nl=False, err=True)
            due = time.monotonic() + _COUNTER_SECONDS

    try:
        yield show
    finally:
        if on_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)


def _show(replayed: Sequence[_Replayed], as_json: bool, as_markdown: bool) -> int:
    reports, shortfalls = [turn.report for turn in replayed], [turn.shortfall for turn in replayed]
    return print_report(PreviewReport.of(reports, shortfalls), as_json, as_markdown)


def _file_keyring(settings: Settings) -> Keyring:
    if not (key := settings.key or folder.stored_key()):
        raise InputError(
            "SHADOWPLAN_KEY is not set, and an export is encrypted. Set it to the key of the "
            "journal that was exported, or to the one that `export --own-key` printed."
        )
    return Keyring(key)
