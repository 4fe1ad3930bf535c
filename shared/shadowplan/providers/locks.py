"""Holding installed providers to a lock file's versions and hashes."""

from collections.abc import Collection

from shadowplan.errors import InputError
from shadowplan.providers.catalog import Build, Catalog, NotInstalledError
from shadowplan.providers.receipts import describe_package, is_altered
from shadowplan.providers.versions import satisfies


def check_locked_version(source: str, version: str, constraint: str) -> None:
    if not satisfies(version, constraint):
        raise InputError(
            f"The lock file has {source} {version}, and the stack asks for {constraint}. Run "
            "`shadowplan init --upgrade`."
        )


def locked_build(
    catalog: Catalog, source: str, version: str, hashes: Collection[str], constraint: str
) -> Build:
    """Return the installed build of this version that has one of the hashes, if any are given."""
    check_locked_version(source, version, constraint)
    builds = catalog.every(source, version)
    for build in builds:
        if not hashes or describe_package(build.folder).is_among(hashes):
            return build
    wanted = f"the locked build of {source} {version}"
    for build in builds:
        if is_altered(build.folder):
            raise NotInstalledError(
                f"{build.folder} has changed since {build} was installed there, and has none of "
                "the lock file's hashes. Run `shadowplan init` to install it again.",
                wanted,
            )
    raise NotInstalledError(
        f"The installed {source} {version} has none of the lock file's hashes, so it is not the "
        "locked build. Install that one from its registry with `shadowplan init`. To accept this "
        "one too, such as conda-forge's, run `shadowplan init --lock-installed`.",
        wanted,
    )
