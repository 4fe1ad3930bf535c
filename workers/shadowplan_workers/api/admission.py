"""What every request passes before its body is read: its token, and the limits on size and rate.

Each `web` process keeps its own counts.
"""

import asyncio
import base64
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

from litestar.datastructures import Headers
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from shadowplan.errors import ForbiddenError, RateLimitError, TooLargeError
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller
from shadowplan.service.routes import API_PREFIX
from shadowplan.service.tokens import authenticate
from shadowplan_workers.api.problems import problem_response

OPENAPI_PATH = f"{API_PREFIX}openapi.json"
LARGEST_BODY_BYTES = 1 << 20
LARGEST_UPLOAD_BYTES = 96 << 20  # A bundle of the largest size, in base64.
MOST_OPEN_REQUESTS = 2000  # Of one token, its waits and streams among them.

_BURST_SECONDS = 4
_UPLOAD_BYTES_AT_ONCE = 2 * LARGEST_UPLOAD_BYTES
_ANSWER_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Bearer(NamedTuple):
    """The token of a request, and who holds it."""

    token: str
    caller: Caller


class _Allowance:
    """A token's requests that are open, and a bucket of those that it may still start."""

    def __init__(self, per_second: float) -> None:
        self.open = 0
        self._per_second = per_second
        self._left = self._most = max(1.0, per_second * _BURST_SECONDS)
        self._filled_at = time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._filled_at) * self._per_second)
        self._filled_at = now
        if self._left < 1 or self.open >= MOST_OPEN_REQUESTS:
            return False
        self._left -= 1
        return True


class Admission:
    """Lets a request through to the app, with its `Bearer` in the scope as "auth"."""

    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend
        self._allowances: dict[str, _Allowance] = {}
        self._upload_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ANSWER_HEADERS]
            await send(message)

        # Routes are matched before anything is decoded, so a name may hold any character.
        scope["path"] = scope["raw_path"].decode("latin-1")
        if scope["path"] == OPENAPI_PATH:
            await self._app(scope, receive, send_with_headers)
            return
        headers = Headers.from_scope(scope)
        try:
            _refuse_other_sites(scope, headers)
            token = offered_token(headers)
            caller = await asyncio.to_thread(authenticate, self._backend, token)
            scope["auth"] = Bearer(token, caller)
            limit = _largest_body(caller)
            with self._admitted(caller, _announced_size(headers, limit)):
                await self._app(scope, _at_most(limit, receive), send_with_headers)
        except Exception as error:
            response = problem_response(error).to_asgi_response(None, cast(Any, None))
            await response(scope, receive, send_with_headers)

    @contextmanager
    def _admitted(self, caller: Caller, size: int) -> Iterator[None]:
        per_second = self._backend.settings.api_requests_per_second
        allowance = self._allowances.setdefault(caller.name, _Allowance(per_second))
        if not allowance.take():
            raise RateLimitError(
                f"The token {caller.name} may make {per_second:g} requests a second, and have "
                f"{MOST_OPEN_REQUESTS:,} open. Try again in a second."
            )
        upload_bytes = size if size > LARGEST_BODY_BYTES else 0
        if self._upload_bytes + upload_bytes > _UPLOAD_BYTES_AT_ONCE:
            raise RateLimitError("The server is taking in other files. Try again in a second.")
        allowance.open += 1
        self._upload_bytes += upload_bytes
        try:
            yield
        finally:
            allowance.open -= 1
            self._upload_bytes -= upload_bytes


def offered_token(headers: Headers) -> str:
    """Return the bearer token, or the password of Basic authentication. It may be empty."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip()
    if scheme.lower() != "basic":
        return ""
    try:
        return base64.b64decode(credentials).partition(b":")[2].decode()
    except ValueError:
        return ""


def _refuse_other_sites(scope: Scope, headers: Headers) -> None:
    """Refuse another site's form, with which a browser would send the console's password."""
    is_basic = headers.get("authorization", "").lower().startswith("basic")
    if is_basic and scope.get("method") != "GET" and "origin" in headers:
        raise ForbiddenError("A web page must give its token as a bearer token.")


def _largest_body(caller: Caller) -> int:
    sends_files = caller.can("files") or caller.can("preview") or caller.can("record")
    return LARGEST_UPLOAD_BYTES if sends_files else LARGEST_BODY_BYTES


def _announced_size(headers: Headers, limit: int) -> int:
    """Return the body's size. One that comes in chunks counts as the largest allowed."""
    if "transfer-encoding" in headers:
        return limit
    size = int(headers.get("content-length", "0"))
    if size > limit:
        raise _too_large(limit)
    return size


def _at_most(limit: int, receive: Receive) -> Receive:
    received = 0

    async def receive_counting() -> Any:
        nonlocal received
        message = await receive()
        if message["type"] == "http.request":
            received += len(message["body"])
        if received > limit:
            raise _too_large(limit)
        return message

    return receive_counting


def _too_large(limit: int) -> TooLargeError:
    advice = "Send less."
    if limit < LARGEST_UPLOAD_BYTES:
        advice = 'To send files, use a token with the right "files".'
    return TooLargeError(f"A request of this token may hold up to {limit >> 20} MiB. {advice}")
