"""State in and out, through the commands, with tofu and terraform on the other side."""

import copy
import json

import pytest

from shadowplan.errors import RunFailedError
from tests.support import parts
from tests.support.project import actions, attributes
from tests.support.tofu import Tofu

TOOLS = ["opentofu", "terraform"]


def shop(folder):
    return {
        "provider": {"random": [{}, {"alias": "spare"}]},
        "resource": {
            "random_pet": {
                "name": {"count": 2, "lifecycle": {"create_before_destroy": True}},
                "team": {"for_each": {"wéb": 1, 'a "b"': 2}, "provider": "random.spare"},
            },
            "random_bytes": {"salt": {"length": 8}},
            "local_file": {
                "greeting": {
                    "filename": str(folder / "hello.txt"),
                    "content": "${random_pet.name[0].id} ${random_bytes.salt.hex}",
                }
            },
        },
        "data": {"local_file": {"back": {"filename": "${local_file.greeting.filename}"}}},
        "output": {
            "names": {"value": "${random_pet.name[*].id}"},
            "salt": {"value": "${random_bytes.salt.hex}", "sensitive": True},
        },
    }


def tool_with(tmp_path, program, config):
    mirror = parts.plugin_dir(**parts.CURRENT)
    return Tofu(tmp_path / program, mirror, program).write(config).init()


@pytest.mark.parametrize("program", TOOLS)
def test_pulled_state_plans_clean_there_and_comes_back(running_fleet, stack, tmp_path, program):
    client, config = running_fleet.client, shop(tmp_path)
    client.apply(config, stack=stack).wait()
    tool = tool_with(tmp_path, program, config)
    file = tool.folder / "terraform.tfstate"
    file.write_text(running_fleet.run("state", "pull", "--stack", stack).stdout)
    tool.run("plan", "-detailed-exitcode")
    tool.apply("-replace=random_pet.name[0]")
    running_fleet.run("state", "push", file, "--stack", stack)
    assert not client.plan(config, stack=stack).wait().plan.has_changes
    ours, theirs = client.state(stack), tool.state()
    assert attributes(ours) == attributes(theirs)
    assert [ours[key] for key in ("serial", "lineage", "outputs")] == [
        theirs[key] for key in ("serial", "lineage", "outputs")
    ]


def test_a_state_that_terraform_made_is_adopted_and_destroyed(client, stack, tmp_path):
    config = shop(tmp_path)
    tool = tool_with(tmp_path, "terraform", config)
    tool.apply()
    client.push_state(tool.folder / "terraform.tfstate", stack=stack).wait()
    assert not client.plan(config, stack=stack).wait().plan.has_changes
    client.destroy(config, stack=stack).wait()
    assert not (tmp_path / "hello.txt").exists()


def test_tainted_and_deposed_objects_mean_the_same_to_tofu(client, stack, api, tmp_path):
    config = api.stack("a", "b")
    config["resource"]["restapi_object"]["a"]["lifecycle"] = {"create_before_destroy": True}
    client.apply(config, stack=stack).wait()
    api.fail("delete", status=400, times=1)
    with pytest.raises(RunFailedError):
        client.apply(config, stack=stack, replace=["restapi_object.a"]).wait()
    client.taint("restapi_object.b", stack=stack).wait()
    tofu = tool_with(tmp_path, "opentofu", config)
    (tofu.folder / "terraform.tfstate").write_text(json.dumps(client.state(stack)))
    expected = {"restapi_object.a deposed": ["delete"], "restapi_object.b": ["delete", "create"]}
    assert actions(tofu.plan()) == expected
    assert actions(client.apply(config, stack=stack).wait().plan) == expected
    assert api.names() == ["a", "b"]


def first(state):
    return state["resources"][0]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda state: state.update(lineage="other"), "another lineage"),
        (lambda state: state.update(serial=0), "has serial 0"),
        (lambda state: first(state)["instances"][0]["attributes"].update(id="x"), "same serial"),
        (lambda state: state["resources"].pop(), "lacks random_pet.b"),
        (lambda state: first(state).update(module="module.m"), "module.m.random_pet.a"),
    ],
)
def test_a_push_overwrites_and_leaves_out_nothing_silently(client, stack, spoil, words):
    client.apply({"resource": {"random_pet": {"a": {}, "b": {}}}}, stack=stack).wait()
    before = client.state(stack)
    client.push_state(before, stack=stack).wait()
    spoil(spoilt := copy.deepcopy(before))
    with pytest.raises(RunFailedError, match=words):
        client.push_state(spoilt, stack=stack).wait()
    assert client.state(stack) == before
    if "module" not in words:
        client.push_state(spoilt, stack=stack, force=True).wait()
        assert client.state(stack) == spoilt


def test_the_plan_options_of_the_commands(running_fleet, client, stack, api, tmp_path):
    file = tmp_path / "main.tf.json"
    file.write_text(json.dumps(api.stack("a", "b")))
    client.apply(file, stack=stack).wait()

    def plan(*options, code=2):
        arguments = ("plan", file, "--stack", stack, "--json", "--detailed-exitcode", *options)
        return actions(running_fleet.json(*arguments, code=code))

    a, b = "restapi_object.a", "restapi_object.b"
    assert plan("--destroy", "--target", a) == {a: ["delete"]}
    seen = len(api.requests)
    assert plan("--no-refresh", code=0) == {}
    assert len(api.requests) == seen
    assert plan("--replace", b) == {b: ["delete", "create"]}
    running_fleet.run("state", "rm", a, "--stack", stack)
    assert running_fleet.run("state", "list", "--stack", stack).stdout.split() == [b]
