"""`import`, `taint`, `untaint` and `resolve`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from shadowplan.addresses import parse_address
from shadowplan.client.session import Session
from shadowplan.service.starting import RunKind, StartRun
from shadowplan.settings import load_settings
from shadowplan_workers.cli import options
from shadowplan_workers.cli.following import Follower, exit_code
from shadowplan_workers.cli.terminal import say


@click.command("import")
@click.argument("address")
@click.argument("object_id", metavar="ID")
@options.together(options.path_argument, options.stack_option, options.variable_options)
def import_(
    address: str,
    object_id: str,
    path: Path | None,
    stack: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
) -> int:
    """Adopt the existing object ID as ADDRESS of the stack at PATH."""

    def request(session: Session) -> StartRun:
        inputs = options.stack_inputs(session, path, var, var_file, stack=stack, optional=True)
        return StartRun(kind="import", targets=(address,), object_id=object_id, **inputs)

    return run_request(request, "Plan next, to see how it differs from the stack.")


@click.command("taint")
@click.argument("address")
@options.stack_option
def taint(address: str, stack: str | None) -> int:
    """Mark ADDRESS so that the next plan replaces it."""
    return _mark("taint", address, stack, "is tainted")


@click.command("untaint")
@click.argument("address")
@options.stack_option
def untaint(address: str, stack: str | None) -> int:
    """Clear the taint of ADDRESS."""
    return _mark("untaint", address, stack, "is not tainted")


def _mark(kind: RunKind, written: str, stack: str | None, done: str) -> int:
    stack, address = split_address(written, stack)
    return run_edit(stack, kind, f"{address} {done}.", targets=(address,))


@click.command("resolve")
@click.argument("address")
@click.option("--id", "object_id", metavar="ID", help="The object exists: adopt it by this id.")
@click.option("--absent", is_flag=True, help="It does not exist: let the next apply create it.")
@options.stack_option
def resolve(address: str, object_id: str | None, absent: bool, stack: str | None) -> int:
    """Settle the create of ADDRESS, whose outcome is unknown. Look for its object first."""
    stack, address = split_address(address, stack)
    done = f"{address} is resolved. Apply again to finish what it held back."
    return run_edit(stack, "resolve", done, targets=(address,), object_id=object_id, absent=absent)


def split_address(written: str, stack: str | None) -> tuple[str | None, str]:
    """Return the stack and the address. `status` and alerts write the two as STACK/ADDRESS."""
    if "/" not in written.partition('["')[0]:
        return stack, str(parse_address(written))
    named, _, address = written.partition("/")
    if stack not in (None, named):
        raise click.UsageError(f"{written} is not in the stack {stack}.")
    return named, str(parse_address(address))


def run_edit(stack: str | None, kind: RunKind, done: str, **fields: Any) -> int:
    """Carry out an edit of state that needs no files. `fields` are those of StartRun."""
    return run_request(lambda session: StartRun(session.stack_name(stack), kind, **fields), done)


def run_request(request: Callable[[Session], StartRun], done: str) -> int:
    """Start a run and follow it. Say `done` if it succeeds, and return the exit code."""
    with Session(load_settings(), worker=True) as session:
        run = session.call(request(session)).id
        code = exit_code(Follower(session, run).until_end())
    if not code:
        say(done)
    return code
