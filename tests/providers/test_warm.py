"""A run gets the credentials that a fresh process would."""

import os
import sys
import time
from contextlib import ExitStack

import pytest

from shadowplan.errors import ShadowplanError
from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.engine import configure
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.credential_files import texts_in
from shadowplan.providers.pool import ProviderPool
from tests.support import parts

# It reads its token once, and a read fails once the token is not the one in `valid`.
PROVIDER = """
from pathlib import Path
from shadowplan.sdk import Attribute, DataSource, Provider

class Who(DataSource):
    schema = {"token": Attribute(str, computed=True)}
    def read(self, data):
        with open("reads", "a") as reads:
            reads.write(".")
        if self.client != Path("valid").read_text():
            raise ValueError("403")
        data.set("token", self.client)

provider = Provider(configure=lambda _: Path("minted").read_text(), data_sources={"who": Who})
"""


@pytest.fixture
def new_pool(tmp_path):
    with ExitStack() as stack:
        yield lambda **given: stack.enter_context(ProviderPool(cache=tmp_path / "cache", **given))


def serving(pool, build, run, settings=(), folder=None):
    with pool.lease(build, "key", lambda one: one.pid, folder, settings=settings, run=run) as held:
        return held[1]


@pytest.mark.parametrize(
    ("file", "settings", "environment"),
    [
        (".aws/credentials", {}, {}),
        (".aws/sso/cache/a.json", {}, {}),
        (".config/gcloud/application_default_credentials.json", {}, {}),
        (".vault-token", {}, {}),
        ("a", {}, {"AWS_SHARED_CREDENTIALS_FILE": "{}/a"}),
        ("b", {}, {"KUBECONFIG": "{0}/a:{0}/b"}),
        ("az/profile", {}, {"AZURE_CONFIG_DIR": "{}/az"}),
        ("a", {"auth": [{"files": ["~/a"]}]}, {}),
        ("relative", {"key_file": "relative"}, {}),
    ],
)
def test_a_change_to_a_credential_file_retires_the_process(
    new_pool, builds, tmp_path, file, settings, environment
):
    named = {name: text.format(tmp_path) for name, text in environment.items()}
    pool, path = new_pool(environment=named | {"HOME": str(tmp_path)}), tmp_path / file

    def pid(run):
        return serving(pool, builds["random"], run, list(texts_in(settings)), tmp_path)

    before = pid("1")
    (tmp_path / "unrelated").write_text("x")
    assert pid("2") == before
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("account 1")
    made = pid("3")
    path.write_text("account 2")
    assert len({before, made, pid("4")}) == 3


def test_no_job_starts_on_a_configuration_older_than_five_minutes(new_pool, builds, monkeypatch):
    pool, now = new_pool(max_age_seconds=3600), time.time()
    first = serving(pool, builds["random"], "1")
    monkeypatch.setattr(time, "time", lambda: now + 290)
    assert serving(pool, builds["random"], "1") == first
    monkeypatch.setattr(time, "time", lambda: now + 310)
    assert serving(pool, builds["random"], "1") != first


def test_a_read_that_fails_on_an_inherited_process_is_tried_once_on_a_fresh_one(
    new_pool, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "minting.py").write_text(PROVIDER)
    command = (sys.executable, "-m", "shadowplan.sdk.serve", "minting:provider")
    build = Build("acme/minting", "1.0.0", "minting", command)
    pool = new_pool(max_processes=1)
    schemas = pool.schemas(build)
    codec, empty = schemas.data_source("who").codec, schemas.provider.codec.encode({})

    def read(run, *, minted, valid):
        for name, text in {"minted": minted, "valid": valid, "reads": ""}.items():
            (tmp_path / name).write_text(text)
        request = {"type_name": "who", "config": codec.encode({"id": None, "token": None})}
        held = pool.lease(build, "k", lambda one: configure(schemas.provider, empty, one), run=run)
        with held as (provider, _):
            state = codec.decode(provider.call(calls.READ_DATA, request).get("state"))
        return state and state["token"], len((tmp_path / "reads").read_text())

    assert read("1", minted="a", valid="a") == ("a", 1)
    assert read("2", minted="b", valid="b") == ("b", 2)
    assert read("3", minted="b", valid="revoked") == (None, 2)
    assert read("3", minted="b", valid="revoked") == (None, 1)
    assert [one.leases for one in pool.processes()] == [0]


def test_cached_schemas_are_those_of_this_environment(new_pool):
    build = Catalog([parts.plugin_dir(vault="3.0.1")]).find("vault")

    def required(**environment):
        pool = new_pool(environment={"PATH": os.defpath} | environment)
        address = pool.schemas(build).provider.block.attributes["address"]
        return address.required, bool(pool.processes())

    assert required() == (True, True)
    assert required(VAULT_ADDR="http://127.0.0.1:1") == (False, True)
    assert required(OLDPWD="/elsewhere") == (True, False)


def test_a_worker_follows_its_credentials_and_keeps_them_out_of_errors(fleet):
    leaking = PROVIDER.replace('"403"', 'f\'403 {__import__("os").environ["ACME_TOKEN"]}\'')
    fleet.write(leaking, "minting.py")
    fleet.write('python_providers = {"hashicorp/who" = "minting:provider"}', "shadowplan.toml")
    fleet.env |= {"PYTHONPATH": str(fleet.folder), "ACME_TOKEN": "from-the-environment"}
    fleet.worker()
    stack = {"data": {"who": {"i": {}}}, "output": {"token": {"value": "${data.who.i.token}"}}}

    def token(minted, valid):
        fleet.write(minted, "minted")
        fleet.write(valid, "valid")
        fleet.client.apply(stack, stack="who").wait()
        return fleet.client.outputs("who")["token"]

    assert [token("a", "a"), token("b", "b")] == ["a", "b"]
    with pytest.raises(ShadowplanError, match=r"403 \(sensitive value\)"):
        token("b", "revoked")
