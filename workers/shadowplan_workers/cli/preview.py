"""`shadowplan preview`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from shadowplan.client.session import Session
from shadowplan.cores import keep_to_one_core
from shadowplan.errors import InputError
from shadowplan.service.previews import PreviewReport
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from shadowplan_workers.cli import options as common
from shadowplan_workers.cli.shadow_options import comparison_options, with_options
from shadowplan_workers.terminal import print_json, say, say_lines

format_options = common.together(
    common.json_option,
    click.option("--markdown", "as_markdown", is_flag=True, help="Print a pull request's comment."),
)


@click.command("preview")
@common.path_argument
@click.option("--stack", "stacks", metavar="PATTERN", multiple=True, help="Only these stacks.")
@click.option("--template", metavar="NAME", help="Use this template in place of PATH.")
@click.option(
    "--terragrunt",
    is_flag=True,
    help="Have your terragrunt render the units first. That runs code from PATH.",
)
@common.together(comparison_options, common.variable_options, format_options)
def preview(
    path: Path | None,
    template: str | None,
    terragrunt: bool,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
    as_json: bool,
    as_markdown: bool,
    **options: Any,
) -> int:
    """Plan stacks with the files at PATH, and show what that adds to their plans today.

    If PATH is a root module, it is tried on each stack that matches. If it is a folder of a
    repository, each stack whose root lies in it gets its own root. Each stack keeps its state and
    its own variables, and nothing is stored.

    Exits with 0 if there is no finding, 2 if there is one, and 1 if something was not covered.
    """
    check_format(as_json, as_markdown)
    if template is not None and (path or terragrunt):
        raise InputError("--template does not go with a PATH or --terragrunt. Leave one out.")
    keep_to_one_core()
    settings = with_options(load_settings(), options)
    # What a customizer prints must not end up in the report.
    with Session(settings, read_only=True) as session, redirect_stdout(sys.stderr):
        report = session.preview(
            None if template is not None else path or Path(),
            options["stacks"],
            common.given_variables(var, var_file),
            candidates=options["candidate"],
            template=template,
            terragrunt=terragrunt,
        )
    return print_report(report, as_json, as_markdown)


def check_format(as_json: bool, as_markdown: bool) -> None:
    if as_json and as_markdown:
        raise InputError("--json does not go with --markdown. Leave one out.")


def print_report(report: PreviewReport, as_json: bool, as_markdown: bool) -> int:
    """Print a preview's or a replay's report, and return the exit code."""
    if as_json:
        print_json(exact_json.loads(bytes(report.document)))
    elif as_markdown:
        click.echo(report.markdown, nl=False)
    else:
        say_lines(report.lines)
    for shortfall in report.shortfalls:
        say(f"Error: {shortfall}", "error", err=True)
    return report.exit_code
