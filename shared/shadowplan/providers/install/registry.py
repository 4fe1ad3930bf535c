"""A client of the provider registry protocol.

- A package must match both the checksum in its download document and the one in the release's
  SHA256SUMS, whose GPG signature is checked against the keys that the registry names.
- Every address, also one that a registry or a redirect gives, must be HTTPS. Plain HTTP is for
  a registry on loopback only.
- A token goes to the registry and to the service that its discovery names, and never to a
  download. Download addresses are often signed, so messages leave out the query.
"""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers import mirror
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.install.signatures import is_signed
from shadowplan.providers.install.site import NotFound, Site, is_https, is_loopback
from shadowplan.providers.versions import is_version, newest, recent

DEFAULT_URL = "https://registry.opentofu.org"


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
        spoken = any(one.partition(".")[0] in ("5", "6") for one in self.protocols or ["5"])
        return here and spoken and is_version(self.version)


class _Releases(msgspec.Struct):
    versions: list[_Release] | None = None
    warnings: list[str] | None = None


class _Modules(msgspec.Struct):
    modules: list[_Releases]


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
    """With a `url`, every source is looked up there. Without, a private source's host is asked."""

    def __init__(self, url: str = "", warn: Callable[[str], None] = lambda _: None) -> None:
        self.hashes: dict[
            str, list[str]
        ] = {}  # By source: the zips of a release that it installed.
        self._warn = warn
        self._url = url if "://" in url or not url else f"https://{url}"
        self._services: dict[tuple[str, str], str] = {}
        if url and not (is_https(self._url) or is_loopback(self._url)):
            raise InputError(
                "The registry's address must be like https://registry.example.com, with no "
                "password in it. Put a token in TF_TOKEN_registry_example_com."
            )

    def newest_version(self, source: str, constraint: str) -> str:
        site = self._site(source := mirror.checked_source(source))
        address = f"{self._provider_url(site, source)}/versions"
        try:
            listed = site.document(address, _Releases)
        except NotFound:
            raise InputError(
                f"The registry {site.host} has no provider {source}. "
                "Check its `source` in required_providers."
            ) from None
        for warning in listed.warnings or ():
            self._warn(f"{source}: {warning}")
        offered = [release.version for release in listed.versions or () if release.usable]
        if version := newest(offered, constraint):
            return version
        raise InputError(
            f"The registry {site.host} has no {f'{source} {constraint}'.strip()} for "
            f"{mirror.PLATFORM} that speaks protocol 5 or 6. Its latest: {recent(offered)}."
        )

    def install_provider(self, source: str, version: str, into: Path) -> Build:
        """`version` is one that `newest_version` gave."""
        site = self._site(source := mirror.checked_source(source))
        address = f"{self._provider_url(site, source)}/{version}/download/{mirror.OS}/{mirror.ARCH}"
        download = site.document(address, _Download)
        address = site.final
        sums = self._signed_sums(site, address, download, source).decode(errors="replace")
        target = mirror.package_dir(into, source, version.removeprefix("v"))
        into.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix=".download-", dir=into) as package:
            actual = site.save(urljoin(address, download.download_url), package.file)
            if not actual == download.shasum.lower() == _listed_sum(sums, download.filename):
                raise InfrastructureError(
                    f"The download of {source} {version} does not match the checksums that "
                    f"{site.host} publishes, so it was not installed. "
                    "Try again; if it happens again, tell the registry's owner."
                )
            mirror.unpack(Path(package.name), target, source, origin=f"{source} {version}")
        mirror.zip_hash_note(target).write_text(actual)
        self.hashes[source] = [
            f"zh:{one}" for one in re.findall(r"^([0-9a-f]{64}) ", sums, re.MULTILINE)
        ]
        return Catalog([into]).exact(source, version)

    def module_location(self, package: str, constraint: str) -> tuple[str, str]:
        """The newest version that is allowed, and the source that it is fetched from."""
        site = self._site(package.rpartition("/")[0])
        address = "/".join([self._service(site, "module"), *package.split("/")[-3:]])
        try:
            modules = site.document(f"{address}/versions", _Modules).modules
        except NotFound:
            raise InputError(
                f"The registry {site.host} has no module {package}. Check it."
            ) from None
        listed = [one.version for module in modules for one in module.versions or ()]
        offered = list(filter(is_version, listed))
        if not (version := newest(offered, constraint)):
            raise InputError(
                f"{site.host} has no {package} {constraint}. Its latest: {recent(offered)}."
            )
        body = site.read(f"{address}/{version}/download")
        location = site.headers.get("X-Terraform-Get", "")
        with suppress(msgspec.MsgspecError, KeyError):
            location = location or msgspec.json.decode(body, type=dict[str, str])["location"]
        relative = location.startswith(("/", "./", "../"))
        return version.removeprefix("v"), urljoin(site.final, location) if relative else location

    def _signed_sums(self, site: Site, address: str, download: _Download, source: str) -> bytes:
        """As in OpenTofu, only a public provider may have no key."""
        sums = site.read(urljoin(address, download.shasums_url))
        keys = (download.signing_keys and download.signing_keys.gpg_public_keys) or []
        if not keys and source.count("/") < 2:
            self._warn(f"{site.host} has no signing key for {source}, so no signature was checked.")
            return sums
        named = download.shasums_signature_url
        signature = site.read(urljoin(address, named)) if named else b""
        if not is_signed(sums, signature, [one.ascii_armor for one in keys]):
            raise InfrastructureError(
                f"The checksums of {source} are not signed by a key that {site.host} publishes, so "
                "it was not installed. Tell the registry's owner."
            )
        return sums

    def _site(self, source: str) -> "Site":
        private = f"https://{source.partition('/')[0]}" if source.count("/") == 2 else ""
        return Site(self._url or private or DEFAULT_URL)

    def _provider_url(self, site: Site, source: str) -> str:
        return "/".join([self._service(site, "provider"), *source.split("/")[-2:]])

    def _service(self, site: Site, kind: str) -> str:
        if (site.url, kind) not in self._services:
            address = f"{site.url.rstrip('/')}/.well-known/terraform.json"
            try:
                service = site.document(address, dict[str, Any]).get(f"{kind}s.v1")
            except NotFound:
                service = None
            if not isinstance(service, str):
                raise InputError(f"{site.host} is not a {kind} registry. Check its address.")
            self._services[site.url, kind] = urljoin(site.final, service).rstrip("/")
        site.trusted.add(urlsplit(self._services[site.url, kind]).netloc)
        return self._services[site.url, kind]


def _listed_sum(sums: str, filename: str) -> str:
    for line in sums.splitlines():
        match line.split(maxsplit=1):
            case [digest, name] if name.strip().removeprefix("*") == filename:
                return digest.lower()
    return ""
