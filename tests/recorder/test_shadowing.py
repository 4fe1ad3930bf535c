"""What a recording is for: candidates and drift, but never an apply."""

from functools import partial

import pytest

from shadowplan import ShadowplanError
from shadowplan.errors import InputError
from shadowplan.journal.stacks import StackRecord, read_stack_record, update_stack_record
from tests.support import parts
from tests.support.estate import STACK, restapi

USERS = """
    terraform {
      required_providers { random = { source = "hashicorp/random", version = "3.1.0" } }
    }
    module "users" {
      source   = "./users"
      for_each = toset(["a", "b"])
    }
    resource "random_pet" "harmless" {}
"""
PASSWORDS = """
    resource "random_password" "this" {
      length    = 16
      min_upper = 2
    }
    resource "random_password" "pinned" {
      length    = 20
      min_upper = 2
      lifecycle { ignore_changes = all }
    }
"""
PET = {"resource": {"random_pet": {"a": {}}}}


def test_one_recorded_plan_is_enough_to_name_what_an_upgrade_would_replace(estates):
    estate = estates(plugin_dir=parts.plugin_dir(random=["3.1.0", "3.4.1"]))
    estate.write(PASSWORDS, "users/main.tf")
    estate.init(USERS).tool.apply()
    estate.record("plan")
    report = estate.json("replay", "--candidate", "hashicorp/random@3.4.1", "--json", code=2)
    found = sorted((one["address"], one["kind"]) for one in report["findings"])
    assert found == [(f'module.users["{key}"].random_password.this', "replace") for key in "ab"]
    assert report["skipped"] == 0


def test_what_nobody_applied_does_not_move_the_baseline(estates):
    def use(version):
        estate.write(USERS.replace("3.1.0", version), "main.tf")
        estate.tool.run("init", "-upgrade")

    def baseline():
        return {name: one.applied.subject.version for name, one in estate.states().items()}

    estate = estates(plugin_dir=parts.plugin_dir(random=["3.1.0", "3.4.1", "3.9.0"]))
    estate.write(PASSWORDS, "users/main.tf")
    estate.init(USERS).apply()
    applied = estate.states()
    use("3.4.1")
    estate.record("plan")
    assert estate.last_run()["random_pet.harmless"] == ["diff:no-op"]
    estate.record("plan", "-refresh-only")
    estate.record("apply", input="no\n", code=1)
    assert estate.states() == applied
    with estate.journal() as journal:
        assert read_stack_record(journal, STACK).versions == {"hashicorp/random": "3.1.0"}

    use("3.1.0")
    estate.tool.run("apply", "-auto-approve", "-replace=random_pet.harmless")
    use("3.4.1")
    estate.record("plan")
    assert [name for name, one in baseline().items() if one != "3.1.0"] == ["random_pet.harmless"]
    report = estate.json("replay", "--candidate", "hashicorp/random@3.4.1", "--json", code=2)
    assert (report["mismatched"], report["already_on_candidate"]) == (2, 1)

    use("3.9.0")
    estate.record("plan", "-detailed-exitcode")
    assert "3.9.0" not in baseline().values()  # The tool's state still has the older schema.
    estate.tool.apply()
    estate.record("plan", "-detailed-exitcode")
    assert set(baseline().values()) == {"3.9.0"}


def test_a_recorded_stack_is_refreshed_for_drift_and_never_applied(estate, api):
    estate.init(restapi(api)).apply()
    estate.worker()
    api.objects[api.ids("a")[0]]["size"] = 5
    report = estate.json("refresh", "--stack", STACK, "--json")
    assert [one["address"] for one in report["resource_drift"]] == ["restapi_object.a"]
    for refused in (
        lambda: estate.client.apply(PET, stack=STACK),
        lambda: estate.client.destroy(stack=STACK),
    ):
        with pytest.raises(ShadowplanError, match="belongs to that tool"):
            refused().wait()
    assert api.names() == ["a"]


def test_drift_ends_with_the_recorded_run_that_deals_with_it(estate, tmp_path):
    def drifted():
        return [found.address for found in estate.client.drift(STACK)]

    def file(name):
        body = f'filename = "{tmp_path / name}"\ncontent = "x"'
        return f'resource "local_file" "{name}" {{\n{body}\n}}\n'

    estate.init(file("a") + file("b")).apply()
    estate.worker()
    (tmp_path / "a").unlink()
    (tmp_path / "b").unlink()
    estate.client.refresh(stack=STACK).wait()
    estate.record("plan")
    assert drifted() == ["local_file.a", "local_file.b"]

    estate.apply("-target=local_file.a")
    assert drifted() == ["local_file.b"]

    estate.write(file("a"), "main.tf")
    estate.apply()
    assert drifted() == []


def test_a_stack_that_shadowplan_manages_takes_no_recording(estate):
    estate.worker()
    estate.client.apply(PET, stack=STACK).wait()
    ours = estate.objects()
    done = estate.init('resource "random_pet" "b" {}').apply(warned=True)
    assert "itself manages the stack shop" in done.stderr
    assert estate.objects() == ours and estate.tool.state()["resources"]


def test_a_stack_that_shadowplan_takes_while_a_recording_looks_stays_its_own(estate):
    def record(stack, meanwhile):
        seen = []

        def take(found):
            seen.append(found)
            if len(seen) > 1:
                raise InputError("Taken.")
            meanwhile()
            return StackRecord(recorded=True)

        with estate.journal() as journal, pytest.raises(InputError, match="Taken"):
            update_stack_record(journal, stack, take)
        return [one and one.recorded for one in seen]

    apply, queued = partial(estate.client.apply, PET), []
    assert record("queued", lambda: queued.append(apply(stack="queued"))) == [None, None]
    estate.worker()
    queued[0].wait()
    assert record("applied", lambda: apply(stack="applied").wait()) == [None, False]
    for stack in ("queued", "applied"):
        assert estate.objects(stack)
        estate.client.destroy(stack=stack).wait()
        assert not estate.objects(stack)
