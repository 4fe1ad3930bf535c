"""The service as a token's holder reaches it: over HTTP, with no key and no Redis."""

import ipaddress
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec
import urllib3

from shadowplan.errors import (
    FilesMissingError,
    ForbiddenError,
    InfrastructureError,
    InputError,
    ShadowplanError,
    UnreachableError,
    error_named,
)
from shadowplan.service import uploads
from shadowplan.service.operation import Answer, Operation
from shadowplan.service.routes import API_PREFIX, HEADER_OF_FIELD, HttpProblem, Route, route_of
from shadowplan.settings import Settings
from shadowplan.values import exact_json

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60  # Besides the time that a request asks to wait.
_CONNECTIONS_KEPT = 32
_TRIES_WHEN_LIMITED = 10
_GATEWAY_FAILURES = (502, 503, 504)


class RemoteService:
    """Sends each operation to the API of `shadowplan web`. Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        address = _checked_address(settings)
        self._base = settings.url.rstrip("/").removesuffix(API_PREFIX.rstrip("/")) + API_PREFIX
        self._token = settings.token.strip()
        self._pool = _pool_for(address)

    def call(self, operation: Operation[Answer]) -> Answer:
        if not operation.route:
            raise ForbiddenError(
                "This needs the key, and SHADOWPLAN_URL sends everything through the API. Run it "
                "with SHADOWPLAN_JOURNAL_URL and SHADOWPLAN_KEY in its place."
            )
        if digests := uploads.digests_in(operation):
            held = set(digests) - set(self._send(uploads.FindMissingFiles(digests)).digests)
            try:
                return self._send(
                    cast(Operation[Answer], uploads.without_contents(operation, held))
                )
            except FilesMissingError:
                pass  # Retention has dropped a file meanwhile, so all are sent.
        return self._send(operation)

    def embedded_stack_name(self, given: str | None, path: Path, suffix: str) -> str | None:
        return None

    def runs_outlive_caller(self) -> bool:
        return True

    def close(self, *, wait: bool = True) -> None:
        self._pool.clear()

    def _send(self, operation: Operation[Answer]) -> Answer:
        route = route_of(type(operation))
        response = self._request(route, operation)
        for _ in range(_TRIES_WHEN_LIMITED):
            if response.status != HTTPStatus.TOO_MANY_REQUESTS:
                break
            time.sleep(1)
            response = self._request(route, operation)
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._error_of(response)
        try:
            answer: Answer = msgspec.json.decode(response.data or b"null", type=route.answer)
        except msgspec.MsgspecError:
            raise self._not_ours(response) from None
        return answer

    def _request(self, route: Route, operation: Operation[Any]) -> urllib3.BaseHTTPResponse:
        fields = msgspec.structs.asdict(operation)
        steps = {name: _path_step(fields[name]) for name in route.in_path}
        url = self._base + route.path.format_map(steps)
        headers = {"Authorization": f"Bearer {self._token}"}
        for name in route.in_headers:
            if fields[name] is not None:
                headers[HEADER_OF_FIELD[name]] = quote(str(fields[name]), errors="surrogatepass")
        others = {name: fields[name] for name in _fields_given(operation, route)}
        body = None
        if route.has_body:
            body = _encoded(others)
            headers["Content-Type"] = "application/json"
        elif others:
            url += "?" + urlencode(others, doseq=True)
        timeout = urllib3.Timeout(
            connect=_CONNECT_SECONDS, read=_ANSWER_SECONDS + operation.longest_wait()
        )
        try:
            return self._pool.request(
                route.method, url, body=body, headers=headers, timeout=timeout, redirect=False
            )
        except urllib3.exceptions.SSLError as error:
            raise InfrastructureError(
                f"The API at {self._base} failed the TLS handshake: {error}. Check its "
                "certificate. SSL_CERT_FILE can name the authority that signed it."
            ) from None
        except urllib3.exceptions.HTTPError:
            raise UnreachableError(
                f"The API at {self._base} gave no answer. Start `shadowplan web`, or check "
                "SHADOWPLAN_URL."
            ) from None

    def _error_of(self, response: urllib3.BaseHTTPResponse) -> ShadowplanError:
        try:
            problem = msgspec.json.decode(response.data, type=HttpProblem)
        except msgspec.MsgspecError:
            return self._not_ours(response)
        return error_named(problem.kind)(problem.detail)

    def _not_ours(self, response: urllib3.BaseHTTPResponse) -> InfrastructureError:
        kind = UnreachableError if response.status in _GATEWAY_FAILURES else InfrastructureError
        return kind(
            f"{self._base} gave an answer that is not the API's, with status {response.status}. "
            "Check SHADOWPLAN_URL, and any proxy before it. Redirects are not followed."
        )


def _fields_given(operation: Operation[Any], route: Route) -> list[str]:
    """Leave out defaults, so that a server which is one release behind takes the request."""
    defaults = {field.name: field.default for field in msgspec.structs.fields(operation)}
    return [name for name in route.others if getattr(operation, name) != defaults[name]]


def _encoded(fields: dict[str, Any]) -> bytes:
    try:
        return exact_json.dumps(fields)
    except TypeError as error:
        raise InputError(f"An argument has the wrong type: {error}.") from None


def _path_step(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"{value!r} is not a name or an id. Give one as text.")
    step = quote(value, safe="")
    return step.replace(".", "%2E") if step in (".", "..") else step


def _checked_address(settings: Settings) -> SplitResult:
    try:
        address = urlsplit(settings.url)
        is_sound = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or address.query or address.fragment or "@" in address.netloc:
        raise InputError(
            "SHADOWPLAN_URL is not a server's address. Write it like https://shadowplan.example.com."
        )
    token = settings.token.strip()  # One that was read from a file ends in a new line.
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(
            "SHADOWPLAN_URL is set, so this needs a token. Set SHADOWPLAN_TOKEN to what "
            "`shadowplan tokens create` printed."
        )
    host = address.hostname or ""
    if address.scheme == "http" and not (_is_loopback(host) or host in settings.plain_http_hosts):
        raise InputError(
            f"Plain HTTP would show the token to the network between here and {host}. Use https, "
            f"or if you trust that network, set SHADOWPLAN_PLAIN_HTTP_HOSTS={host}."
        )
    return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _pool_for(address: SplitResult) -> urllib3.PoolManager:
    """Return a pool that heeds HTTPS_PROXY. Plain HTTP uses no proxy, which would see the token."""
    if address.scheme == "https" and not _is_loopback(address.hostname or ""):
        from urllib.request import getproxies, proxy_bypass

        proxy = getproxies().get("https")
        if proxy and not proxy_bypass(address.netloc):
            login = urllib3.util.parse_url(proxy).auth
            return urllib3.ProxyManager(
                proxy if "://" in proxy else f"http://{proxy}",
                proxy_headers=urllib3.make_headers(proxy_basic_auth=login),
                maxsize=_CONNECTIONS_KEPT,
                retries=False,
            )
    return urllib3.PoolManager(maxsize=_CONNECTIONS_KEPT, retries=False)
