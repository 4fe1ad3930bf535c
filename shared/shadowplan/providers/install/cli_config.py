"""The CLI configuration of `tofu` and `terraform`: tokens, hosts and provider mirrors.

It is read only when something must be downloaded. A file that cannot be read is then an error,
because going on without it could bypass a mirror that a company requires.
"""

import json
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shadowplan.encoding import as_text
from shadowplan.errors import InputError
from shadowplan.providers import mirror
from shadowplan.providers.environment import child_environment
from shadowplan.providers.install import old_hcl
from shadowplan.providers.install.old_hcl import OldBlock

_LOCATION_ARGUMENTS = {"filesystem_mirror": "path", "network_mirror": "url"}


class InstallationMethod(NamedTuple):
    """One block inside `provider_installation`."""

    kind: str
    location: str
    include: tuple[str, ...]
    exclude: tuple[str, ...]


class CliConfig:
    """A host may have a port, as in `example.com:8443`."""

    def __init__(
        self,
        environ: Mapping[str, str],
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._environ = environ
        self._warn = warn
        self._home = Path(environ.get("HOME") or Path.home())
        self._tokens: dict[str, str] = {}

    def token(self, host: str) -> str:
        """Find a host's token in the environment, or else in the files, or else from the helper."""
        host = _plain_host(host)
        if host not in self._tokens:
            self._tokens[host] = (
                self._token_from_environment(host)
                or self._block_for("credentials", host).text("token")
                or self._token_from_helper(host)
            )
        return self._tokens[host]

    def services(self, host: str) -> dict[str, str]:
        """Return the services that a `host` block gives in place of discovery, if there is one."""
        services: dict[str, str] = {}
        for _, table in self._block_for("host", _plain_host(host)).tables("services"):
            services |= {name: table.text(name) for name, _ in table.items}
        return services

    @cached_property
    def installation_methods(self) -> list[InstallationMethod] | None:
        """The methods of `provider_installation`, or None if there is no such block."""
        blocks = [block for _, block in self._settings.tables("provider_installation")]
        if not blocks:
            return None
        methods = []
        for block in blocks:
            for kind, table in block.tables():
                if kind == "dev_overrides":
                    self._warn("shadowplan ignores the CLI configuration's dev_overrides.")
                else:
                    methods.append(self._method(kind, table))
        return methods

    def overridden_providers(self) -> list[str]:
        """List the sources under `dev_overrides`. A pipe is left for the tool itself to read."""
        if not all(path.is_file() for path in self._files()):
            return []
        sources = []
        for _, block in self._settings.tables("provider_installation"):
            for _, overrides in block.tables("dev_overrides"):
                sources += [source for source, _ in overrides.items]
        return sources

    def implied_mirrors(self) -> list[str]:
        """List the folders that count as mirrors where there is no `provider_installation`.

        The stack's own `terraform.d/plugins` is not among them. A pull request could otherwise get
        any program installed for all stacks, under the name of a trusted provider.
        """
        data_home = self._environ.get("XDG_DATA_HOME") or f"{self._home}/.local/share"
        data_dirs = self._environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share"
        folders = [f"{self._home}/.terraform.d/plugins"]
        for base in [data_home, *data_dirs.split(os.pathsep)]:
            folders += [f"{base}/opentofu/plugins", f"{base}/terraform/plugins"]
        return folders

    def _method(self, kind: str, table: OldBlock) -> InstallationMethod:
        location = ""
        if argument := _LOCATION_ARGUMENTS.get(kind):
            location = table.text(argument)
            if not location:
                raise InputError(f"The CLI configuration's {kind} has no `{argument}`. Add it.")
        return InstallationMethod(kind, location, table.texts("include"), table.texts("exclude"))

    def _block_for(self, name: str, host: str) -> OldBlock:
        blocks = {_plain_host(label): table for label, table in self._settings.labelled(name)}
        return blocks.get(host, OldBlock([]))

    def _token_from_environment(self, host: str) -> str:
        wanted = token_variable(host).lower()
        for name, value in self._environ.items():
            if name.lower().replace("-", "__").replace(".", "_") == wanted:
                return value.strip()
        return ""

    def _token_from_helper(self, host: str) -> str:
        for name, table in self._settings.labelled("credentials_helper"):
            program = self._find_helper(name)
            if program is None:
                self._warn(f"The credentials helper {name} is not in {self._folder}/plugins.")
                return ""
            command = [str(program), *table.texts("args"), "get", host]
            try:
                printed = subprocess.check_output(
                    command, stdin=subprocess.DEVNULL, env=child_environment(self._environ)
                )
                return str(json.loads(printed).get("token") or "")
            except (OSError, subprocess.CalledProcessError, ValueError, AttributeError):
                raise InputError(
                    f"The credentials helper {program} gave no answer for {host}. "
                    f"Run it with `get {host}` to see why."
                ) from None
        return ""

    def _find_helper(self, name: str) -> Path | None:
        wanted = f"terraform-credentials-{name}"
        for folder in (self._folder / "plugins", self._folder / "plugins" / mirror.PLATFORM):
            for path in sorted(folder.glob("terraform-credentials-*"), reverse=True):
                if path.name == wanted or path.name.startswith(f"{wanted}_v"):
                    return path
        return None

    @cached_property
    def _settings(self) -> OldBlock:
        items = []
        for path in self._files():
            items += _read_file(path).items
        return OldBlock(items)

    def _files(self) -> Iterator[Path]:
        """Yield the files to read. One that the environment names takes the place of all others."""
        named = self._environ.get("TF_CLI_CONFIG_FILE") or self._environ.get("TERRAFORM_CONFIG")
        if named:
            if os.path.exists(named):
                yield Path(named)
            else:
                self._warn(f"The CLI configuration {named} does not exist.")
            return
        main_files = [self._home / ".tofurc", self._home / ".terraformrc"]
        if config_home := self._environ.get("XDG_CONFIG_HOME"):
            main_files.append(Path(config_home, "opentofu", "tofurc"))
        yield from [path for path in main_files if path.exists()][:1]
        for path in sorted(self._folder.glob("*.tfrc*")):
            if path.name.endswith((".tfrc", ".tfrc.json")):
                yield path

    @cached_property
    def _folder(self) -> Path:
        """The folder that holds further files, such as the one that `tofu login` writes."""
        usual = self._home / ".terraform.d"
        config_home = self._environ.get("XDG_CONFIG_HOME")
        if config_home and not usual.exists():
            return Path(config_home, "opentofu")
        return usual


def token_variable(host: str) -> str:
    name = host.partition(":")[0]
    return "TF_TOKEN_" + name.replace(".", "_").replace("-", "__")


def _plain_host(host: str) -> str:
    return host.lower().removesuffix(":443")


def _read_file(path: Path) -> OldBlock:
    try:
        return old_hcl.parse(as_text(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Make it readable.") from None
    except UnicodeError:
        raise InputError(f"{path} is not text. Save it as UTF-8.") from None
    except old_hcl.OldHclError as error:
        raise InputError(
            f"{path}:{error.line}: This CLI configuration cannot be read. Mend that line."
        ) from None
