"""`query`, which prints each page of instances as it arrives."""

from collections.abc import Iterable
from textwrap import indent

import click

from shadowplan.client.session import Session
from shadowplan.service.query import Query, QueryPage, UndecidedInstance
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from shadowplan.wording import counted
from shadowplan_workers.cli import options
from shadowplan_workers.terminal import say, say_lines

_PAGE = 10_000
_FAILURES_SHOWN = 20


@click.command("query")
@click.argument("type_pattern")
@click.option("--stack", metavar="PATTERN", default="*", help="Only in the stacks that match.")
@click.option(
    "--where", metavar="EXPRESSION", help="Only where this is true. `self` is the object."
)
@options.json_option
def query(type_pattern: str, stack: str, where: str | None, as_json: bool) -> None:
    """Find the instances whose type matches TYPE_PATTERN, in every stack.

    \b
        shadowplan query 'aws_*' --stack 'prod-*'
        shadowplan query aws_instance --where 'self.instance_type == "t2.micro"'

    An instance on which the expression fails is counted and shown. The JSON holds sensitive values
    in clear, except for a token without the right "secrets".
    """
    request = Query(type_pattern, stack, where, values=as_json, limit=_PAGE)
    with Session(load_settings()) as session:
        found, failed = (_print_json if as_json else _print_text)(session.query(request))
        if not (found or failed or session.list_stacks(stack, "", 1).stacks):
            say(f"Note: no stack matches {stack}. See `shadowplan stacks`.", err=True)
    if failed:
        say(f"The condition failed on {counted(len(failed), 'instance')}:", "warning", err=True)
    for instance in failed[:_FAILURES_SHOWN]:
        say(f"  {instance.stack}/{instance.address}: {instance.message}", err=True)
    if len(failed) > _FAILURES_SHOWN:
        say(f"  and {len(failed) - _FAILURES_SHOWN:,} more, which --json lists", err=True)
    if not as_json:
        say(f"Found {counted(found, 'instance')}.", err=True)


def _print_text(pages: Iterable[QueryPage]) -> tuple[int, list[UndecidedInstance]]:
    """Print each instance's id. Returns how many there were, and the instances that failed."""
    count, failed = 0, []
    for page in pages:
        if page.instances:
            say_lines(("plain", f"{found.stack}/{found.address}") for found in page.instances)
        count += len(page.instances)
        failed += page.failed
    return count, failed


def _print_json(pages: Iterable[QueryPage]) -> tuple[int, list[UndecidedInstance]]:
    """Print one document, with an instance on each line. Returns what `_print_text` does."""
    count, failed = 0, []
    for number, page in enumerate(pages):
        if number == 0:  # Only now, so that a query that is refused prints nothing.
            click.echo('{\n  "instances": [', nl=False)
        lines = b",".join(b"\n    " + exact_json.dumps(found) for found in page.instances)
        click.echo(b"," + lines if count and lines else lines, nl=False)
        count += len(page.instances)
        failed += page.failed
    listed = indent(exact_json.dumps(failed, indent=2).decode(), "  ").lstrip()
    click.echo(f'\n  ],\n  "failed": {listed}\n}}')
    return count, failed
