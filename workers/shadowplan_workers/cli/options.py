"""Options that several commands share."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from shadowplan.errors import InputError
from shadowplan_workers.cli.spellings import VARIABLES_IN_ORDER
from shadowplan_workers.terminal import say

if TYPE_CHECKING:
    from shadowplan.client.session import Session
    from shadowplan.config.inputs import Given

F = TypeVar("F", bound=Callable[..., Any])

path_argument = click.argument("path", type=click.Path(path_type=Path), required=False)
stack_option = click.option(
    "--stack",
    metavar="NAME",
    help="The stack's name. Needed on a shared journal; otherwise the folder's name.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
markdown_option = click.option(
    "--markdown", "as_markdown", is_flag=True, help="Print a pull request's comment."
)
template_option = click.option(
    "--template", metavar="NAME", help="Use these published files, in place of PATH."
)


class NumberRange(click.FloatRange):
    """A range that refuses "nan", which click's own lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if param and math.isnan(number):
            raise InputError(f"{param.opts[0]} is not a number. Give one, such as 0.5.")
        return number


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Join several of click's options into one decorator."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


variable_options = together(
    click.option("--var", metavar="NAME=VALUE", multiple=True, help="Set a variable."),
    click.option("--var-file", metavar="FILE", multiple=True, help="Read variables from a file."),
)


def given_variables(var: Sequence[str], var_file: Sequence[str]) -> tuple["Given", ...]:
    """Read the values of `--var` and `--var-file`, in an order in which later ones win.

    `--var` wins over every file. But with one dash, as in `tofu`, the order given decides.
    """
    # A shadow shares these options, and has no use for files.
    from shadowplan.config.gather import read_given

    in_order = click.get_current_context().meta.get(VARIABLES_IN_ORDER)
    if in_order is None:
        return tuple(read_given(assignments=var, var_files=var_file))
    given = []
    for option, value in in_order:
        if option == "var":
            given += read_given(assignments=[value])
        else:
            given += read_given(var_files=[value])
    return tuple(given)


def stack_inputs(
    session: "Session",
    path: Path | None,
    var: Sequence[str],
    var_file: Sequence[str],
    *,
    stack: str | None,
    template: str | None = None,
    optional: bool = False,
) -> dict[str, Any]:
    """Return the stack's name, and its files or variables, as fields of StartRun.

    If this folder has no stack files, a run for which they are `optional` uses those that the
    stack was last applied with. So does a run that names its stack.
    """
    from shadowplan.config.gather import has_stack_files
    from shadowplan.service.files import Files

    given = given_variables(var, var_file)
    if template is not None and path is not None:
        raise InputError("--template does not go with a PATH. Leave one out.")
    uses_stored_files = path is None and (optional or stack) and not has_stack_files(".")
    if uses_stored_files or template is not None:
        name = session.stack_name(stack)
        given = (*session.ephemeral_again(name, template=template), *given)
        return {"stack": name, "template": template, "given": given}
    if optional and session.is_recorded(name := session.stack_name(stack, path)):
        if path and stack:
            say(f"Note: {name} is recorded, so the files at PATH are not used.", err=True)
        return {"stack": name, "given": given}
    gathered = session.gather(path or ".", given, named_by_root=True)
    for warning in gathered.warnings:
        say(f"Warning: {warning}", "warning", err=True)
    return {"stack": session.stack_name(stack, path), "files": Files.of(gathered)}
