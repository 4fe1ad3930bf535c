"""A client of the provider registry protocol.

- A package must match both the checksum in its download document and the one in the release's
  SHA256SUMS. The GPG signature on that file is not checked, so trust rests on TLS.
- Every address, also one that a registry or a redirect gives, must be HTTPS. Plain HTTP is for
  a registry on loopback only.
- A token goes to the registry's own host and to no other. Download addresses are often signed,
  so messages leave out the query.
"""

import hashlib
import json
import os
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit

import msgspec

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers import mirror
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.versions import is_version, newest, recent

DEFAULT_URL = "https://registry.opentofu.org"

_TIMEOUT_SECONDS = 60
_MAX_DOCUMENT_BYTES = 32 << 20
_MAX_PACKAGE_BYTES = 4 << 30
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

T = TypeVar("T")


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


class _Download(msgspec.Struct):
    filename: str
    download_url: str
    shasums_url: str
    shasum: str


class _NotFound(InfrastructureError):
    pass


class Registry:
    """With a `url`, every source is looked up there. Without, a private source's host is asked."""

    def __init__(self, url: str = "") -> None:
        self._url = url if "://" in url or not url else f"https://{url}"
        self._services: dict[str, str] = {}
        if url and not (_is_https(self._url) or _is_loopback(self._url)):
            raise InputError(
                "The registry's address must be like https://registry.example.com, with no "
                "password in it. Put a token in TF_TOKEN_registry_example_com."
            )

    def newest_version(self, source: str, constraint: str) -> str:
        site = self._site(source := mirror.checked_source(source))
        address = f"{self._provider_url(site, source)}/versions"
        try:
            releases = site.document(address, _Releases).versions or []
        except _NotFound:
            raise InputError(
                f"The registry {site.host} has no provider {source}. "
                "Check its `source` in required_providers."
            ) from None
        offered = [release.version for release in releases if release.usable]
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
        sums = site.read(urljoin(address, download.shasums_url)).decode(errors="replace")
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
        return Catalog([into]).exact(source, version)

    def _site(self, source: str) -> "_Site":
        private = f"https://{source.partition('/')[0]}" if source.count("/") == 2 else ""
        return _Site(self._url or private or DEFAULT_URL)

    def _provider_url(self, site: "_Site", source: str) -> str:
        if site.url not in self._services:
            address = f"{site.url.rstrip('/')}/.well-known/terraform.json"
            try:
                service = site.document(address, dict[str, Any]).get("providers.v1")
            except _NotFound:
                service = None
            if not isinstance(service, str):
                raise InputError(f"{site.host} is not a provider registry. Check its address.")
            self._services[site.url] = urljoin(address, service).rstrip("/")
        return "/".join([self._services[site.url], *source.split("/")[-2:]])


class _Site(urllib.request.BaseHandler):
    """Requests on behalf of one registry. urllib shows it each one, redirected ones included."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.host = urlsplit(url).netloc
        direct = urllib.request.ProxyHandler({} if _is_loopback(url) else None)
        self._opener = urllib.request.build_opener(self, direct)

    @property
    def _token_variable(self) -> str:
        name = urlsplit(self.url).hostname or ""
        return "TF_TOKEN_" + name.replace(".", "_").replace("-", "__")

    def default_open(self, request: urllib.request.Request) -> None:
        url = request.full_url
        if not (_is_https(url) or (_is_loopback(url) and _is_loopback(self.url))):
            raise InfrastructureError(
                f"The registry {self.host} points to an address that is not HTTPS, "
                "which was not followed. Tell the registry's owner."
            )
        if urlsplit(url).netloc == self.host and (token := self._token()):
            request.add_unredirected_header("Authorization", f"Bearer {token}")

    def document(self, url: str, shape: type[T]) -> T:
        try:
            return msgspec.convert(json.loads(self.read(url)), shape)
        except (ValueError, RecursionError, msgspec.ValidationError):
            raise InfrastructureError(
                f"{_shown(url)} did not answer as a provider registry does. Check its address."
            ) from None

    def read(self, url: str) -> bytes:
        return b"".join(self._chunks(url, _MAX_DOCUMENT_BYTES))

    def save(self, url: str, file: IO[bytes]) -> str:
        """Returns the content's SHA-256."""
        digest = hashlib.sha256()
        for chunk in self._chunks(url, _MAX_PACKAGE_BYTES):
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        return digest.hexdigest()

    def _token(self) -> str:
        wanted = self._token_variable.lower()
        found = (v for k, v in os.environ.items() if k.lower().replace("-", "__") == wanted)
        return next(found, "").strip()

    def _chunks(self, url: str, limit: int) -> Iterator[bytes]:
        with self._failures(url):
            request = urllib.request.Request(url, headers={"User-Agent": "shadowplan"})
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                while chunk := response.read(1 << 20):
                    if (limit := limit - len(chunk)) < 0:
                        raise InfrastructureError(
                            f"{_shown(url)} is too large. Tell the registry's owner."
                        )
                    yield chunk

    @contextmanager
    def _failures(self, url: str) -> Iterator[None]:
        try:
            yield
        except HTTPError as error:
            error.close()
            denied = error.code in (401, 403)
            then = f"Put a valid token in {self._token_variable}" if denied else "Try again later"
            kind = _NotFound if error.code == 404 else InfrastructureError
            raise kind(f"{_shown(url)} answered with status {error.code}. {then}.") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            raise InfrastructureError(
                f"Cannot fetch {_shown(url)}: {reason}. "
                "Check the network, or install with --from conda-forge."
            ) from None


def _listed_sum(sums: str, filename: str) -> str:
    for line in sums.splitlines():
        match line.split(maxsplit=1):
            case [digest, name] if name.strip().removeprefix("*") == filename:
                return digest.lower()
    return ""


def _is_https(url: str) -> bool:
    return bool(_host(url, "https"))


def _is_loopback(url: str) -> bool:
    return (_host(url, "http") or _host(url, "https")) in _LOOPBACK


def _host(url: str, scheme: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return parts.hostname or "" if parts.scheme == scheme and "@" not in parts.netloc else ""


def _shown(url: str) -> str:
    return url.partition("?")[0]
