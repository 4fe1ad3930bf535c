"""The cases of planning.json, whose answers are OpenTofu's."""

import json
from pathlib import Path

import pytest

from shadowplan import Client
from shadowplan.errors import ShadowplanError
from tests.support import parts

CASES = json.loads((Path(__file__).parents[1] / "cases" / "planning.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


def answers(plan):
    return {
        one["address"]: {
            "actions": one["change"]["actions"],
            "replace_paths": sorted(one["change"].get("replace_paths", ()), key=json.dumps),
        }
        for one in plan["resource_changes"]
    }


def change_files(folder, before):
    for name, text in before.get("write", {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    if "remove" in before:
        (folder / before["remove"]).unlink()


@each_case
def test_the_client_plans_as_tofu_does(case, request, stack, tmp_path):
    assert case["providers"].items() <= parts.CURRENT.items()
    if any({"write", "remove"} & set(step.get("before", ())) for step in case["steps"]):
        # Only on the embedded default do providers work on the files that a user edits.
        project = request.getfixturevalue("project")
        with project.inside(), Client() as client:
            check_steps(case, client, project.folder, stack)
    else:
        check_steps(case, request.getfixturevalue("client"), tmp_path, stack)


def check_steps(case, client, folder, stack):
    for number, step in enumerate(case["steps"]):
        config, before, expected = step["config"], step.get("before", {}), step["expect"]
        change_files(folder, before)
        if "taint" in before:
            client.taint(before["taint"], stack=stack).wait()
        for address, object_id in before.get("import", {}).items():
            client.import_(address, object_id, config, stack=stack).wait()
        if "error_has" in expected:
            with pytest.raises(ShadowplanError, match=expected["error_has"]):
                client.plan(config, stack=stack).wait()
            continue
        plan = client.plan(config, stack=stack).wait().plan
        assert answers(plan.json()) == expected, f"step {number}"
        client.apply(plan_id=plan.id).wait()


@pytest.mark.slow
@each_case
def test_the_commands_plan_as_tofu_does(case, project):
    for number, step in enumerate(case["steps"]):
        before, expected = step.get("before", {}), step["expect"]
        project.write(step["config"])
        change_files(project.folder, before)
        if "taint" in before:
            project.run("taint", before["taint"])
        for address, object_id in before.get("import", {}).items():
            project.run("import", address, object_id)
        if "error_has" in expected:
            assert expected["error_has"] in project.run("plan", "--json", code=1).text
            continue
        plan = project.json("plan", "--json")
        assert answers(plan) == expected, f"step {number}"
        project.run("apply", "--plan", plan["plan_id"])
