"""A Celery worker in a thread, started again whenever it stops.

Celery can exit when Redis restarts, and leases and providers must outlive that.
"""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import Celery, bootsteps
from celery.concurrency.thread import TaskPool
from celery.exceptions import WorkerShutdown
from kombu import Queue

_RESTART_SECONDS, _LONGEST_RESTART_SECONDS = 0.25, 4
_PULSE_SECONDS, _SILENT_SECONDS = 0.1, 10

log = logging.getLogger(__name__)


class _Pool(TaskPool):
    executor: ThreadPoolExecutor

    def on_stop(self) -> None:
        # A create can take hours, and the next consumer must not wait for it.
        self.executor.shutdown(wait=False, cancel_futures=True)


class _Pulse(bootsteps.StartStopStep):
    """Calls the consumer's `pulse` from Celery's event loop, which runs only while connected."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, parent: Any, **options: Any) -> None:
        super().__init__(parent, **options)
        self._owner: Consumer = options["owner"]
        self._timer: Any = None

    def start(self, parent: Any) -> None:
        # With Redis away, kombu would report an emergency and save its messages to a file.
        parent.task_consumer.channel.do_restore = False
        self._timer = parent.timer.call_repeatedly(_PULSE_SECONDS, self._owner.pulse)

    def stop(self, parent: Any) -> None:
        if self._timer:
            self._timer.cancel()
        self._owner.connected.clear()

    shutdown = stop


class Consumer:
    def __init__(self, app: Celery, queues: Sequence[str], threads: int, name: str) -> None:
        self.connected = threading.Event()
        self.told_to_stop = False  # By `celery control shutdown`.
        self._app = app
        self._options: dict[str, Any] = {
            "hostname": f"shadowplan@{name}",
            "queues": list(queues),
            "pool_cls": _Pool,
            "concurrency": threads,
            "without_gossip": True,
            "without_mingle": True,
            "without_heartbeat": not app.conf.worker_enable_remote_control,
            "owner": self,
        }
        self._pulsed = 0.0
        self._server = ""
        self._moved = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="celery", daemon=True)
        app.steps["consumer"].add(_Pulse)
        # Messages go straight into each queue's list, so no binding is declared and left behind.
        app.conf.task_queues = [Queue(queue, no_declare=True) for queue in queues]

    @property
    def is_up(self) -> bool:
        return self.connected.is_set() and time.monotonic() - self._pulsed < _SILENT_SECONDS

    def start(self) -> None:
        self._app.set_default()  # Or the pool's threads look for tasks in another app.
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def follow(self, server: str) -> None:
        """Note which server is the primary, and reconnect if that has changed.

        kombu by itself stays on a deposed primary for as long as that answers.
        """
        self._moved = self._moved or self._server not in ("", server)
        self._server = server

    def pulse(self) -> None:
        if self._stopping.is_set():
            raise WorkerShutdown(0)
        if self._moved:
            self._moved = False
            raise WorkerShutdown(1)
        self._pulsed = time.monotonic()
        self.connected.set()

    def _run(self) -> None:
        pause = _RESTART_SECONDS
        while not self._stopping.is_set() and not self.told_to_stop:
            started = time.monotonic()
            try:
                controller = self._app.WorkController(**self._options)
                controller.start()
                self.told_to_stop = controller.exitcode == 0
            except (Exception, SystemExit):
                log.exception("The Celery consumer failed.")
            self.connected.clear()
            # It fails at once, again and again, for as long as Redis is full.
            soon = time.monotonic() - started < _LONGEST_RESTART_SECONDS
            pause = min(2 * pause, _LONGEST_RESTART_SECONDS) if soon else _RESTART_SECONDS
            self._stopping.wait(pause)
