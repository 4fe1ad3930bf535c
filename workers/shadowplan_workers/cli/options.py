"""Options that several commands share."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from shadowplan.errors import InputError
from shadowplan_workers.cli.terminal import say

if TYPE_CHECKING:
    from shadowplan.client.session import Session

F = TypeVar("F", bound=Callable[..., Any])

path_argument = click.argument("path", type=click.Path(path_type=Path), required=False)
stack_option = click.option(
    "--stack",
    metavar="NAME",
    help="The stack's name. Needed on a shared journal; otherwise the folder's name.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
target_option = click.option(
    "--target", "targets", metavar="ADDRESS", multiple=True, help="Only this, and what it needs."
)


class NumberRange(click.FloatRange):
    """Click's own range lets "nan" through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if param and math.isnan(number):
            raise InputError(f"{param.opts[0]} is not a number. Give one, such as 0.5.")
        return number


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


variable_options = together(
    click.option("--var", metavar="NAME=VALUE", multiple=True, help="Set a variable."),
    click.option("--var-file", metavar="FILE", multiple=True, help="Read variables from a file."),
)


def stack_inputs(
    session: "Session",
    path: Path | None,
    var: Sequence[str],
    var_file: Sequence[str],
    *,
    stack: str | None,
    optional: bool = False,
) -> dict[str, Any]:
    """Return the stack's name, and its files or variables, as fields of StartRun.

    If this folder has no stack files, a run for which they are `optional` uses those that the
    stack was last applied with. So does a run that names its stack.
    """
    # A shadow shares these options, and has no use for files.
    from shadowplan.config.gather import has_stack_files, read_given
    from shadowplan.service.files import Files

    given = tuple(read_given(assignments=var, var_files=var_file))
    if path is None and (optional or stack) and not has_stack_files("."):
        name = session.stack_name(stack)
        return {"stack": name, "given": (*session.ephemeral_again(name, None), *given)}
    if optional and session.is_recorded(name := session.stack_name(stack, path)):
        return {"stack": name, "given": given}  # Its files are the other tool's.
    gathered = session.gather(path or ".", given, named_by_root=True)
    for warning in gathered.warnings:
        say(f"Warning: {warning}", "warning", err=True)
    return {"stack": session.stack_name(stack, path), "files": Files.of(gathered)}
