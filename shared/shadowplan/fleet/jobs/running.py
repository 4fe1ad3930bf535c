"""A job on this worker, as its other threads see it: its state, and what it is waiting for."""

import threading
import time

from shadowplan.fleet.large_jobs import LargeJobs, job_size
from shadowplan.fleet.queue.claims import Claim
from shadowplan.fleet.queue.states import MOVES, Move, State
from shadowplan.fleet.thread_slots import ThreadSlot
from shadowplan.lifecycle.jobs import AnyJob


class Refused(Exception):
    """The call must not be made. The message completes "since …"."""

    def __init__(self, why: str, *, cancelled: bool = False) -> None:
        super().__init__(why)
        self.cancelled = cancelled


class Postponed(Exception):
    """The job has a spare slot that it may not use."""


class Running:
    def __init__(self, claim: Claim, slot: ThreadSlot, large_jobs: LargeJobs) -> None:
        self.claim = claim
        self.state: State = "claimed"
        self.type = ""  # Of its resource.
        self.abandoned = threading.Event()
        self.doing = "", time.monotonic()  # The method of a call, or nothing between calls; since.
        self._slot = slot
        self._large_jobs = large_jobs
        self._lock = threading.Lock()
        slot.since, slot.configuration = time.monotonic(), ""

    def move(self, move: Move) -> bool:
        """Make a move in the table of a job's states, or return False if the table forbids it."""
        with self._lock:
            after = MOVES[self.state].get(move)
            self.state = after or self.state
        return after is not None

    def abandon(self) -> bool:
        """Give a job up if its state allows that, and return whether it is abandoned.

        A thread cannot be stopped, so it is left to itself, and its slot goes to another job.
        """
        if self.move("abandon"):
            self.abandoned.set()
            self._slot.slots.vacate(self._slot)
            self._large_jobs.release(self.claim.lease)
        return self.abandoned.is_set()

    def use(self, type_: str, configuration: str) -> None:
        """Note the job's type and provider configuration.

        Raise `Postponed` if it must make room.
        """
        self.type = type_
        if not self._slot.configuration and not self._slot.slots.admit(self._slot, configuration):
            raise Postponed

    def wait_for_room(self, job: AnyJob) -> None:
        """Wait until the worker has the memory for this job, if it is a large one."""
        self._large_jobs.admit(self.claim.lease, job_size(job), self.abandoned)

    def begin(self, method: str) -> None:
        if self.abandoned.is_set():
            raise Refused("the job was abandoned")
        self.doing = method, time.monotonic()

    def pause(self) -> None:
        self.doing = "", time.monotonic()
