"""`state` and `output`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from shadowplan.client.client import read_file
from shadowplan.client.session import Session
from shadowplan.errors import InputError, suggestion
from shadowplan.formats.state_file import output_from_state
from shadowplan.formats.value_text import show_value
from shadowplan.service.starting import StartRun
from shadowplan.service.state import GetOutputs, GetState, ListInstances, ListUnknownOutcomes
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from shadowplan.wording import some_of
from shadowplan_workers.cli import options
from shadowplan_workers.cli.edits import run_edit, run_request
from shadowplan_workers.cli.terminal import print_json, say, say_lines


@click.group("state")
def state() -> None:
    """Move state in and out as Terraform's state file, version 4."""


@state.command("pull")
@options.together(options.path_argument, options.stack_option)
def pull(path: Path | None, stack: str | None) -> None:
    """Print the state file. It holds sensitive values in clear."""
    with Session(load_settings()) as session:
        name = session.stack_name(stack, path)
        _warn_of_unknown_outcomes(session, name)
        click.echo(bytes(session.call(GetState(name))).rstrip(b"\n"))


@state.command("list")
@options.together(options.path_argument, options.stack_option)
def list_(path: Path | None, stack: str | None) -> None:
    """List the instances in state."""
    with Session(load_settings()) as session:
        name = session.stack_name(stack, path)
        _warn_of_unknown_outcomes(session, name)
        addresses = session.call(ListInstances(name)).addresses
    if addresses:
        say_lines(("plain", address) for address in addresses)


@state.command("push")
@click.argument("file")
@click.option("--force", is_flag=True, help="Overwrite other state, forgetting what FILE lacks.")
@options.together(options.path_argument, options.stack_option, options.variable_options)
def push(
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
        return StartRun(kind="push", state=data, state_name=file, force=force, **inputs)

    return run_request(request, "The state is pushed. Plan next: it should find no changes.")


@state.command("take-over")
@options.together(options.path_argument, options.stack_option, options.variable_options)
def take_over(
    path: Path | None, stack: str | None, var: tuple[str, ...], var_file: tuple[str, ...]
) -> int:
    """Manage a recorded stack from now on, with its files or those at PATH."""

    def request(session: Session) -> StartRun:
        if path is None and not var and not var_file:
            return StartRun(kind="take-over", stack=session.stack_name(stack))
        return StartRun(
            kind="take-over", **options.stack_inputs(session, path, var, var_file, stack=stack)
        )

    return run_request(request, "The stack is managed here now. Stop running the other tool on it.")


@state.command("rm")
@click.argument("written", metavar="ADDRESS...", nargs=-1, required=True)
@options.stack_option
def remove(written: tuple[str, ...], stack: str | None) -> int:
    """Forget instances, and leave their objects as they are."""
    return run_edit(stack, "remove", f"Removed {some_of(written)} from state.", targets=written)


@click.command("output")
@click.argument("name", required=False)
@click.option("--raw", is_flag=True, help="Print a string, number or bool as it is.")
@options.together(options.stack_option, options.json_option)
def output(name: str | None, raw: bool, stack: str | None, as_json: bool) -> None:
    """Show the outputs, or the one named. Sensitive ones show only by name or as JSON."""
    if raw and (as_json or name is None):
        raise click.UsageError("--raw needs an output's name, and does not go with --json.")
    with Session(load_settings()) as session:
        outputs = read_outputs(session, session.stack_name(stack))
    if name is None and as_json:
        print_json(outputs)
    elif name is None:
        say_lines(output_lines(outputs), err=not outputs)
    elif name not in outputs:
        near = suggestion(name, outputs) or " Outputs are stored by an apply."
        raise InputError(f"The stack has no output {name!r}.{near}")
    elif as_json:
        print_json(outputs[name]["value"])
    elif raw:
        _print_raw(name, outputs[name]["value"])
    else:
        say(show_value(output_from_state(outputs[name] | {"sensitive": False}).value))


def read_outputs(session: Session, stack: str) -> dict[str, Any]:
    """Return a stack's outputs as a state file has them, with their numbers exact."""
    outputs: dict[str, Any] = exact_json.loads(bytes(session.call(GetOutputs(stack))))
    return outputs


def output_lines(outputs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not outputs:
        yield "plain", "The stack has no outputs."
    for name, stored in sorted(outputs.items()):
        if stored["sensitive"]:
            yield "plain", f"{name} = (sensitive value)"
        else:
            yield "plain", f"{name} = {show_value(output_from_state(stored).value)}"


def _print_raw(name: str, value: Any) -> None:
    if isinstance(value, dict | list):
        raise InputError(f"The output {name!r} is a collection. Use --json.")
    if isinstance(value, str) and sys.stdout.isatty():
        say(value)
    else:
        click.echo(value.encode() if isinstance(value, str) else exact_json.dumps(value), nl=False)


def _warn_of_unknown_outcomes(session: Session, stack: str) -> None:
    if addresses := session.call(ListUnknownOutcomes(stack)).addresses:
        say(f"Warning: the outcome of {some_of(addresses)} is unknown.", "warning", err=True)
