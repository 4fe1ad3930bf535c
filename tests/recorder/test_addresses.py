"""Calls name no address, and reasons do not show on the wire."""

import json
import shutil

import pytest

from tests.support import parts
from tests.support.api import Api
from tests.support.estate import TOFU_THEN_TERRAFORM, restapi, restapi_object, tool_objects

BEFORE = """
    resource "random_pet" "old" {}
    resource "random_pet" "shrinks" {}
    resource "random_pet" "tainted" {}
    resource "random_pet" "asked" {}
    resource "random_pet" "follows" {}
    resource "random_pet" "gone" {}
"""
AFTER = """
    moved {
      from = random_pet.old
      to   = random_pet.new
    }
    import {
      to = random_integer.adopted
      id = "5,1,9"
    }
    resource "random_pet" "new" {}
    resource "random_pet" "old_name" {}
    resource "random_pet" "shrinks" {
      count  = 1
      length = 1
    }
    resource "random_pet" "tainted" {}
    resource "random_pet" "asked" {}
    resource "random_pet" "follows" {
      lifecycle { replace_triggered_by = [random_pet.asked] }
    }
    resource "random_integer" "adopted" {
      min = 1
      max = 9
    }
"""
APPLIES = {
    "random_pet.old_name": ["create"],
    "random_pet.shrinks[0]": ["delete", "create"],
    "random_pet.tainted": ["delete", "create"],
    "random_pet.asked": ["delete", "create"],
    "random_pet.follows": ["delete", "create"],
    "random_pet.gone": ["delete"],
}
PLANS = {
    "random_pet.new": ["diff:no-op"],
    "random_pet.old_name": ["diff:create"],
    "random_pet.shrinks[0]": ["diff:delete-create:replace_because_cannot_update"],
    "random_pet.tainted": ["diff:delete-create:replace_because_tainted"],
    "random_pet.asked": ["diff:delete-create:replace_by_request"],
    "random_pet.follows": ["diff:delete-create:replace_by_triggers"],
    "random_integer.adopted": ["import", "diff:no-op"],
}
MOVED_AWAY = {"random_pet.old": ["edit"], "random_pet.shrinks": ["edit"]}


@pytest.mark.parametrize(
    ("program", "saved"),
    [
        ("opentofu", False),
        ("terraform", True),
        pytest.param("opentofu", True, marks=pytest.mark.slow),
        pytest.param("terraform", False, marks=pytest.mark.slow),
    ],
)
def test_moves_imports_taints_requests_and_triggers_are_told(estates, program, saved):
    estate = estates(program).init(BEFORE)
    estate.apply()
    estate.tool.run("taint", "random_pet.tainted")
    estate.write(AFTER, "main.tf")
    if saved:
        estate.record("plan", "-out", "saved", "-replace", "random_pet.asked")
        deleted = ["diff:delete:delete_because_no_resource_config"]
        assert estate.last_run() == PLANS | {"random_pet.gone": deleted}
        assert "random_integer.adopted" not in estate.objects()
        estate.record("apply", "saved")
        assert estate.last_run() == APPLIES | MOVED_AWAY | {
            "random_integer.adopted": ["edit"],
            "random_pet.new": ["edit"],
        }
    else:
        estate.apply("-replace=random_pet.asked")
        plans = PLANS | MOVED_AWAY | {"random_pet.gone": ["diff:delete"]}
        assert estate.last_run() == {name: plans[name] + APPLIES.get(name, []) for name in plans}
    assert estate.objects() == tool_objects(estate.tool.state())
    assert not estate.replayed().skipped


def test_keys_that_the_tool_escapes_are_followed_through_a_move_and_a_request(estate):
    keys = {"a${b}": '"a$${b}"', "\U000e0001\\U": r'"\U000E0001\\U"'}
    pets = f'resource "random_pet" "a" {{ for_each = toset([{", ".join(keys.values())}]) }}\n'
    estate.init(pets).tool.apply()
    moved = "moved {\n from = random_pet.a\n to = random_pet.b\n}"
    estate.write(pets.replace('"a" {', '"b" {') + moved, "main.tf")
    names = [f"random_pet.b[{json.dumps(key, ensure_ascii=False)}]" for key in keys]
    estate.record("plan")
    assert estate.last_run() == {name: ["diff:no-op"] for name in names}
    estate.apply()
    estate.apply(*(f"-replace=random_pet.b[{key}]" for key in keys.values()))
    replaced = ["diff:delete-create:replace_by_request", "delete", "create"]
    assert estate.last_run() == dict.fromkeys(names, replaced)


@pytest.mark.parametrize("program", TOFU_THEN_TERRAFORM)
def test_an_apply_whose_config_differs_each_time_is_skipped_and_no_alarm(estates, api, program):
    """The tool evaluates uuid() and timestamp() once for its final plan, and again to apply."""
    estate = estates(program).init(restapi(api) + restapi_object("b", size="uuid()"))
    for action in ("create", "update"):
        estate.apply()
        assert estate.last_run()["restapi_object.b"] == [f"diff:{action}", "skipped"]
        assert "uuid()" in estate.events()["restapi_object.b"][-1].failure
        assert not estate.states()["restapi_object.b"].applied.lifecycle.ignore_changes
        assert estate.objects() == tool_objects(estate.tool.state())


def test_twins_are_told_apart_where_they_can_be_and_reported_where_not(estate):
    twins = """
        variable "second" { default = 1 }
        resource "random_integer" "same" {
          count = 2
          min   = 1
          max   = count.index == 1 ? var.second : 1
        }
    """
    estate.init(twins).apply()
    names = ["random_integer.same[0]", "random_integer.same[1]"]
    assert estate.last_run() == {name: ["diff:create", "create"] for name in names}

    estate.record("plan", "-var=second=2")
    replaced = "diff:delete-create:replace_because_cannot_update"
    assert estate.last_run() == {names[0]: ["diff:no-op"], names[1]: [replaced]}

    # Declined, so nothing says which of the two was to change.
    declined = {"input": "no\n", "env": {"TF_INPUT": "1"}, "code": 1}
    done = estate.record("apply", "-var=second=2", warned=True, **declined)
    assert f"{names[0]}, {names[1]} cannot be told apart" in done.stderr
    assert estate.last_run() == {name: ["skipped"] for name in names}


def test_chdir_and_workspaces_name_the_stack_on_the_embedded_default(estate):
    estate.write('resource "local_file" "a" {\n filename = "a"\n content = "a"\n}', "prod/main.tf")
    estate.tool.run("-chdir=prod", "init")
    for name in ("SHADOWPLAN_JOURNAL_URL", "SHADOWPLAN_KEY"):
        del estate.env[name]
    command = ("record", "--", estate.tool.binary, "-chdir=prod", "apply", "-auto-approve")
    assert estate.run(*command).stderr.startswith("Made a new, empty journal in")
    estate.tool.run("-chdir=prod", "workspace", "new", "blue")
    assert estate.run(*command).stderr == ""
    assert (estate.folder / "prod/a").exists()
    with estate.journal() as journal:
        found = {stack: list(dict(journal.states(stack))) for stack in journal.stacks()}
    assert found == {"prod": ["local_file.a"], "prod@blue": ["local_file.a"]}


@pytest.mark.slow
def test_an_encrypted_state_and_plan_are_read_through_the_tool(estate):
    estate.init("""
        variable "phrase" { default = "a long and ordinary passphrase" }
        terraform {
          encryption {
            key_provider "pbkdf2" "key" {
              passphrase    = var.phrase
              iterations    = 200000
              hash_function = "sha256"
            }
            method "aes_gcm" "own" { keys = key_provider.pbkdf2.key }
            state { method = method.aes_gcm.own }
            plan { method = method.aes_gcm.own }
          }
        }
        resource "random_pet" "a" {}
    """)
    estate.tool.apply("-var=phrase=another long passphrase")
    estate.record("plan", "-var=phrase=another long passphrase")
    assert "encrypted_data" in estate.tool.state()
    assert estate.last_run() == {"random_pet.a": ["diff:no-op"]}


@pytest.mark.slow
def test_failures_drift_and_the_import_command_replay_as_they_ran(estate, api):
    sized = restapi_object("b", size="var.size") + restapi_object("d")
    note = 'resource "local_file" "note" {\n filename = "note"\n content = "a"\n}\n'
    estate.init(restapi(api) + sized + note + 'variable "size" { default = 1 }')
    estate.apply()
    (estate.folder / "note").unlink()
    estate.write(restapi_object("c"), "more.tf")
    api.fail("update", "b")
    api.fail("create", "c")
    api.fail("delete", "d")
    estate.apply("-var=size=2", "-replace=restapi_object.d", code=1, warned=True)
    jobs = estate.last_run()
    assert jobs["local_file.note"] == ["diff:create", "create"]
    assert estate.events()["local_file.note"][-2].result.drift.action == "delete"
    assert jobs["restapi_object.b"] == ["diff:update", "update:error"]
    assert jobs["restapi_object.d"] == ["diff:delete-create:replace_by_request", "delete:error"]
    assert estate.objects() == tool_objects(estate.tool.state())

    estate.record("plan", "-out=saved", "-target=restapi_object.c")
    estate.record("apply", "saved", code=1)
    assert estate.last_run() == {"restapi_object.c": ["create:error"]}

    api.objects["mine"] = {"id": "mine", "name": "c"}
    estate.record("import", "restapi_object.c", "/objects/mine")
    assert estate.last_run() == {"restapi_object.c": ["import"]}
    assert json.loads(estate.objects()["restapi_object.c"]["api_response"])["id"] == "mine"


def test_a_deposed_object_is_followed_until_it_is_deleted(estate, api):
    estate.init(restapi(api, extra="lifecycle { create_before_destroy = true }")).apply()
    api.fail("delete", times=1)
    estate.apply("-replace=restapi_object.a", code=1)
    assert len(estate.states()["restapi_object.a"].deposed) == 1
    estate.apply()
    assert estate.last_run() == {"restapi_object.a": ["diff:no-op", "diff:delete", "delete"]}
    assert list(estate.states()["restapi_object.a"].objects) == [""]


def test_a_stack_takes_recordings_of_one_state_only(estate):
    estate.init('resource "random_pet" "a" {}').apply()
    recorded = estate.objects()
    shutil.move(estate.folder / "terraform.tfstate", estate.folder / "other.tfstate")
    assert "another state file" in estate.apply(warned=True).stderr
    assert estate.objects() == recorded
    estate.record("apply", "-refresh-only", "-auto-approve", "-state=other.tfstate")
    assert estate.last_run() == {"random_pet.a": ["refresh"]}
    estate.record("destroy", "-auto-approve", "-state=other.tfstate")
    estate.apply()
    assert estate.objects() == tool_objects(estate.tool.state()) != recorded


@pytest.mark.parametrize("program", TOFU_THEN_TERRAFORM)
def test_twins_under_two_aliases_are_told_apart_by_their_providers_settings(estates, api, program):
    with Api() as other:
        twin = restapi_object("a", "provider = restapi.other").replace('"a" {', '"twin" {')
        alias = f'alias = "other"\n uri = "{other.url}"\n write_returns_object = true'
        estate = estates(program).init(f'{restapi(api)}{twin}provider "restapi" {{\n{alias}\n}}')
        estate.record("plan")
        estate.apply()
        states = estate.states()
    with estate.journal() as journal:
        for name, url in (("a", api.url), ("twin", other.url)):
            setup = journal.provider_setup(states[f"restapi_object.{name}"].applied.provider_setup)
            assert journal.schema(setup.schema).codec.decode(setup.config)["uri"] == url


def test_identical_answers_are_identical_in_whichever_order_a_provider_writes_them(estates):
    """The legacy SDK shuffles the paths that force a replacement, and the framework map keys."""
    estate = estates(plugin_dir=parts.plugin_dir(random="3.1.0", null="3.3.0"))
    estate.init("""
        resource "random_string" "a" {
          count  = 6
          length = 5
        }
        resource "null_resource" "a" {
          count    = 6
          triggers = { a = "${count.index}-${random_string.a[0].id}", b = 2, c = 3, d = 4 }
        }
    """)
    estate.apply()
    assert list(estate.last_run().values()) == [["diff:create", "create"]] * 12
