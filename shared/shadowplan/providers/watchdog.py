"""A shell that waits for a pipe from us to close, then kills a process group and removes a folder.

That also works after `kill -9`, and, unlike PR_SET_PDEATHSIG, does not depend on the thread that
started the group.
"""

import os
import subprocess
from contextlib import suppress
from typing import IO
from weakref import WeakSet

_SCRIPT = (
    'while read -r line; do pid=$line; done; [ -z "$pid" ] || kill -s KILL -- "-$pid"; '
    '[ -z "$1" ] || rm -rf -- "$1"'
)

_lifelines: WeakSet[IO[bytes]] = WeakSet()


def _drop_lifelines() -> None:
    for lifeline in list(_lifelines):
        lifeline.close()


# A forked child that kept these pipes open would keep its parent's providers alive.
os.register_at_fork(after_in_child=_drop_lifelines)


class Watchdog:
    def __init__(self, folder: str = "") -> None:
        # A session of its own keeps Ctrl-C, and signals to our group, away from it.
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "shadowplan-watchdog", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            bufsize=0,
            start_new_session=True,
        )
        assert self._shell.stdin
        self._lifeline = self._shell.stdin
        _lifelines.add(self._lifeline)

    def guard(self, group: int) -> None:
        self._lifeline.write(b"%d\n" % group)

    def end(self, *, spare: bool = False) -> None:
        """Kill what is left of the group, unless it is to be spared, and remove the folder."""
        with suppress(OSError):
            self._lifeline.write(b"\n" if spare else b"")
        self._shell.communicate()
