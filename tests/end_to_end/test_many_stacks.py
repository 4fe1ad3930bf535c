"""A service with many tenants: listing them, following runs, and rolling a template out."""

import asyncio
import json
import runpy
import signal
import threading
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
import uvicorn

from shadowplan import AsyncClient, InfrastructureError, InputError, RunFailedError
from tests.support.ports import free_port
from tests.support.waiting import until

TEMPLATE = """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
variable "uri" {}
variable "name" {}
variable "size" { default = 1 }
variable "pinned" { default = false }
provider "restapi" {
  uri                  = var.uri
  write_returns_object = true
}
resource "restapi_object" "site" {
  path                    = "/objects"
  data                    = jsonencode({ name = var.name, size = var.size, edition = EDITION })
  ignore_changes_to       = ["id"]
}
resource "terraform_data" "disk" { triggers_replace = var.pinned ? EDITION : 0 }
output "size" { value = var.size }
"""


def template(fleet, edition):
    return fleet.write(TEMPLATE.replace("EDITION", str(edition)), "tenant/main.tf").parent


def provision(fleet, api, names, **more):
    async def all_at_once():
        async with AsyncClient(journal_url=fleet.url, key=fleet.key) as client:
            folder = template(fleet, 1)
            runs = [
                await client.apply(
                    folder,
                    stack=name,
                    variables={"uri": api.url, "name": name, **more.get(name, {})},
                )
                for name in names
            ]
            await asyncio.gather(*(run.wait() for run in runs))

    asyncio.run(all_at_once())


def test_stacks_are_listed_changed_by_one_variable_and_deleted_once_empty(fleet, api):
    fleet.worker()
    client = fleet.client
    provision(fleet, api, ["t-a", "t-b", "t-c", "other"])
    client.plan(template(fleet, 1), stack="t-planned", variables={"uri": "", "name": ""}).cancel()
    assert [one.name for one in client.stacks("t-*", limit=2)] == ["t-a", "t-b"]
    (last,) = client.stacks("t-*", after="t-b")
    assert (last.instances, last.providers["hashicorp/restapi"]) == (2, "3.0.0")
    assert (last.last_run.kind, last.last_run.status) == ("apply", "succeeded")

    client.plan(stack="t-a", variables={"size": 9}).wait()
    changed = client.apply(stack="t-a", variables={"size": 40}).wait()
    client.apply(stack="t-a").wait()
    assert client.outputs("t-a") == {"size": 40}
    assert [run.id for run in client.runs("t-a")][1] == changed.id
    client.apply(template(fleet, 1), stack="t-a", variables={"uri": api.url, "name": "t-a"}).wait()
    assert client.outputs("t-a") == {"size": 1}

    api.objects[api.ids("t-b")[0]]["size"] = 7
    assert "1 drifted" in str(client.refresh(stack="t-b").wait().plan)
    assert [(one.address, one.gone) for one in client.drift("t-b")] == [
        ("restapi_object.site", False)
    ]
    listed = fleet.json("stacks", "t-*", "--json")["stacks"]
    assert [(one["name"], one["instances"], one["drifted"]) for one in listed] == [
        ("t-a", 2, 0),
        ("t-b", 2, 1),
        ("t-c", 2, 0),
    ]
    assert "restapi_object.site: " in fleet.run("stacks", "show", "t-b").stdout

    assert "still holds instances" in fleet.run("stacks", "delete", "t-c", code=1).stderr
    client.destroy(stack="t-c").wait()
    with pytest.raises(RunFailedError, match="was destroyed"):
        client.apply(stack="t-c").wait()
    fleet.run("stacks", "delete", "t-c")
    assert "t-c" not in fleet.run("stacks").stdout
    for ask in (client.state, client.outputs, client.drift, client.delete_stack):
        with pytest.raises(InputError, match="There is no stack t-c"):
            ask("t-c")


def test_a_run_is_queued_until_a_worker_begins_and_tells_of_each_instance(fleet, api):
    api.fail("create", "b", status=400)
    run = fleet.client.apply(api.stack("a", "b"), stack="s")
    assert run.status == "queued"
    fleet.worker()
    events = sorted(run.events(), key=lambda one: one.address)
    assert [one[:3] for one in events] == [
        ("restapi_object.a", "started", "create"),
        ("restapi_object.a", "succeeded", "create"),
        ("restapi_object.b", "started", "create"),
        ("restapi_object.b", "failed", "create"),
    ]
    assert "told to fail" in str(events[-1].error)
    assert (run.progress.done, run.progress.failed, run.progress.total) == (1, 1, 2)


def test_one_event_loop_follows_a_thousand_waits_with_no_thread_for_any(fleet, api):
    fleet.worker()
    gate = api.hold("create")

    async def follow():
        async with AsyncClient(journal_url=fleet.url, key=fleet.key) as client:
            run = await client.apply(api.stack("a"), stack="s")
            with pytest.raises(TimeoutError):
                await run.wait(0.1)
            before = threading.active_count()
            waits = asyncio.gather(*(run.wait() for _ in range(1000)))
            async for event in run.events():
                if event.status == "started":
                    assert threading.active_count() - before < 5
                    assert [one.name for one in await client.stacks()] == ["s"]
                    gate.open()
            await waits
            return event.status, run.status, (await run.plan()).has_changes

    assert asyncio.run(follow()) == ("succeeded", "succeeded", True)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("count", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_a_roll_out_stops_at_a_failing_canary_holds_a_replacement_and_outlives_a_kill(
    fleet, api, count
):
    fleet.worker()
    names = [f"t-{number:03}" for number in range(count)]
    slow, pinned, drifted = (names[count * percent // 100] for percent in (20, 75, 80))
    own = {name: {"size": size} for size, name in enumerate(names)} | {pinned: {"pinned": True}}
    provision(fleet, api, names, **own)
    api.objects[api.ids(drifted)[0]]["size"] = "drifted"
    command = ("rollout", template(fleet, 2), "--stack", "t-*", "--canary", 2, "--auto-approve")

    def editions():
        return Counter(one["edition"] for one in api.objects.values())

    rule = api.fail("update", "t-001")
    stopped = fleet.run(*command, code=1).stdout
    assert f"1 applied, 0 already done, 0 held, 1 failed, {count - 2} not reached" in stopped
    assert editions() == {1: count - 1, 2: 1}
    rule.open()

    gate, killed = api.hold("update", slow), fleet.spawn(*command)
    gate.wait()
    killed.kill()
    gate.open()
    ended = fleet.run(*command, code=2).stdout
    reason = "terraform_data.disk would be replaced, which needs --allow replace"
    assert f"Held: {reason}\n  1 stack: {pinned}" in ended
    assert editions() == {1: 1, 2: count - 1}
    assert api.objects[api.ids("t-017")[0]]["size"] == 17
    updates = Counter(
        one.name for one in api.requests if (one.operation, one.status) == ("update", 200)
    )
    assert set(updates.values()) == {1}
    assert (
        f"1 applied, {count - 1} already done" in fleet.run(*command, "--allow", "replace").stdout
    )


def test_a_plan_that_goes_beyond_its_preview_is_held(fleet, api):
    fleet.worker()
    provision(fleet, api, ["t-a", "t-b"])
    api.objects[api.ids("t-b")[0]]["size"] = 7
    folder = fleet.write('resource "random_pet" "new" {}', "tenant/more.tf").parent
    findings = fleet.client.preview(folder, stack="t-*").findings
    assert [(one["stack"], one["kind"]) for one in findings] == [
        ("t-a", "create"),
        ("t-b", "create"),
    ]
    report = fleet.client.rollout(folder, stack="t-*")
    assert (report.applied, report.held) == (
        ["t-a"],
        {"t-b": ["the preview did not show the update of restapi_object.site"]},
    )


def test_the_manuals_web_service_provisions_a_tenant(fleet):

    fleet.worker()
    fleet.write('variable "size" {}\nresource "terraform_data" "a" {}', "tenant/main.tf")
    with fleet.inside():
        app = runpy.run_path(Path(__file__).parents[2] / "docs/examples/tenants.py")["app"]
        server = uvicorn.Server(uvicorn.Config(app, port=(port := free_port()), log_level="error"))
        (thread := threading.Thread(target=server.run)).start()
        try:
            until(lambda: server.started)
            send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            url = f"http://127.0.0.1:{port}/tenants"
            told = send(urllib.request.Request(f"{url}/acme", b'{"size": 2}', method="PUT")).read()
            listed = json.load(send(url))
        finally:
            server.should_exit = True
            thread.join()
    assert told == b"terraform_data.a started\nterraform_data.a succeeded\nsucceeded\n"
    assert listed == {"tenant-acme": 0}


def test_a_roll_out_holds_drift_that_its_preview_did_not_show_and_a_forgetting(fleet, api):
    fleet.worker()
    files = api.stack("a")
    files["resource"]["restapi_object"]["a"] |= {
        "ignore_server_additions": False,
        "ignore_changes_to": ["id"],
    }
    fleet.client.apply(files, stack="t").wait()
    api.objects[api.ids("a")[0]]["name"] = "by hand"
    files["resource"]["restapi_object"]["a"]["debug"] = True
    assert fleet.client.rollout(files, stack="t").held == {
        "t": ["the preview did not show the update of restapi_object.a.data"]
    }
    forgetting = {"removed": [{"from": "restapi_object.a", "lifecycle": {"destroy": False}}]}
    report = fleet.client.rollout(api.stack() | forgetting, stack="t")
    assert report.held == {"t": ["restapi_object.a would be forgotten, which needs --allow delete"]}


def test_stacks_from_folders_of_their_own_keep_their_variable_files(fleet):
    fleet.worker()
    for folder, size in (("a", 100), ("b", 100), ("template", 1)):
        fleet.write('variable "size" {}\noutput "size" { value = var.size }', f"{folder}/main.tf")
        fleet.write(f"size = {size}", f"{folder}/terraform.tfvars")
    for name in "ab":
        fleet.run("apply", name, "--stack", name, "--auto-approve")
    command = ("rollout", "template", "--stack", "*", "--auto-approve")
    assert "template/terraform.tfvars is not committed" in fleet.run(*command, code=2).stdout
    (fleet.folder / "template/terraform.tfvars").unlink()
    fleet.write('output "more" { value = 1 }', "template/more.tf")
    assert "2 applied" in fleet.run(*command, env={"TF_VAR_size": "9"}).stdout
    assert [fleet.client.outputs(name) for name in "ab"] == [{"size": 100, "more": 1}] * 2


def test_ctrl_c_cancels_a_roll_outs_applies(fleet, api):
    fleet.worker()
    fleet.client.apply(api.stack("a"), stack="t").wait()
    files, gate = api.stack("a", "b", "c"), api.hold("create", "b")
    files["resource"]["restapi_object"]["c"]["depends_on"] = ["restapi_object.b"]
    fleet.write(files, "next/main.tf.json")
    rolling = fleet.spawn("rollout", "next", "--stack", "t", "--auto-approve")
    gate.wait()
    rolling.send_signal(signal.SIGINT)
    until(lambda: fleet.client.runs("t")[0].progress.cancelling)
    gate.open()
    assert rolling.wait() and "Roll-out stopped" in rolling.log.read_text()
    assert api.names() == ["a", "b"]


def test_closing_a_client_ends_the_waits_on_it(fleet):
    async def wait_while_closing():
        client = AsyncClient(journal_url=fleet.url, key=fleet.key)
        waiting = asyncio.create_task((await client.apply({}, stack="s")).wait())
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        await client.close()
        await asyncio.wait_for(waiting, 5)

    with pytest.raises(InfrastructureError, match="closed"):
        asyncio.run(wait_while_closing())


def test_an_argument_of_the_wrong_type_is_refused_before_it_is_queued(fleet):
    with pytest.raises(InputError, match="`id`"):
        fleet.client.import_("random_pet.a", 123, stack="s")
