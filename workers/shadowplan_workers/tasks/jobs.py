"""The tasks shadowplan.diff, shadowplan.apply and shadowplan.refresh. Each takes a run's id.

Each queue has its own slots, so that slow creates never keep refreshes waiting. A message that
gets no slot goes to the back of its queue, where another worker may get it. The work has a thread
of its own, so that the task can end when a job is abandoned in a call that never returns.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from celery import Celery

from shadowplan.fleet.queue.broker import Wake, task_name
from shadowplan.fleet.runner import Runner
from shadowplan.fleet.thread_slots import ThreadSlot, ThreadSlots
from shadowplan.journal.failures import RedisError, explain

_WAIT_FOR_SLOT_SECONDS = 0.5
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
        self._slots = {queue: ThreadSlots(concurrency) for queue in runner.post.queues}
        self.threads = sum(slots.most for slots in self._slots.values()) + _WAITING_THREADS
        for queue in self._slots:
            self._register(app, queue)
        runner.nearby.take = self._take_nearby

    def wait_until_idle(self) -> None:
        for slots in self._slots.values():
            slots.wait_until_empty()

    def _register(self, app: Celery, queue: str) -> None:
        @app.task(name=task_name(queue), shared=False)
        def task(run: str) -> None:
            with self._reporting(run, queue):
                self._serve(run, queue)

    def _serve(self, run: str, queue: str) -> None:
        """Work on a run for which a message has come, or else send the message on."""
        slot = None
        if self._runner.draining.is_set():
            time.sleep(_WAIT_FOR_SLOT_SECONDS)
        else:
            slot = self._slots[queue].take(run, _WAIT_FOR_SLOT_SECONDS)
        if slot and self._start(queue, slot):
            slot.vacated.wait()
        else:
            self._runner.broker.publish([Wake(run, queue, self._runner.post.fleet)])

    def _take_nearby(self, wake: Wake) -> bool:
        """Start on a run that one of this worker's own jobs has woken, if a thread is free."""
        post = self._runner.post
        if wake.fleet != post.fleet or wake.worker not in ("", post.worker):
            return False
        slot = (
            self._slots[wake.queue].take_unwanted(wake.run) if wake.queue in self._slots else None
        )
        return slot is not None and self._start(wake.queue, slot)

    def _start(self, queue: str, slot: ThreadSlot) -> bool:
        """Start a thread in the slot. If that may not or cannot be done, give the slot back."""
        # This is asked with the slot in hand, so that draining waits for all that has started.
        if not self._runner.draining.is_set():
            with suppress(RuntimeError):  # The system has no more threads to give.
                threading.Thread(target=self._work, args=(queue, slot), daemon=True).start()
                return True
        slot.slots.vacate(slot)
        return False

    def _work(self, queue: str, slot: ThreadSlot) -> None:
        try:
            with self._reporting(slot.run, queue):
                self._runner.work(slot.run, queue, slot=slot)
        finally:
            slot.slots.vacate(slot)

    @contextmanager
    def _reporting(self, run: str, queue: str) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            log.warning("Redis %s The job will run again.", explain(error), extra={"run": run})
        except Exception as error:  # Celery would log its text, which could quote a value.
            self._on_fault(error, f"{queue} task")
