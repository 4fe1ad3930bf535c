"""`state` and its subcommands."""

import sys
from pathlib import Path
from typing import Any

import click

from shadowplan.client.client import read_file
from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.stacks import ListReaders
from shadowplan.service.starting import StartRun
from shadowplan.service.state import (
    LARGEST_INSTANCE_PAGE,
    GetState,
    ListInstances,
    ListUnknownOutcomes,
    ShowInstance,
)
from shadowplan.settings import load_settings
from shadowplan.wording import some_of
from shadowplan_workers.cli import options, running
from shadowplan_workers.cli.edits import edit_state, split_address
from shadowplan_workers.cli.running import RunOptions
from shadowplan_workers.terminal import say, say_lines


@click.group("state")
def state() -> None:
    """Look at state, edit it, or move it in and out as Terraform's state file."""


@state.command("pull")
@options.together(options.path_argument, options.stack_option)
@click.option("--at", metavar="RUN_OR_TIME", help="As it was when this run ended, or at this time.")
def pull(path: Path | None, stack: str | None, at: str | None) -> None:
    """Print the state file. It holds sensitive values in clear."""
    if path and stack:
        raise InputError("PATH and --stack both name the stack. Give only one of them.")
    if path and not path.exists():
        raise InputError(f"There is no {path}. Give the stack's folder, or use --stack.")
    with Session(load_settings()) as session:
        if at and at.startswith("run-") and not path:
            name = session.stack_of_run(at, stack)
        else:
            name = session.stack_name(stack, path)
        if at is None:
            _warn_of_unknown_outcomes(session, name)
        click.echo(bytes(session.call(GetState(name, at))).rstrip(b"\n"))


@state.command("list")
@click.argument("addresses", metavar="[ADDRESS]...", nargs=-1)
@options.stack_option
def list_(addresses: tuple[str, ...], stack: str | None) -> None:
    """List the instances in state, or only those within these resources or modules."""
    with Session(load_settings()) as session:
        name = session.stack_name(stack)
        page = session.call(ListInstances(name, addresses))
        found = page.addresses
        while page.more_after:
            page = session.call(
                ListInstances(name, addresses, page.more_after, LARGEST_INSTANCE_PAGE)
            )
            found += page.addresses
        _warn_of_unknown_outcomes(session, name)
    if found:
        say_lines(("plain", address) for address in found)


@state.command("show")
@click.argument("address")
@options.stack_option
def show(address: str, stack: str | None) -> None:
    """Show one instance's object, with its sensitive values masked."""
    stack, address = split_address(address, stack)
    with Session(load_settings()) as session:
        say_lines(session.call(ShowInstance(session.stack_name(stack), address)).lines)


@state.command("push")
@click.argument("file")
@click.option("--force", is_flag=True, help="Overwrite other state, forgetting what FILE lacks.")
@options.together(options.path_argument, options.stack_option, options.variable_options)
@running.run_options
def push(
    run_options: RunOptions,
    file: str,
    force: bool,
    path: Path | None,
    stack: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
) -> int:
    """Adopt the state in FILE, or on standard input if FILE is -, with the files at PATH."""
    data = sys.stdin.buffer.read() if file == "-" else read_file(file)

    def request(session: Session) -> StartRun:
        inputs: dict[str, Any] = {"stack": session.stack_name(stack, path)}
        try:
            inputs = options.stack_inputs(session, path, var, var_file, stack=stack, optional=True)
        except InputError as error:
            if path or var or var_file:
                raise
            say(
                f"Warning: The files here are not kept with the state.\n{error}",
                "warning",
                err=True,
            )
        if "files" not in inputs and not (var or var_file):
            inputs.pop("given", None)  # Ephemeral values from the environment are of no use here.
        return StartRun(kind="push", state=data, state_name=file, force=force, **inputs)

    done = "The state is pushed. Plan next: it should find no changes."
    return running.run_edit(request, run_options, done)


@state.command("take-over")
@options.together(options.path_argument, options.stack_option, options.variable_options)
@running.run_options
def take_over(
    run_options: RunOptions,
    path: Path | None,
    stack: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
) -> int:
    """Manage a recorded stack from now on, with its files or those at PATH.

    The workers plan it first. If that fails, it stays with its tool.
    """

    def request(session: Session) -> StartRun:
        if path is None and not var and not var_file:
            return StartRun(kind="take-over", stack=session.stack_name(stack))
        return StartRun(
            kind="take-over", **options.stack_inputs(session, path, var, var_file, stack=stack)
        )

    def done(session: Session, name: str) -> str:
        said = "The stack is managed here now. Stop running the other tool on it."
        if readers := session.call(ListReaders(name)).at_backend:
            return f"{said} These still read its old backend: {', '.join(readers)}."
        return said

    return running.run_edit(request, run_options, done)


@state.command("rm")
@click.argument("written", metavar="ADDRESS...", nargs=-1, required=True)
@options.stack_option
@running.run_options
def remove(run_options: RunOptions, written: tuple[str, ...], stack: str | None) -> int:
    """Forget instances, and leave their objects as they are."""
    done = f"Removed {some_of(written)} from state."
    return edit_state(stack, "remove", run_options, done, targets=written)


@state.command("mv")
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@options.stack_option
@running.run_options
def move(run_options: RunOptions, source: str, target: str, stack: str | None) -> int:
    """Give a resource, an instance or a module another address. No object is touched."""
    done = f"Moved {source} to {target}. Rename it in the files too, before the next apply."
    return edit_state(stack, "move", run_options, done, targets=(source, target))


def _warn_of_unknown_outcomes(session: Session, stack: str) -> None:
    if addresses := session.call(ListUnknownOutcomes(stack)).addresses:
        say(f"Warning: the outcome of {some_of(addresses)} is unknown.", "warning", err=True)
