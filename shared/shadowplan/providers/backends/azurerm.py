"""The `azurerm` backend: one download of a blob, with no lease."""

import base64
import re
from typing import NamedTuple
from urllib.parse import quote

import httpx

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.backends.places import azure_blob
from shadowplan.providers.backends.request import (
    TIMEOUT_SECONDS,
    StateRequest,
    joined,
    missing_extra,
    refusal,
)
from shadowplan.providers.backends.settings import AzureSettings

try:
    from azure import identity
    from azure.core import exceptions
    from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential, TokenCredential
    from azure.storage.blob import BlobClient
except ImportError:
    raise missing_extra("azure") from None


class AzureCloud(NamedTuple):
    blobs: str  # With a place for the account's name.
    management: str
    login: str


_GOVERNMENT = AzureCloud(
    "https://{}.blob.core.usgovcloudapi.net",
    "https://management.usgovcloudapi.net",
    "https://login.microsoftonline.us",
)
CLOUDS = {
    "public": AzureCloud(
        "https://{}.blob.core.windows.net",
        "https://management.azure.com",
        "https://login.microsoftonline.com",
    ),
    "usgovernment": _GOVERNMENT,
    "china": AzureCloud(
        "https://{}.blob.core.chinacloudapi.cn",
        "https://management.chinacloudapi.cn",
        "https://login.chinacloudapi.cn",
    ),
}
_ACCOUNT_NAME = re.compile(r"[a-z0-9]{3,24}")


def fetch(settings: AzureSettings, request: StateRequest) -> bytes | None:
    cloud = CLOUDS.get(settings.environment.lower())
    if cloud is None:
        raise InputError(f"its environment is none of {', '.join(CLOUDS)}")
    # The name becomes part of the host that the credentials are sent to.
    if not _ACCOUNT_NAME.fullmatch(settings.storage_account_name):
        raise InputError("its storage_account_name is not 3 to 24 small letters and digits")
    try:
        with BlobClient(
            cloud.blobs.format(settings.storage_account_name),
            settings.container_name,
            azure_blob(settings.key, request.workspace),
            credential=_credential(settings, request, cloud),
            retry_total=2,
            initial_backoff=1,
            increment_base=2,
            read_timeout=TIMEOUT_SECONDS,
        ) as blob:
            return joined(blob.download_blob().chunks()) or None
    except exceptions.ResourceNotFoundError:
        return None
    except exceptions.HttpResponseError as error:
        if error.status_code is None:
            raise InputError(
                f"this stack has no Azure credentials that work ({type(error).__name__}). Give it "
                "some in the workers' [[credentials]]"
            ) from None
        raise refusal(error.status_code) from None
    except (exceptions.AzureError, httpx.HTTPError) as error:
        raise InfrastructureError(f"the request failed ({type(error).__name__})") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"its config or credentials are wrong ({type(error).__name__})") from None


def _credential(
    settings: AzureSettings, request: StateRequest, cloud: AzureCloud
) -> AzureNamedKeyCredential | AzureSasCredential | TokenCredential:
    if settings.access_key:
        return AzureNamedKeyCredential(settings.storage_account_name, settings.access_key)
    if settings.sas_token:
        return AzureSasCredential(settings.sas_token.removeprefix("?"))
    principal = principal_of(settings, request, cloud)
    if settings.use_azuread_auth:
        return principal
    key = _account_key(settings, principal, cloud)
    return AzureNamedKeyCredential(settings.storage_account_name, key)


def principal_of(
    settings: AzureSettings, request: StateRequest, cloud: AzureCloud
) -> TokenCredential:
    """Return the first way to sign in for which there are settings."""

    def given(value: str, file: str) -> str:
        return value or (request.read_text(file) if file else "")

    tenant, client = settings.tenant_id, given(settings.client_id, settings.client_id_file_path)
    if settings.client_certificate or settings.client_certificate_path:
        file = settings.client_certificate_path
        return identity.CertificateCredential(
            tenant,
            client,
            None if settings.client_certificate else request.path(file),
            certificate_data=base64.b64decode(settings.client_certificate) or None,
            password=settings.client_certificate_password or None,
            authority=cloud.login,
        )
    if secret := given(settings.client_secret, settings.client_secret_file_path):
        return identity.ClientSecretCredential(tenant, client, secret, authority=cloud.login)
    if settings.use_oidc:
        token = given(settings.oidc_token, settings.oidc_token_file_path) or _ask_for_token(
            settings
        )
        return identity.ClientAssertionCredential(
            tenant, client, lambda: token, authority=cloud.login
        )
    if settings.use_aks_workload_identity:
        return identity.WorkloadIdentityCredential(
            tenant_id=tenant or None, client_id=client or None
        )
    if settings.use_msi and request.machine_identity:
        return identity.ManagedIdentityCredential(client_id=client or None)
    if settings.use_cli:
        return identity.AzureCliCredential(tenant_id=tenant)
    raise InputError("this stack has no Azure credentials. Give it some in [[credentials]]")


def _ask_for_token(settings: AzureSettings) -> str:
    """Get an OIDC token from a CI system, as GitHub Actions hands them out."""
    url = httpx.URL(settings.oidc_request_url).copy_add_param(
        "audience", "api://AzureADTokenExchange"
    )
    headers = {"Authorization": f"Bearer {settings.oidc_request_token}"}
    answer = httpx.get(url, headers=headers, timeout=TIMEOUT_SECONDS)
    if answer.status_code != 200:
        raise refusal(answer.status_code, "to the request for an OIDC token")
    return str(answer.json()["value"])


def _account_key(settings: AzureSettings, principal: TokenCredential, cloud: AzureCloud) -> str:
    if not (settings.subscription_id and settings.resource_group_name):
        raise InputError(
            "its config has no key. Set use_azuread_auth, or give subscription_id and "
            "resource_group_name so that the key can be looked up"
        )
    subscription = quote(settings.subscription_id, safe="")
    group = quote(settings.resource_group_name, safe="")
    token = principal.get_token(f"{cloud.management}/.default").token
    answer = httpx.post(
        f"{cloud.management}/subscriptions/{subscription}/resourceGroups/{group}/providers/"
        f"Microsoft.Storage/storageAccounts/{settings.storage_account_name}/listKeys",
        params={"api-version": "2023-05-01"},
        headers={"Authorization": f"Bearer {token}"},
        timeout=TIMEOUT_SECONDS,
    )
    if answer.status_code != 200:
        raise refusal(answer.status_code, "to listKeys")
    return str(answer.json()["keys"][0]["value"])
