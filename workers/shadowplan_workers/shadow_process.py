"""The `shadow` process: it follows the feeds, and serves the previews that tokens ask for."""

from shadowplan.access import open_journal
from shadowplan.cores import keep_to_one_core
from shadowplan.settings import Settings
from shadowplan_workers.logs import configure_logs
from shadowplan_workers.shadow.consumer import open_shadow
from shadowplan_workers.signals import stop_on_signal
from shadowplan_workers.tasks.previews import PreviewTasks
from shadowplan_workers.tuning import schedule_as_batch


def run_shadow(settings: Settings) -> None:
    """Serve until SIGTERM."""
    stop = stop_on_signal()
    configure_logs(settings.log_level)
    keep_to_one_core()
    schedule_as_batch()
    with (
        open_journal(settings) as access,
        open_shadow(access.journal, access.settings) as running,
        PreviewTasks(running.previews, running.findings, running.name),
    ):
        running.run(stop)
