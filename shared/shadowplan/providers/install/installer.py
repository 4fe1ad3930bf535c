"""Making sure that a provider is installed, downloading it only if no plugin folder has it.

- Where a lock file has hashes for the version, only a build with one of them will do.
- Elsewhere any build will do, unless its receipt shows that it has changed since it was installed,
  or that it is another registry's release. The two public registries build each release apart.
- Both public registries' builds of a version can be installed side by side.
"""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from shadowplan.addresses.sources import OPENTOFU_HOST, TERRAFORM_HOST
from shadowplan.errors import InputError
from shadowplan.providers import mirror
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.locks import check_locked_version, locked_build
from shadowplan.providers.receipts import (
    Receipt,
    describe_package,
    is_altered,
    package_hash,
    write_receipt,
)
from shadowplan.providers.versions import newest, recent, version_key


class ProviderOrigin(Protocol):
    """A place to download providers from. An address is HOST/NAMESPACE/NAME."""

    def name(self, address: str) -> str:
        """Name the place, for a message."""

    def versions(self, address: str, constraint: str) -> list[str]:
        """List its versions for this platform, including all that the constraint allows."""

    def download(self, address: str, version: str, folder: Path) -> Receipt:
        """Create the folder, and put the checked package in it."""


class Requirement(NamedTuple):
    source: str  # In its short spelling.
    constraint: str
    host: str = ""  # The public registry whose build is needed. Empty means that either will do.
    locked_version: str = ""
    locked_hashes: tuple[str, ...] = ()

    @property
    def address(self) -> str:
        if self.source.count("/") == 2:
            return self.source
        return f"{self.host or OPENTOFU_HOST}/{self.source}"

    def hashes_for(self, version: str) -> tuple[str, ...]:
        if self.locked_version and version_key(version) == version_key(self.locked_version):
            return self.locked_hashes
        return ()


class Installed(NamedTuple):
    build: Build
    is_new: bool


class ProviderInstaller:
    """Installs the providers that a stack requires.

    `origins` gives the places that an address may come from, in order.

    With `upgrade`, the origins are asked for their newest version. With `accept_installed`, an
    installed build will do whatever its hash.
    """

    def __init__(
        self,
        catalog: Catalog,
        origins: Callable[[str], Sequence[ProviderOrigin]],
        into: Path,
        warn: Callable[[str], None] = lambda _: None,
        *,
        upgrade: bool = False,
        accept_installed: bool = False,
    ) -> None:
        self._catalog = catalog
        self._origins = origins
        self._into = into
        self._warn = warn
        self._upgrade = upgrade
        self._accept_installed = accept_installed

    def ensure(self, needed: Requirement) -> Installed:
        source, constraint = needed.source, needed.constraint
        if self._catalog.is_python(source):
            return Installed(self._catalog.find(source, constraint), is_new=False)
        if not self._upgrade:
            if needed.locked_version:
                check_locked_version(source, needed.locked_version, constraint)
                constraint = needed.locked_version
            present = newest(self._catalog.versions(source), constraint)
            if present and (build := self._usable_build(needed, present)):
                return Installed(build, is_new=False)
            constraint = present or constraint
        origin, version = self._newest_offer(needed, constraint)
        if build := self._usable_build(needed, version):
            return Installed(build, is_new=False)
        return Installed(self._install(needed, origin, version), is_new=True)

    def _usable_build(self, needed: Requirement, version: str) -> Build | None:
        if self._catalog.has(needed.source, version):
            for build in self._catalog.every(needed.source, version):
                if self._accept_installed or self._will_do(needed, build):
                    return build
        return None

    def _will_do(self, needed: Requirement, build: Build) -> bool:
        receipt = describe_package(build.folder)
        if hashes := needed.hashes_for(build.version):
            return receipt.is_among(hashes)
        if is_altered(build.folder):
            return False
        if receipt.host:
            return needed.host in ("", receipt.host)
        # A build of unknown origin may be OpenTofu's, and an upgrade can fetch the right one.
        return not (self._upgrade and needed.host == TERRAFORM_HOST)

    def _newest_offer(self, needed: Requirement, constraint: str) -> tuple[ProviderOrigin, str]:
        address = needed.address
        origins = self._origins(address)
        offers: dict[str, ProviderOrigin] = {}
        for origin in origins:
            for version in origin.versions(address, constraint):
                offers.setdefault(version, origin)
        if version := newest(offers, constraint):
            return offers[version], version
        places = " or ".join(origin.name(address) for origin in origins)
        wanted = f"{needed.source} {constraint}".strip()
        raise InputError(
            f"{places[0].upper()}{places[1:]} has no provider {wanted} for {mirror.PLATFORM} that "
            f"speaks protocol 5 or 6. Its latest: {recent(offers)}. Check the version, and the "
            f"source, which stands for {address}."
        )

    def _install(self, needed: Requirement, origin: ProviderOrigin, version: str) -> Build:
        hashes = () if self._accept_installed else needed.hashes_for(version)
        self._into.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=self._into) as scratch:
            fresh = Path(scratch, "package")
            receipt = origin.download(needed.address, version, fresh)
            # conda-forge's build is kept even so, for `init --lock-installed` to accept.
            if hashes and receipt.host and not receipt.is_among(hashes):
                raise InputError(
                    f"The {needed.source} {version} from {origin.name(needed.address)} has none "
                    "of the lock file's hashes, so it was not installed. If the lock file was made "
                    "from a mirror on another platform, or from conda-forge, accept this build too "
                    "with `shadowplan init --lock-installed`."
                )
            with _alone_in(self._into):
                target = self._place_for(needed.source, version.removeprefix("v"), receipt)
                _move_in(fresh, target, receipt)
        wanted = hashes or [receipt.package_hash]
        return locked_build(Catalog([self._into]), needed.source, version, wanted, version)

    def _place_for(self, source: str, version: str, receipt: Receipt) -> Path:
        """Choose the folder of the build's own host, unless another sound build is there."""
        folders = [Path(folder) for folder in mirror.source_dirs(self._into, source)]
        folders.sort(key=lambda folder: folder.parts[-3] != receipt.host)
        places = [folder / version / mirror.PLATFORM for folder in folders]
        taken = [place for place in places if mirror.find_binary(place, source)]
        for place in taken:
            if package_hash(place) == receipt.package_hash:
                return place
            if is_altered(place):
                self._warn(f"{place} had changed since it was installed, and is replaced.")
                return place
        for place in places:
            if place not in taken:
                return place
        self._warn(f"{places[0]} held another build, and is replaced.")
        return places[0]


def _move_in(fresh: Path, target: Path, receipt: Receipt) -> None:
    """Put a package in its place. What was there goes to the scratch folder, unless it is equal."""
    target.parent.mkdir(parents=True, exist_ok=True)
    write_receipt(target, receipt)
    if package_hash(target) == receipt.package_hash:
        return
    if os.path.lexists(target):
        target.rename(fresh.with_name("replaced"))
    fresh.rename(target)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
