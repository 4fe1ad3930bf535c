"""`import`, `taint`, `untaint` and `resolve`."""

from pathlib import Path
from typing import Any

import click

from shadowplan.addresses import parse_address
from shadowplan.client.session import Session, WholeName
from shadowplan.service.starting import RunKind, StartRun
from shadowplan_workers.cli import options, running
from shadowplan_workers.cli.running import RunOptions


@click.command("import")
@click.argument("address")
@click.argument("object_id", metavar="ID")
@options.together(options.path_argument, options.stack_option, options.variable_options)
@running.run_options
def import_(
    run_options: RunOptions,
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

    return running.run_edit(
        request, run_options, "Plan next, to see how it differs from the stack."
    )


@click.command("taint")
@click.argument("address")
@options.stack_option
@running.run_options
def taint(run_options: RunOptions, address: str, stack: str | None) -> int:
    """Mark ADDRESS so that the next plan replaces it."""
    stack, address = split_address(address, stack)
    return edit_state(stack, "taint", run_options, f"{address} is tainted.", targets=(address,))


@click.command("untaint")
@click.argument("address")
@options.stack_option
@running.run_options
def untaint(run_options: RunOptions, address: str, stack: str | None) -> int:
    """Clear the taint of ADDRESS."""
    stack, address = split_address(address, stack)
    done = f"{address} is not tainted."
    return edit_state(stack, "untaint", run_options, done, targets=(address,))


@click.command("resolve")
@click.argument("address")
@click.option("--id", "object_id", metavar="ID", help="The object exists: adopt it by this id.")
@click.option("--absent", is_flag=True, help="It does not exist: let the next apply create it.")
@options.stack_option
@running.run_options
def resolve(
    run_options: RunOptions, address: str, object_id: str | None, absent: bool, stack: str | None
) -> int:
    """Settle the create of ADDRESS, whose outcome is unknown. Look for its object first."""
    stack, address = split_address(address, stack)
    done = f"{address} is resolved. Apply again to finish what it held back."
    return edit_state(
        stack, "resolve", run_options, done, targets=(address,), object_id=object_id, absent=absent
    )


def split_address(written: str, stack: str | None) -> tuple[str | None, str]:
    """Return the stack and the address. `status` and alerts write the two as STACK/ADDRESS."""
    if "/" not in written.partition('["')[0]:
        return stack, str(parse_address(written))
    named, _, address = written.partition("/")
    if stack not in (None, named):
        raise click.UsageError(f"{written} is not in the stack {stack}.")
    return WholeName(named), str(parse_address(address))


def edit_state(
    stack: str | None, kind: RunKind, run_options: RunOptions, done: str, **fields: Any
) -> int:
    """Carry out an edit of state that needs no files. `fields` are those of StartRun."""

    def request(session: Session) -> StartRun:
        return StartRun(session.stack_name(stack), kind, **fields)

    return running.run_edit(request, run_options, done)
