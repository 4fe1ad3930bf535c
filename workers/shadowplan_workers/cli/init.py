"""`shadowplan init`."""

from pathlib import Path

import click

from shadowplan.errors import InputError
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.install import conda
from shadowplan.providers.install.origins import Origin, ensure_provider
from shadowplan.providers.install.registry import DEFAULT_URL, Registry
from shadowplan.providers.mirror import checked_source
from shadowplan.providers.versions import check_constraint
from shadowplan.settings import load_settings
from shadowplan_workers.cli.terminal import say


@click.command("init")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option(
    "--provider",
    "named",
    metavar="SOURCE@VERSION",
    multiple=True,
    help="Install this provider instead of the stack's. May be repeated.",
)
@click.option(
    "--from",
    "origin_name",
    type=click.Choice(["registry", "conda-forge"]),
    default="registry",
    show_default=True,
    help="Where to download from.",
)
@click.option(
    "--registry-url",
    metavar="URL",
    default="",
    help=f"Ask this registry for every provider.  [default: {DEFAULT_URL}]",
)
@click.option("--upgrade", is_flag=True, help="Look for newer versions than those installed.")
def init(
    path: Path, named: tuple[str, ...], origin_name: str, registry_url: str, upgrade: bool
) -> None:
    """Install the providers of the stack at PATH. Workers never download one."""
    if registry_url and origin_name != "registry":
        raise InputError("--registry-url does not go with --from conda-forge. Leave one out.")
    settings = load_settings()
    catalog = Catalog(settings.provider_dirs, settings.python_providers)
    origin: Origin = Registry(registry_url) if origin_name == "registry" else conda
    wanted = [_parse_named(one) for one in named] or _requirements(path)
    if not wanted:
        say("The stack needs no providers.")
    for source, constraint in wanted:
        build, new = ensure_provider(
            source,
            constraint,
            catalog=catalog,
            origin=origin,
            into=settings.install_dir,
            upgrade=upgrade,
        )
        if new:
            say(f"Installed {build} in {settings.install_dir}", "create")
        else:
            say(f"Found {build}")


def _parse_named(written: str) -> tuple[str, str]:
    source, _, constraint = written.partition("@")
    check_constraint(constraint)
    return checked_source(source), constraint


def _requirements(path: Path) -> list[tuple[str, str]]:
    from shadowplan.stack.parse import read_requirements

    return sorted(read_requirements(path).items())
