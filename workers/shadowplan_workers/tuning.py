"""Fitting the interpreter and the kernel's scheduler to many short jobs on many threads."""

import gc
import os
import sys
from contextlib import suppress

_ALLOCATIONS_PER_COLLECTION = 20_000


def collect_seldom() -> None:
    """Imports and jobs make many objects and few cycles. What is loaded now is not walked again."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def schedule_as_batch() -> None:
    """Under this Linux policy, a thread that wakes does not push off its core a running one, which
    may hold the GIL. Its share of the CPU stays the same. Later threads and children inherit it."""
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
