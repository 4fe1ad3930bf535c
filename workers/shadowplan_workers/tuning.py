"""Fitting the kernel's scheduler to many short jobs on many threads."""

import os
import sys
from contextlib import suppress


def schedule_as_batch() -> None:
    """Under this Linux policy, a thread that wakes does not push off its core a running one, which
    may hold the GIL. Its share of the CPU stays the same. Later threads and children inherit it."""
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
