"""The providers that `init` installed in a folder, and that the tool would start from there.

The relay imports this module and must start quickly, so the parsers are imported late.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shadowplan.addresses.sources import short_source
from shadowplan.errors import InputError
from shadowplan.providers.mirror import PLATFORM, find_binary

REATTACH = "TF_REATTACH_PROVIDERS"


class InstalledProvider(NamedTuple):
    source: str  # With its registry's host.
    version: str
    binary: str


def data_dir(folder: Path, environment: Mapping[str, str]) -> Path:
    return folder / (environment.get("TF_DATA_DIR") or ".terraform")


def installed_providers(
    folder: Path, environment: Mapping[str, str]
) -> dict[str, InstalledProvider]:
    """Find the providers by source, less those that the user overrides or reattaches."""
    overridden = _overridden(environment)
    packages = data_dir(folder, environment) / "providers"
    found = {}
    for source, version in _locked_versions(folder).items():
        binary = find_binary(packages / source / version / PLATFORM, source)
        if binary and short_source(source) not in overridden:
            found[source] = InstalledProvider(source, version, binary)
    return found


def reattached(environment: Mapping[str, str]) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(found := json.loads(environment.get(REATTACH) or "{}"), dict):
            return found
    raise InputError(f"{REATTACH} is not a JSON object. Copy it again, or unset it.")


def _overridden(environment: Mapping[str, str]) -> set[str]:
    """Return the short sources that the user reattaches, or has under `dev_overrides`."""
    from shadowplan.providers.install.cli_config import CliConfig

    sources = [*reattached(environment), *CliConfig(environment).overridden_providers()]
    return set(map(short_source, sources))


def _locked_versions(folder: Path) -> dict[str, str]:
    from shadowplan.config.bundle import LOCK_FILE
    from shadowplan.config.lock_file import read_entries
    from shadowplan.language.problems import Problems

    path = folder / LOCK_FILE
    entries = read_entries(path.read_bytes(), "", Problems()) if path.is_file() else []
    return {entry.source: entry.version for entry in entries}
