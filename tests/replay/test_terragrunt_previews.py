"""Previewing a pull request to Terragrunt units, which were recorded from another checkout."""

import os
from types import SimpleNamespace

import pytest

from tests.support import parts
from tests.support.checkouts import Repository
from tests.support.project import Fleet, replayed
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

ROOT = """
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${get_repo_root()}/states/${path_relative_to_include()}.tfstate" }
}
generate "common" {
  path      = "common.tf"
  if_exists = "overwrite"
  contents  = "locals { separator = \\"-\\" }"
}
inputs = { team = "shop", checkout = get_repo_root() }
"""
INCLUDE = 'include "root" { path = find_in_parent_folders("root.hcl") }\n'
NETWORK_UNIT = (
    INCLUDE
    + """
terraform { source = "../../modules//network" }
inputs = { words = 2 }
"""
)
APP_UNIT = (
    INCLUDE
    + """
terraform {
  source = "../../modules//app"
  extra_arguments "sizes" {
    commands           = get_terraform_commands_that_need_vars()
    required_var_files = ["${get_terragrunt_dir()}/sizes.tfvars"]
  }
}
dependency "network" { config_path = "../network" }
inputs = {
  network  = dependency.network.outputs.name
  password = dependency.network.outputs.password
}
"""
)
NETWORK = """
variable "team" {}
variable "checkout" {}
variable "words" { type = number }
resource "random_pet" "name" {
  prefix    = var.team
  length    = var.words
  separator = local.separator
  keepers   = { checkout = var.checkout }
}
resource "random_password" "admin" { length = 20 }
output "name" { value = random_pet.name.id }
output "password" {
  value     = random_password.admin.result
  sensitive = true
}
"""
APP = """
variable "network" {}
variable "password" { sensitive = true }
variable "size" { type = number }
module "label" {
  source = "../label"
  size   = var.size
}
resource "random_id" "in_network" {
  byte_length = 2
  keepers     = { network = var.network }
}
resource "random_id" "login" {
  byte_length = 2
  keepers     = { password = var.password }
}
"""
SIZED = 'variable "size" {}\nresource "random_id" "a" { byte_length = var.size }'
FILES = {
    "live/root.hcl": ROOT,
    "live/network/terragrunt.hcl": NETWORK_UNIT,
    "live/app/terragrunt.hcl": APP_UNIT,
    "live/app/sizes.tfvars": "size = 3",
    "live/plain/terragrunt.hcl": INCLUDE + "inputs = { size = 4 }",
    "live/plain/main.tf": SIZED,
    "modules/network/main.tf": NETWORK,
    "modules/app/main.tf": APP,
    "modules/label/main.tf": SIZED,
}
RENAMED = {"network/random_pet.name", "app/random_id.in_network"}


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    with (
        RedisServer(folder / "redis") as server,
        replayed(Fleet(folder / "fleet", server.url)) as fleet,
    ):
        tool, terragrunt = Tofu(folder / "tool", fleet.plugin_dir), parts.program("terragrunt")
        search_path = os.pathsep.join([str(terragrunt.parent), str(tool.binary.parent), os.defpath])
        fleet.env = (
            tool.env
            | fleet.env
            | {"PATH": search_path, "TF_CLI_CONFIG_FILE": tool.env["TF_CLI_CONFIG_FILE"]}
        )
        fleet.env["TG_NO_AUTO_PROVIDER_CACHE_DIR"] = "true"
        yield SimpleNamespace(fleet=fleet, repository=record_units(fleet, "p"))


def record_units(fleet, prefix):
    repository = Repository(fleet, FILES | {"NAME": prefix}, recorded=True)
    options = ("--all", "--non-interactive", "--working-dir", repository.folder)
    done = fleet.run("record", "--stack", prefix, "--", "terragrunt", "run", *options, "apply")
    assert "shadowplan: " not in done.text
    return repository


def preview(estate, changes, path=".", *options):
    checkout = estate.repository.pull_request(changes)
    return estate.repository.preview(checkout / path, *options, stacks="p.*")


def changed(report):
    findings = [finding for finding in report["findings"] if finding["kind"] != "output"]
    return {finding["job"].removeprefix("p.live.") for finding in findings}


def edited(name, old, new):
    assert old in FILES[name]
    return {name: FILES[name].replace(old, new)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"README.md": "Notes"}, set()),
        (edited("live/network/terragrunt.hcl", "words = 2", "words = 3"), RENAMED),
        (edited("live/root.hcl", '"shop"', '"store"'), RENAMED),
        (edited("live/root.hcl", '\\"-\\"', '\\"_\\"'), RENAMED),
        ({"live/app/sizes.tfvars": "size = 5"}, {"app/module.label.random_id.a"}),
        (edited("modules/label/main.tf", "var.size }", "7 }"), {"app/module.label.random_id.a"}),
        (edited("live/plain/terragrunt.hcl", "4", "5"), {"plain/random_id.a"}),
        (
            edited("modules/network/main.tf", "length = 20", "length = 21"),
            {"network/random_password.admin", "app/random_id.login"},
        ),
    ],
    ids=["readme", "inputs", "include", "generate", "var file", "module", "no source", "secret"],
)
def test_each_kind_of_edit_is_found_and_followed_to_its_dependents(estate, changes, expected):
    report = preview(estate, changes, ".", "--terragrunt")
    assert (changed(report), report.code) == (expected, 2 if expected else 0), report.text
    assert not report.not_covered


@pytest.mark.slow
def test_another_state_key_is_a_finding_where_only_init_is_given_it(estate):
    unit = (
        'remote_state {\nbackend = "local"\nconfig = { path = "${get_repo_root()}/a.tfstate" }\n}'
    )
    main = 'terraform {\nbackend "local" {}\n}\nresource "terraform_data" "a" {}'
    files = {"unit/terragrunt.hcl": unit, "unit/main.tf": main}
    production = Repository(estate.fleet, files, recorded=True)
    options = ("--non-interactive", "--working-dir", production.folder / "unit")
    command = ("terragrunt", "run", *options, "--", "apply", "-auto-approve")
    estate.fleet.run("record", "--stack", "bare", "--", *command)

    def check(changes, code):
        checkout = production.pull_request(changes)
        return production.preview(checkout, "--terragrunt", stacks="bare.*", code=code)

    check({"README.md": "Notes"}, 0)
    report = check({"unit/terragrunt.hcl": unit.replace("a.tfstate", "b.tfstate")}, 2)
    assert "The backend's path would change" in report.text


def test_another_state_key_is_a_finding(estate):
    report = preview(
        estate, edited("live/root.hcl", "/states/", "/moved/"), "live/plain", "--terragrunt"
    )
    assert report.code == 2 and "backend" in report.text


@pytest.mark.parametrize("path", [".", "live/network", "live/plain", "modules/network"])
def test_without_the_option_no_code_runs_and_the_units_are_not_covered(estate, tmp_path, path):
    hook = f'locals {{ ran = run_cmd("touch", "{tmp_path}/ran") }}\n'
    report = preview(estate, {"live/root.hcl": hook + ROOT}, path)
    assert report.code == 1 and "--terragrunt" in report.text and not changed(report)
    assert not (tmp_path / "ran").exists()


def test_a_units_code_sees_none_of_our_variables_and_no_secret_output(estate, tmp_path):
    seen = tmp_path / "seen"
    hook = (
        f'before_hook "look" {{\ncommands = ["plan"]\nexecute = ["sh", "-c", "env > {seen}"]\n}}\n'
    )
    changes = edited("live/app/terragrunt.hcl", "terraform {\n", f"terraform {{\n{hook}")
    assert preview(estate, changes, "live/app", "--terragrunt").code == 0
    password = estate.fleet.client.outputs("p.live.network")["password"]
    assert "TF_VAR_network=shop-" in seen.read_text()
    assert "SHADOWPLAN_" not in seen.read_text() and password not in seen.read_text()


@pytest.mark.slow
def test_units_that_run_in_a_shared_download_folder_are_previewed_too(
    estate, tmp_path, monkeypatch
):
    fleet = estate.fleet
    monkeypatch.setitem(fleet.env, "TG_DOWNLOAD_DIR", str(tmp_path))
    repository = record_units(fleet, "shared")
    for changes, expected in [({"README.md": ""}, 0), ({"live/app/sizes.tfvars": "size = 5"}, 2)]:
        checkout = repository.pull_request(changes)
        report = repository.preview(checkout, "--terragrunt", stacks="shared.*")
        assert (report.code, report.not_covered) == (expected, {}), report.text


@pytest.mark.parametrize(
    "changes",
    [{"live/plain/terragrunt.hcl": "inputs = {"}, {"live/plain/terragrunt.hcl": None}],
    ids=["broken", "gone"],
)
def test_a_unit_that_cannot_be_rendered_is_not_covered(estate, changes):
    report = preview(estate, changes, ".", "--terragrunt")
    assert report.code == 1 and list(report.not_covered) == ["p.live.plain/random_id.a"]
