"""`worker`, `scheduler`, `up`, `down` and `keygen`."""

import click

from shadowplan.embedded import EmbeddedFleet
from shadowplan.errors import InputError
from shadowplan.records.keyring import new_key
from shadowplan.settings import load_settings
from shadowplan_workers.cli.options import NumberRange
from shadowplan_workers.local.host import bring_down
from shadowplan_workers.terminal import say


@click.command("worker")
@click.option("--queues", metavar="Q,…", default="diff,apply,refresh", show_default=True)
@click.option("--concurrency", type=click.IntRange(min=1), help="Jobs at once, for each queue.")
def worker(queues: str, concurrency: int | None) -> None:
    """Run jobs until SIGTERM, and then finish those in flight."""
    from shadowplan_workers.worker_process import run_worker  # Only this needs Celery.

    run_worker(list(dict.fromkeys(name.strip() for name in queues.split(","))), concurrency)


@click.command("scheduler")
@click.argument("pattern", required=False)
@click.option(
    "--interval",
    type=NumberRange(min=0.1),
    metavar="SECONDS",
    help="Watch the stacks that match PATTERN this often, in place of the settings.",
)
def scheduler(pattern: str | None, interval: float | None) -> None:
    """Refresh stacks as the [[drift_watch]] settings say, and alert on drift that matters."""
    if pattern and not interval:
        raise click.UsageError("PATTERN goes with --interval.")
    from shadowplan_workers.scheduler import run_scheduler

    run_scheduler(pattern, interval)


@click.command("up")
def up() -> None:
    """Keep this folder's Redis and one worker running, with this environment, until `down`."""
    settings = load_settings()
    if not settings.embedded:
        raise InputError(
            "`up` is for the embedded default, and SHADOWPLAN_JOURNAL_URL or SHADOWPLAN_URL "
            "is set. "
            "On a shared journal, run `shadowplan worker`."
        )
    if EmbeddedFleet(key=settings.key, worker=True).stay():
        say("The embedded fleet is up. `shadowplan down` stops it.")
    else:
        say("A worker is already up, with the settings it had then. Stop it to load new ones.")


@click.command("down")
def down() -> None:
    """Stop what `up` started, once its calls in flight have answered."""
    say("The embedded fleet is down." if bring_down() else "Nothing is up in this folder.")


@click.command("keygen")
def keygen() -> None:
    """Print a new main key. Keep it safe: without it, no state can be read."""
    say(new_key())
