"""Leaving out of a failure what a provisioner or a provider's process has printed.

A program can print anything, such as its credentials, so no mask is safe for that text.
"""

import re

from shadowplan.fleet.jobs.messages import RAW_OUTPUT

WITHHELD = (
    "The provisioner's command and output are withheld here. `shadowplan wait RUN` has them, with "
    'the key or the right "secrets".'
)

_PROVISIONER_FAILED = re.compile(r"Provisioner \S+ (failed|cannot run)")


def is_provisioner_failure(summary: str) -> bool:
    """Whether a failure's detail is our own reason, and then a provisioner's command and output."""
    return _PROVISIONER_FAILED.search(summary) is not None


def without_printed(message: str) -> str:
    """Return a failure's message, without a provisioner's output or what a provider printed."""
    lines = message.splitlines()
    for number, line in enumerate(lines):
        if is_provisioner_failure(line):  # Our own reason is on the line after it.
            left_out = [f"  {WITHHELD}"] if lines[number + 2 :] else []
            lines = [*lines[: number + 2], *left_out]
            break
    return "\n".join(line for line in lines if not line.startswith(RAW_OUTPUT))
