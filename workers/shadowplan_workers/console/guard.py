"""Who may reach the console, and what a browser may do with its pages.

On loopback with no token, the Host check is what stops another site from reading the console
through a name of its own that resolves to 127.0.0.1.
"""

import hmac
import ipaddress
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from litestar.datastructures import Headers
from starlette.datastructures import MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shadowplan.errors import AuthenticationError, InputError
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller
from shadowplan.service.tokens import any_token_exists, authenticate
from shadowplan.settings import Settings
from shadowplan_workers.api.admission import offered_token

_MIN_TOKEN = 16
_READER_OF_ALL = Caller(name="the console", stacks=("*",), rights=frozenset(["read"]))
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+?)\.?)(?::[0-9]{1,5})?")
_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
# Only a page that reloads itself may run a script, and only our own.
RELOADING_HEADERS = {"Content-Security-Policy": f"{_POLICY}; script-src 'self'"}
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def check_exposure(address: str, settings: Settings, has_tokens: Callable[[], bool] = bool) -> None:
    """Refuse to show everything to other machines. `address` is the one about to be listened on."""
    advice = "Set SHADOWPLAN_CONSOLE_TOKEN to a long random text, as `openssl rand -hex 24` prints."
    if not (settings.console_token or _is_loopback(address) or has_tokens()):
        raise InputError(
            f"Other machines can reach {address}, so it needs a token. {advice} Or make one "
            "with `shadowplan tokens create`."
        )
    if 0 < len(settings.console_token) < _MIN_TOKEN:
        raise InputError(f"The console's token has under {_MIN_TOKEN} characters. {advice}")


class Visitors:
    """Tells who is looking at the console. Nobody gets more than the right to read."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._console_token = backend.settings.console_token.encode()
        self._has_tokens = any_token_exists(backend)

    def need_tokens(self) -> bool:
        """Whether visitors had to show a token when that was last looked up."""
        return bool(self._console_token) or self._has_tokens

    def identify(self, scope: Scope) -> Caller:
        """Return the visitor with the stacks that they may see, or raise AuthenticationError."""
        offered = offered_token(Headers(scope["headers"]))
        if self._console_token and hmac.compare_digest(offered.encode(), self._console_token):
            return _READER_OF_ALL
        self._has_tokens = self._has_tokens or any_token_exists(self._backend)
        if not self.need_tokens():
            return _READER_OF_ALL
        if not (offered and self._has_tokens):
            raise AuthenticationError("Give a token as the password, or as a bearer token.")
        holder = authenticate(self._backend, offered)
        return Caller(name=holder.name, stacks=holder.stacks, rights=frozenset(["read"]))


def allowed_names(settings: Settings, listening_on: str) -> frozenset[str]:
    names = {"localhost", listening_on.lower()}
    for written in filter(None, (*settings.console_hosts, settings.console_url)):
        try:
            name = urlsplit(written if "//" in written else f"//{written}").hostname
        except ValueError:
            name = None
        if not name or "*" in name:
            raise InputError(
                f"{written!r} in console_hosts or console_url names no host. Write whole names, "
                "such as console.example.com."
            )
        names.add(name.rstrip("."))
    return frozenset(names)


class Guard:
    """Checks each request's host name, and sets the headers that keep a browser from harm."""

    def __init__(
        self, app: ASGIApp, names: frozenset[str], needs_tokens: Callable[[], bool]
    ) -> None:
        self._app = app
        self._names = names
        self._needs_tokens = needs_tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._own_answer(scope) or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, scope: Scope) -> Response | None:
        headers = Headers(scope["headers"])
        if scope["path"] == "/healthz":
            return PlainTextResponse("ok\n")
        if not self._knows(headers.get("host", "")):
            text = "The console does not answer to this host name. Add it to console_hosts.\n"
            return PlainTextResponse(text, 400)
        return None

    def _knows(self, header: str) -> bool:
        found = _HOST.fullmatch(header.lower())
        host = (found["v6"] or found["name"]) if found else ""
        if not found or host in self._names:
            return bool(found)
        # Scrapers come by address, and an address, unlike a name, cannot be pointed elsewhere.
        return _address(host) is not None if self._needs_tokens() else _is_loopback(host)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address is not None and address.is_loopback
