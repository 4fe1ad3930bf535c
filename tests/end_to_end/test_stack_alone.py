"""Each stack's credentials, and the confinement of stacks whose files came by token."""

import json
import os
import sys
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from shadowplan import NoWorkerError, RunFailedError
from shadowplan.client.waiting import RunWaiter
from shadowplan.journal.stacks import read_stack_record
from shadowplan.service.runs import RunStatus
from tests.support import aws, parts
from tests.support.journals import everything_in
from tests.support.project import Fleet, replayed
from tests.support.redis_server import RedisServer
from tests.support.served import Served
from tests.support.tofu import Tofu
from tests.support.waiting import until

SETTINGS = """
allow_provisioners = true

[[approvals]]
stacks = "guarded-*"

[[credentials]]
stacks = ["tenant-*", "guarded-marked"]
for = "plan"
environment = { ROLE = "read-{stack}" }
inherit = ["CLOUD_REGION"]
files = ["SECRETS/{stack}"]

[[credentials]]
stacks = ["tenant-*", "guarded-*"]
environment = { ROLE = "write-{stack}" }
command = ["SECRETS/mint", "{stack}"]
"""
# It answers with the variables and the files that it is asked for, and "denied" for the others.
PROBE = """
import json, os, sys
def read(place):
    try:
        return open(place).read() if "/" in place else os.environ[place]
    except (PermissionError, KeyError):
        return "denied"
print(json.dumps({name: read(place) for name, place in json.load(sys.stdin).items()}))
"""


def probing(**places):
    """A stack that reads these places while it plans, and again while it applies."""
    probe = {"program": [sys.executable, "-c", PROBE], "query": places}
    return {
        "resource": {"terraform_data": {"a": {}}},
        "data": {
            "external": {"plan": probe, "apply": probe | {"depends_on": ["terraform_data.a"]}}
        },
        "output": {
            phase: {"value": f"${{data.external.{phase}.result}}"} for phase in ("plan", "apply")
        },
    }


def planned(run):
    return run.wait().plan.json()["planned_values"]["outputs"]["plan"]["value"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    secrets = folder / "secrets"
    for name in ("tenant-a/token", "tenant-b/token", "key", "../fleet/.shadowplan/spool/answer"):
        (secrets / name).parent.mkdir(parents=True, exist_ok=True)
        (secrets / name).write_text(f"planted {name}")
    (secrets / "mint").write_text('#!/bin/sh\necho "{\\"SESSION\\": \\"minted-for-$1\\"}"')
    (secrets / "mint").chmod(0o700)
    mirror = parts.plugin_dir(external="2.3.5", **parts.CURRENT)
    with (
        RedisServer(folder / "redis") as server,
        replayed(Fleet(folder / "fleet", server.url, mirror)) as fleet,
    ):
        fleet.write(SETTINGS.replace("SECRETS", str(secrets)), "shadowplan.toml")
        variables = {"CLOUD_KEY": "planted-cloud-key", "CLOUD_REGION": "north", "ROLE": "worker"}
        worker = fleet.worker(env=variables | {"TF_VAR_brief": "planted-variable"})
        served = Served(fleet)
        holder = served.holder("*", "apply,files,secrets,record,preview")
        yield SimpleNamespace(
            fleet=fleet, secrets=secrets, worker=worker, holder=holder, server=server
        )
        holder.client.close()


def test_each_stack_and_phase_gets_its_own_entrys_variables(site):
    client = site.fleet.client
    config = probing(role="ROLE", region="CLOUD_REGION", key="CLOUD_KEY")
    for stack in ("tenant-x", "tenant-y", "unnamed"):
        client.apply(config, stack=stack).wait()
    for stack in ("tenant-x", "tenant-y"):
        assert client.outputs(stack) == {
            "plan": {"role": f"read-{stack}", "region": "north", "key": "denied"},
            "apply": {"role": f"write-{stack}", "region": "denied", "key": "denied"},
        }
    assert client.outputs("unnamed")["apply"]["key"] == "planted-cloud-key"
    with pytest.raises(RunFailedError, match="cannot be filled"):
        client.plan(config, stack="tenant-x y").wait()


def test_a_plan_that_needs_approval_gets_only_credentials_that_are_marked_for_it(site):
    config, client = probing(role="ROLE", session="SESSION"), site.fleet.client
    marked, unmarked = (client.plan(config, stack=f"guarded-{end}") for end in ("marked", "other"))
    assert planned(marked) == {"role": "read-guarded-marked", "session": "denied"}
    assert planned(unmarked) == {"role": "denied", "session": "denied"}


def test_a_commands_answer_reaches_a_provisioner_and_is_neither_shown_nor_stored(site, tmp_path):
    command = f"echo $SESSION | tee {tmp_path}/seen; false"
    resource = {"provisioner": {"local-exec": {"command": command}}}
    with pytest.raises(RunFailedError, match="exited with status 1") as failed:
        config = {"resource": {"terraform_data": {"a": resource}}}
        site.fleet.client.apply(config, stack="tenant-minted").wait()
    assert (tmp_path / "seen").read_text() == "minted-for-tenant-minted\n"
    with site.fleet.journal() as journal:
        history = journal.history("tenant-minted", "terraform_data.a")
        events = [entry.open(journal.keyring) for entry in history]
    kept = repr((events, everything_in(site.server.client), site.worker.log.read_text()))
    assert "minted-for" not in kept + str(failed.value)


def private_places(site):
    """Return what no confined stack may read."""
    return {
        "key": str(site.secrets / "key"),
        "spool": str(site.fleet.folder / ".shadowplan/spool/answer"),
        "settings": str(site.fleet.folder / "shadowplan.toml"),
        "environment": f"/proc/{site.worker.pid}/environ",
        "neighbour": str(site.secrets / "tenant-b/token"),
    }


def test_a_confined_program_reads_only_its_own_stacks_files(site, tmp_path):
    # A neighbour's provisioner says where its folder is, and holds that open.
    waiting = (
        f"echo own > note; pwd > {tmp_path}/folder; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    )
    resource = {"provisioner": {"local-exec": {"command": waiting}}}
    neighbour = site.fleet.client.apply(
        {"resource": {"terraform_data": {"a": resource}}}, stack="tenant-b"
    )
    try:
        until(lambda: (tmp_path / "folder").exists() and (tmp_path / "folder").read_text())
        private = private_places(site) | {"variable": "CLOUD_KEY"}
        private["folder"] = (tmp_path / "folder").read_text().strip() + "/note"
        config = probing(own=str(site.secrets / "tenant-a/token"), **private)
        confined = planned(site.holder.client.plan(config, stack="tenant-a"))
        unconfined = planned(site.fleet.client.plan(config, stack="unnamed-reader"))
    finally:
        (tmp_path / "go").touch()
        neighbour.wait()
    assert confined == dict.fromkeys(private, "denied") | {"own": "planted tenant-a/token"}
    assert "denied" not in unconfined.values()


def test_a_confined_local_file_works_in_its_folder_and_nowhere_else(site, tmp_path):
    def reading(path):
        return {"data": {"local_file": {"a": {"filename": path}}}}

    for path in private_places(site).values():
        with pytest.raises(RunFailedError, match=r"permission denied|out of reach|outside"):
            site.holder.client.plan(reading(path), stack="tenant-files").wait()
    files = {
        "inside": {"filename": "../beside/a.txt", "content": "inside"},
        "outside": {"filename": str(tmp_path / "b.txt"), "content": "outside"},
    }
    with pytest.raises(RunFailedError) as failed:
        site.holder.client.apply({"resource": {"local_file": files}}, stack="tenant-files").wait()
    assert list(failed.value.errors) == ["local_file.outside"] and not os.listdir(tmp_path)


def test_a_stack_stays_confined_when_the_key_holder_runs_it(site):
    config = probing(key=str(site.secrets / "key"), variable="CLOUD_KEY")
    site.holder.client.apply(config, stack="sticky").wait()
    denied = {"key": "denied", "variable": "denied"}
    assert planned(site.fleet.client.plan(stack="sticky")) == denied
    assert planned(site.fleet.client.plan(config, stack="sticky")) == denied


def test_a_saved_plan_is_applied_in_a_folder_that_no_plan_has_had(site):
    client, config = site.holder.client, probing()
    for source in config["data"]["external"].values():
        source["program"] = ["sh", "-c", 'echo "{\\"folder\\": \\"$PWD\\"}"']
    client.apply({"resource": {"random_pet": {"a": {}}}}, stack="saved").wait()
    client.apply(plan_id=client.plan(config, stack="saved").wait().plan.id).wait()
    outputs = client.outputs("saved")
    assert "shadowplan-work-" in outputs["apply"]["folder"] != outputs["plan"]["folder"]


def test_a_confined_stack_takes_no_ephemeral_value_from_the_workers_environment(site):
    config = probing() | {"variable": {"brief": {"ephemeral": True}}}
    site.holder.client.apply(config, stack="forgetful", variables={"brief": "given"}).wait()
    with pytest.raises(RunFailedError, match="brief"):
        site.holder.client.plan(stack="forgetful").wait()


def test_a_tokens_run_may_not_take_away_the_credentials_that_a_stack_has_had(site):
    keyed, client = site.fleet.client, site.holder.client
    config = probing(key="CLOUD_KEY")
    for stack in ("relying", "tenant-named"):
        keyed.apply(config, stack=stack).wait()
    keyed.apply({"resource": {"random_pet": {"a": {}}}}, stack="harmless").wait()
    with pytest.raises(RunFailedError, match=r'\[\[credentials\]\] with stacks = "relying"'):
        client.apply(config, stack="relying").wait()
    assert planned(keyed.plan(stack="relying")) == {"key": "planted-cloud-key"}
    client.apply(config, stack="tenant-named").wait()
    client.apply({"resource": {"random_pet": {"a": {"length": 3}}}}, stack="harmless").wait()


def test_a_token_records_a_run_and_so_confines_the_stack(site):
    holder = site.holder
    holder.write('resource "random_pet" "a" {}', "main.tf")
    tool = Tofu(holder.folder, holder.plugin_dir).init()
    command = ("record", "--stack", "watched", "--", tool.binary, "apply", "-auto-approve")
    assert "shadowplan: Warning" not in holder.run(*command, env=tool.env | holder.env).text
    assert holder.run("state", "list", "--stack", "watched").stdout == "random_pet.a\n"
    with site.fleet.journal() as journal:
        assert read_stack_record(journal, "watched").confined


def test_a_tokens_preview_is_confined_and_has_the_shadows_own_entry(site):
    fleet, holder = site.fleet, site.holder
    entry = 'stacks = "*"\nenvironment = { ROLE = "shadow-{stack}" }\n'
    entry += f'files = ["{site.secrets}/tenant-a"]'
    fleet.write(f"[[credentials]]\n{entry}", "staging.toml")
    staging = {"SHADOWPLAN_CONFIG": "staging.toml", "CLOUD_KEY": "planted-cloud-key"}
    shadow = fleet.shadow(env=staging)
    fleet.client.apply({"resource": {"terraform_data": {"a": {}}}}, stack="previewed").wait()
    private = private_places(site) | {
        "variable": "CLOUD_KEY",
        "shadow": f"/proc/{shadow.pid}/environ",
    }
    config = probing(role="ROLE", own=str(site.secrets / "tenant-a/token"), **private)
    # The proposal adds an instance unless the data source's program saw exactly this.
    expected = dict.fromkeys(private, "denied")
    expected |= {"role": "shadow-previewed", "own": "planted tenant-a/token"}
    is_as_expected = "jsonencode(data.external.plan.result) == jsonencode(local.expected)"
    config = {
        "locals": {"expected": expected},
        "data": {"external": {"plan": config["data"]["external"]["plan"]}},
        "resource": {"terraform_data": {"a": {}, "b": {"count": f"${{{is_as_expected} ? 0 : 1}}"}}},
    }
    path = holder.write(config, "proposed/main.tf.json").parent
    command = ("preview", path, "--stack", "previewed", "--read-data", "external")
    holder.run(*command, code=0)
    assert "terraform_data.b" in fleet.run(*command, code=2, env=staging).stdout


def test_a_worker_that_cannot_confine_leaves_the_run_to_another_and_says_why(fleet, monkeypatch):
    # This worker's settings lie in a folder that it would let confined providers read.
    fleet.write(f'[[credentials]]\nstacks = "*"\nfiles = ["{fleet.folder}"]', "unsafe.toml")
    fleet.worker(env={"SHADOWPLAN_CONFIG": "unsafe.toml"})
    with Served(fleet).holder("*", "apply,files").client as client:
        run = client.apply({"resource": {"random_pet": {"a": {}}}}, stack="s")
        with monkeypatch.context() as patch, pytest.raises(NoWorkerError, match="cannot confine"):
            patch.setattr("shadowplan.client.waiting.WORKER_GRACE_SECONDS", 0.5)
            run.wait()
        fleet.worker()
        assert run.wait().status == "succeeded"


def test_a_wait_gives_up_on_a_job_that_is_offered_and_declined_again_and_again(monkeypatch):
    waiter, clock = RunWaiter(), SimpleNamespace(now=time.monotonic())
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    with pytest.raises(NoWorkerError, match="why"):
        for second in range(20):
            clock.now += 1
            unserved = "" if second % 5 == 4 else "why"
            run = RunStatus(id="r", stack="s", kind="apply", status="running", marks=second)
            waiter.note(replace(run, unserved=unserved))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_aws_provider_applies_and_destroys_while_confined(tmp_path, redis_url):
    with (
        aws.Moto() as moto,
        replayed(Fleet(tmp_path / "fleet", redis_url, parts.plugin_dir(aws=aws.NEW))) as fleet,
    ):
        variables = [f"{name} = {json.dumps(text)}" for name, text in moto.environment({}).items()]
        entry = f'[[credentials]]\nstacks = "shop"\nenvironment = {{ {", ".join(variables)} }}'
        fleet.write(entry, "shadowplan.toml")
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        with Served(fleet).holder("shop", "apply,files").client as client:
            client.apply(moto.stack(), stack="shop").wait()
            assert moto.inventory() == {"vpcs": 1, "instances": 1, "roles": 1, "tables": 1}
            client.destroy(stack="shop").wait()
        assert not moto.inventory()
