"""Who may reach the console, and what a browser may do with its pages.

On loopback with no token, the Host check is what stops another site from reading the console
through a name of its own that resolves to 127.0.0.1.
"""

import base64
import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shadowplan.errors import InputError
from shadowplan.settings import Settings

_MIN_TOKEN = 16
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+?)\.?)(?::[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def check_exposure(address: str, settings: Settings) -> None:
    """`address` is the IP address that the console is about to listen on."""
    advice = "Set SHADOWPLAN_CONSOLE_TOKEN to a long random text, as `openssl rand -hex 24` prints."
    if not settings.console_token and not _is_loopback(address):
        raise InputError(f"Other machines can reach {address}, so it needs a token. {advice}")
    if 0 < len(settings.console_token) < _MIN_TOKEN:
        raise InputError(f"The console's token has under {_MIN_TOKEN} characters. {advice}")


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
    def __init__(self, app: ASGIApp, names: frozenset[str], token: str) -> None:
        self._app = app
        self._names = names
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._own_answer(scope) or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if scope["path"] == "/healthz":
            return PlainTextResponse("ok\n")
        if not self._knows(headers.get("host", "")):
            text = "The console does not answer to this host name. Add it to console_hosts.\n"
            return PlainTextResponse(text, 400)
        if self._token and not hmac.compare_digest(_offered(headers), self._token):
            text = "Give the console's token as the password, or as a bearer token.\n"
            challenge = {"WWW-Authenticate": 'Basic realm="shadowplan", charset="UTF-8"'}
            return PlainTextResponse(text, 401, challenge)
        return None

    def _knows(self, header: str) -> bool:
        found = _HOST.fullmatch(header.lower())
        host = (found["v6"] or found["name"]) if found else ""
        if not found or host in self._names:
            return bool(found)
        # Scrapers come by address, and an address, unlike a name, cannot be pointed elsewhere.
        return _address(host) is not None if self._token else _is_loopback(host)


def _offered(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    try:
        return (
            base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
        )
    except ValueError:
        return b""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address is not None and address.is_loopback
