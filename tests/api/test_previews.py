"""Previews that a token asks for: the shadows run them, and they keep to the token's stacks."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Caller
from shadowplan.service.preview_jobs import PATIENCE_SECONDS
from shadowplan.service.rollouts import PreviewRollout
from shadowplan.settings import load_settings
from tests.api.conftest import TENANT
from tests.faults.rig import children
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.served import Served

READER = """
data "terraform_remote_state" "network" {
  backend = "shadowplan"
  config  = { stack = "acme-network" }
}
resource "terraform_data" "%s" {
  input = "${data.terraform_remote_state.network.outputs.zone}-%s"
}
"""


@pytest.fixture
def own(tmp_path):
    """A fleet and its API, with no shadow yet. Any stack may read any other."""
    with (
        RedisServer(tmp_path / "redis") as server,
        closing(Fleet(tmp_path / "fleet", server.url)) as fleet,
    ):
        settings = '[[credentials]]\nstacks = "*"\n[[remote_states]]\nstacks = "*"\nread = "*"\n'
        fleet.write(settings, "shadowplan.toml")
        fleet.worker()
        yield Served(fleet)


def network(zone, other="same"):
    return {"output": {"zone": {"value": zone}, "other": {"value": other}}}


def test_with_no_shadow_a_preview_fails_after_ten_seconds_and_says_what_to_start(own):
    own.fleet.client.apply(network("a"), stack="acme-network").wait()
    holder = own.holder("acme-*", "preview")
    holder.write(network("b"))

    started = time.monotonic()
    done = holder.run("preview", ".", "--stack", "acme-*", code=1)

    assert "No shadow has served this preview for 10 s" in done.stderr
    assert "start `shadowplan shadow`" in done.stderr
    assert time.monotonic() - started > PATIENCE_SECONDS


def test_a_shadow_that_is_killed_loses_no_stack(own, api):
    stacks = [f"acme-{number}" for number in range(10)]
    for run in [own.fleet.client.apply(api.stack("a"), stack=stack) for stack in stacks]:
        run.wait()
    holder = own.holder("acme-*", "preview")
    holder.write(api.stack(a={"size": 2}, provider={"timeout": 99}))  # This makes it read.
    gate, doomed = api.hold("read"), own.fleet.shadow()
    arguments = ("preview", ".", "--stack", "acme-*", "--json")
    with closing(holder):
        preview = holder.spawn(*arguments)
        gate.wait(timeout=60)

        own.fleet.shadow()
        doomed.kill()
        doomed.wait()
        gate.open()

        assert preview.wait(120) == 2, preview.log.read_text()
    report = json.loads(preview.log.read_text())
    assert report["skipped"] == 0
    assert sorted(finding["job"].partition("/")[0] for finding in report["findings"]) == stacks
    assert {request.operation for request in api.requests} == {"create", "read"}


def test_a_tokens_previews_share_a_provider_only_where_all_untrusted_files_are_its_own(own, api):
    files, edited = api.stack("a"), api.stack(a={"size": 2})
    tenant = own.holder("acme-sent-*", "apply,files").client
    runs = [own.fleet.client.apply(files, stack=f"acme-keyed-{number}") for number in range(3)]
    runs += [tenant.apply(files, stack=f"acme-sent-{number}") for number in range(2)]
    for run in runs:
        run.wait()
    shadow = own.fleet.shadow()

    def processes_after(holder, pattern, stacks):
        assert holder.client.preview(edited, stack=pattern).json()["mismatched"] == stacks
        return set(children(shadow.pid, "terraform-provider-restapi"))

    one_token, another = own.holder("acme-*", "preview"), own.holder("acme-*", "preview")
    shared = processes_after(one_token, "acme-keyed-0", 1)
    assert shared and processes_after(one_token, "acme-keyed-*", 3) == shared
    of_both = processes_after(another, "acme-keyed-*", 3)
    assert of_both > shared
    with_one_sent = processes_after(one_token, "acme-sent-0", 1)
    assert of_both < with_one_sent < processes_after(one_token, "acme-sent-1", 1)


def test_a_reader_outside_the_scope_is_only_counted_and_cannot_be_fed_a_value(own, api):
    fleet = own.with_shadow().fleet
    fleet.client.apply(network(api.url), stack="acme-network").wait()
    for stack, name in (("acme-app", "ours"), ("rival-app", "theirs")):
        folder = fleet.write(READER % (name, name), f"{name}/main.tf").parent
        fleet.client.apply(folder, stack=stack).wait()
    fed = api.stack("a")
    fed["data"] = {
        "terraform_remote_state": {
            "network": {"backend": "shadowplan", "config": {"stack": "acme-network"}}
        }
    }
    fed["provider"]["restapi"]["uri"] = "${data.terraform_remote_state.network.outputs.zone}"
    fleet.client.apply(fed, stack="rival-api").wait()
    holder = own.holder("acme-*", "preview")
    holder.write(network(f"{api.url}/planted"))

    shown = [
        holder.run("preview", ".", "--stack", "acme-network", *form, code=2).text
        for form in (("--json",), ("--markdown",), ())
    ]

    report = json.loads(shown[0])
    assert {finding["job"].partition("@")[0] for finding in report["findings"]} == {
        "acme-network/output.zone",
        "acme-app/terraform_data.ours",
    }
    assert report["outside_scope"]["mismatched"] == 2
    assert not any("rival" in text or "theirs" in text for text in shown)
    assert not any("planted" in request.path for request in api.requests)
    fleet.run("preview", holder.folder, "--stack", "acme-network", code=2)
    assert any("planted" in request.path for request in api.requests)

    holder.write(network(api.url, other="changed"))
    assert "outside_scope" not in holder.client.preview(holder.folder, stack="acme-network").json()


def test_a_stack_outside_the_scope_is_previewed_as_one_that_does_not_exist(served):
    served.with_shadow().fleet.client.apply(network("a"), stack="hidden-network").wait()
    holder = served.holder("shown-*", "preview")
    holder.write(network("b"))

    hidden, missing = (
        holder.run("preview", ".", "--stack", stack, code=1).text.replace(stack, "STACK")
        for stack in ("hidden-network", "missing-network")
    )

    assert hidden == missing


def test_a_token_without_files_previews_and_rolls_out_a_template_on_its_own_stacks(served):
    fleet = served.with_shadow().fleet
    folder = fleet.write(TENANT, "rolled/main.tf").parent
    fleet.run("publish", "rolled", folder)
    for stack in ("rolled-ours-1", "rolled-ours-2", "rolled-theirs"):
        fleet.client.apply(template="rolled", stack=stack, variables={"size": 2}).wait()
    fleet.write(TENANT + 'resource "terraform_data" "new" {}\n', "rolled/main.tf")
    fleet.run("publish", "rolled", folder)
    holder = served.holder("rolled-ours-*", "preview,apply")

    previewed = holder.client.preview(template="rolled", stack="rolled-*")
    assert len(previewed.findings) == 2 and "theirs" not in str(previewed)

    done = holder.run("rollout", "--template", "rolled", "--stack", "rolled-*", "--auto-approve")
    assert "theirs" not in done.text
    left = fleet.client.preview(folder, stack="rolled-*").findings
    assert [finding["job"].partition("/")[0] for finding in left] == ["rolled-theirs"]


def test_callers_that_wait_for_a_rollout_hold_up_nobody_else(own, api):
    own.with_shadow().fleet.client.apply(api.stack("a"), stack="acme").wait()
    holder, gate = own.holder("acme", "apply,files"), api.hold("update")
    holder.write(api.stack(a={"size": 2}))
    with closing(holder), ThreadPoolExecutor(40) as threads:
        holder.spawn("rollout", ".", "--stack", "acme", "--auto-approve")
        gate.wait()
        rollout = holder.get("rollouts").json["rollouts"][0]["id"]
        waits = [threads.submit(holder.get, f"rollouts/{rollout}?wait=60") for _ in range(40)]
        time.sleep(1)

        assert holder.get("stacks").status == 200

        assert not any(wait.done() for wait in waits)
        gate.open()
        assert {wait.result().status for wait in waits} == {200}


def test_the_preview_before_a_tokens_rollout_is_confined_with_a_template_too(
    served, template, stack, monkeypatch
):
    served.fleet.client.apply(template=template, stack=stack, variables={"size": 2}).wait()
    served.fleet.run(
        "publish", stack, served.fleet.write(TENANT + "# New.\n", f"{stack}/main.tf").parent
    )
    tasks = []
    monkeypatch.setattr(
        "shadowplan.replay.preview.estate.preview_each", lambda _, given: tasks.extend(given) or []
    )
    caller = Caller(name="ci", stacks=(stack,), rights=frozenset(["read", "apply"]))
    with Backend(load_settings(journal_url=served.fleet.url, key=served.fleet.key)) as backend:
        LocalService(backend, caller).call(PreviewRollout(stack, template=stack))
    assert [task.confined for task in tasks] == [True]
