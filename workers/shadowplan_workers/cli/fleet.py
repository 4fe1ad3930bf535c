"""`worker`, `up`, `down` and `keygen`."""

from contextlib import ExitStack

import click

from shadowplan.access import open_journal
from shadowplan.embedded import EmbeddedFleet
from shadowplan.errors import InputError, suggestion
from shadowplan.records.keyring import new_key
from shadowplan.settings import load_settings
from shadowplan_workers.cli.terminal import say
from shadowplan_workers.local import folder
from shadowplan_workers.local.host import bring_down
from shadowplan_workers.logs import configure_logs
from shadowplan_workers.signals import stop_on_signal


@click.command("worker")
@click.option("--queues", metavar="Q,…", default="diff,apply,refresh", show_default=True)
@click.option("--concurrency", type=click.IntRange(min=1), help="Jobs at once, for each queue.")
def worker(queues: str, concurrency: int | None) -> None:
    """Run jobs until SIGTERM, and then finish those in flight."""
    from shadowplan.fleet.queue.model import QUEUES
    from shadowplan_workers.worker import Worker

    names = list(dict.fromkeys(name.strip() for name in queues.split(",")))
    for name in names:
        if name not in QUEUES:
            near = suggestion(name, QUEUES) or f" They are {', '.join(QUEUES)}."
            raise InputError(f"{name!r} is not a queue.{near}")
    settings, stop = load_settings(concurrency=concurrency), stop_on_signal()
    configure_logs(settings.log_level)
    with open_journal(settings, writing=True) as access, ExitStack() as held:
        if access.embedded:
            held.enter_context(folder.locked(folder.fleet_lock(""), shared=True))
        gone = folder.fleet_is_gone if access.embedded else lambda _: False
        serving = Worker(access, names, is_gone=gone)
        serving.start()
        serving.serve_until(stop)


@click.command("up")
def up() -> None:
    """Keep this folder's Redis and one worker running, with this environment, until `down`."""
    settings = load_settings()
    if not settings.embedded:
        raise InputError(
            "`up` is for the embedded default, and SHADOWPLAN_JOURNAL_URL is set. "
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
