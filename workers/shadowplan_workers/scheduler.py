"""The `scheduler` process, which starts the refreshes of drift watches."""

import logging

from shadowplan.access import open_journal
from shadowplan.fleet.drift.schedule import Schedule
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.journal.failures import RedisError, explain
from shadowplan.settings import DriftWatch, load_settings
from shadowplan_workers.logs import configure_logs
from shadowplan_workers.signals import stop_on_signal

log = logging.getLogger(__name__)


def run_scheduler(pattern: str | None, interval: float | None) -> None:
    """Start due refreshes until SIGTERM. An `interval` takes the place of the settings' watches."""
    settings, stop = load_settings(), stop_on_signal()
    configure_logs(settings.log_level)
    watches = settings.drift_watch
    if interval:
        watches = (DriftWatch(stacks=pattern or "*", interval_seconds=interval),)
    if not watches:
        log.warning("No stack is watched. Add [[drift_watch]] to the settings, or give --interval.")
    with open_journal(settings, writing=True, worker=True) as access:
        claims = Claims(access.journal, Broker.of(access), settings.lease_seconds)
        schedule = Schedule(claims, watches, access.embedded.fleet() if access.embedded else "")
        while not stop.is_set():
            try:
                for stack, run in schedule.start_due().items():
                    log.info("Refreshing.", extra={"stack": stack, "run": run})
            except RedisError as error:
                log.warning("Redis %s", explain(error))
            stop.wait(schedule.tick)
