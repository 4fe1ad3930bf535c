"""The `s3` backend: one GetObject, with whatever credentials the AWS tools would find."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.loaders import Loader

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.backends.places import s3_key
from shadowplan.providers.backends.request import TIMEOUT_SECONDS, StateRequest, joined, refusal
from shadowplan.providers.backends.settings import AwsRole, S3Settings

_MOST_RETRIES = 10


def fetch(settings: S3Settings, request: StateRequest) -> bytes | None:
    if not settings.region:
        raise InputError('its config has no region. Add `region`, such as "us-east-1"')
    key = s3_key(settings.key, settings.workspace_key_prefix, request.workspace)
    try:
        with closing(_Aws(settings, request).s3()) as client:
            found = client.get_object(Bucket=settings.bucket, Key=key, **_encryption(settings))
            return joined(found["Body"].iter_chunks(1 << 20)) or None
    except exceptions.ClientError as error:
        code = re.sub(r"\W", "", error.response.get("Error", {}).get("Code", ""))[:60]
        if code == "NoSuchKey":
            return None
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        raise refusal(status, f"{code} to {error.operation_name}") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise InputError(
            "this stack has no AWS credentials. Give it some in the workers' [[credentials]]"
        ) from None
    except exceptions.ProfileNotFound as error:
        raise InputError(str(error)) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise InfrastructureError(f"the request failed ({type(error).__name__})") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise InputError(f"its config or credentials are wrong ({type(error).__name__})") from None


class _Aws:
    def __init__(self, settings: S3Settings, request: StateRequest) -> None:
        self._settings = settings
        self._request = request
        self._session = session = botocore.session.Session(profile=settings.profile or None)
        session.register_component("data_loader", _loader())
        credential_files = (settings.shared_credentials_file, *settings.shared_credentials_files)
        self._choose_file("credentials_file", credential_files)
        self._choose_file("config_file", settings.shared_config_files)
        if settings.skip_metadata_api_check or not request.machine_identity:
            session.get_component("credential_provider").remove("iam-role")
        if settings.access_key or settings.secret_key:
            session.set_credentials(
                settings.access_key, settings.secret_key, settings.token or None
            )

    def s3(self) -> Any:
        settings = self._settings
        if role := settings.assume_role_with_web_identity:
            self._assume_with_token(role)
        if role := _role_of(settings):
            self._assume(role)
        if settings.allowed_account_ids or settings.forbidden_account_ids:
            self._check_account()
        return self._client(
            "s3", settings.endpoints.get("s3") or settings.endpoint, settings.region
        )

    def _choose_file(self, variable: str, written: Sequence[str]) -> None:
        """Use the last of the files that has the profile. The library reads only one."""
        paths = [path for path in written if path and os.path.isfile(self._request.path(path))]
        heading = re.compile(rf"\[(profile +)?{re.escape(self._session.profile or 'default')}\]")
        fitting = [path for path in paths if heading.search(self._request.read_text(path))]
        if chosen := fitting or paths:
            self._session.set_config_variable(variable, self._request.path(chosen[-1]))

    def _assume(self, role: AwsRole) -> None:
        optional = {
            "ExternalId": role.external_id,
            "SourceIdentity": role.source_identity,
            "Tags": [{"Key": key, "Value": value} for key, value in role.tags.items()],
            "TransitiveTagKeys": list(role.transitive_tag_keys),
        }
        with closing(self._sts()) as sts:
            self._become(sts.assume_role(**_role_arguments(role, optional)))

    def _assume_with_token(self, role: AwsRole) -> None:
        file = role.web_identity_token_file or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")
        token = role.web_identity_token or self._request.read_text(file)
        arguments = _role_arguments(role, {"WebIdentityToken": token})
        arguments["RoleArn"] = role.role_arn or os.environ.get("AWS_ROLE_ARN", "")
        with closing(self._sts(signature_version=UNSIGNED)) as sts:
            self._become(sts.assume_role_with_web_identity(**arguments))

    def _become(self, answer: dict[str, Any]) -> None:
        keys = answer["Credentials"]
        self._session.set_credentials(
            keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]
        )

    def _check_account(self) -> None:
        with closing(self._sts()) as sts:
            account = sts.get_caller_identity()["Account"]
        allowed = self._settings.allowed_account_ids or (account,)
        if account not in allowed or account in self._settings.forbidden_account_ids:
            raise InputError(f"its config does not allow the AWS account {account}")

    def _sts(self, **options: Any) -> Any:
        settings = self._settings
        endpoint = settings.endpoints.get("sts") or settings.sts_endpoint
        return self._client("sts", endpoint, settings.sts_region or settings.region, **options)

    def _client(self, service: str, endpoint: str, region: str, **options: Any) -> Any:
        settings = self._settings
        if endpoint and "://" not in endpoint:
            endpoint = f"https://{endpoint}"
        if settings.use_path_style or settings.force_path_style:
            options["s3"] = {"addressing_style": "path"}
        proxies = {
            "http": settings.http_proxy,
            "https": settings.https_proxy or settings.http_proxy,
        }
        host = endpoint.partition("://")[2].partition("/")[0] or f"{service}.{region}.amazonaws.com"
        if proxy_bypass_environment(host, {"no": settings.no_proxy}):
            options["proxies"] = {}
        elif proxies["https"]:
            options["proxies"] = proxies
        config = Config(
            connect_timeout=10,
            read_timeout=TIMEOUT_SECONDS,
            retries={"mode": "standard", "max_attempts": min(settings.max_retries, _MOST_RETRIES)},
            use_fips_endpoint=settings.use_fips_endpoint,
            use_dualstack_endpoint=settings.use_dualstack_endpoint,
            **options,
        )
        bundle = (
            self._request.path(settings.custom_ca_bundle) if settings.custom_ca_bundle else None
        )
        return self._session.create_client(
            service,
            region,
            endpoint_url=endpoint or None,
            verify=False if settings.insecure else bundle,
            config=config,
        )


@cache
def _loader() -> Loader:
    """Return one loader for all sessions, since reading the services' descriptions is slow."""
    return Loader()


def _role_of(settings: S3Settings) -> AwsRole | None:
    if settings.assume_role and settings.assume_role.role_arn:
        return settings.assume_role
    if not settings.role_arn:
        return None
    return AwsRole(
        role_arn=settings.role_arn,
        session_name=settings.session_name,
        external_id=settings.external_id,
        policy=settings.assume_role_policy,
        policy_arns=settings.assume_role_policy_arns,
        tags=settings.assume_role_tags,
        transitive_tag_keys=settings.assume_role_transitive_tag_keys,
    )


def _role_arguments(role: AwsRole, more: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that are set. One read needs only the shortest session there is."""
    arguments = {
        "RoleArn": role.role_arn,
        "RoleSessionName": role.session_name or "shadowplan",
        "DurationSeconds": 900,
        "Policy": role.policy,
        "PolicyArns": [{"arn": arn} for arn in role.policy_arns],
    }
    return {name: value for name, value in (arguments | more).items() if value}


def _encryption(settings: S3Settings) -> dict[str, object]:
    if not settings.sse_customer_key:
        return {}
    key = base64.b64decode(settings.sse_customer_key, validate=True)
    return {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": key}
