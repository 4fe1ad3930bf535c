"""`state` and `output`."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from shadowplan.client.requests import push_request, read_file
from shadowplan.client.requests import targets as checked_targets
from shadowplan.client.session import Session
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.queue.model import Request
from shadowplan.formats.state_file import StateFile, output_from_state, write_state
from shadowplan.formats.value_text import show_value
from shadowplan.journal.keys import split_instance_id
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
    click.echo(write_state(_state_file(stack, path)).rstrip(b"\n"))


@state.command("list")
@options.together(options.path_argument, options.stack_option)
def list_(path: Path | None, stack: str | None) -> None:
    """List the instances in state."""
    if instances := _state_file(stack, path).instances:
        say_lines(("plain", str(one.address)) for one in instances)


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

    def request(session: Session) -> Request:
        name, sources = session.stack_name(stack, path), b""
        try:
            sources = options.stack_inputs(
                session, path, var, var_file, stack=stack, optional=True
            ).get("sources", b"")
        except InputError as error:
            if path or var or var_file:
                raise
            say(
                f"Warning: The files here are not kept with the state.\n{error}",
                "warning",
                err=True,
            )
        return push_request(name, data, file, force=force, sources=sources)

    return run_request(request, "The state is pushed. Plan next: it should find no changes.")


@state.command("take-over")
@options.together(options.path_argument, options.stack_option, options.variable_options)
def take_over(
    path: Path | None, stack: str | None, var: tuple[str, ...], var_file: tuple[str, ...]
) -> int:
    """Manage a recorded stack from now on, with its files or those at PATH."""

    def request(session: Session) -> Request:
        if path is None and not var and not var_file:
            return Request(kind="take-over", stack=session.stack_name(stack))
        return Request(
            kind="take-over", **options.stack_inputs(session, path, var, var_file, stack=stack)
        )

    return run_request(request, "The stack is managed here now. Stop running the other tool on it.")


@state.command("rm")
@click.argument("written", metavar="ADDRESS...", nargs=-1, required=True)
@options.stack_option
def remove(written: tuple[str, ...], stack: str | None) -> int:
    """Forget instances, and leave their objects as they are."""
    targets, done = checked_targets(written), f"Removed {some_of(written)} from state."
    return run_edit(stack, lambda name: Request(kind="remove", stack=name, targets=targets), done)


@click.command("output")
@click.argument("name", required=False)
@click.option("--raw", is_flag=True, help="Print a string, number or bool as it is.")
@options.together(options.stack_option, options.json_option)
def output(name: str | None, raw: bool, stack: str | None, as_json: bool) -> None:
    """Show the outputs, or the one named. Sensitive ones show only by name or as JSON."""
    if raw and (as_json or name is None):
        raise click.UsageError("--raw needs an output's name, and does not go with --json.")
    with Session(load_settings()) as session:
        record = session.record(_known_stack(session, stack, None))
    outputs = record.output_values if record else {}
    if name is None and as_json:
        print_json({output: {"sensitive": False} | one for output, one in outputs.items()})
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


def output_lines(outputs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not outputs:
        yield "plain", "The stack has no outputs."
    for name, stored in sorted(outputs.items()):
        one = output_from_state(stored)
        yield "plain", f"{name} = {'(sensitive value)' if one.sensitive else show_value(one.value)}"


def _print_raw(name: str, value: Any) -> None:
    if isinstance(value, dict | list):
        raise InputError(f"The output {name!r} is a collection. Use --json.")
    if isinstance(value, str) and sys.stdout.isatty():
        say(value)
    else:
        click.echo(value.encode() if isinstance(value, str) else exact_json.dumps(value), nl=False)


def _state_file(stack: str | None, path: Path | None) -> StateFile:
    with Session(load_settings()) as session, session.reading() as runs:
        name = session.stack_name(stack, path)
        unknown = map(split_instance_id, runs.journal.outcome_unknown())
        if doubted := [address for owner, address in unknown if owner == name]:
            say(f"Warning: the outcome of {some_of(doubted)} is unknown.", "warning", err=True)
        return session.state_file(name)


def _known_stack(session: Session, stack: str | None, path: Path | None) -> str:
    """A mistyped name must not pass for an empty stack unremarked."""
    name = session.stack_name(stack, path)
    if session.record(name) is None:
        with session.reading() as runs:
            known = runs.journal.stacks()
        if name not in known:
            others = f" Name one with --stack: {some_of(known)}." if known else ""
            say(f"Warning: there is no stack {name} yet.{others}", "warning", err=True)
    return name
