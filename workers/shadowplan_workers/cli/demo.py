"""`shadowplan demo`."""

import signal
import sys

import click

from shadowplan_workers.demo.story import Story


@click.command("demo")
@click.option("--no-pause", is_flag=True, help="Do not wait between steps on a terminal.")
def demo(no_pause: bool) -> None:
    """Catch a harmful provider upgrade, and follow a change from one stack into others.

    It works in a temporary folder, and uses none of your SHADOWPLAN_* and SENTRY_* settings.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the folder is removed.
    Story(pause=sys.stdout.isatty() and not no_pause).tell()
