"""`shadowplan init`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from shadowplan.addresses.sources import BUILTIN, DEFAULT_HOSTS, short_source
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.gather import has_stack_files, read_config
from shadowplan.config.inputs import Given
from shadowplan.config.install.modules import ModuleInstaller
from shadowplan.config.install.providers import install_providers, lock_entries
from shadowplan.config.lock_file import write_entries
from shadowplan.config.model import Lock
from shadowplan.config.repository import find_repository
from shadowplan.config.roots import roots_in
from shadowplan.errors import InputError
from shadowplan.language.problems import printable
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.install.cli_config import CliConfig
from shadowplan.providers.install.conda import CondaForge
from shadowplan.providers.install.installer import (
    Installed,
    ProviderInstaller,
    ProviderOrigin,
    Requirement,
)
from shadowplan.providers.install.origins import origins_for
from shadowplan.providers.install.registry import Registry
from shadowplan.providers.mirror import checked_source
from shadowplan.providers.versions import check_constraint
from shadowplan.settings import load_settings
from shadowplan.values.globs import matches
from shadowplan.wording import some_of
from shadowplan_workers.cli import options
from shadowplan_workers.terminal import say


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
    help="Ask this registry in place of those that sources and the lock file name.",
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
    """Install the modules and providers of the stack at PATH. Workers never download one.

    If PATH is a folder of a git repository, and no root module itself, each root in it is taken.
    """
    if named and (path != Path() or lock_installed or only or var or var_file):
        raise InputError(
            "--provider reads no stack, so it does not go with PATH, --only, --lock-installed or "
            "variables. Leave those out."
        )
    settings = load_settings()
    cli_config = CliConfig(os.environ, _warn)
    registry = Registry(cli_config, registry_url, _warn)
    if origin_name == "registry":
        origins = partial(origins_for, config=cli_config, registry=registry)
    else:
        origins = partial(_conda_forge, config=cli_config)
    installer = ProviderInstaller(
        Catalog(settings.provider_dirs, settings.python_providers),
        origins,
        settings.install_dir,
        _warn,
        upgrade=upgrade,
        accept_installed=lock_installed,
    )
    tell = partial(_tell, into=settings.install_dir)
    # What comes from one public registry must not be noted under the other's name.
    public_host = registry.host if registry.host in DEFAULT_HOSTS else ""
    if named:
        for needed in [_parse_named(written, public_host) for written in named]:
            tell(installer.ensure(needed))
        return
    given = options.given_variables(var, var_file)
    each_root = _RootInstaller(registry, installer, tell, public_host, given, only, upgrade)
    if roots := _roots_in(path):
        each_root.install_all(roots)
    else:
        each_root.install(path)


@dataclass
class _RootInstaller:
    registry: Registry
    providers: ProviderInstaller
    tell: Callable[[Installed], None]
    public_host: str
    given: Sequence[Given]
    only: Sequence[str]
    upgrade: bool

    def install_all(self, roots: Sequence[Path]) -> None:
        """Install for each root. One that fails does not keep the others from their turn."""
        failed = []
        for root in roots:
            say(printable(str(root)), "heading")
            try:
                self.install(root)
            except InputError as error:
                _warn(str(error))
                failed.append(str(root))
        if failed:
            raise InputError(printable(f"Not installed for {some_of(failed)}. See the warnings."))

    def install(self, path: Path) -> None:
        root = path if path.is_dir() else path.parent
        data_dir = os.environ.get("TF_DATA_DIR") or ".terraform"
        modules = ModuleInstaller(
            root, data_dir, self.registry, lambda text: say(text, "create"), upgrade=self.upgrade
        )
        config = read_config(path, self.given, os.environ, modules)
        modules.note_local_calls(config.bundle.modules)
        sources = sorted(config.requirements.keys() - {BUILTIN})
        if not sources:
            say("The stack needs no providers.")
        for source in sources:
            if self.only and not matches(source, self.only):
                raise InputError(f"The stack needs {source}. If you trust it, add --only {source}.")
        entries = install_providers(config, self.providers, self.tell, self.public_host)
        # A lock file would tie a stack of JSON or YAML, which --upgrade moves on, to one version.
        if (config.bundle.in_folder or config.locks) and entries != lock_entries(config):
            _write_lock_file(root / LOCK_FILE, entries)


def _roots_in(path: Path) -> list[Path]:
    """Return the root modules in a folder that is none itself. Terragrunt sees to its own units."""
    repository = find_repository(path) if path.is_dir() and not has_stack_files(path) else None
    if repository is None:
        return []
    roots = (repository.top / root for root in sorted(roots_in(repository, path)))
    return [Path(os.path.relpath(root)) for root in roots if has_stack_files(root)]


def _conda_forge(address: str, config: CliConfig) -> list[ProviderOrigin]:
    if config.installation_methods is not None:
        _warn(
            f"{short_source(address)} is taken from conda-forge, as asked, and not as the CLI "
            "configuration's provider_installation says."
        )
    return [CondaForge()]


def _write_lock_file(path: Path, entries: list[Lock]) -> None:
    try:
        path.write_text(write_entries(entries))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    say(f"Wrote {path}. Commit it, so that every run uses these builds.")


def _tell(installed: Installed, into: Path) -> None:
    if installed.is_new:
        say(f"Installed {installed.build} in {into}", "create")
    else:
        say(f"Found {installed.build}")


def _warn(message: str) -> None:
    say(f"Warning: {message}", "warning", err=True)


def _parse_named(written: str, public_host: str) -> Requirement:
    address, _, constraint = written.partition("@")
    check_constraint(constraint)
    source = checked_source(address)
    written_host = address.lower().partition("/")[0] if address.count("/") == 2 else ""
    return Requirement(source, constraint, public_host or written_host)
