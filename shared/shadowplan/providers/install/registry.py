"""A client of the registry protocols, for providers and for modules.

- A package must match both the checksum in its download document and the one in the release's
  SHA256SUMS, whose GPG signature is checked against the keys that the registry names.
- Every address, also one that a registry or a redirect gives, must be HTTPS. Plain HTTP is for
  a registry on loopback only.
- A token goes to the registry and to the service that its discovery names, and to no other host.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec.structs import replace

from shadowplan.addresses.sources import short_source
from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers import mirror
from shadowplan.providers.install.cli_config import CliConfig
from shadowplan.providers.install.site import HttpClient, NotFound, is_https, is_loopback
from shadowplan.providers.receipts import Receipt
from shadowplan.providers.versions import is_version, newest, recent


class _Platform(msgspec.Struct):
    os: str
    arch: str


class _Release(msgspec.Struct):
    version: str
    protocols: list[str] | None = None
    platforms: list[_Platform] | None = None

    @property
    def usable(self) -> bool:
        here = not self.platforms or _Platform(mirror.OS, mirror.ARCH) in self.platforms
        spoken = any(name.partition(".")[0] in ("5", "6") for name in self.protocols or ["5"])
        return here and spoken and is_version(self.version)


class _Releases(msgspec.Struct):
    versions: list[_Release] | None = None
    warnings: list[str] | None = None


class _Modules(msgspec.Struct):
    modules: list[_Releases]


class _Location(msgspec.Struct):
    location: str = ""


class _Key(msgspec.Struct):
    ascii_armor: str


class _Keys(msgspec.Struct):
    gpg_public_keys: list[_Key] | None = None


class _Download(msgspec.Struct):
    filename: str
    download_url: str
    shasums_url: str
    shasum: str
    shasums_signature_url: str = ""
    signing_keys: _Keys | None = None


class Registry:
    """Asks the host that an address starts with. With a `url`, every address is looked up there."""

    def __init__(
        self, config: CliConfig, url: str = "", warn: Callable[[str], None] = lambda _: None
    ) -> None:
        if url and "://" not in url:
            url = f"https://{url}"
        if url and not (is_https(url) or is_loopback(url)):
            raise InputError(
                "The registry's address must be like https://registry.example.com, with no "
                "password in it. Put a token in TF_TOKEN_registry_example_com."
            )
        self._config = config
        self._url = url
        self.host = urlsplit(url).netloc  # Empty unless one registry is asked for everything.
        self._warn = warn
        self._services: dict[tuple[str, str], tuple[HttpClient, str]] = {}

    def name(self, address: str) -> str:
        return f"the registry {self._host_for(address)}"

    def _host_for(self, address: str) -> str:
        return self.host or address.partition("/")[0]

    def versions(self, address: str, constraint: str) -> list[str]:
        site, url = self._locate(address, "provider")
        try:
            listed = site.document(f"{url}/versions", _Releases)
        except NotFound:
            return []
        for warning in listed.warnings or ():
            self._warn(f"{short_source(address)}: {warning}")
        return [release.version for release in listed.versions or () if release.usable]

    def download(self, address: str, version: str, folder: Path) -> Receipt:
        site, url = self._locate(address, "provider")
        source = short_source(address)
        download = site.document(f"{url}/{version}/download/{mirror.OS}/{mirror.ARCH}", _Download)
        base = site.final_url
        sums = self._signed_sums(site, base, download, source).decode(errors="replace")
        zip_file = folder.with_name("package.zip")
        actual = site.save(urljoin(base, download.download_url), zip_file)
        if not actual == download.shasum.lower() == _listed_sum(sums, download.filename):
            raise InfrastructureError(
                f"The download of {source} {version} does not match the checksums that "
                f"{site.host} publishes, so it was not installed. "
                "Try again; if it happens again, tell the registry's owner."
            )
        receipt = mirror.unpack(zip_file, folder, source, origin=f"{source} {version}")
        published = [f"zh:{digest}" for digest in re.findall(r"(?m)^([0-9a-f]{64}) ", sums)]
        return replace(receipt, host=address.partition("/")[0], published=tuple(published))

    def module_location(self, address: str, constraint: str) -> tuple[str, str]:
        """Return the newest version that is allowed, and the source that it is fetched from."""
        site, url = self._locate(address, "module")
        host, package = self._host_for(address), address.partition("/")[2]
        try:
            modules = site.document(f"{url}/versions", _Modules).modules
        except NotFound:
            modules = []
        if not modules:
            raise InputError(f"The registry {host} has no module {package}. Check it.")
        # Only the first entry is the module that was asked for.
        listed = [release.version for release in modules[0].versions or ()]
        offered = list(filter(is_version, listed))
        version = newest(offered, constraint)
        if not version:
            raise InputError(
                f"{host} has no {package} {constraint}. Its latest: {recent(offered)}."
            )
        body = site.read(f"{url}/{version}/download")
        location = site.headers.get("X-Terraform-Get", "")
        with suppress(msgspec.MsgspecError):
            location = msgspec.json.decode(body, type=_Location).location or location
        if not location:
            raise InfrastructureError(f"{host} does not say where {package} is. Tell its owner.")
        if location.startswith(("/", "./", "../")):
            location = resolve(site.final_url, location)
        return version.removeprefix("v"), location

    def _signed_sums(self, site: HttpClient, base: str, download: _Download, source: str) -> bytes:
        """Fetch a release's checksums. As in OpenTofu, only a public provider may be unsigned."""
        from shadowplan.providers.install.signatures import is_signed

        sums = site.read(urljoin(base, download.shasums_url))
        keys = (download.signing_keys and download.signing_keys.gpg_public_keys) or []
        if not keys and source.count("/") < 2:
            self._warn(f"{site.host} has no signing key for {source}, so no signature was checked.")
            return sums
        signature = b""
        if download.shasums_signature_url:
            signature = site.read(urljoin(base, download.shasums_signature_url))
        if not is_signed(sums, signature, [key.ascii_armor for key in keys]):
            raise InfrastructureError(
                f"The checksums of {source} are not signed by a key that {site.host} publishes, so "
                "it was not installed. Tell the registry's owner."
            )
        return sums

    def _locate(self, address: str, kind: str) -> tuple[HttpClient, str]:
        """Return the site that serves a provider or a module, and its URL there."""
        host = self._host_for(address)
        if (host, kind) not in self._services:
            self._services[host, kind] = self._discover(host, kind)
        site, service = self._services[host, kind]
        return site, f"{service.rstrip('/')}/{address.partition('/')[2]}"

    def _discover(self, host: str, kind: str) -> tuple[HttpClient, str]:
        if given := self._config.services(host):
            if f"{kind}s.v1" not in given:
                raise InputError(
                    f'The CLI configuration\'s block for the host {host} has no "{kind}s.v1" '
                    "among its services. Add it."
                )
            service = urljoin(f"https://{host}/", given[f"{kind}s.v1"])
            return HttpClient.with_token(service, host, self._config), service
        site = HttpClient.with_token(self._url or f"https://{host}", host, self._config)
        try:
            url = f"{site.url.rstrip('/')}/.well-known/terraform.json"
            named = site.document(url, dict[str, Any]).get(f"{kind}s.v1")
        except NotFound:
            named = None
        if not isinstance(named, str):
            raise InputError(f"{host} is not a {kind} registry. Check its address.")
        service = urljoin(site.final_url, named)
        site.trusted_hosts.add(urlsplit(service).netloc)
        return site, service


def resolve(base: str, location: str) -> str:
    """Resolve a module's relative location, keeping the `//` that marks its subfolder."""
    path, mark, query = location.partition("?")
    package, slashes, subfolder = path[1:].partition("//")
    return urljoin(base, path[0] + package) + slashes + subfolder + mark + query


def _listed_sum(sums: str, filename: str) -> str:
    for line in sums.splitlines():
        match line.split(maxsplit=1):
            case [digest, name] if name.strip().removeprefix("*") == filename:
                return digest.lower()
    return ""
