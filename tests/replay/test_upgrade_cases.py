"""Real upgrades of real providers. Each expectation is what OpenTofu plans."""

import json
from collections import defaultdict
from pathlib import Path

import pytest
from msgspec.structs import replace

from shadowplan.settings import load_settings
from shadowplan.shadow_settings import ShadowSettings
from tests.support import parts
from tests.support.project import Fleet, Project, replayed
from tests.support.redis_server import RedisServer
from tests.support.replayed import replay_report
from tests.support.tofu import Tofu

CASES = json.loads((Path(__file__).parents[1] / "cases" / "upgrades.json").read_text())


def mirror():
    versions = defaultdict(set)
    for case in CASES:
        versions[case["provider"]] |= {case["from"], case["to"]}
    return parts.plugin_dir(**versions)


def stack_of(case):
    stack = json.loads(json.dumps(case.get("needs", {})))
    stack.setdefault(case["kind"], {}).setdefault(case["type"], {})["this"] = case["config"]
    required = {"source": f"hashicorp/{case['provider']}", "version": case["from"]}
    return {"terraform": {"required_providers": {case["provider"]: required}}, **stack}


def candidate_of(case):
    return f"hashicorp/{case['provider']}@{case['to']}"


def check(case, document):
    address = f"{'data.' * (case['kind'] == 'data')}{case['type']}.this"
    found = [one for one in document["findings"] if one["address"] == address]
    wanted = case.get("finding", case["expect"])
    assert document["skipped"] == 0, document["skipped_because"]
    if wanted["action"] == "no-op":
        assert document["findings"] == []
        assert document["ignored"] == ("finding" in case)
    else:
        kinds = [(one["kind"], list(one["paths"])) for one in found]
        assert kinds == [(wanted["action"], wanted["paths"])]
        assert wanted.get("error_has", "") in found[0]["message"]


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        fleet = Fleet(tmp_path_factory.mktemp("estate"), server.url, mirror())
        with replayed(fleet):
            fleet.worker()
            yield fleet


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_candidate_reports_what_opentofu_would_plan(estate, case):
    stack, name = stack_of(case), case["name"]
    if "import_id" in case:
        address = f"{case['type']}.this"
        estate.client.import_(address, case["import_id"], source=stack, stack=name).wait()
    else:
        estate.client.apply(stack, stack=name).wait()
    shadow = ShadowSettings(candidate=candidate_of(case), stacks=(name,), read_data=(case["type"],))
    with estate.journal() as journal:
        report = replay_report(journal, replace(load_settings(), shadow=shadow))
    check(case, report.document())


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_recorded_stack_gives_the_same_answer(tmp_path, case):
    with replayed(Project(tmp_path / "shop", mirror())) as project:
        tool = Tofu(project.folder, mirror()).write(stack_of(case)).init()
        project.env = tool.env | project.env
        if "import_id" in case:
            tool.run("import", f"{case['type']}.this", case["import_id"])
        verb = ("plan",) if "import_id" in case else ("apply", "-auto-approve")
        project.run("record", "--", tool.binary, *verb)
        arguments = ("--json", "--candidate", candidate_of(case), "--read-data", case["type"])
        check(case, project.json("replay", *arguments, code=None))


def test_the_commands_give_the_same_answer_on_the_embedded_default(tmp_path):
    case = next(one for one in CASES if one["expect"]["action"] == "differs")
    project = Project(tmp_path / "shop", mirror())
    project.write(stack_of(case))
    project.run("apply", "--auto-approve")
    arguments = ("replay", "--json", "--candidate", candidate_of(case))
    check(case, project.json(*arguments, "--read-data", case["type"], code=2))
    unread = project.json("replay", "--json", "--candidate", candidate_of(case), code=None)
    assert (unread["skipped"], [one["address"] for one in unread["findings"]]) == (0, [])
