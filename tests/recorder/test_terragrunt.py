import base64
import hashlib
import json

import pytest

from shadowplan_workers.recorder.unit_names import identify_unit
from tests.support import git, parts
from tests.support.tofu import Tofu

MODULE = """
terraform {
  required_providers { random = "3.1.0" }
}
variable "capitals" { type = number }
resource "random_password" "a" {
  length    = 9
  min_upper = var.capitals
}
"""
# Units that start together race for Terragrunt's cache of providers, which all tests would share.
NO_CACHE = {"TG_NO_AUTO_PROVIDER_CACHE_DIR": "true"}


def test_each_unit_is_a_stack_that_a_preview_covers(project):
    project.plugin_dir = parts.plugin_dir(random=["3.1.0", "3.4.1"])
    tool = Tofu(project.folder, project.plugin_dir)
    project.env |= tool.env | NO_CACHE | {"SHADOWPLAN_PLUGIN_DIRS": str(project.plugin_dir)}
    project.env["PATH"] = f"{tool.binary.parent}:{project.env['PATH']}"
    project.write(MODULE, "module/main.tf")
    for unit, capitals in (("eu/db", 2), ("us/db", 0)):
        inputs = f'terraform {{ source = "../../module" }}\ninputs = {{ capitals = {capitals} }}'
        project.write(inputs, f"{unit}/terragrunt.hcl")
    command = (parts.program("terragrunt"), "run", "--all", "--non-interactive", "apply")
    assert "shadowplan: Warning" not in project.run("record", "--", *command).text
    assert [one["name"] for one in project.json("stacks", "--json")["stacks"]] == ["eu.db", "us.db"]
    report = project.json("replay", "--json", "--candidate", "hashicorp/random@3.4.1", code=2)
    assert [(one["stack"], one["line"]) for one in report["findings"]] == [("eu.db", 8)]
    assert (report["matched"], report["skipped"]) == (1, 0)


@pytest.mark.parametrize(
    ("marker", "unit", "started_in", "download_dir", "name"),
    [
        (".git", "live/eu/db", "live/eu/db", "", "p.live.eu.db"),
        (".git", "live/eu/db", "live/us", "cache/.terragrunt-cache", "p.live.eu.db"),
        (".git", "eu/.terragrunt-stack/db", "eu", "", "p.eu.db"),
        ("live/root.hcl", "live/eu/db", "live/eu/db", "", "p.eu.db"),
        ("live/root.hcl", "live/eu/db", ".", "cache", "p.eu.db"),
        ("terragrunt.stack.hcl", ".terragrunt-stack/db", ".", "", "p.db"),
        ("README.md", "eu/db", ".", "", "p.eu.db"),
    ],
)
def test_a_units_name_does_not_depend_on_where_terragrunt_works(
    tmp_path, marker, unit, started_in, download_dir, name
):
    digest = base64.urlsafe_b64encode(hashlib.sha1(bytes(tmp_path / unit)).digest()).decode()
    cache = tmp_path / (download_dir or f"{unit}/.terragrunt-cache")
    work = cache / digest.rstrip("=") / ("s" * 27) / "module"
    for folder in (work, tmp_path / unit, tmp_path / started_in):
        folder.mkdir(parents=True, exist_ok=True)
    (work / ".terragrunt-module-manifest").touch()
    (tmp_path / unit / "terragrunt.hcl").touch()
    if marker == ".git":
        git.commit(tmp_path)
    else:
        (tmp_path / marker).touch()
    assert identify_unit("p", work, [tmp_path / started_in]).name == name


def test_a_unit_keeps_its_stack_when_it_is_run_from_another_folder(fleet, tmp_path):
    tool = Tofu(fleet.folder, parts.plugin_dir(random="3.1.0"))
    fleet.env |= tool.env | NO_CACHE | {"PATH": f"{tool.binary.parent}:{fleet.env['PATH']}"}
    top, state = fleet.folder, json.dumps(str(tmp_path / "state"))
    fleet.write(f'{MODULE}terraform {{\nbackend "local" {{ path = {state} }}\n}}', "module/main.tf")
    inputs = 'terraform { source = "../../../module" }\ninputs = { capitals = 1 }'
    fleet.write(inputs, "live/eu/db/terragrunt.hcl")
    record = ("record", "--stack", "p", "--", parts.program("terragrunt"), "--non-interactive")
    fleet.folder = top / "live"
    fleet.run(*record, "run", "--all", "apply")
    git.git(top, "init", "--quiet")  # From now on, a new stack would be called p.live.eu.db.
    fleet.folder = top / "live/eu/db"
    again = fleet.run(*record, "plan", env={"TG_DOWNLOAD_DIR": str(tmp_path / "downloads")})
    assert "shadowplan: Warning" not in again.text
    assert [stack.name for stack in fleet.client.stacks()] == ["p.eu.db"]
