"""`output`."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from shadowplan.client.session import Session
from shadowplan.errors import ForbiddenError, InputError, suggestion
from shadowplan.formats.state_file import output_from_state
from shadowplan.formats.value_text import show_value
from shadowplan.service.state import GetOutputs
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from shadowplan_workers.cli import options
from shadowplan_workers.terminal import print_json, say, say_lines


@click.command("output")
@click.argument("name", required=False)
@click.option("--raw", is_flag=True, help="Print a string, number or bool as it is.")
@options.together(options.stack_option, options.json_option)
def output(name: str | None, raw: bool, stack: str | None, as_json: bool) -> None:
    """Show the outputs, or the one named. Sensitive ones show only by name or as JSON."""
    if raw and (as_json or name is None):
        raise click.UsageError("--raw needs an output's name, and does not go with --json.")
    with Session(load_settings()) as session:
        is_listing = name is None and not as_json
        outputs = read_outputs(session, session.stack_name(stack), masked=is_listing)
    if name is None and as_json:
        print_json(outputs)
    elif name is None:
        say_lines(output_lines(outputs), err=not outputs)
    elif name not in outputs:
        near = suggestion(name, outputs) or " Outputs are stored by an apply."
        raise InputError(f"The stack has no output {name!r}.{near}")
    elif outputs[name].get("masked"):  # A script would take the mask for the value.
        raise ForbiddenError(f'The output {name!r} holds a secret. Use a token with "secrets".')
    elif as_json:
        print_json(outputs[name]["value"])
    elif raw:
        _print_raw(name, outputs[name]["value"])
    else:
        say(show_value(output_from_state(outputs[name] | {"sensitive": False}).value))


def read_outputs(session: Session, stack: str, *, masked: bool = False) -> dict[str, Any]:
    """Return a stack's outputs as a state file has them, with their numbers exact."""
    outputs: dict[str, Any] = exact_json.loads(bytes(session.call(GetOutputs(stack, masked))))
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
