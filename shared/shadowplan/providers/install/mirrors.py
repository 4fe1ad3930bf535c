"""Mirrors of provider registries: in a folder, or over the network mirror protocol."""

import shutil
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec.structs import replace

from shadowplan.addresses.sources import short_source
from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers import mirror
from shadowplan.providers.install.cli_config import CliConfig
from shadowplan.providers.install.site import HttpClient, NotFound
from shadowplan.providers.receipts import Receipt, package_hash
from shadowplan.providers.versions import is_version


class FolderMirror:
    """A filesystem mirror from the CLI configuration.

    Its packages are copied, because workers do not read the CLI configuration.
    """

    def __init__(self, root: str) -> None:
        self._root = root

    def name(self, address: str) -> str:
        return f"the mirror {self._root}"

    def versions(self, address: str, constraint: str) -> list[str]:
        return list(self._packages(address))

    def download(self, address: str, version: str, folder: Path) -> Receipt:
        package = Path(self._packages(address)[version])
        try:
            if package.suffix == ".zip":
                receipt = mirror.unpack(package, folder, address, origin=str(package))
            else:
                shutil.copytree(package.parent, folder)
                folder.chmod(0o755)  # A mirror may be read-only, and this folder is yet to move.
                receipt = Receipt(package_hash(folder))
        except OSError:
            raise InputError(f"Cannot copy {package}. Check its permissions.") from None
        return replace(receipt, host=address.partition("/")[0])

    def _packages(self, address: str) -> dict[str, str]:
        return dict(mirror.packages_in(f"{self._root}/{address}", address))


class _Index(msgspec.Struct):
    versions: dict[str, object] | None = None


class _Archive(msgspec.Struct):
    url: str
    hashes: list[str] | None = None


class _Release(msgspec.Struct):
    archives: dict[str, _Archive] | None = None


class NetworkMirror:
    def __init__(self, url: str, config: CliConfig) -> None:
        self._url = url.rstrip("/")
        self._site = HttpClient.with_token(url, urlsplit(url).netloc, config)

    def name(self, address: str) -> str:
        return f"the mirror {self._site.host}"

    def versions(self, address: str, constraint: str) -> list[str]:
        try:
            index = self._site.document(f"{self._url}/{address}/index.json", _Index)
        except NotFound:
            return []
        return list(filter(is_version, index.versions or ()))

    def download(self, address: str, version: str, folder: Path) -> Receipt:
        site, named = self._site, f"{short_source(address)} {version}"
        release = site.document(f"{self._url}/{address}/{version}.json", _Release)
        archive = (release.archives or {}).get(mirror.PLATFORM)
        if archive is None:
            raise InputError(
                f"The mirror {site.host} has {named}, but not for {mirror.PLATFORM}. "
                "Ask its owner to add it."
            )
        zip_file = folder.with_name("package.zip")
        site.save(urljoin(site.final_url, archive.url), zip_file)
        receipt = mirror.unpack(zip_file, folder, address, origin=named)
        if archive.hashes and not receipt.is_among(archive.hashes):
            raise InfrastructureError(
                f"The download of {named} does not match the checksums that {site.host} publishes, "
                "so it was not installed. Tell the mirror's owner."
            )
        return replace(receipt, host=address.partition("/")[0])
