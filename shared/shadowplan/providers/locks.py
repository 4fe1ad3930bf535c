"""Holding installed providers to a lock file's versions and hashes."""

import base64
import hashlib
from collections.abc import Collection
from pathlib import Path

from shadowplan.errors import InputError
from shadowplan.providers.cache import file_sha256
from shadowplan.providers.catalog import Build, Catalog, NotInstalledError
from shadowplan.providers.versions import satisfies


def package_hash(build: Build) -> str:
    """The `h1:` hash: of a listing of the package's files, each with its own."""
    folder = Path(build.command[0]).parent
    files = sorted((one.relative_to(folder).as_posix(), one) for one in folder.rglob("*"))
    listing = "".join(f"{file_sha256(str(one))}  {name}\n" for name, one in files if one.is_file())
    return f"h1:{base64.b64encode(hashlib.sha256(listing.encode()).digest()).decode()}"


def locked_build(
    catalog: Catalog, source: str, version: str, hashes: Collection[str], constraint: str
) -> Build:
    if not satisfies(version, constraint):
        raise InputError(
            f"The lock file has {source} {version}, and the stack asks for {constraint}. Run "
            "`shadowplan init --upgrade`."
        )
    builds = catalog.every(source, version)
    for build in builds:
        if not hashes or package_hash(build) in hashes or f"zh:{catalog.zip_hash(build)}" in hashes:
            return build
    raise NotInstalledError(
        f"The installed {source} {version} has none of the lock file's hashes, so it is not the "
        "locked build. Install that one from its registry with `shadowplan init`. To accept this "
        "one too, such as conda-forge's, run `shadowplan init --lock-installed`.",
        f"the locked build of {source} {version}",
    )
