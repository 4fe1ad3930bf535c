"""Bounding the bytes that a worker's jobs have in flight.

A job holds its config and its stored object some twenty times over: once for each call, and again
as its record is encoded. So large jobs take turns, while small ones never wait. One run gets half
of the room, so that its slow creates cannot keep out the large jobs of every other stack. A job
that is larger than the room runs alone.

A job's size is known only once its config has been evaluated, which takes memory too. So the size
of each resource's last job is remembered, and the next one waits before it is evaluated.
"""

import threading
from typing import NamedTuple

from shadowplan.fleet.queue.claims import Lease
from shadowplan.lifecycle.jobs import AnyJob
from shadowplan.recent import Recent

ROOM_BYTES = 32 << 20
LARGE_BYTES = 256 << 10

_RESOURCES_REMEMBERED = 1024
_LOOK_AGAIN_SECONDS = 1


class _Reservation(NamedTuple):
    run: str
    size: int


class LargeJobs:
    def __init__(self, room: int = ROOM_BYTES) -> None:
        self.admitted_bytes = 0  # Of all large jobs so far.
        self._room = room
        self._reserved: dict[str, _Reservation] = {}  # By fencing token.
        self._last_sizes: Recent[int] = Recent(_RESOURCES_REMEMBERED)
        self._freed = threading.Condition()

    def expect(self, lease: Lease, give_up: threading.Event) -> None:
        """Wait for room if the last job of the same resource was large."""
        if size := self._last_sizes.find(_resource_of(lease)):
            self._reserve(lease, size, give_up)

    def admit(self, lease: Lease, size: int, give_up: threading.Event) -> None:
        """Wait until there is room for a job of this size, or until `give_up` is set."""
        if size >= LARGE_BYTES:
            self.admitted_bytes += size
            self._last_sizes.keep(_resource_of(lease), size)
            self._reserve(lease, size, give_up)
        elif lease.token in self._reserved:
            self._last_sizes.drop(_resource_of(lease))
            self.release(lease)

    def release(self, lease: Lease) -> None:
        if lease.token in self._reserved:
            with self._freed:
                self._reserved.pop(lease.token, None)
                self._freed.notify_all()

    def _reserve(self, lease: Lease, size: int, give_up: threading.Event) -> None:
        with self._freed:
            # A job that has room never waits for more, since two such jobs could wait for ever.
            while lease.token not in self._reserved and not self._fits(lease.run, size):
                if give_up.is_set():
                    return
                self._freed.wait(_LOOK_AGAIN_SECONDS)
            self._reserved[lease.token] = _Reservation(lease.run, size)

    def _fits(self, run: str, size: int) -> bool:
        in_all = sum(reserved.size for reserved in self._reserved.values())
        in_run = sum(reserved.size for reserved in self._reserved.values() if reserved.run == run)
        fits_worker = not in_all or in_all + size <= self._room
        fits_run = not in_run or in_run + size <= self._room // 2
        return fits_worker and fits_run


def job_size(job: AnyJob) -> int:
    """Return the bytes of a job's config and stored object."""
    config = getattr(job, "config", None)
    return len(config.value if config else b"") + len(job.stored.attributes if job.stored else b"")


def _resource_of(lease: Lease) -> tuple[str, str]:
    """Return what the jobs of one resource's instances have in common."""
    address = lease.job.split(":", 2)[2]
    if address.endswith("]"):
        address = address.rpartition("[")[0]
    return lease.stack, address
