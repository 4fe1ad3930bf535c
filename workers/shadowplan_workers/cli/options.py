"""Options that several commands share."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from shadowplan.errors import InputError
from shadowplan_workers.cli.terminal import say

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


def stack_sources(
    path: Path | None, var: Sequence[str], var_file: Sequence[str], *, optional: bool = False
) -> bytes:
    """With `optional` and no files here, nothing: the run then uses those last applied."""
    # A shadow shares these options, and has no use for the client.
    from shadowplan.client.requests import packed
    from shadowplan.stack.sources import has_stack_files, read_sources

    if optional and path is None and not has_stack_files("."):
        if var or var_file:
            raise InputError("Variables go with a stack's files. Give their path too.")
        return b""
    given = read_sources(path or ".", assignments=var, var_files=var_file, environ=os.environ)
    sources, warnings = packed(given)
    for warning in warnings:
        say(f"Warning: {warning}", "warning", err=True)
    return sources
