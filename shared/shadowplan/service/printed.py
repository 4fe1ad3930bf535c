"""Leaving out of a message what a provisioner or a provider's process has printed.

A program can print anything, such as its credentials, so no mask is safe for that text. Each line
of it is marked when the message is made.
"""

from shadowplan.fleet.queue.model import JobReport
from shadowplan.planning.model import JobId
from shadowplan.wording import RAW_OUTPUT

WITHHELD = (
    "The program's command and output are withheld here. `shadowplan wait RUN` has them, with "
    'the key or the right "secrets".'
)


def without_printed(message: str) -> str:
    lines = message.splitlines()
    kept = [line for line in lines if not line.startswith(RAW_OUTPUT)]
    return "\n".join(kept if kept == lines else [*kept, f"  {WITHHELD}"])


def public_text(report: JobReport, text: str) -> str:
    """Return a report's message, or one of its warnings, without what a program printed."""
    lines = text.splitlines()
    ran_provisioners = report.output or JobId.parse(report.job).operation == "provision"
    if ran_provisioners and not any(line.startswith(RAW_OUTPUT) for line in lines):
        # Before format 3 nothing marked those lines. They follow the summary and our own reason.
        text = "\n".join([*lines[:2], *(RAW_OUTPUT + line for line in lines[2:])])
    return without_printed(text)
