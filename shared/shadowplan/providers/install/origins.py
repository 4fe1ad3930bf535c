"""Installing a provider only if no plugin folder has it."""

from pathlib import Path
from typing import NamedTuple, Protocol

from shadowplan.providers.catalog import Build, Catalog


class Origin(Protocol):
    """A `Registry`, or the `conda` module."""

    def newest_version(self, source: str, constraint: str, /) -> str: ...

    def install_provider(self, source: str, version: str, into: Path, /) -> Build: ...


class Installed(NamedTuple):
    build: Build
    new: bool


def ensure_provider(
    source: str,
    constraint: str,
    *,
    catalog: Catalog,
    origin: Origin,
    into: Path,
    upgrade: bool = False,
) -> Installed:
    """With `upgrade`, a version that is present does only if the origin has none newer."""
    if catalog.is_python(source) or (not upgrade and catalog.has(source, constraint)):
        return Installed(catalog.find(source, constraint), new=False)
    version = origin.newest_version(source, constraint)
    if catalog.has(source, version):
        return Installed(catalog.find(source, constraint), new=False)
    return Installed(origin.install_provider(source, version, into), new=True)
