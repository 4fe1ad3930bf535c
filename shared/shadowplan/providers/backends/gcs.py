"""The `gcs` backend: one download, with a token from Google's own library."""

import base64
import hashlib
import importlib
import json
import os
from typing import Any
from urllib.parse import quote

import httpx

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.backends.http import download
from shadowplan.providers.backends.places import gcs_object
from shadowplan.providers.backends.request import TIMEOUT_SECONDS, StateRequest, missing_extra
from shadowplan.providers.backends.settings import GcsSettings

_ENDPOINT = "https://storage.googleapis.com/storage/v1/"
_READ_ONLY = "https://www.googleapis.com/auth/devstorage.read_only"
_ANYTHING = "https://www.googleapis.com/auth/cloud-platform"  # To impersonate, one needs this.
# By its type, the module and the method that load a key file.
_KEY_FILES = {
    "service_account": ("google.oauth2.service_account", "from_service_account_info"),
    "authorized_user": ("google.oauth2.credentials", "from_authorized_user_info"),
    "external_account": ("google.auth.identity_pool", "from_info"),
}


def fetch(settings: GcsSettings, request: StateRequest) -> bytes | None:
    name = quote(gcs_object(settings.prefix, request.workspace), safe="")
    endpoint = (settings.storage_custom_endpoint or _ENDPOINT).rstrip("/")
    url = f"{endpoint}/b/{quote(settings.bucket, safe='')}/o/{name}?alt=media"
    headers = _authorization(settings, request) | _encryption(settings, request)
    with httpx.Client(timeout=TIMEOUT_SECONDS) as client:
        return download(client, url, headers, [1, 2])


def _authorization(settings: GcsSettings, request: StateRequest) -> dict[str, str]:
    if settings.access_token and not settings.impersonate_service_account:
        return {"Authorization": f"Bearer {settings.access_token}"}
    try:
        from google.auth import exceptions
        from google.auth.transport.requests import Request
    except ImportError:
        raise missing_extra("gcs") from None
    headers: dict[str, str] = {}
    try:
        credentials = _credentials(settings, request)
        credentials.refresh(Request())
        credentials.apply(headers)
    except exceptions.TransportError:
        raise InfrastructureError("Google's token service did not answer") from None
    except (exceptions.GoogleAuthError, ValueError, KeyError) as error:
        raise InputError(
            f"this stack has no Google credentials that work ({type(error).__name__}). Give it "
            "some in the workers' [[credentials]]"
        ) from None
    return headers


def _credentials(settings: GcsSettings, request: StateRequest) -> Any:
    import google.auth
    from google.auth import impersonated_credentials
    from google.oauth2.credentials import Credentials

    auth: Any = google.auth
    scopes = [_ANYTHING if settings.impersonate_service_account else _READ_ONLY]
    if settings.access_token:
        own = Credentials(settings.access_token)  # type: ignore[no-untyped-call]
    elif settings.credentials:
        own = _loaded(json.loads(_content(settings.credentials, request)), scopes)
    else:
        own, _ = auth.default(scopes=scopes)
    if not settings.impersonate_service_account:
        return own
    return impersonated_credentials.Credentials(  # type: ignore[no-untyped-call]
        source_credentials=own,
        target_principal=settings.impersonate_service_account,
        target_scopes=[_READ_ONLY],
        delegates=list(settings.impersonate_service_account_delegates),
    )


def _loaded(written: object, scopes: list[str]) -> Any:
    """Return the credentials in a key file, of whichever kind it says that it is."""
    if not isinstance(written, dict) or str(written.get("type")) not in _KEY_FILES:
        raise InputError(f"its credentials are not of the type {' or '.join(_KEY_FILES)}")
    module, loader = _KEY_FILES[written["type"]]
    return getattr(importlib.import_module(module).Credentials, loader)(written, scopes=scopes)


def _encryption(settings: GcsSettings, request: StateRequest) -> dict[str, str]:
    if not settings.encryption_key:
        return {}
    written = _content(settings.encryption_key, request)
    try:
        digest = hashlib.sha256(base64.b64decode(written, validate=True)).digest()
    except ValueError:
        raise InputError("its encryption_key is not Base64") from None
    return {
        "x-goog-encryption-algorithm": "AES256",
        "x-goog-encryption-key": written,
        "x-goog-encryption-key-sha256": base64.b64encode(digest).decode(),
    }


def _content(written: str, request: StateRequest) -> str:
    """Return a setting that may be written out, or may be the path of a file."""
    return request.read_text(written) if os.path.isfile(request.path(written)) else written
