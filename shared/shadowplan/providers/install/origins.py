"""Where a provider may be downloaded from, as `provider_installation` has it."""

from fnmatch import fnmatchcase

from shadowplan.addresses.sources import DEFAULT_HOSTS
from shadowplan.errors import InputError
from shadowplan.providers.install.cli_config import CliConfig, InstallationMethod
from shadowplan.providers.install.installer import ProviderOrigin
from shadowplan.providers.install.mirrors import FolderMirror, NetworkMirror
from shadowplan.providers.install.registry import Registry


def origins_for(address: str, config: CliConfig, registry: Registry) -> list[ProviderOrigin]:
    """List the places that the CLI configuration allows for a provider, in its order."""
    if config.installation_methods is None:
        # As under tofu, a provider that is in one of the usual folders is never downloaded.
        folders = map(FolderMirror, config.implied_mirrors())
        local: list[ProviderOrigin] = [folder for folder in folders if folder.versions(address, "")]
        return local or [registry]
    methods = [method for method in config.installation_methods if _serves(method, address)]
    if not methods:
        raise InputError(
            f"No method of provider_installation in the CLI configuration includes {address}. "
            "Add it to the `include` of a mirror, or of `direct`."
        )
    return [_origin(method, address, config, registry) for method in methods]


def _origin(
    method: InstallationMethod, address: str, config: CliConfig, registry: Registry
) -> ProviderOrigin:
    match method.kind:
        case "direct":
            return registry
        case "filesystem_mirror":
            return FolderMirror(method.location)
        case "network_mirror":
            return NetworkMirror(method.location, config)
    raise InputError(
        f"The CLI configuration takes {address} from its {method.kind}, which shadowplan cannot "
        "read. Run `tofu init` for it: what that installs is used."
    )


def _serves(method: InstallationMethod, address: str) -> bool:
    if any(_matches(address, pattern) for pattern in method.exclude):
        return False
    return not method.include or any(_matches(address, pattern) for pattern in method.include)


def _matches(address: str, pattern: str) -> bool:
    """Match an address. A pattern with no host stands for the public registries."""
    pattern = pattern.lower()
    if pattern.count("/") == 1:
        return any(fnmatchcase(address, f"{host}/{pattern}") for host in DEFAULT_HOSTS)
    return fnmatchcase(address, pattern)
