"""The `http` backend: one GET, with no lock."""

import ssl
import tempfile
import time
from collections.abc import Mapping

import httpx

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.backends.places import DEFAULT_WORKSPACE
from shadowplan.providers.backends.request import TIMEOUT_SECONDS, StateRequest, joined, refusal
from shadowplan.providers.backends.settings import HttpSettings

_MOST_RETRIES = 10


def fetch(settings: HttpSettings, request: StateRequest) -> bytes | None:
    if request.workspace != DEFAULT_WORKSPACE:
        raise InputError("the http backend has no workspaces. Remove `workspace`")
    login = (settings.username, settings.password) if settings.username else None
    waits = [
        min(settings.retry_wait_min * 2**attempt, settings.retry_wait_max, TIMEOUT_SECONDS)
        for attempt in range(min(settings.retry_max, _MOST_RETRIES))
    ]
    with httpx.Client(auth=login, verify=_tls(settings), timeout=TIMEOUT_SECONDS) as client:
        return download(client, settings.address, settings.headers, waits)


def download(
    client: httpx.Client, url: str, headers: Mapping[str, str], waits: list[int]
) -> bytes | None:
    """Return what is at a URL, or None if nothing is. `waits` are the pauses between attempts."""
    for seconds in waits:
        try:
            return _get(client, url, headers)
        except InfrastructureError:
            time.sleep(max(0, seconds))
    return _get(client, url, headers)


def _get(client: httpx.Client, url: str, headers: Mapping[str, str]) -> bytes | None:
    try:
        with client.stream("GET", url, headers=headers, follow_redirects=True) as response:
            if response.status_code in (204, 404):
                return None
            if response.status_code != 200:
                raise refusal(response.status_code)
            return joined(response.iter_bytes()) or None
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
        raise InputError("its address or headers are not valid. Check the config") from None
    except httpx.ConnectError as error:
        raise InfrastructureError(f"no connection was made ({error})") from None
    except httpx.HTTPError as error:
        raise InfrastructureError(f"the request failed ({type(error).__name__})") from None


def _tls(settings: HttpSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=settings.client_ca_certificate_pem or None)
        if settings.client_certificate_pem:
            with tempfile.NamedTemporaryFile("w") as file:
                file.write(f"{settings.client_certificate_pem}\n{settings.client_private_key_pem}")
                file.flush()
                context.load_cert_chain(file.name, password="")
    except (ssl.SSLError, TypeError):
        raise InputError("a certificate or key in its config is not valid PEM") from None
    if settings.skip_cert_verification:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
