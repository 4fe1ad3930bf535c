"""Real programs and providers, installed from conda-forge into the cache on first use."""

import hashlib
from pathlib import Path

from shadowplan.addresses.sources import DEFAULT_HOSTS
from shadowplan.providers.cache import cache_dir, staged
from shadowplan.providers.install.conda import install_program, install_provider

CURRENT = {
    "random": "3.9.0",
    "local": "2.9.0",
    "null": "3.3.0",
    "tls": "4.3.0",
    "time": "0.14.0",
    "archive": "2.8.0",
    "cloudinit": "2.4.0",
    "restapi": "3.0.0",
}
_PINNED = {"opentofu": "1.11.5"}
_BINARIES = {"opentofu": "tofu"}


def program(package, binary=None, version="*") -> Path:
    prefix = install_program(package, _PINNED.get(package, "*") if version == "*" else version)
    path = prefix / "bin" / (binary or _BINARIES.get(package, package))
    assert path.exists(), f"{package} has no {path.name}"
    return path


def plugin_dir(**versions) -> Path:
    """A shared mirror of exactly these `hashicorp/NAME` providers, under both registry hosts.

    A value is a version or a list of them. Do not write into the folder.
    """
    wanted = sorted(
        (name, version)
        for name, listed in versions.items()
        for version in ([listed] if isinstance(listed, str) else listed)
    )
    mirror = cache_dir() / "test-mirrors" / hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]
    if not mirror.is_dir():
        with staged(mirror) as folder:
            for name, version in wanted:
                install_provider(f"hashicorp/{name}", version, folder)
            for binary in list(folder.glob("*/*/*/*/*/*")):
                twin = folder.joinpath(DEFAULT_HOSTS[1], *binary.parts[-5:])
                twin.parent.mkdir(parents=True)
                twin.hardlink_to(binary)
    return mirror
