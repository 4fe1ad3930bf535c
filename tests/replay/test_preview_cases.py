"""Whole stacks on other providers or files. Each expectation is what OpenTofu plans."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support import parts
from tests.support.aws import Moto
from tests.support.project import Fleet, replayed
from tests.support.tofu import Tofu

CASES = json.loads((Path(__file__).parents[1] / "cases" / "previews.json").read_text())


def is_heavy(case):
    return not case["from"].keys().isdisjoint({"aws", "helm"})


def versions_file(versions):
    pins = (f'{n} = {{ source = "hashicorp/{n}", version = "{v}" }}\n' for n, v in versions.items())
    return f"terraform {{\nrequired_providers {{\n{''.join(pins)}}}\n}}\n"


def mirror_of(case):
    versions = defaultdict(set)
    for name, version in (*case["from"].items(), *case["to"].items()):
        versions[name].add(version)
    return parts.plugin_dir(**versions)


def check(expected, done):
    report = json.loads(done.stdout)
    findings = report["findings"]
    if "fails_at" in expected:
        places = {f"{one['file']}:{one['line']}" for one in findings if one["kind"] == "error"}
        assert places & set(expected["fails_at"] or places), done.text
    else:
        changes = {one["address"]: one["kind"] for one in findings if one["kind"] != "output"}
        assert (changes, report["skipped"]) == (expected["changes"], 0), done.text
    assert done.returncode == (0 if expected.get("changes") == {} else 2), done.text
    for summary in expected.get("warns", ()):
        assert any(summary in one for one in report["warnings"])


@pytest.fixture
def estate(case, tmp_path, redis_url):
    with replayed(Fleet(tmp_path / "fleet", redis_url, mirror_of(case))) as fleet:
        for name, text in (case["files"] | {"versions.tf": versions_file(case["from"])}).items():
            fleet.write(text, f"shop/{name}")
        if is_heavy(case):
            with Moto() as moto:
                fleet.env = moto.environment(fleet.env) | {"TF_VAR_endpoint": moto.url}
                yield fleet
        else:
            yield fleet


@pytest.mark.timeout(900)
@pytest.mark.parametrize("recorded", [False, True], ids=["managed", "recorded"])
@pytest.mark.parametrize(
    "case",
    [pytest.param(c, id=c["name"], marks=[pytest.mark.slow] * is_heavy(c)) for c in CASES],
)
def test_a_preview_shows_what_opentofu_would(estate, case, recorded):
    if recorded:
        tool = Tofu(estate.folder / "shop", estate.plugin_dir).init()
        command = (tool.binary, "-chdir=shop", "apply", "-auto-approve")
        estate.run("record", "--stack", "shop", "--", *command, env=tool.env | estate.env)
    else:
        estate.worker()
        estate.run("apply", "shop", "--stack", "shop", "--auto-approve")
    command = ["replay", "--json"]
    if "files_after" in case:
        command = ["preview", "shop", "--stack", "shop", "--json"]
        for name, text in case["files_after"].items():
            estate.write(text, f"shop/{name}")
    for name, version in case["to"].items():
        if version != case["from"][name]:
            command += ["--candidate", f"hashicorp/{name}@{version}"]
    check(case["expect"], estate.run(*command, code=None))
