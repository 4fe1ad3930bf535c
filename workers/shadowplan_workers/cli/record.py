import sys

import click

from shadowplan_workers.cli.terminal import say
from shadowplan_workers.recorder.session import record


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "--stack",
    metavar="NAME",
    help="The stack to record into; by default the folder's name. A workspace adds @WORKSPACE.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record_command(stack: str | None, command: tuple[str, ...]) -> int:
    """Run terraform or tofu, journalling its provider calls.

    \b
        shadowplan record -- tofu apply
        shadowplan record --stack shop -- terraform -chdir=prod plan

    The run and its exit code are the tool's own. If it cannot be recorded, it goes on, with one
    warning.
    """
    return record(command, stack, warn=_warn, note=_note)


def _warn(message: str) -> None:
    say(f"shadowplan: Warning: {message}", "warning", err=True)


def _note(message: str) -> None:
    if sys.stderr.isatty():
        say(f"shadowplan: {message}", err=True)
