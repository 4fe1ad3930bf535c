"""Keeping a process's threads on one core, on Linux.

Only one of them runs Python at a time, and handing the GIL to another core costs more than a small
job does. The programs that the process starts get every core.
"""

import os
import random
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_LOOK_SECONDS = 0.5
_WORTH_MOVING = 0.3  # Of a core.

_lock = threading.Lock()
_allowed: set[int] = set()


def keep_to_one_core() -> None:
    """Keep this process on one core, and move it whenever another has clearly more room."""
    if sys.platform == "linux" and not _allowed and len(os.sched_getaffinity(0)) > 1:
        _allowed.update(os.sched_getaffinity(0))
        threading.Thread(target=_follow_room, name="cores", daemon=True).start()


@contextmanager
def every_core() -> Iterator[None]:
    """Give the current thread every core, so that a program which it starts inherits them."""
    with _lock:
        own = os.sched_getaffinity(0) if _allowed else set()
        _confine(0, _allowed)
        try:
            yield
        finally:
            _confine(0, own)


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(_usable())
    return os.cpu_count() or 1


class Load(NamedTuple):
    """Both are in cores, on average."""

    own: float  # What this process used.
    idle: float  # What nothing used, of the cores that this process may run on.


class LoadMeter:
    """Measures the load from when it is made."""

    def __init__(self) -> None:
        self._started, self._spent = time.monotonic(), time.process_time()
        self._idle = _usable_idle_seconds()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def load(self) -> Load:
        own, idle = (time.process_time() - self._spent) / self.seconds, _usable_idle_seconds()
        if idle is None or self._idle is None:
            return Load(own, max(0.0, usable_cores() - max(own, os.getloadavg()[0])))
        return Load(own, (idle - self._idle) / self.seconds)


def _usable() -> set[int]:
    return _allowed or os.sched_getaffinity(0)


def _usable_idle_seconds() -> float | None:
    """Return how long our cores have been idle in all, or None if the system does not say."""
    try:
        idle = _idle_seconds()
    except OSError:
        return None
    return sum(idle.get(core, 0.0) for core in _usable())


def _follow_room() -> None:
    with suppress(OSError):
        idle, spent = _idle_seconds(), time.process_time()
        core = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[36])
        while True:
            with _lock:
                for thread in os.listdir("/proc/self/task"):
                    _confine(int(thread), {core})
            time.sleep(_LOOK_SECONDS)
            before, idle = idle, _idle_seconds()
            own, spent = time.process_time() - spent, time.process_time()
            room = {
                allowed: idle[allowed] - before[allowed]
                for allowed in _allowed
                if allowed in idle and allowed in before
            }
            core = _roomiest(core, room, own)


def _roomiest(core: int, room: Mapping[int, float], own: float) -> int:
    """Choose between staying and each core with clearly more room.

    The choice is random, so that two processes on one core do not leave it together.
    """
    enough = room.get(core, 0) + own + _WORTH_MOVING * _LOOK_SECONDS
    return random.choice([core, *(other for other, seconds in room.items() if seconds > enough)])


def _idle_seconds() -> dict[int, float]:
    rows = map(str.split, Path("/proc/stat").read_text().splitlines()[1:])
    tick = os.sysconf("SC_CLK_TCK")
    return {
        int(row[0][3:]): (int(row[4]) + int(row[5])) / tick
        for row in rows
        if row[0].startswith("cpu")
    }


def _confine(thread: int, cores: set[int]) -> None:
    with suppress(OSError):  # The thread has ended, or the core is no longer ours.
        if cores:
            os.sched_setaffinity(thread, cores)
