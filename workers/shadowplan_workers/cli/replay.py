"""`shadowplan replay` and `shadowplan export`."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from shadowplan.client.session import Session
from shadowplan.cores import keep_to_one_core
from shadowplan.errors import InputError
from shadowplan.service.exports import ExportJournal
from shadowplan.settings import load_settings
from shadowplan_workers.cli.preview import check_format, format_options, print_report
from shadowplan_workers.cli.shadow_options import comparison_options, filter_options, with_options
from shadowplan_workers.shadow.one_off import OneOffReplay
from shadowplan_workers.terminal import say

_COUNTER_SECONDS = 0.25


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
    if not options["candidate"] and (options["no_refresh"] or options["read_data"]):
        raise InputError("--no-refresh and --read-data go with --candidate SOURCE@VERSION.")
    with OneOffReplay(settings, file, _warn) as one_off:
        # What a customizer prints must not end up in the report.
        with _counter() as show, redirect_stdout(sys.stderr):
            report = one_off.run(options["candidate"], job, show)
        return print_report(report, as_json, as_markdown)


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@filter_options
@click.option("--own-key", is_flag=True, help="Seal the file with a new key, and print that key.")
def export(file: Path, own_key: bool, **options: Any) -> None:
    """Write recorded jobs and states to FILE, for `replay --from FILE`. It stays encrypted."""
    settings = with_options(load_settings(), options)
    with Session(settings, read_only=True) as session:
        written = session.call(ExportJournal(str(file), own_key))
    counts, key = Counter(written.counts), written.key
    say(f"Wrote {counts['job']:,} jobs and {counts['state']:,} states to {file}.", err=own_key)
    if counts["left out"]:
        left = f"{counts['left out']:,} records that this key does not open are left out"
        say(f"{left}. A replay of the file counts them as not covered.", err=True)
    if key:
        say("Replay it with SHADOWPLAN_KEY set to this key, which opens nothing else:", err=True)
        say(key)


def _warn(warning: str) -> None:
    say(warning, "warning", err=True)


@contextmanager
def _counter() -> Iterator[Callable[[Callable[[], str]], None]]:
    """Show a running tally on a terminal, and wipe it before the report."""
    on_terminal, due = sys.stderr.isatty(), time.monotonic() + _COUNTER_SECONDS

    def show(tally: Callable[[], str]) -> None:
        nonlocal due
        if on_terminal and time.monotonic() >= due:
            click.echo(f"\r{tally()}..", nl=False, err=True)
            due = time.monotonic() + _COUNTER_SECONDS

    try:
        yield show
    finally:
        if on_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)
