"""Stacks that read each other: who is behind, who waits, and what may not be destroyed."""

import pytest
import redis

from shadowplan import InputError, RunFailedError
from shadowplan.journal.keys import LINKS
from tests.support.console import Console
from tests.support.waiting import until


@pytest.fixture
def linked(fleet):
    fleet.write('[[remote_states]]\nstacks = "*"\nread = "*"\n', "shadowplan.toml")
    fleet.worker()
    return fleet


def source(api, name, **outputs):
    """A stack whose apply can be held, since its object changes with its outputs."""
    declared = {output: {"value": value} for output, value in outputs.items()}
    return api.stack(**{name: {"outputs": outputs}}) | {"output": declared}


def reader(api, name, of, **more):
    used = "data.terraform_remote_state.up.outputs.id"
    files = api.stack(name)
    files["resource"]["restapi_object"][name]["data"] = (
        f'${{jsonencode({{name = "{name}", up = {used}}})}}'
    )
    seeing_drift = {"ignore_server_additions": False, "ignore_changes_to": ["id"]}
    files["resource"]["restapi_object"][name] |= seeing_drift
    read = {"up": {"backend": "shadowplan", "config": {"stack": of}}}
    files["resource"] |= more
    return files | {
        "data": {"terraform_remote_state": read},
        "output": {"id": {"value": f"${{{used}}}"}},
    }


def behind(fleet):
    listed = fleet.json("stacks", "--json")["stacks"]
    return {stack["name"]: stack["behind"] for stack in listed if stack["behind"]}


def chain(fleet, api):
    """Submitted together, so each waits for the one that it reads."""
    runs = [
        fleet.client.apply(source(api, "net", id=1, unused=1), stack="net"),
        fleet.client.apply(reader(api, "db", "net"), stack="db"),
        fleet.client.apply(reader(api, "app", "db"), stack="app"),
    ]
    for run in runs:
        run.wait()


def test_a_stack_is_behind_until_it_applies_an_output_that_it_uses(linked, api):
    client = linked.client
    chain(linked, api)
    assert [stack.reads for stack in client.stacks()] == [("db",), ("net",), ()]
    plan = client.plan(stack="db").wait().plan
    client.apply(source(api, "net", id=1, unused=2), stack="net").wait()
    assert behind(linked) == {}
    client.apply(plan_id=plan.id).wait()

    plan = client.plan(stack="db").wait().plan
    client.apply(source(api, "net", id=2, unused=2), stack="net").wait()
    with pytest.raises(
        RunFailedError, match=r"stale: data\.terraform_remote_state\.up\.outputs\.id"
    ):
        client.apply(plan_id=plan.id).wait()
    assert "Read by:\n  app" in linked.run("stacks", "show", "db").stdout

    api.fail("update", "db", status=400, times=1)
    with pytest.raises(RunFailedError):
        client.apply(stack="db").wait()
    assert behind(linked)["db"] == ["net"]
    client.refresh(stack="db").wait()
    assert behind(linked)["db"] == ["net"]
    client.apply(stack="db").wait()
    assert behind(linked) == {"app": ["db"]}
    console = Console(linked)
    assert "shadowplan_stacks_behind 1.0" in console.get("/metrics").text
    concerns = linked.json("status", "--json")["concerns"]
    assert [(concern["kind"], concern["stack"]) for concern in concerns] == [("behind", "app")]
    listed = console.get("/stacks?show=behind").text
    assert " 1 stack " in listed and " app behind " in listed
    client.apply(stack="app").wait()
    assert not linked.json("status", "--json")["needs_attention"]


def test_a_run_waits_for_its_sources_apply_and_two_that_read_each_other_both_end(linked, api):
    client = linked.client
    client.apply(source(api, "a", id=1), stack="a").wait()
    client.apply(reader(api, "b", "a"), stack="b").wait()
    gate = api.hold("update", "a")
    client.apply(source(api, "a", id=2), stack="a")
    gate.wait()
    waiting, cancelled = client.apply(stack="b"), client.plan(reader(api, "c", "a"), stack="c")
    until(lambda: waiting.progress.awaits_source and cancelled.progress.awaits_source)
    cancelled.cancel()
    assert cancelled.status == "cancelled"
    gate.open()
    waiting.wait()
    assert client.outputs("b") == {"id": 2}

    client.apply(reader(api, "a", "b"), stack="a").wait()
    for run in [client.apply(stack=name) for name in "abab"]:
        run.wait(60)


def test_a_stack_that_has_readers_is_destroyed_or_deleted_only_by_force(linked, api):
    client = linked.client
    chain(linked, api)
    assert "read by db" in linked.run("destroy", "--stack", "net", "--auto-approve", code=1).stderr
    plan = client.plan(stack="net", destroy=True).wait().plan
    with pytest.raises(RunFailedError, match="read by 1 other stack"):
        client.apply(plan_id=plan.id).wait()
    assert api.names() == ["app", "db", "net"]

    for run in [client.destroy(stack="app"), client.destroy(stack="db")]:
        run.wait()
    client.apply(reader(api, "db", "net"), stack="db").wait()
    linked.run("destroy", "--stack", "net", "--force", input="yes\n")
    with pytest.raises(InputError, match="read by db"):
        client.delete_stack("net")
    linked.run("stacks", "delete", "net", "--force")
    assert api.names() == ["db"]


def test_a_targeted_destroy_takes_no_output_that_a_reader_uses_unless_forced(linked, api):
    client, files = linked.client, api.stack("used", "spare")
    values = {"id": "${restapi_object.used.id}", "spare": "${restapi_object.spare.id}"}
    files["output"] = {name: {"value": value} for name, value in values.items()}
    client.apply(files, stack="net").wait()
    client.apply(reader(api, "db", "net"), stack="db").wait()

    client.destroy(stack="net", targets=["restapi_object.spare"]).wait()
    used = {"stack": "net", "targets": ["restapi_object.used"]}
    with pytest.raises(RunFailedError, match="output id of net is read by 1 other stack"):
        client.destroy(**used).wait()
    plan = client.plan(**used, destroy=True).wait().plan
    with pytest.raises(RunFailedError, match="output id of net is read by 1 other stack"):
        client.apply(plan_id=plan.id).wait()
    assert api.names() == ["db", "used"]

    client.destroy(**used, force=True).wait()
    assert api.names() == ["db"]


def test_a_pushed_stack_and_one_from_before_format_3_are_linked(linked, api):
    client = linked.client
    chain(linked, api)
    client.push_state(client.state("app"), reader(api, "app", "db"), stack="copy").wait()
    assert client.stacks("copy")[0].reads == ("db",)
    redis.Redis.from_url(linked.url).delete(LINKS, "sp:fleet:linked")
    with pytest.raises(InputError, match="read by db"):
        client.destroy(stack="net")


def test_a_roll_out_without_files_brings_stacks_up_to_date_in_the_order_of_their_reads(linked, api):
    client = linked.client
    chain(linked, api)
    client.apply(source(api, "alone", id=1), stack="alone").wait()
    client.apply(source(api, "net", id=2, unused=1), stack="net").wait()
    report = client.rollout(stack="*")
    assert (report.applied, sorted(report.already)) == (["db", "app"], ["alone", "net"])
    assert (client.outputs("app"), behind(linked)) == ({"id": 2}, {})
    assert "0 applied, 4 already done" in linked.run("rollout", "--stack", "*").stdout


@pytest.mark.parametrize("trouble", ["replacement", "drift", "failure"])
def test_a_reader_is_held_if_what_it_reads_is_held_or_fails(linked, api, trouble):
    client = linked.client
    chain(linked, api)
    if trouble == "replacement":
        disk = {"disk": {"triggers_replace": "${data.terraform_remote_state.up.outputs.id}"}}
        client.apply(reader(api, "db", "net", terraform_data=disk), stack="db").wait()
    client.apply(source(api, "net", id=2, unused=1), stack="net").wait()
    if trouble == "drift":
        api.objects[api.ids("db")[0]]["up"] = "by hand"
    elif trouble == "failure":
        api.fail("update", "db", status=400)
    report = client.rollout(stack="*")
    causes = {"replacement": "--allow replace", "drift": "has drifted", "failure": "told to fail"}
    assert causes[trouble] in (report.held | report.failed)["db"][0]
    outcome = "failed" if trouble == "failure" else "was held"
    assert report.held["app"] == [f"it reads db, which {outcome}"]


def test_a_reader_that_has_the_files_is_not_already_done_while_it_is_behind(linked, api):
    client = linked.client
    chain(linked, api)
    client.apply(source(api, "net", id=2, unused=1), stack="net").wait()
    assert client.rollout(reader(api, "db", "net"), stack="db").applied == ["db"]
    assert client.outputs("db") == {"id": 2}
