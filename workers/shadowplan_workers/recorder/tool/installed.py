"""The providers that `init` installed in a folder, and that the tool would start from there."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from shadowplan.addresses.sources import short_source
from shadowplan.encoding import as_text
from shadowplan.errors import InputError
from shadowplan.language.syntax import scanner
from shadowplan.language.syntax.tree import Literal
from shadowplan.providers.mirror import PLATFORM, find_binary
from shadowplan_workers.recorder.tool.files import arguments, read_blocks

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
    """By source. One that the user overrides or reattaches is left out, and so left alone."""
    own = {short_source(source) for source in _overridden(environment)}
    packages = data_dir(folder, environment) / "providers"
    found = {}
    for lock in read_blocks([folder / ".terraform.lock.hcl"], {"provider": ("source",)}).found:
        source, written = lock.labels[0], arguments(lock).get("version")
        version = str(written.value.raw) if isinstance(written, Literal) else ""
        binary = find_binary(packages / source / version / PLATFORM, source)
        if binary and short_source(source) not in own:
            found[source] = InstalledProvider(source, version, binary)
    return found


def reattached(environment: Mapping[str, str]) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(found := json.loads(environment.get(REATTACH) or "{}"), dict):
            return found
    raise InputError(f"{REATTACH} is not a JSON object. Copy it again, or unset it.")


def _overridden(environment: Mapping[str, str]) -> Iterator[str]:
    yield from reattached(environment)
    for path in _cli_settings(environment):
        words = _words(path)
        while "dev_overrides" in words:
            block = takewhile("}".__ne__, words)
            yield from (name for name, sign in pairwise(block) if sign in ("=", ":"))


def _cli_settings(environment: Mapping[str, str]) -> list[Path]:
    if named := environment.get("TF_CLI_CONFIG_FILE") or environment.get("TERRAFORM_CONFIG"):
        return [Path(named)]
    home = Path(environment.get("HOME") or os.path.expanduser("~"))
    xdg = Path(environment.get("XDG_CONFIG_HOME") or home / ".config") / "opentofu"
    folders, patterns = (home / ".terraform.d", xdg), ("*.tfrc", "*.tfrc.json")
    extra = [path for folder in folders for pattern in patterns for path in folder.glob(pattern)]
    return [home / ".tofurc", home / ".terraformrc", xdg / "tofurc", *extra]


def _words(path: Path) -> Iterator[str]:
    """The file is JSON, or the first version of HCL, which shares only its tokens with ours."""
    # A pipe can be read only once, and that is for the tool to do.
    text = as_text(path.read_bytes(), "replace") if path.is_file() else ""
    return (found[found.lastindex or 0].strip('"') for found in scanner.FREE.finditer(text))
