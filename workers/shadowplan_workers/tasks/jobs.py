"""The tasks shadowplan.diff, shadowplan.apply and shadowplan.refresh. Each takes a run's id.

Each queue has its own slots, so that slow creates never keep refreshes waiting. A message that
gets no slot goes to the back of its queue, where another worker may get it. The work has a thread
of its own, so that the task can end when a job is abandoned in a call that never returns.

A job may start its run's next jobs on this worker without a message. The task lasts until those
have ended too, so Celery's own tools show every run that a worker is busy with.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from celery import Celery

from shadowplan.fleet.queue.broker import Wake, task_name
from shadowplan.fleet.runner import Runner
from shadowplan.fleet.thread_slots import ThreadSlot, ThreadSlots
from shadowplan.journal.failures import RedisError, explain

_WAIT_FOR_SLOT_SECONDS = 0.5
_WAITING_THREADS = 8

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class _ActiveTask:
    """A Celery task that is under way, with the slots that it has yet to wait for."""

    run: str
    slots: list[ThreadSlot]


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
        self._slots = {queue: ThreadSlots(concurrency) for queue in runner.identity.queues}
        self._active: set[_ActiveTask] = set()
        self._lock = threading.Lock()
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
        if not (slot and self._work_to_the_end(queue, slot)):
            self._runner.broker.publish([Wake(run, queue, self._runner.identity.fleet)])

    def _work_to_the_end(self, queue: str, slot: ThreadSlot) -> bool:
        """Start a thread in the slot, and wait for it and for the threads that it leads to."""
        task = _ActiveTask(slot.run, [slot])
        with self._lock:
            self._active.add(task)
        started = self._start(queue, slot)
        while True:
            with self._lock:
                if not task.slots:
                    self._active.remove(task)
                    return started
                slot = task.slots.pop()
            slot.vacated.wait()

    def _take_nearby(self, wake: Wake) -> bool:
        """Start on a run that one of this worker's own jobs has woken, if a thread is free."""
        identity = self._runner.identity
        if wake.fleet != identity.fleet or wake.worker not in ("", identity.worker):
            return False
        slots = self._slots.get(wake.queue)
        with self._lock:
            task = next((task for task in self._active if task.run == wake.run), None)
            if not (task and slots and (slot := slots.take_unwanted(wake.run))):
                return False
            task.slots.append(slot)
        return self._start(wake.queue, slot)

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
