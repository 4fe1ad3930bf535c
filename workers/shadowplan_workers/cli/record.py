import sys
from pathlib import Path

import click

from shadowplan_workers.recorder.session import record
from shadowplan_workers.recorder.units import is_terragrunt, record_units
from shadowplan_workers.terminal import say


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "--stack",
    metavar="NAME",
    help="The stack to record into; by default the folder's name. A workspace adds @WORKSPACE.",
)
@click.option("--message", metavar="TEXT", default="", help="Why, as `runs` and `history` show it.")
@click.option("--unit-of", type=click.Path(path_type=Path), multiple=True, hidden=True)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record_command(
    stack: str | None, message: str, unit_of: tuple[Path, ...], command: tuple[str, ...]
) -> int:
    """Run terraform or tofu, journalling its provider calls.

    \b
        shadowplan record -- tofu apply
        shadowplan record --stack shop -- terraform -chdir=prod plan
        shadowplan record -- terragrunt run --all apply

    The run and its exit code are the tool's own. If it cannot be recorded, it goes on, with one
    warning.
    """
    if message:  # Otherwise the service is loaded later, while the tool runs.
        from shadowplan.service.starting import check_message

        check_message(message)
    if is_terragrunt(command):
        return record_units(command, stack, _warn, message)
    return record(command, stack, unit_of, message=message, warn=_warn, note=_note)


def _warn(message: str) -> None:
    say(f"shadowplan: Warning: {message}", "warning", err=True)


def _note(message: str) -> None:
    if sys.stderr.isatty():
        say(f"shadowplan: {message}", err=True)
