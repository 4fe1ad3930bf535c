"""`import`, `taint`, `untaint` and `resolve`."""

from collections.abc import Callable
from pathlib import Path

import click

from shadowplan.client.requests import addresses, resolve_request
from shadowplan.client.session import Session
from shadowplan.fleet.queue.model import Request, RunKind
from shadowplan.journal.keys import split_instance_id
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
    targets = addresses(address)

    def request(session: Session) -> Request:
        inputs = options.stack_inputs(session, path, var, var_file, stack=stack, optional=True)
        return Request(kind="import", targets=targets, import_id=object_id, **inputs)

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
    return run_edit(
        stack, lambda name: Request(kind=kind, stack=name, targets=(address,)), f"{address} {done}."
    )


@click.command("resolve")
@click.argument("address")
@click.option("--id", "object_id", metavar="ID", help="The object exists: adopt it by this id.")
@click.option("--absent", is_flag=True, help="It does not exist: let the next apply create it.")
@options.stack_option
def resolve(address: str, object_id: str | None, absent: bool, stack: str | None) -> int:
    """Settle the create of ADDRESS, whose outcome is unknown. Look for its object first."""
    stack, address = split_address(address, stack)
    done = f"{address} is resolved. Apply again to finish what it held back."
    return run_edit(stack, lambda name: resolve_request(name, address, object_id, absent), done)


def split_address(written: str, stack: str | None) -> tuple[str | None, str]:
    """An address, or the instance id STACK/ADDRESS that `status` and alerts give."""
    if "/" not in written.partition('["')[0]:
        return stack, addresses(written)[0]
    named, address = split_instance_id(written)
    if stack not in (None, named):
        raise click.UsageError(f"{written} is not in the stack {stack}.")
    return named, addresses(address)[0]


def run_edit(stack: str | None, request: Callable[[str], Request], done: str) -> int:
    return run_request(lambda session: request(session.stack_name(stack)), done)


def run_request(request: Callable[[Session], Request], done: str) -> int:
    with Session(load_settings(), worker=True) as session:
        run = session.submit(request(session))
        code = exit_code(Follower(session, run).until_end())
    if not code:
        say(done)
    return code
