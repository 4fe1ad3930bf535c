"""The environment that providers and provisioners inherit."""

import os
from collections.abc import Mapping

# These hold the encryption key, Redis passwords and the Sentry DSN.
_PRIVATE = ("SHADOWPLAN_", "SENTRY_", "CELERY_")
_SECRET = ("_KEY", "_URL", "_DSN", "_TOKEN")


def child_environment(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = os.environ if environment is None else environment
    return {name: value for name, value in inherited.items() if not name.startswith(_PRIVATE)}


def hide_private_variables() -> None:
    """Blank them where `ps e` and /proc/PID/environ look. `os.environ` keeps them.

    Those show the memory that the process started with, which any child of ours could read.
    """
    names = [name for name in os.environ if name.startswith(_PRIVATE) and name.endswith(_SECRET)]
    if not names:
        return
    import ctypes

    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    for name in map(os.fsencode, names):
        original = getenv(name)
        os.putenv(name, os.environb[name])  # The C library moves it to the heap.
        if original and original != getenv(name):
            ctypes.memset(original, ord("*"), len(os.environb[name]))
