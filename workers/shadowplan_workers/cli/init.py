"""`shadowplan init`."""

import os
from pathlib import Path

import click

from shadowplan.addresses.sources import BUILTIN
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.gather import read_config, read_given
from shadowplan.config.install.modules import ModuleInstaller
from shadowplan.config.install.providers import install_providers
from shadowplan.config.lock_file import write_locks
from shadowplan.config.model import Lock
from shadowplan.errors import InputError
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.install import conda
from shadowplan.providers.install.origins import Installed, Origin, ensure_provider
from shadowplan.providers.install.registry import DEFAULT_URL, Registry
from shadowplan.providers.mirror import checked_source
from shadowplan.providers.versions import check_constraint
from shadowplan.settings import load_settings
from shadowplan.values.globs import matches
from shadowplan_workers.cli import options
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
    help=f"Ask this registry for every provider and module.  [default: {DEFAULT_URL}]",
)
@click.option("--upgrade", is_flag=True, help="Look for newer versions than those installed.")
@click.option(
    "--lock-installed", is_flag=True, help="Add installed builds to the lock file, whatever it has."
)
@click.option(
    "--only",
    metavar="PATTERN",
    multiple=True,
    help="Refuse any provider whose source matches none of these.",
)
@options.variable_options
def init(
    path: Path,
    named: tuple[str, ...],
    origin_name: str,
    registry_url: str,
    upgrade: bool,
    lock_installed: bool,
    only: tuple[str, ...],
    var: tuple[str, ...],
    var_file: tuple[str, ...],
) -> None:
    """Install the modules and providers of the stack at PATH. Workers never download one."""
    settings, registry = load_settings(), Registry(registry_url, _warn)
    catalog, into = Catalog(settings.provider_dirs, settings.python_providers), settings.install_dir
    origin: Origin = registry if origin_name == "registry" else conda
    if named:
        for source, constraint in list(map(_parse_named, named)):
            _tell(
                ensure_provider(
                    source, constraint, catalog=catalog, origin=origin, into=into, upgrade=upgrade
                ),
                into,
            )
        return
    root = path if path.is_dir() else path.parent
    data_dir = os.environ.get("TF_DATA_DIR") or ".terraform"
    modules = ModuleInstaller(
        root, data_dir, registry, lambda text: say(text, "create"), upgrade=upgrade
    )
    config = read_config(path, read_given(assignments=var, var_files=var_file), os.environ, modules)
    for source in sorted(config.requirements.keys() - {BUILTIN}) if only else ():
        if not matches(source, only):
            raise InputError(f"The stack needs {source}. If you trust it, add --only {source}.")
    locks: dict[str, Lock] = {}
    for found, lock in install_providers(
        config, catalog, origin, into, upgrade=upgrade, accept=lock_installed
    ):
        _tell(found, into)
        locks |= {found.build.source: lock} if lock else {}
    if not config.requirements.keys() - {BUILTIN}:
        say("The stack needs no providers.")
    # A lock file would tie stacks of JSON or YAML, which move on with --upgrade, to one version.
    if (config.bundle.in_folder or config.locks) and locks != config.locks:
        try:
            (root / LOCK_FILE).write_text(write_locks(locks))
        except OSError as error:
            raise InputError(f"Cannot write {root / LOCK_FILE}: {error.strerror}.") from None
        say(f"Wrote {root / LOCK_FILE}. Commit it, so that every run uses these builds.")


def _tell(found: Installed, into: Path) -> None:
    if found.new:
        say(f"Installed {found.build} in {into}", "create")
    else:
        say(f"Found {found.build}")


def _warn(message: str) -> None:
    say(f"Warning: {message}", "warning", err=True)


def _parse_named(written: str) -> tuple[str, str]:
    source, _, constraint = written.partition("@")
    check_constraint(constraint)
    return checked_source(source), constraint
