"""Each backend's settings, as `terraform_remote_state` takes them in its `config`.

A setting that only matters to writing or locking is accepted and has no effect. Any other that is
not listed here is refused, since to ignore it could read another state, or read as someone else.
"""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from shadowplan.errors import InputError, suggestion
from shadowplan.language.problems import printable


class _Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(…)"  # It may hold credentials.


class BackendSettings(_Settings, frozen=True, kw_only=True):
    without_effect: ClassVar[tuple[str, ...]] = ()
    # By setting, the variables that stand in for it. The first that is set wins.
    variables: ClassVar[Mapping[str, tuple[str, ...]]] = {}


class AwsRole(_Settings, frozen=True, kw_only=True):
    role_arn: str = ""
    session_name: str = ""
    duration: str = ""
    external_id: str = ""
    source_identity: str = ""
    policy: str = ""
    policy_arns: tuple[str, ...] = ()
    tags: dict[str, str] = {}
    transitive_tag_keys: tuple[str, ...] = ()
    web_identity_token: str = ""
    web_identity_token_file: str = ""


class S3Settings(BackendSettings, frozen=True, kw_only=True):
    without_effect = (
        *("acl", "encrypt", "kms_key_id", "state_tags", "lock_tags", "use_lockfile"),
        *("dynamodb_table", "dynamodb_endpoint", "iam_endpoint", "use_legacy_workflow"),
        *("skip_credentials_validation", "skip_region_validation", "skip_requesting_account_id"),
        *("skip_s3_checksum", "retry_mode", "assume_role_duration_seconds"),
    )
    variables = {
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
        "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"),
        "sts_endpoint": ("AWS_ENDPOINT_URL_STS", "AWS_STS_ENDPOINT"),
        "sse_customer_key": ("AWS_SSE_CUSTOMER_KEY",),
    }

    bucket: str
    key: str
    workspace_key_prefix: str = "env:"
    region: str = ""
    sse_customer_key: str = ""

    access_key: str = ""
    secret_key: str = ""
    token: str = ""
    profile: str = ""
    shared_credentials_file: str = ""
    shared_credentials_files: tuple[str, ...] = ()
    shared_config_files: tuple[str, ...] = ()
    skip_metadata_api_check: bool = False
    assume_role: AwsRole | None = None
    assume_role_with_web_identity: AwsRole | None = None
    allowed_account_ids: tuple[str, ...] = ()
    forbidden_account_ids: tuple[str, ...] = ()
    # The older way to write `assume_role`.
    role_arn: str = ""
    session_name: str = ""
    external_id: str = ""
    assume_role_policy: str = ""
    assume_role_policy_arns: tuple[str, ...] = ()
    assume_role_tags: dict[str, str] = {}
    assume_role_transitive_tag_keys: tuple[str, ...] = ()

    endpoints: dict[str, str] = {}
    endpoint: str = ""
    sts_endpoint: str = ""
    sts_region: str = ""
    use_path_style: bool = False
    force_path_style: bool = False
    use_fips_endpoint: bool | None = None
    use_dualstack_endpoint: bool | None = None
    custom_ca_bundle: str = ""
    insecure: bool = False
    http_proxy: str = ""
    https_proxy: str = ""
    no_proxy: str = ""
    max_retries: int = 5


class HttpSettings(BackendSettings, frozen=True, kw_only=True):
    without_effect = (
        "update_method",
        "lock_address",
        "lock_method",
        "unlock_address",
        "unlock_method",
    )
    variables = {
        name: (f"TF_HTTP_{name.upper()}",)
        for name in (
            *("address", "username", "password", "retry_max", "retry_wait_min", "retry_wait_max"),
            *("client_ca_certificate_pem", "client_certificate_pem", "client_private_key_pem"),
        )
    }

    address: str
    username: str = ""
    password: str = ""
    headers: dict[str, str] = {}
    skip_cert_verification: bool = False
    client_ca_certificate_pem: str = ""
    client_certificate_pem: str = ""
    client_private_key_pem: str = ""
    retry_max: int = 2
    retry_wait_min: int = 1
    retry_wait_max: int = 30


class GcsSettings(BackendSettings, frozen=True, kw_only=True):
    without_effect = ("kms_encryption_key",)
    variables = {
        "credentials": ("GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"),
        "access_token": ("GOOGLE_OAUTH_ACCESS_TOKEN",),
        "encryption_key": ("GOOGLE_ENCRYPTION_KEY",),
        "impersonate_service_account": (
            "GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT",
            "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
        ),
        "storage_custom_endpoint": (
            "GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT",
            "GOOGLE_STORAGE_CUSTOM_ENDPOINT",
        ),
    }

    bucket: str
    prefix: str = ""
    credentials: str = ""
    access_token: str = ""
    impersonate_service_account: str = ""
    impersonate_service_account_delegates: tuple[str, ...] = ()
    encryption_key: str = ""
    storage_custom_endpoint: str = ""


class AzureSettings(BackendSettings, frozen=True, kw_only=True):
    without_effect = ("snapshot", "timeout_seconds", "use_microsoft_graph")
    variables = {
        name: (f"ARM_{name.upper()}",)
        for name in (
            *("access_key", "sas_token", "environment", "subscription_id", "tenant_id"),
            *("client_id", "client_id_file_path", "client_secret", "client_secret_file_path"),
            *("client_certificate", "client_certificate_path", "client_certificate_password"),
            *("use_oidc", "oidc_token", "oidc_token_file_path"),
            *("use_msi", "use_cli", "use_aks_workload_identity"),
        )
    } | {
        "use_azuread_auth": ("ARM_USE_AZUREAD",),
        "oidc_request_url": ("ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL"),
        "oidc_request_token": ("ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"),
    }

    storage_account_name: str
    container_name: str
    key: str
    environment: str = "public"
    access_key: str = ""
    sas_token: str = ""
    use_azuread_auth: bool = False
    resource_group_name: str = ""
    subscription_id: str = ""
    tenant_id: str = ""
    client_id: str = ""
    client_id_file_path: str = ""
    client_secret: str = ""
    client_secret_file_path: str = ""
    client_certificate: str = ""
    client_certificate_path: str = ""
    client_certificate_password: str = ""
    use_oidc: bool = False
    oidc_token: str = ""
    oidc_token_file_path: str = ""
    oidc_request_url: str = ""
    oidc_request_token: str = ""
    use_aks_workload_identity: bool = False
    use_msi: bool = False
    use_cli: bool = True


SETTINGS: Mapping[str, type[BackendSettings]] = {
    "s3": S3Settings,
    "http": HttpSettings,
    "gcs": GcsSettings,
    "azurerm": AzureSettings,
}

_CREDENTIAL = re.compile(
    r".*(password|secret|token|private_key_pem|authorization)"
    r"|.*(secret|access|customer|encryption|api)[-_]key|client_certificate|credentials",
    re.IGNORECASE,
)


def check_names(backend: str, config: Mapping[str, object]) -> None:
    kind = SETTINGS[backend]
    known = (*kind.__struct_fields__, *kind.without_effect)
    for name in config:
        if name not in known:
            advice = suggestion(name, known, 0.8) or " Remove it."
            raise InputError(printable(f'The backend "{backend}" cannot take "{name}".{advice}'))


def settings_of(
    backend: str, config: Mapping[str, Any], environment: Mapping[str, str]
) -> BackendSettings:
    """Check a backend's config, and fill in what it leaves to the environment."""
    kind = SETTINGS[backend]
    given = _tidied(config)
    check_names(backend, given)
    for name, variables in kind.variables.items():
        values = [environment[variable] for variable in variables if environment.get(variable)]
        if values and given.get(name, "") == "":
            given[name] = values[0]
    used = {name: value for name, value in given.items() if name not in kind.without_effect}
    try:
        return msgspec.convert(used, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "").replace("`", '"').replace("Object", "It is")
        raise InputError(printable(f'The config of "{backend}" is wrong: {problem}.')) from None


def credential_paths(config: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Return the paths of the values in a backend's config that nothing may show."""
    paths: list[tuple[str, ...]] = []
    for name, value in config.items():
        if isinstance(value, Mapping):
            paths += [(name, *inner) for inner in credential_paths(value)]
        elif isinstance(value, str) and value and _CREDENTIAL.fullmatch(name):
            paths.append((name,))
    return paths


def _tidied(value: Any) -> Any:
    """Drop what is null, and turn each number and bool into text, as the language would."""
    if isinstance(value, Mapping):
        return {name: _tidied(member) for name, member in value.items() if member is not None}
    if isinstance(value, list | tuple):
        return [_tidied(member) for member in value]
    return str(value).lower() if isinstance(value, bool) else str(value)
