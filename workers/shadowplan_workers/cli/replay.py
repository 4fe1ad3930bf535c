"""`shadowplan replay` and `shadowplan export`."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from shadowplan.access import open_journal
from shadowplan.errors import InputError
from shadowplan.journal.connection import connect
from shadowplan.journal.keyring import Keyring, new_key
from shadowplan.replay import exports
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.report import ReplayReport, tally
from shadowplan.replay.findings.store import Findings, Group
from shadowplan.replay.one_off import replay_one_off
from shadowplan.replay.records import JournalRecords, Records
from shadowplan.settings import Settings, load_settings
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.cli.shadow_options import comparison_options, filter_options, with_options
from shadowplan_workers.cli.terminal import print_json, say, say_lines
from shadowplan_workers.local import folder
from shadowplan_workers.shadow.groups import describe_group
from shadowplan_workers.shadow.publishing import publish

_COUNTER_SECONDS = 0.25
_LIMIT = re.compile(r"[0-9]{1,18}|[0-9]{1,3}(\.[0-9]{1,9})?%")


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
@click.option("--max-skipped", metavar="N|N%", help="Fail if more than this is not covered.")
@json_option
def replay(
    job: str, file: Path | None, max_skipped: str | None, as_json: bool, **options: Any
) -> int:
    """Replay every recorded job through this build, or try a candidate provider on every instance.

    Exits with 0 if there is no finding, 2 if there is one, and 1 if too little was covered.
    """
    if max_skipped is not None and not _LIMIT.fullmatch(max_skipped):
        raise InputError("--max-skipped takes a number, such as 0, or a share, such as 5%.")
    loaded = load_settings()
    # A candidate in the file is for the long-running shadow.
    settings = with_options(replace(loaded, shadow=replace(loaded.shadow, candidate="")), options)
    group = describe_group(settings, one_off=True)
    if not group.candidate and (options["no_refresh"] or options["read_data"]):
        raise InputError("--no-refresh and --read-data go with --candidate SOURCE@VERSION.")
    if file:
        records = exports.ExportedRecords(file, _file_keyring(settings))
        return _show(_report(records, settings, group, job), group, max_skipped, as_json)
    with open_journal(settings) as access:
        findings = Findings(connect(access.settings.findings_url), access.journal.keyring)
        outbox = Outbox(findings.redis, access.settings)
        report = _report(JournalRecords(access.journal), settings, group, job)
        keep = not job and report.counts.total() > 0
        try:
            return _show(report, group, max_skipped, as_json)
        finally:
            if warning := publish(report, group, findings, outbox, keep=keep):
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
        say(f"{counts['left out']:,} records that this key does not open are left out.", err=True)
    if key:
        say("Replay it with SHADOWPLAN_KEY set to this key, which opens nothing else:", err=True)
        say(key)


def _report(records: Records, settings: Settings, group: Group, job: str) -> ReplayReport:
    report = ReplayReport(group.candidate)
    # What a customizer prints must not end up in the report.
    with _counter() as show, redirect_stdout(sys.stderr):
        for verdict in replay_one_off(records, settings, job):
            report.add(verdict)
            show(report)
    if group.scope and not job:
        report.warnings.add(f"This covers only {group.scope}.")
    return report


@contextmanager
def _counter() -> Iterator[Callable[[ReplayReport], None]]:
    """A running tally on a terminal, which is wiped before the report."""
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


def _show(report: ReplayReport, group: Group, max_skipped: str | None, as_json: bool) -> int:
    if as_json:
        print_json(report.document())
    elif report.counts:
        say_lines(report.lines())
    if shortfall := _shortfall(report, group, max_skipped):
        say(f"Error: {shortfall}", "error", err=True)
    return 2 if report.mismatched else 1 if shortfall else 0


def _shortfall(report: ReplayReport, group: Group, max_skipped: str | None) -> str:
    total, skipped = report.counts.total(), report.counts["skipped"]
    if not total:
        source = group.candidate.partition("@")[0]
        what = f"No instance of {source} is recorded" if source else "No job is recorded"
        where = f" in {group.scope}" if group.scope else ""
        return f"{what}{where}. Apply a stack first, or check SHADOWPLAN_JOURNAL_URL."
    if skipped == total:
        return (
            f"Everything was skipped, so nothing is shown to be safe: {'; '.join(report.skipped)}."
        )
    if max_skipped is not None:
        share = max_skipped.endswith("%")
        if (skipped * 100 / total if share else skipped) > float(max_skipped.removesuffix("%")):
            return f"{skipped:,} of {total:,} were skipped, and --max-skipped is {max_skipped}."
    return ""


def _file_keyring(settings: Settings) -> Keyring:
    if not (key := settings.key or folder.stored_key()):
        raise InputError(
            "SHADOWPLAN_KEY is not set, and an export is encrypted. Set it to the key of the "
            "journal that was exported, or to the one that `export --own-key` printed."
        )
    return Keyring(key)
