"""Requests to a registry, a mirror or an archive's host, and to wherever those point."""

import hashlib
import json
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.install.cli_config import CliConfig, token_variable

_TIMEOUT_SECONDS = 60
_MAX_DOCUMENT_BYTES = 32 << 20
_MAX_PACKAGE_BYTES = 4 << 30
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

T = TypeVar("T")


class NotFound(InfrastructureError):
    pass


class HttpClient(urllib.request.BaseHandler):
    """Requests on behalf of one host. urllib shows it each request, redirected ones included.

    `authorization` gives that header's value, if any. `if_denied` says how to get one.
    """

    def __init__(self, url: str, authorization: Callable[[], str], if_denied: str) -> None:
        if not (is_https(url) or is_loopback(url)):
            raise InputError(
                f"{_shown(url)} is not HTTPS, or has a password in it, so it was not used. "
                "Write it like https://example.com."
            )
        self.url = url
        self.host = urlsplit(url).netloc
        self.trusted_hosts = {self.host}  # Those that get its credentials.
        self.final_url = url  # That of the last answer, after any redirect.
        self.headers = Message()  # Those of the last answer.
        self._authorization = authorization
        self._if_denied = if_denied
        proxies = urllib.request.ProxyHandler({} if is_loopback(url) else None)
        self._opener = urllib.request.build_opener(self, proxies)

    @classmethod
    def with_token(cls, url: str, host: str, config: CliConfig) -> "HttpClient":
        """Make a site that is sent the token which the user has for `host`."""

        def authorization() -> str:
            token = config.token(host)
            return f"Bearer {token}" if token else ""

        advice = f"Put a valid token in {token_variable(host)}, or run `tofu login {host}`"
        return cls(url, authorization, advice)

    def default_open(self, request: urllib.request.Request) -> None:
        url = request.full_url
        if not (is_https(url) or (is_loopback(url) and is_loopback(self.url))):
            raise InfrastructureError(
                f"{self.host} points to an address that is not HTTPS, which was not followed. "
                "Tell its owner."
            )
        if urlsplit(url).netloc in self.trusted_hosts and (header := self._authorization()):
            request.add_unredirected_header("Authorization", header)

    def document(self, url: str, shape: type[T]) -> T:
        try:
            return msgspec.convert(json.loads(self.read(url)), shape)
        except (ValueError, RecursionError, msgspec.ValidationError):
            raise InfrastructureError(
                f"{_shown(url)} did not answer as a provider registry or a mirror does. "
                "Check its address."
            ) from None

    def read(self, url: str) -> bytes:
        return b"".join(self._chunks(url, _MAX_DOCUMENT_BYTES))

    def save(self, url: str, path: Path) -> str:
        """Download into a file, and return the content's SHA-256."""
        digest = hashlib.sha256()
        with path.open("wb") as file:
            for chunk in self._chunks(url, _MAX_PACKAGE_BYTES):
                digest.update(chunk)
                file.write(chunk)
        return digest.hexdigest()

    def _chunks(self, url: str, limit: int) -> Iterator[bytes]:
        with self._failures(url):
            request = urllib.request.Request(url, headers={"User-Agent": "shadowplan"})
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                self.final_url, self.headers = response.url, response.headers
                while chunk := response.read(1 << 20):
                    limit -= len(chunk)
                    if limit < 0:
                        raise InfrastructureError(f"{_shown(url)} is too large. Tell its owner.")
                    yield chunk

    @contextmanager
    def _failures(self, url: str) -> Iterator[None]:
        """Turn a failed request for a provider or a module into an error for the user."""
        try:
            yield
        except HTTPError as error:
            error.close()
            answered = f"{_shown(url)} answered with status {error.code}."
            if error.code == 404:
                raise NotFound(f"{answered} Check the address.") from None
            advice = self._if_denied if error.code in (401, 403) else "Try again later"
            raise InfrastructureError(f"{answered} {advice}.") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            raise InfrastructureError(
                f"Cannot fetch {_shown(url)}: {reason}. "
                "Check the network. Providers can also be installed with --from conda-forge."
            ) from None


def is_https(url: str) -> bool:
    return bool(_host(url, "https"))


def is_loopback(url: str) -> bool:
    return (_host(url, "http") or _host(url, "https")) in _LOOPBACK


def _host(url: str, scheme: str) -> str:
    """Return the URL's host, or nothing if it has another scheme or holds a user's name."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    if parts.scheme != scheme or "@" in parts.netloc:
        return ""
    return parts.hostname or ""


def _shown(url: str) -> str:
    """Leave out a password, and the query, since download addresses are often signed."""
    scheme, mark, rest = url.partition("?")[0].partition("://")
    authority, slash, path = rest.partition("/")
    return scheme + mark + authority.rpartition("@")[2] + slash + path
