"""The tasks shadowplan.diff, shadowplan.apply and shadowplan.refresh. Each takes a run's id.

Each queue has its own seats, so that slow creates never keep refreshes waiting. A message that
gets no seat goes to the back of its queue, where another worker may get it. The work has a thread
of its own, so that the task can end when a job is abandoned in a call that never returns.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from celery import Celery

from shadowplan.fleet.queue.broker import Wake, task_name
from shadowplan.fleet.runner import Runner
from shadowplan.fleet.seats import Seat, Seats
from shadowplan.journal.failures import RedisError, explain

_WAIT_FOR_SEAT_SECONDS = 0.5
_WAITING_THREADS = 8

log = logging.getLogger(__name__)


class JobTasks:
    def __init__(
        self,
        app: Celery,
        runner: Runner,
        concurrency: int,
        on_fault: Callable[[Exception, str], None],
    ) -> None:
        self._runner = runner
        self._on_fault = on_fault
        self._seats = {queue: Seats(concurrency) for queue in runner.post.queues}
        self.threads = sum(seats.most for seats in self._seats.values()) + _WAITING_THREADS
        for queue in self._seats:
            self._register(app, queue)

    def wait_until_idle(self) -> None:
        for seats in self._seats.values():
            seats.wait_until_empty()

    def _register(self, app: Celery, queue: str) -> None:
        @app.task(name=task_name(queue), shared=False)
        def task(run: str) -> None:
            with self._reporting(run, queue):
                self._serve(run, queue)

    def _serve(self, run: str, queue: str) -> None:
        seats, draining = self._seats[queue], self._runner.draining
        if draining.is_set():
            time.sleep(_WAIT_FOR_SEAT_SECONDS)
        elif seat := seats.take(run, _WAIT_FOR_SEAT_SECONDS):
            try:
                if not draining.is_set():
                    threading.Thread(target=self._work, args=(queue, seat), daemon=True).start()
                    seat.vacated.wait()
                    return
            finally:
                seats.vacate(seat)
        self._runner.broker.publish([Wake(run, queue, self._runner.post.fleet)])

    def _work(self, queue: str, seat: Seat) -> None:
        try:
            with self._reporting(seat.run, queue):
                self._runner.work(seat.run, queue, seat=seat)
        finally:
            seat.vacated.set()

    @contextmanager
    def _reporting(self, run: str, queue: str) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            log.warning("Redis %s The job will run again.", explain(error), extra={"run": run})
        except Exception as error:  # Celery would log its text, which could quote a value.
            self._on_fault(error, f"{queue} task")
