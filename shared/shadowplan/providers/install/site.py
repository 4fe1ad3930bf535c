"""Requests to a registry, or to where it points."""

import hashlib
import json
import os
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from http.client import HTTPException
from typing import IO, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec

from shadowplan.errors import InfrastructureError

_TIMEOUT_SECONDS = 60
_MAX_DOCUMENT_BYTES = 32 << 20
_MAX_PACKAGE_BYTES = 4 << 30
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

T = TypeVar("T")


class NotFound(InfrastructureError):
    pass


class Site(urllib.request.BaseHandler):
    """Requests on behalf of one registry. urllib shows it each one, redirected ones included."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.final = url  # Of the last answer, after any redirect.
        self.headers = Message()
        self.trusted = {urlsplit(url).netloc}  # Hosts that get its token.
        self.host = urlsplit(url).netloc
        direct = urllib.request.ProxyHandler({} if is_loopback(url) else None)
        self._opener = urllib.request.build_opener(self, direct)

    @property
    def _token_variable(self) -> str:
        name = urlsplit(self.url).hostname or ""
        return "TF_TOKEN_" + name.replace(".", "_").replace("-", "__")

    def default_open(self, request: urllib.request.Request) -> None:
        url = request.full_url
        if not (is_https(url) or (is_loopback(url) and is_loopback(self.url))):
            raise InfrastructureError(
                f"The registry {self.host} points to an address that is not HTTPS, "
                "which was not followed. Tell the registry's owner."
            )
        if urlsplit(url).netloc in self.trusted and (token := self._token()):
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
                self.final, self.headers = response.url, response.headers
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
            kind = NotFound if error.code == 404 else InfrastructureError
            raise kind(f"{_shown(url)} answered with status {error.code}. {then}.") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            reason = getattr(cause, "strerror", None) or type(cause).__name__
            raise InfrastructureError(
                f"Cannot fetch {_shown(url)}: {reason}. "
                "Check the network, or install with --from conda-forge."
            ) from None


def is_https(url: str) -> bool:
    return bool(_host(url, "https"))


def is_loopback(url: str) -> bool:
    return (_host(url, "http") or _host(url, "https")) in _LOOPBACK


def _host(url: str, scheme: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return parts.hostname or "" if parts.scheme == scheme and "@" not in parts.netloc else ""


def _shown(url: str) -> str:
    return url.partition("?")[0]
