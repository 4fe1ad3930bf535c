"""The `worker` process: it serves some of the queues, on a shared journal or the embedded one."""

from collections.abc import Sequence
from contextlib import ExitStack

from shadowplan.access import open_journal
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.settings import load_settings
from shadowplan_workers.local import folder
from shadowplan_workers.logs import configure_logs
from shadowplan_workers.signals import stop_on_signal
from shadowplan_workers.worker import Worker


def run_worker(names: Sequence[str], concurrency: int | None) -> None:
    """Serve the queues with these names until SIGTERM, and then finish the jobs in flight."""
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
