"""A roll-out runs in the fleet, and tells the truth about how it stands."""

import signal

import pytest

from shadowplan import RunFailedError
from tests.support.waiting import until

NAMES = ["t-0", "t-1", "t-2", "t-3"]


def tenant(api, edition):
    data = f"${{jsonencode({{name = var.name, edition = {edition}}})}}"
    files = api.stack("a") | {"variable": {"name": {}}}
    files["resource"]["restapi_object"]["a"]["data"] = data
    return files


def provision(fleet, api):
    runs = [fleet.client.apply(tenant(api, 1), stack=n, variables={"name": n}) for n in NAMES]
    for run in runs:
        run.wait()


def start(fleet, api, edition):
    folder = fleet.write(tenant(api, edition), f"v{edition}/main.tf.json").parent
    started = fleet.run("rollout", folder, "--stack", "t-*", "--auto-approve", "--detach")
    return started.stdout.strip()


def listed(fleet, rollout_id):
    found = fleet.json("rollouts", "--json")["rollouts"]
    return next(rollout for rollout in found if rollout["id"] == rollout_id)


def ended(fleet, rollout_id):
    until(lambda: listed(fleet, rollout_id)["status"] not in ("running", "stalled"))
    return listed(fleet, rollout_id)


def editions(api):
    return [api.objects[api.ids(name)[0]]["edition"] for name in NAMES]


def test_a_roll_out_outlives_its_caller_and_its_worker_and_a_later_one_waits_for_it(fleet, api):
    worker = fleet.worker()
    provision(fleet, api)
    gate = api.hold("update", "t-1", times=1)
    first = start(fleet, api, 2)
    gate.wait()
    second = start(fleet, api, 3)
    worker.send_signal(signal.SIGTERM)
    until(lambda: "Draining" in worker.log.read_text())
    gate.open()
    worker.wait()
    stalled = listed(fleet, first)
    assert (stalled["status"], stalled["needs_attention"]) == ("stalled", True)

    fleet.worker()
    assert [ended(fleet, rollout)["status"] for rollout in (first, second)] == ["done", "done"]
    for name in NAMES:
        sent = [sent.body["edition"] for sent in api.requests if sent.body and sent.name == name]
        assert sent == [1, 2, 3]


def test_a_stack_is_not_already_done_while_an_earlier_roll_out_is_on_its_way_to_it(fleet, api):
    fleet.worker()
    provision(fleet, api)
    gate = api.hold("update", "t-0", times=1)
    start(fleet, api, 2)
    gate.wait()
    reverting = start(fleet, api, 1)
    gate.open()
    reverted = ended(fleet, reverting)
    assert sorted([*reverted["applied"], *reverted["held"]]) == NAMES


def test_a_cancelled_roll_out_is_not_done_until_its_stacks_are_seen_to(fleet, api):
    fleet.worker()
    provision(fleet, api)
    gate = api.hold("update", "t-0")
    rollout = start(fleet, api, 2)
    gate.wait()
    fleet.run("cancel", rollout)
    gate.open()
    stopped = ended(fleet, rollout)
    assert (stopped["status"], stopped["needs_attention"]) == ("cancelled", True)
    assert editions(api) == [2, 1, 1, 1]
    assert ended(fleet, start(fleet, api, 2))["status"] == "done"
    assert not listed(fleet, rollout)["needs_attention"]


def test_a_failed_stack_keeps_its_reason_until_it_is_mended(fleet, api):
    fleet.worker()
    provision(fleet, api)
    rule = api.fail("update", "t-3", status=400)
    rollout = start(fleet, api, 2)
    assert ended(fleet, rollout)["status"] == "failed"
    fleet.client.refresh(stack="t-3").wait()
    assert "told to fail" in fleet.run("rollouts").stdout
    assert listed(fleet, rollout)["needs_attention"]

    rule.open()
    fleet.client.apply(stack="t-3").wait()
    assert "told to fail" not in fleet.run("rollouts").stdout
    mended = listed(fleet, rollout)
    assert (mended["mended"], mended["needs_attention"]) == (["t-3"], False)


def test_a_held_stack_that_is_deleted_needs_no_more_attention(running_fleet, client, stack):
    files = {"variable": {"name": {}}, "resource": {"terraform_data": {"a": {}}}}
    client.apply(files, stack=f"{stack}-a", variables={"name": "a"}).wait()
    with pytest.raises(RunFailedError):
        client.apply(files, stack=f"{stack}-b", variables={"name": "b"}, targets=["a.b"]).wait()
    report = client.rollout(files, stack=f"{stack}-*")
    assert list(report.held) == [f"{stack}-b"]

    client.delete_stack(f"{stack}-b")

    assert not listed(running_fleet, report.id)["needs_attention"]


def test_a_stack_that_changes_during_a_roll_out_keeps_that_change(fleet, api):
    fleet.worker()
    provision(fleet, api)
    gate = api.hold("update", "t-0")
    rollout = start(fleet, api, 2)
    gate.wait()
    fleet.client.apply(tenant(api, 9), stack="t-2", variables={"name": "t-2"}).wait()
    gate.open()
    assert ended(fleet, rollout)["held"] == {
        "t-2": ["it was given other files after the preview. Roll out again"]
    }
    assert editions(api) == [2, 2, 9, 2]


def test_on_the_embedded_default_a_roll_out_whose_command_is_killed_is_interrupted(project, api):
    for name in NAMES[:2]:
        project.write(tenant(api, 1))
        project.run("apply", "--stack", name, "--var", f"name={name}", "--auto-approve")
    project.write(tenant(api, 2))
    gate = api.hold("update", "t-0")
    rolling = project.spawn("rollout", ".", "--stack", "t-*", "--auto-approve")
    gate.wait()
    rolling.kill()
    gate.open()
    until(lambda: project.json("rollouts", "--json")["rollouts"][0]["status"] != "running")
    (rollout,) = project.json("rollouts", "--json")["rollouts"]
    assert rollout["status"] == ("interrupted" if rollout["waiting"] else "done")
    project.run("rollout", ".", "--stack", "t-*", "--auto-approve")
    assert [api.objects[api.ids(name)[0]]["edition"] for name in NAMES[:2]] == [2, 2]
