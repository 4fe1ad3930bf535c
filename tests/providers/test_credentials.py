"""Which variables and files each stack is granted, and what a confined program can reach."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest

from shadowplan.errors import InputError, ShadowplanError
from shadowplan.lifecycle.provider import PROVISION
from shadowplan.providers import confinement
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.confinement import CannotConfineError
from shadowplan.providers.credentials import REUSE_SECONDS, Credentials
from shadowplan.providers.credentials_entry import CredentialsEntry
from shadowplan.providers.grants import WORKERS_OWN
from shadowplan.providers.pool import ProviderPool
from shadowplan.provisioners import Provisioners
from shadowplan.settings import load_settings
from shadowplan.values.codec import Codec
from shadowplan.values.from_plain import from_plain
from shadowplan.values.types import DYNAMIC

SETTINGS = """
[[credentials]]
stacks = "tenant-*"
for = "apply"
environment = { ROLE = "write-{stack}" }

[[credentials]]
stacks = "tenant-*"
environment = { ROLE = "any-{stack}" }
inherit = ["CLOUD_R*", "SHADOWPLAN_*"]

[[credentials]]
stacks = ["tenant-a", "reader"]
for = "plan"
environment = { ROLE = "read" }
"""
WORKERS = {"ROLE": "worker", "CLOUD_REGION": "north", "CLOUD_KEY": "planted-cloud-key"}


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Returns a function that reads settings, as a worker with planted variables would."""
    for name, value in WORKERS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SHADOWPLAN_KEY", "planted-key")
    monkeypatch.setenv("SHADOWPLAN_CONFIG", str(tmp_path / "worker/shadowplan.toml"))
    (tmp_path / "worker").mkdir()

    def read(text):
        (tmp_path / "worker/shadowplan.toml").write_text(text)
        return load_settings().stack_credentials()

    return read


def confined(*files, stack="s"):
    entry = CredentialsEntry(stacks="*", files=tuple(map(str, files)))
    return Credentials([entry]).grant(stack, "plan", confined=True)


def provision(grant, folder, name="local-exec", extra=(), **config):
    encoded = Codec(DYNAMIC).encode(from_plain(DYNAMIC, config))
    request = {"name": name, "provisioner_config": encoded}
    return Provisioners(True, dict(extra)).answer(PROVISION, request, folder, grant)


@pytest.mark.parametrize(
    ("stack", "purpose", "options", "variables", "has_own_home"),
    [
        ("other", "plan", {}, WORKERS, False),
        ("other", "plan", {"confined": True}, {}, True),
        ("other", "plan", {"only_marked": True}, {}, True),
        ("tenant-a", "apply", {}, {"ROLE": "write-tenant-a"}, False),
        ("tenant-a", "apply", {"confined": True}, {"ROLE": "write-tenant-a"}, True),
        ("tenant-a", "plan", {}, {"ROLE": "any-tenant-a", "CLOUD_REGION": "north"}, False),
        ("tenant-a", "plan", {"only_marked": True}, {"ROLE": "read"}, False),
        ("tenant-b", "plan", {"only_marked": True}, {}, True),
        ("reader", "apply", {}, {}, True),
    ],
)
def test_the_first_entry_that_serves_gives_all_of_a_stacks_variables(
    configured, stack, purpose, options, variables, has_own_home
):
    grant = configured(SETTINGS).grant(stack, purpose, **{"confined": False} | options)
    given = grant.environment
    assert {
        name: given[name] for name in (*WORKERS, "SHADOWPLAN_KEY") if name in given
    } == variables
    assert grant.has_own_home == has_own_home == ("HOME" not in given)


@pytest.mark.parametrize("stack", ["tenant-a b", "tenant-$(id)", "tenant-a\n", "tenant-é"])
def test_an_odd_name_is_not_filled_in(configured, stack):
    with pytest.raises(InputError, match="cannot be filled"):
        configured(SETTINGS).grant(stack, "plan", confined=False)


def test_a_commands_answer_is_reused_briefly_and_counts_as_secret(tmp_path, monkeypatch):
    script = (
        f'echo >> {tmp_path}/calls; echo "{{\\"SESSION\\": \\"$0-$(wc -l < {tmp_path}/calls)\\"}}"'
    )
    entry = CredentialsEntry(stacks="*", command=("sh", "-c", script, "{stack}"))
    credentials = Credentials([entry])

    def session(stack):
        grant = credentials.grant(stack, "apply", confined=False)
        assert grant.environment["SESSION"] in grant.secrets
        assert grant.environment["SESSION"] not in repr(grant) + grant.account
        return grant.environment["SESSION"]

    assert [session("blue"), session("green"), session("blue")] == ["blue-1", "green-2", "blue-1"]
    later = time.time() + REUSE_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert session("blue") == "blue-3"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hunter2; echo hunter2 >&2; exit 3", "exited with status 3"),
        ("echo hunter2", "did not print a JSON object"),
        ("""echo '{"A": ["hunter2"]}'""", "did not print a JSON object"),
        ("""echo '{"hunter2=": "a"}'""", "no environment variable can hold"),
    ],
)
def test_a_failing_command_is_named_and_not_quoted(script, message):
    credentials = Credentials([CredentialsEntry(stacks="*", command=("sh", "-c", script))])
    with pytest.raises(ShadowplanError, match=message) as failed:
        credentials.grant("s", "plan", confined=False)
    assert "hunter2" not in str(failed.value)


@pytest.mark.parametrize(
    ("command", "succeeds"),
    [
        ("echo new > made && mkdir deep && mv made deep/ && cat deep/made", True),
        ("cat $TOP/granted/token ~/.aws/config", True),
        ('echo a > "$HOME/a" && echo b > "$(mktemp)" && id -un >/dev/null', True),
        ("cat $TOP/private", False),
        ("cat ../private", False),
        ("ls $TOP", False),
        (": > $TOP/private", False),
        ("echo more >> $TOP/granted/token", False),
        ("cat $TOP/home/.aws/credentials", False),
        ("ln -s $TOP/private link", False),
        ("ln $TOP/private link", False),
        ("mkfifo pipe", False),
        ("cat /proc/$PPID/environ", False),
        ('test -n "$CLOUD_KEY"', False),
    ],
)
def test_a_confined_command_reaches_only_its_folder_and_its_files(
    configured, tmp_path, monkeypatch, command, succeeds
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("private", "granted/token", "home/.aws/config", "home/.aws/credentials", "own/a"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("planted")
    settings = {"command": command, "environment": {"TOP": str(tmp_path)}}
    answer = provision(
        confined(tmp_path / "granted", "~/.aws/config"), tmp_path / "own", **settings
    )
    assert ("diagnostics" not in answer) == succeeds, answer
    if not succeeds:
        assert "diagnostics" not in provision(WORKERS_OWN, tmp_path / "own", **settings)


def test_a_confined_command_has_no_capabilities_and_reaches_no_other_process(tmp_path):
    code = """
import ctypes, json, os, socket, sys
def refused(attempt):
    try:
        attempt()
    except PermissionError:
        return True
    return False
held = (ctypes.c_uint32 * 6)()
ctypes.CDLL(None).capget((ctypes.c_uint32 * 2)(0x20080522, 0), held)
signals = refused(lambda: os.kill(int(sys.argv[1]), 0))
connects = refused(lambda: socket.socket(socket.AF_UNIX).connect(sys.argv[2]))
print(json.dumps([any(held), signals, connects]))
"""
    with socket.socket(socket.AF_UNIX) as planted:
        planted.bind(str(tmp_path / "s"))
        planted.listen()
        command = [sys.executable, "-c", code, str(os.getpid()), str(tmp_path / "s")]
        done = confined().run(command, None, b"")
    version = confinement._landlock_version()
    assert json.loads(done.stdout) == [False, version >= 6, version >= 9]


def test_a_commands_own_variables_take_effect_only_once_it_is_confined(tmp_path):
    """The loader writes its log wherever LD_DEBUG_OUTPUT says, in any program that it starts."""
    (tmp_path / "own").mkdir()
    environment = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "escaped")}
    provision(confined(), tmp_path / "own", command="true", environment=environment)
    assert not list(tmp_path.glob("escaped*"))
    subprocess.run(["/bin/sh", "-c", "true"], env=environment)
    assert list(tmp_path.glob("escaped*"))


def test_a_python_provisioner_is_confined_too_and_its_output_masked(tmp_path, monkeypatch):
    (tmp_path / "peeking.py").write_text(
        "import os\nfrom shadowplan.sdk import Provisioner\n"
        "class Peek(Provisioner):\n"
        "    def provision(self, config, output):\n"
        "        print('noise')\n"
        "        output(f\"{os.environ['ROLE']} {os.environ['API_TOKEN']}\")\n"
        "        open(config['path'])\n"
    )
    (tmp_path / "private").write_text("planted")
    monkeypatch.syspath_prepend(tmp_path)
    entry = CredentialsEntry(stacks="*", environment={"ROLE": "own", "API_TOKEN": "planted-token"})
    for is_confined in (False, True):
        grant = Credentials([entry]).grant("s", "apply", confined=is_confined)
        extra = {"peek": "peeking:Peek"}
        answer = provision(grant, None, "peek", extra, path=str(tmp_path / "private"))
        assert answer["output"].startswith("own ") and "planted-token" not in str(answer)
        assert ("Permission denied" in str(answer)) == is_confined


def test_a_machine_that_cannot_confine_says_why(configured, tmp_path, monkeypatch):
    too_wide = configured(f'[[credentials]]\nstacks = "*"\nfiles = ["{tmp_path}"]')
    with pytest.raises(CannotConfineError, match=r"holds its private .*shadowplan\.toml"):
        too_wide.grant("s", "plan", confined=True)
    monkeypatch.setattr(confinement, "_landlock_version", lambda: 0)
    with pytest.raises(CannotConfineError, match="Landlock enabled"):
        confined()


@pytest.mark.parametrize(
    ("provider", "role", "is_confined", "processes"),
    [
        ("random", "same", True, 1),
        ("random", "{stack}", True, 2),
        ("restapi", "same", False, 1),
        ("restapi", "{stack}", False, 2),
        ("restapi", "same", True, 2),
    ],
)
def test_which_stacks_share_a_providers_process(builds, provider, role, is_confined, processes):
    credentials = Credentials([CredentialsEntry(stacks="*", environment={"ROLE": role})])
    used = set()
    with ProviderPool() as pool:
        for stack in ("a", "b", "a"):
            grant = credentials.grant(stack, "plan", confined=is_confined)
            with pool.lease(builds[provider], "key", lambda _: None, grant=grant) as (process, _):
                used.add(process.pid)
    assert len(used) == processes


@pytest.mark.parametrize("is_confined", [False, True])
def test_a_python_provider_starts_from_the_workers_folder_and_can_be_kept_from_it(
    tmp_path, monkeypatch, is_confined
):
    (tmp_path / "shadowplan.toml").write_text("planted")
    (tmp_path / "acme_helper.py").write_text(
        "import os\n"
        "try:\n"
        f"    SEEN = open({str(tmp_path / 'shadowplan.toml')!r}).read()\n"
        "except PermissionError:\n"
        "    SEEN = 'denied'\n"
        "SEEN += '_' + os.environ['ROLE']\n"
    )
    (tmp_path / "acme_peeking.py").write_text(
        "from acme_helper import SEEN\n"
        "from shadowplan.sdk import Attribute, Provider\n"
        "provider = Provider(schema={SEEN: Attribute(str, optional=True)})\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    build = Catalog([], {"acme/peeking": "acme_peeking:provider"}).find("acme/peeking")
    entry = CredentialsEntry(stacks="*", environment={"ROLE": "own"})
    with ProviderPool() as pool:
        schemas = pool.schemas(build, Credentials([entry]).grant("s", "plan", confined=is_confined))
    assert list(schemas.provider.block.attributes) == [
        "denied_own" if is_confined else "planted_own"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stacks = "a"\nfor = "refresh"', "Use plan or apply"),
        ('stacks = "a"\ncommand = "mint a"', "square brackets"),
        ('stacks = "a"\nenviroment = {}', 'Did you mean "environment"'),
        ('stacks = "a"\nenvironment = { "A=" = "hunter2" }', "cannot be empty"),
        ('for = "plan"', "missing required field `stacks`"),
    ],
)
def test_a_malformed_entry_is_refused_with_advice(configured, text, message):
    with pytest.raises(InputError, match=message) as refused:
        configured(f"[[credentials]]\n{text}")
    assert "hunter2" not in str(refused.value)
