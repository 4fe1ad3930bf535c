"""`tokens` and `publish`."""

from pathlib import Path

import click

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.templates import PublishTemplate
from shadowplan.service.tokens import CreateToken, ListTokens, RevokeToken, TokenInfo
from shadowplan.settings import load_settings
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.terminal import print_json, say, say_table

_EXPOSURES = {
    "secrets": "reads the secrets of its stacks in clear",
    "preview": "previews files of its own, which can reach the secrets of its stacks",
    "files": "runs files of its own, which can reach the secrets of its stacks",
}


@click.group("tokens", invoke_without_command=True)
@json_option
@click.pass_context
def tokens(context: click.Context, as_json: bool) -> None:
    """List the API's tokens, or create or revoke one. All of this needs the key."""
    if context.invoked_subcommand:
        if as_json:
            raise InputError("--json goes with `tokens` alone. Leave it out.")
        return
    with Session(load_settings()) as session:
        listed = session.call(ListTokens())
    if as_json:
        print_json(listed)
    elif listed.tokens:
        heading = ("Token", "Status", "Stacks", "Rights", "Expires", "Last used")
        say_table([heading, *map(_row, listed.tokens)])
    else:
        say("There are no tokens. `shadowplan tokens create` makes one.")


@tokens.command("create")
@click.argument("name")
@click.option(
    "--stacks", metavar="PATTERN", multiple=True, required=True, help="The stacks that it sees."
)
@click.option(
    "--can",
    metavar="RIGHT,…",
    multiple=True,
    help="Any of secrets, preview, plan, apply, files, record and approve. All tokens can read.",
)
@click.option("--expires", metavar="TIME", default="90d", show_default=True, help="Its lifetime.")
def create(name: str, stacks: tuple[str, ...], can: tuple[str, ...], expires: str) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    rights = tuple(right.strip() for written in can for right in written.split(","))
    with Session(load_settings()) as session:
        token = session.call(CreateToken(name, stacks, rights, expires))
    for right, exposure in _EXPOSURES.items():
        if right in rights:
            say(f'Note: with "{right}", {name} {exposure}.', "warning", err=True)
    say(token)


@tokens.command("revoke")
@click.argument("name")
def revoke(name: str) -> None:
    """End a token at once. The runs that it has started go on."""
    with Session(load_settings()) as session:
        session.call(RevokeToken(name))
    say(f"The token {name} is revoked.")


@click.command("publish")
@click.argument("name")
@click.argument("path", type=click.Path(path_type=Path))
def publish(name: str, path: Path) -> None:
    """Store the files at PATH as the template NAME, which tokens can run. It needs the key."""
    with Session(load_settings()) as session:
        files = session.gather_proposal(path, named_by_root=True)
        session.call(PublishTemplate(name, files))
    say(f"Published {name}. A stack takes it with its next run that names this template.")


def _row(token: TokenInfo) -> tuple[str, ...]:
    return (
        token.name,
        token.status,
        " ".join(token.stacks),
        ",".join(token.rights),
        token.expires,
        token.last_used or "never",
    )
