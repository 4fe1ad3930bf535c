"""Running the tool so that the user cannot tell: its streams, signals and exit are its own."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from shadowplan.errors import InputError

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

_WITNESS_SECONDS = 0.5


class SignalWitness:
    """A child that does nothing, and dies of whatever the whole process group is sent."""

    def __init__(self) -> None:
        self._child = _idle_child()

    def saw(self, number: int) -> bool:
        try:
            status = self._child.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._child = _idle_child()
        return status == -number

    def close(self) -> None:
        self._child.communicate()


def _idle_child() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(["cat"], stdin=subprocess.PIPE)


def become(words: Sequence[str]) -> NoReturn:
    """Replace this process with a command that is not recorded."""
    sys.stderr.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(words[0], list(words))
    except OSError as error:
        raise _not_run(words, error) from None


def run_tool(
    words: Sequence[str],
    environment: Mapping[str, str],
    *,
    started: Callable[[int], None],
    also_received: Callable[[int], bool],
) -> int:
    """Run the tool, and return its exit code or the negated signal that killed it.

    A second interrupt makes the tool quit without saving its state. So a signal is passed on only
    if it came to us alone, and not to the whole process group, the tool included.
    """
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not children:
            early.append(number)
        elif not also_received(number):
            children[0].send_signal(number)

    handled = [number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, pass_on) for number in handled}
    try:
        try:
            # Descriptors stay open for arguments such as -var-file=<(…).
            children.append(subprocess.Popen(words, env=environment, close_fds=False))
        except OSError as error:
            raise _not_run(words, error) from None
        started(children[0].pid)
        for number in early:
            children[0].send_signal(number)
        return children[0].wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_code(status: int) -> int:
    """Return the tool's exit code, or die of the signal that killed it, as a shell expects."""
    if status >= 0:
        return status
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status


def _not_run(words: Sequence[str], error: OSError) -> InputError:
    return InputError(
        f"Cannot run {words[0]}: {error.strerror}. Put tofu or terraform on PATH, or give its path."
    )
