"""Reading another tool's state: S3 on moto, and the other backends on a loopback server of ours."""

import base64
import json
import os
import sys
from dataclasses import replace
from unittest import mock
from urllib.parse import parse_qs

import pytest
from azure.core.credentials import AccessToken
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.backends import azurerm
from shadowplan.providers.backends.places import place_of
from shadowplan.providers.backends.reading import read_state
from shadowplan.providers.backends.request import StateRequest
from shadowplan.providers.backends.settings import settings_of
from shadowplan.providers.grants import WORKERS_OWN, Grant
from tests.support.aws import Moto
from tests.support.state_server import StateServer, state_of

CLOUD_VARIABLES = ("AWS_", "GOOGLE_", "ARM_", "AZURE_", "TF_HTTP_")
KEY = base64.b64encode(bytes(32)).decode()


@pytest.fixture
def server():
    """Anything that is not meant for loopback goes to this server as a proxy, which refuses it."""
    with StateServer() as server:
        kept = {k: v for k, v in os.environ.items() if not k.startswith(CLOUD_VARIABLES)}
        kept = {k: v for k, v in kept.items() if not k.lower().endswith("_proxy")}
        proxies = {"HTTP_PROXY": server.url, "HTTPS_PROXY": server.url, "NO_PROXY": "127.0.0.1"}
        offline = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
        with mock.patch.dict(os.environ, kept | proxies | offline, clear=True):
            yield server


def name_in(backend, config, workspace="default", grant=WORKERS_OWN, folder=None):
    answer = read_state(backend, config, workspace, grant, folder)
    return json.loads(answer.outputs)["name"]["value"]


def own_grant(**variables):
    names = ("PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "AWS_EC2_METADATA_DISABLED")
    inherited = {name: os.environ[name] for name in names}
    return Grant(tuple((inherited | variables).items()), has_own_home=True)


@pytest.fixture(scope="module")
def moto():
    with Moto() as moto:
        s3 = moto.client("s3")
        s3.create_bucket(Bucket="states")
        for key in ("net", "env:/blue/net", "spaces/blue/net", "blue/net"):
            s3.put_object(Bucket="states", Key=key, Body=json.dumps(state_of(name=key)))
        yield moto


def s3_config(url, **more):
    place = {"bucket": "states", "key": "net", "region": "us-east-1"}
    return place | {"endpoints": {"s3": url, "sts": url}, "use_path_style": True} | more


KEYS = {"access_key": "own-key", "secret_key": "own-secret"}


@pytest.mark.parametrize(
    ("more", "workspace", "key"),
    [
        ({"encrypt": True, "dynamodb_table": "locks", "use_lockfile": True}, "default", "net"),
        ({}, "blue", "env:/blue/net"),
        ({"workspace_key_prefix": "spaces"}, "blue", "spaces/blue/net"),
        ({"workspace_key_prefix": ""}, "blue", "blue/net"),
        ({"assume_role": {"role_arn": "arn:aws:iam::123456789012:role/r"}}, "default", "net"),
    ],
)
def test_s3_reads_a_workspaces_state(server, moto, more, workspace, key):
    config = s3_config(moto.url, **KEYS, **more)
    assert name_in("s3", config, workspace) == key
    assert place_of("s3", config, workspace) == f"s3://states/{key}"


def test_s3_makes_no_state_for_a_missing_workspace(server, moto):
    with pytest.raises(InputError, match=r"s3://states/env:/red/net .* no state there"):
        name_in("s3", s3_config(moto.url, **KEYS), "red")
    assert len(moto.client("s3").list_objects_v2(Bucket="states")["Contents"]) == 4


def test_s3_reads_as_the_role_and_only_in_an_allowed_account(server, moto):
    server.answers["/states/net"] = state_of(name="net")
    config = s3_config(moto.url, **KEYS, role_arn="arn:aws:iam::111111111111:role/reader")
    config["endpoints"]["s3"] = server.url
    assert name_in("s3", config | {"allowed_account_ids": ["111111111111"]}) == "net"
    [request] = server.requests
    assert "own-key" not in request.headers["authorization"]
    assert request.headers["x-amz-security-token"]
    with pytest.raises(InputError, match="does not allow the AWS account 111111111111"):
        name_in("s3", config | {"forbidden_account_ids": ["111111111111"]})


def test_s3_finds_a_profile_in_a_file_of_the_stack(server, tmp_path):
    server.answers["/states/net"] = state_of(name="net")
    (tmp_path / "keys").write_text("[net]\naws_access_key_id = in-file\naws_secret_access_key = s")
    config = s3_config(server.url, profile="net", shared_credentials_files=["keys"])
    assert name_in("s3", config, folder=tmp_path) == "net"
    assert "Credential=in-file/" in server.requests[0].headers["authorization"]


@pytest.mark.parametrize("confined", [False, True])
def test_a_stack_with_its_own_credentials_reads_with_no_others(server, confined):
    server.answers["/states/net"] = state_of(name="net")
    os.environ.update(AWS_ACCESS_KEY_ID="workers", AWS_SECRET_ACCESS_KEY="secret")
    grant = own_grant(AWS_ACCESS_KEY_ID="tenants", AWS_SECRET_ACCESS_KEY="secret")
    assert name_in("s3", s3_config(server.url), grant=replace(grant, confined=confined)) == "net"
    with pytest.raises(InputError, match="no AWS credentials"):
        name_in("s3", s3_config(server.url), grant=replace(own_grant(), confined=confined))
    [request] = server.requests
    assert (request.method, request.path) == ("GET", "/states/net")
    assert "Credential=tenants/" in request.headers["authorization"]


def test_http_sends_one_get_with_its_login_and_takes_no_lock(server):
    server.answers["/net"] = state_of(name="net")
    os.environ.update(TF_HTTP_USERNAME="user", TF_HTTP_PASSWORD="word")
    config = {"address": f"{server.url}/net", "lock_address": server.url, "headers": {"X-A": "b"}}
    assert name_in("http", config) == "net"
    [request] = server.requests
    assert (request.method, request.headers["x-a"]) == ("GET", "b")
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'user:word').decode()}"


def test_http_tries_again_when_the_server_is_busy(server):
    server.answers["/net"] = [503, 429, state_of(name="net")]
    assert name_in("http", {"address": f"{server.url}/net", "retry_wait_min": 0}) == "net"


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (404, InputError, "no state there"),
        (b"", InputError, "no state there"),
        (403, InputError, "answered 403. Check this stack's credentials"),
        (500, InfrastructureError, "answered 500"),
        (b"<html>planted", InputError, "no state file"),
        ({"encrypted_data": "planted"}, InputError, "it is encrypted"),
        ({"version": 3, "modules": []}, InputError, "version 3"),
    ],
)
def test_a_failed_read_names_the_place_and_no_secret(server, answer, error, words):
    server.answers["/net"] = answer
    address = server.url.replace("//", "//user:planted@") + "/net?token=planted"
    with pytest.raises(error, match=f"^{server.url}/net cannot be read: .*{words}") as raised:
        name_in("http", {"address": address, "retry_max": 0})
    assert "planted" not in str(raised.value)


@pytest.mark.parametrize(
    ("backend", "config", "words"),
    [
        ("s3", {"bucket": "b", "key": "k", "workspace_key_prefx": "p"}, "Did you mean"),
        ("s3", {"bucket": "b"}, 'missing required field "key"'),
        ("s3", {"bucket": "b", "key": "k"}, "no region"),
        ("http", {"address": "file:///state"}, "not valid"),
        ("http", {"address": "http://127.0.0.1", "retry_max": "planted"}, "retry_max"),
    ],
)
def test_a_wrong_config_says_what_to_mend(server, backend, config, words):
    with pytest.raises(InputError, match=words) as raised:
        name_in(backend, config)
    assert "planted" not in str(raised.value) and not server.requests


def service_account(server):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    server.answers["/token"] = {"access_token": "minted", "expires_in": 3600}
    account = {"type": "service_account", "client_email": "reader@example.invalid"}
    return json.dumps(account | {"private_key": key.decode(), "token_uri": f"{server.url}/token"})


def test_gcs_reads_a_workspace_with_a_token_or_a_service_account(server):
    server.answers["/storage/v1/b/states/o/net%2Fblue.tfstate"] = state_of(name="blue")
    endpoint = f"{server.url}/storage/v1/"
    config = {"bucket": "states", "prefix": "net", "storage_custom_endpoint": endpoint}
    assert name_in("gcs", config | {"access_token": "own", "encryption_key": KEY}, "blue") == "blue"
    [request] = server.requests
    assert request.headers["authorization"] == "Bearer own"
    assert request.headers["x-goog-encryption-key"] == KEY

    os.environ["GOOGLE_CREDENTIALS"] = service_account(server)
    assert name_in("gcs", config, "blue") == "blue"
    minting = next(request for request in server.requests if request.path == "/token")
    claims = parse_qs(minting.body.decode())["assertion"][0].split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(claims + "=="))["scope"].endswith("read_only")
    assert server.requests[-1].headers["authorization"] == "Bearer minted"


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth.transport.requests", None)
    with pytest.raises(InputError, match=r"shadowplan\[gcs\]"):
        name_in("gcs", {"bucket": "states", "storage_custom_endpoint": server.url})
    monkeypatch.setitem(sys.modules, "azure.storage.blob", None)
    monkeypatch.delitem(sys.modules, azurerm.__name__)
    with pytest.raises(InputError, match=r"shadowplan\[azure\]"):
        name_in("azurerm", BLOB)


BLOB = {"storage_account_name": "acme", "container_name": "states", "key": "net"}


@pytest.fixture
def azure(server, monkeypatch):
    cloud = azurerm.AzureCloud(server.url + "/{}", server.url, "https://127.0.0.1")
    monkeypatch.setitem(azurerm.CLOUDS, "public", cloud)
    server.answers["/acme/states/netenv%3Ablue"] = state_of(name="blue")
    return server


def test_azurerm_reads_a_workspace_with_a_key_or_a_signature(azure):
    assert name_in("azurerm", BLOB | {"access_key": KEY}, "blue") == "blue"
    assert name_in("azurerm", BLOB | {"sas_token": "?sv=1&sig=own"}, "blue") == "blue"
    with pytest.raises(InputError, match="no state there"):
        name_in("azurerm", BLOB | {"access_key": KEY}, "red")
    by_key, by_signature, _ = azure.requests
    assert by_key.headers["authorization"].startswith("SharedKey acme:")
    assert "sig=own" in by_signature.path
    assert {request.method for request in azure.requests} == {"GET"}


def test_azurerm_looks_the_accounts_key_up(azure, monkeypatch):
    principal = mock.Mock(get_token=lambda scope: AccessToken("minted", 0))
    monkeypatch.setattr(azurerm, "principal_of", lambda *_: principal)
    account = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/acme"
    azure.answers[f"{account}/listKeys"] = {"keys": [{"value": KEY}]}
    config = BLOB | {"subscription_id": "s", "resource_group_name": "g"}
    assert name_in("azurerm", config, "blue") == "blue"
    assert azure.requests[0].headers["authorization"] == "Bearer minted"


@pytest.mark.parametrize(
    ("variables", "kind"),
    [
        ({"ARM_CLIENT_SECRET": "s"}, "ClientSecretCredential"),
        ({"ARM_USE_OIDC": "true", "ARM_OIDC_TOKEN": "t"}, "ClientAssertionCredential"),
        ({"ARM_USE_MSI": "true"}, "AzureCliCredential"),  # It is confined.
    ],
)
def test_azurerm_signs_in_as_its_variables_say(azure, variables, kind):
    settings = settings_of("azurerm", BLOB | {"tenant_id": "t", "client_id": "c"}, variables)
    request = StateRequest("azurerm", {}, "default", machine_identity=False)
    assert type(azurerm.principal_of(settings, request, azurerm.CLOUDS["public"])).__name__ == kind
