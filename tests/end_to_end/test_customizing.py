"""Customizers, hooks, policies, provisioners and a Python provider, on one real worker."""

import re
import sys
from contextlib import suppress
from unittest import mock

import pytest

from shadowplan import InputError, RunFailedError, VetoError
from tests.support import firewall
from tests.support.project import Fleet, actions, attributes
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

RULES = """
def rebuild(diff):
    if diff.id and diff.has_change("offset_days"):
        diff.force_new("offset_days")

def faulty(diff):
    name = diff.address.partition(".")[2]
    if name == "crashes":
        1 / 0
    elif name == "wrong_key":
        diff.get("contents")
    elif name == "wrong_type":
        diff.set_new("mode", 644)
    elif name == "fickle":
        diff.set_new("mode", "0600" if diff.new_value_known("content") else "0640")
    elif name == "moody":
        diff.set_new("mode", "0640" if __import__("os").path.exists("MOOD") else "0600")
    elif name == "precious" and diff.id and __import__("os").path.exists("VETO"):
        raise ValueError("not today")
    elif name == "indiscreet":
        raise ValueError(f"{diff.get('content')} will not do")

def note(event):
    with open("hooks.log", "a") as log:
        print(event.stack, event.address, file=log)
"""
SETTINGS = """
allow_provisioners = true
customizers = ["time_offset=own_house:rebuild", "files_*=own_house:faulty"]
pre_diff_hooks = ["own_house:note"]
post_diff_hooks = ["freeze:refuse_changes"]
python_providers = { "acme/files" = "files_provider:provider" }

[[policies]]
stacks = "guarded"
deny = ["delete"]
replace_on = ["content"]

[[policies]]
stacks = "capped"
max_deletes = 1
"""
FILES = {"terraform": {"required_providers": {"files": {"source": "acme/files"}}}}


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    """At the end, all that it recorded must replay clean under the same rules."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        fleet = Fleet(tmp_path_factory.mktemp("house"), server.url)
        fleet.env["PYTHONPATH"] = str(firewall.EXAMPLES)
        fleet.write(RULES, "own_house.py")
        fleet.write(SETTINGS, "shadowplan.toml")
        try:
            fleet.worker()
            yield fleet
            with mock.patch.object(sys, "path", list(sys.path)):
                fleet.check_replay()
        finally:
            fleet.close()


def files(root, **blocks):
    filled = {name: {"path": name, "content": "a"} | block for name, block in blocks.items()}
    return FILES | {"provider": {"files": {"root": str(root)}}, "resource": {"files_file": filled}}


def errors_of(run):
    with pytest.raises(RunFailedError) as caught:
        run.wait()
    return caught.value.errors


def test_a_customizer_turns_an_update_into_a_replacement_that_only_it_explains(house):
    def offset(days):
        return {"resource": {"time_offset": {"a": {"offset_days": days}}}}

    house.client.apply(offset(1), stack="timed").wait()
    plan = house.client.apply(offset(2), stack="timed").wait().plan
    assert actions(plan) == {"time_offset.a": ["delete", "create"]}
    assert "own_house:rebuild" in str(plan)
    assert actions(house.client.plan(offset(2), stack="timed").wait().plan) == {}

    replay = ("replay", "--stack", "timed", "--json")
    assert house.json(*replay)["findings"] == []
    others = {"SHADOWPLAN_CUSTOMIZERS": "files_*=own_house:faulty"}
    findings = house.json(*replay, code=2, env=others)["findings"]
    assert {one["address"] for one in findings} == {"time_offset.a"}


@pytest.mark.usefixtures("stock_tofu")
def test_the_example_provider_gives_the_same_plans_and_state_as_under_tofu(house, tmp_path):
    mirror = firewall.install(tmp_path / "mirror", "files", "files_provider:provider")
    tofu, ours = Tofu(tmp_path / "tofu", mirror), tmp_path / "ours"
    derived = {"content": "${files_file.a.id} ${files_file.a.sha256}"}
    steps = [
        {"a": {}, "b": derived, "c": {}, "d": {}, "e": {"mode": "644"}},
        {"a": {"path": "moved"}, "b": derived, "c": {"mode": "600"}, "e": {"mode": "0644"}},
    ]
    listing = {"data": {"files_listing": {"b": {"pattern": "b*", "depends_on": ["files_file.b"]}}}}
    tofu.write(files("out", **steps[0])).init()
    for step, extra in zip(steps, ({}, listing), strict=True):
        expected = tofu.write(files("out", **step) | extra).plan()
        tofu.run("apply", "saved.tfplan")
        run = house.client.apply(files(ours, **step) | extra, stack="example").wait()
        assert changes(run.plan.json()) == changes(expected)
        assert attributes(house.client.state("example")) == attributes(tofu.state())
        assert contents(ours) == contents(tofu.folder / "out")


def changes(plan):
    compared = ("actions", "before", "after", "after_unknown", "replace_paths")
    return {
        one["address"]: {field: one["change"].get(field) for field in compared}
        for one in plan["resource_changes"]
    }


def contents(root):
    return {file.name: (file.read_text(), file.stat().st_mode) for file in root.iterdir()}


def test_a_customizer_that_cannot_be_imported_stops_the_worker_at_start(house):
    done = house.run("worker", code=1, env={"SHADOWPLAN_CUSTOMIZERS": "own_house:rebuilt"})
    assert "own_house:rebuilt" in done.text and 'Did you mean "rebuild"' in done.text


def test_a_faulty_customizer_fails_only_its_own_instances(house, stack, tmp_path):
    config = files(
        tmp_path,
        sound={},
        crashes={},
        wrong_key={},
        wrong_type={},
        indiscreet={"content": "${var.s}"},
    ) | {"variable": {"s": {"sensitive": True, "default": "hunter2"}}}
    errors = errors_of(house.client.plan(config, stack=stack))
    expected = {
        "files_file.crashes": "ZeroDivisionError",
        "files_file.wrong_key": "get('contents')",
        "files_file.wrong_type": "set_new('mode')",
        "files_file.indiscreet": "(sensitive value) will not do",
    }
    assert errors.keys() == expected.keys()
    for address, error in errors.items():
        assert isinstance(error, VetoError)
        assert expected[address] in str(error) and "own_house:faulty" in str(error)


def test_a_customizer_that_answers_differently_at_apply_applies_nothing(house, stack, tmp_path):
    config = files(tmp_path, first={}, fickle={"content": "${files_file.first.id}"})
    errors = errors_of(house.client.apply(config, stack=stack))
    assert "differs from the saved plan" in str(errors["files_file.fickle"])
    assert [file.name for file in tmp_path.iterdir()] == ["first"]


def test_it_is_caught_before_the_delete_of_a_replacement(fleet, stack, tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    fleet.replays_clean = False  # Such a customizer does not replay the same either.
    fleet.env["PYTHONPATH"] = str(firewall.EXAMPLES)
    fleet.write(RULES, "own_house.py")
    fleet.write(SETTINGS, "shadowplan.toml")
    fleet.worker()
    fleet.client.apply(files(root, moody={}), stack=stack).wait()
    plan = fleet.client.plan(files(root, moody={"path": "moved"}), stack=stack).wait().plan
    assert actions(plan) == {"files_file.moody": ["delete", "create"]}

    mood = fleet.write("", "MOOD")
    errors = errors_of(fleet.client.apply(plan_id=plan.id))
    mood.unlink()
    assert "differs from the saved plan" in str(errors["files_file.moody"])
    assert [file.name for file in root.iterdir()] == ["moody"]

    fleet.client.apply(stack=stack).wait()
    assert [file.name for file in root.iterdir()] == ["moved"]


@pytest.mark.parametrize("switch", ["FREEZE", "VETO"])
def test_a_rule_turned_on_after_a_plan_was_saved_stops_it_before_its_first_delete(
    house, stack, tmp_path, switch
):
    def chain(suffix):
        # The dependent is deleted first, and no rule objects to that.
        dependent = {"path": f"b{suffix}", "depends_on": ["files_file.precious"]}
        return files(tmp_path, precious={"path": f"a{suffix}"}, dependent=dependent)

    house.client.apply(chain(1), stack=stack).wait()
    plan = house.client.plan(chain(2), stack=stack).wait().plan
    turned_on = house.write("", switch)
    try:
        (error,) = errors_of(house.client.apply(plan_id=plan.id)).values()
    finally:
        turned_on.unlink()
    assert isinstance(error, VetoError) and contents(tmp_path).keys() == {"a1", "b1"}
    house.client.apply(plan_id=plan.id).wait()
    assert contents(tmp_path).keys() == {"a2", "b2"}


def test_a_freeze_stops_a_saved_destroy(house, stack, tmp_path):
    house.client.apply(files(tmp_path, a={}), stack=stack).wait()
    plan = house.client.plan(stack=stack, destroy=True).wait().plan
    freeze = house.write("", "FREEZE")
    try:
        errors = errors_of(house.client.apply(plan_id=plan.id))
    finally:
        freeze.unlink()
    assert "is frozen" in str(errors["files_file.a"]) and (tmp_path / "a").exists()


@pytest.mark.parametrize(("after", "left"), [(0, 1), (1, 2)], ids=["before", "after"])
def test_a_freeze_around_a_replacements_delete_never_leaves_it_half_done(
    house, stack, tmp_path, after, left
):
    def pet(length):
        # Its delete, which goes first, or that of the pet itself, turns the freeze on.
        command = f"touch {house.folder}/FREEZE"
        freezing = {"provisioner": {"local-exec": {"when": "destroy", "command": command}}}
        pets = {"pet": {"length": length} | (freezing if after else {})}
        if not after:
            pets["first"] = freezing | {"count": 2 - length, "depends_on": ["random_pet.pet"]}
        return {"resource": {"random_pet": pets}}

    house.client.apply(pet(1), stack=stack).wait()
    try:
        with suppress(RunFailedError):
            house.client.apply(pet(2), stack=stack).wait()
    finally:
        (house.folder / "FREEZE").unlink()
    assert attributes(house.client.state(stack))["random_pet.pet"]["length"] == left


def test_a_hook_stops_a_diff_and_does_not_fire_in_a_replay(house, tmp_path):
    log, freeze = house.folder / "hooks.log", house.write("", "FREEZE")
    try:
        errors = errors_of(house.client.apply(files(tmp_path, a={}), stack="frozen"))
    finally:
        freeze.unlink()
    assert "frozen is frozen" in str(errors["files_file.a"])
    assert house.json("replay", "--stack", "frozen", "--json")["matched"] == 1
    assert log.read_text().count("frozen files_file.a") == 1


def test_policies_force_a_replacement_and_deny_a_delete(house, tmp_path):
    house.client.apply(files(tmp_path, a={}), stack="guarded").wait()
    plan = house.client.plan(files(tmp_path, a={"content": "b"}), stack="guarded").wait().plan
    assert actions(plan) == {"files_file.a": ["delete", "create"]}
    errors = errors_of(house.client.destroy(stack="guarded"))
    assert isinstance(errors["files_file.a"], VetoError) and (tmp_path / "a").exists()


def test_a_policy_caps_the_deletes_in_one_run(house, tmp_path):
    house.client.apply(files(tmp_path, a={}, b={}, c={}), stack="capped").wait()
    errors = errors_of(house.client.apply(files(tmp_path, a={}), stack="capped"))
    assert "max_deletes" in str(errors[""]) and len(contents(tmp_path)) == 3
    house.client.apply(files(tmp_path, a={}, b={}), stack="capped").wait()
    assert contents(tmp_path).keys() == {"a", "b"}


def documented_provisioners():
    page = (firewall.EXAMPLES.parent / "customizers.md").read_text()
    return re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]


def test_the_documented_provisioners_run_once_and_never_in_a_replay(project, stack):
    source = project.write(documented_provisioners(), "pet.tf.yaml")
    names = project.folder / "names.txt"
    project.run("apply", source, "--stack", stack, "--auto-approve")
    project.run("replay", "--stack", stack)
    state = project.json("state", "pull", "--stack", stack)
    assert names.read_text() == attributes(state)["random_pet.name"]["id"] + "\n"
    project.run("destroy", source, "--stack", stack, "--auto-approve")
    assert not names.exists()


def test_output_reaches_the_user_unless_it_may_hold_a_secret_and_failure_taints(house, stack):
    def running(command):
        return {"provisioner": {"local-exec": {"command": command}}}

    pets = {"loud": running("echo $((6 * 7))nd"), "quiet": running("echo ${var.s}; false")}
    variable = {"s": {"sensitive": True, "default": "hunter2"}}
    source = house.write({"variable": variable, "resource": {"random_pet": pets}}, "two.tf.json")
    done = house.run("apply", source, "--stack", stack, "--auto-approve", code=1)
    assert "42nd" in done.text and "status 1" in done.text and "hunter2" not in done.text
    plan = house.client.plan(source, stack=stack).wait().plan
    assert actions(plan) == {"random_pet.quiet": ["delete", "create"]}


def test_a_fleet_refuses_provisioners_unless_its_settings_allow_them(fleet):
    fleet.worker()
    source = fleet.write(documented_provisioners(), "pet.tf.yaml")
    error = errors_of(fleet.client.apply(source, stack="pets"))["random_pet.name"]
    assert isinstance(error, InputError) and "allow_provisioners" in str(error)
    assert attributes(fleet.client.state("pets")) == {}
