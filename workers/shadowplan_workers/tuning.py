"""Fitting the kernel's scheduler and the allocator to many short jobs on many threads."""

import ctypes
import os
import platform
import sys
from contextlib import suppress

# Options of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def schedule_as_batch() -> None:
    """Switch this thread, and later threads and children, to Linux's batch scheduling.

    A thread that wakes then does not push a running one, which may hold the GIL, off its core. The
    process's share of the CPU stays the same.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def return_large_buffers() -> None:
    """Have glibc give a buffer of a megabyte or more back to the system as soon as it is freed.

    Otherwise each thread's heap stays as large as the largest job that the thread ever ran.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 << 20)
