"""The tasks shadowplan.diff, shadowplan.apply and shadowplan.refresh. Each takes a run's id.

Each queue has its own share of threads, so that slow creates never keep refreshes waiting. A
message that finds its share taken goes to the back of its queue, where another worker may get it.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence

import redis
from celery import Celery

from shadowplan.fleet.queue.broker import Wake, task_name
from shadowplan.fleet.runner import Runner
from shadowplan.journal.connection import explain

_WAIT_FOR_THREAD_SECONDS = 0.5
_WAITING_THREADS = 8

log = logging.getLogger(__name__)


class JobTasks:
    def __init__(
        self,
        app: Celery,
        runner: Runner,
        queues: Sequence[str],
        fleet: str,
        concurrency: int,
        on_fault: Callable[[Exception, str], None],
    ) -> None:
        self.threads = concurrency * len(queues) + _WAITING_THREADS
        self._runner = runner
        self._on_fault = on_fault
        self._fleet = fleet
        self._concurrency = concurrency
        self._shares = {queue: threading.Semaphore(concurrency) for queue in queues}
        for queue in queues:
            self._register(app, queue)

    def wait_until_idle(self) -> None:
        for share in self._shares.values():
            for _ in range(self._concurrency):
                share.acquire()

    def _register(self, app: Celery, queue: str) -> None:
        @app.task(name=task_name(queue), shared=False)
        def task(run: str) -> None:
            try:
                self._serve(run, queue)
            except redis.RedisError as error:
                log.warning("Redis %s The job will run again.", explain(error), extra={"run": run})
            except Exception as error:  # Celery would log its text, which could quote a value.
                self._on_fault(error, f"{queue} task")

    def _serve(self, run: str, queue: str) -> None:
        share = self._shares[queue]
        if self._runner.draining.is_set():
            time.sleep(_WAIT_FOR_THREAD_SECONDS)
        elif share.acquire(timeout=_WAIT_FOR_THREAD_SECONDS):
            try:
                if not self._runner.draining.is_set():
                    return self._runner.work(run, queue)
            finally:
                share.release()
        self._runner.broker.publish([Wake(run, queue, self._fleet)])
