"""The program that enters a Landlock rule set, and then becomes the command that it is sent.

It is run as a script, and imports nothing of ours, so that it starts in a few milliseconds. The
command, its folder and its environment arrive through a pipe. A variable such as LD_PRELOAD
therefore takes effect only once the rules do.
"""

import ctypes
import marshal
import os
import signal
import sys

_SET_NO_NEW_PRIVILEGES = 38
_LANDLOCK_RESTRICT_SELF = 446
_CAPABILITY_VERSION_3 = 0x20080522
_CANNOT_RUN = 127


def main(ruleset: int, pipe: int) -> None:
    with open(pipe, "rb") as sent:
        command, folder, environment = marshal.loads(sent.read())
    try:
        _enter(ruleset)
        os.chdir(folder)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it holds an illegal character"
        print(f"The confined command could not start: {reason}.", file=sys.stderr)
        sys.exit(_CANNOT_RUN)


def _enter(ruleset: int) -> None:
    """Enter the rule set, and give up any capabilities, with which root could get round it."""
    libc = ctypes.CDLL(None, use_errno=True)
    zero = ctypes.c_ulong(0)
    this_process = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    no_capabilities = (ctypes.c_uint32 * 6)()
    if (
        libc.prctl(_SET_NO_NEW_PRIVILEGES, ctypes.c_ulong(1), zero, zero, zero)
        or libc.syscall(ctypes.c_long(_LANDLOCK_RESTRICT_SELF), ctypes.c_long(ruleset), zero)
        or libc.capset(this_process, no_capabilities)
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.close(ruleset)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
