"""Recorded stacks are linked by their backends, and Terragrunt units by their dependencies."""

import pytest

from shadowplan.journal.links import Graph
from tests.support import parts
from tests.support.git import clone, commit
from tests.support.tofu import Tofu

NETWORK = 'output "vpc" { value = "VPC" }\noutput "other" { value = [1.5, { a = OTHER }] }\n'
APP = """
data "terraform_remote_state" "net" {
  backend = "local"
  config  = { path = "../net/terraform.tfstate" }
}
resource "terraform_data" "a" { input = data.terraform_remote_state.net.outputs.vpc }
"""


def network(vpc, other):
    return NETWORK.replace("VPC", vpc).replace("OTHER", str(other))


def standing(fleet, reader):
    with fleet.journal() as journal:
        graph = Graph(journal)
        return list(graph.sources_of(reader)), graph.behind(reader)


def test_a_reader_is_linked_in_either_order_and_is_behind_only_for_what_it_uses(estate, tmp_path):
    def record(name, root, *arguments):
        command = (estate.tool.binary, f"-chdir={root}", *arguments)
        assert "Warning" not in estate.run("record", "--stack", name, "--", *command).stderr

    commit(estate.folder, {"net/main.tf": network("one", 1), "app/main.tf": APP})
    estate.tool.run("-chdir=net", "apply", "-auto-approve")
    record("app", "app", "apply", "-auto-approve")
    assert standing(estate, "app") == ([], [])
    record("net", "net", "plan")
    assert standing(estate, "app") == (["net"], [])

    estate.write(network("one", 2), "net/main.tf")
    record("net", "net", "apply", "-auto-approve")
    assert standing(estate, "app") == (["net"], [])
    estate.write(network("two", 2), "net/main.tf")
    record("net", "net", "apply", "-auto-approve")
    record("app", "app", "plan")
    assert standing(estate, "app") == (["net"], ["net"])
    record("app", "app", "apply", "-auto-approve")
    assert standing(estate, "app") == (["net"], [])

    commit(tmp_path / "other", {"net/main.tf": network("another repository's", 1)})
    record(
        "stranger", clone(tmp_path / "other", tmp_path / "copy") / "net", "apply", "-auto-approve"
    )
    assert standing(estate, "app") == (["net"], [])


def test_a_roll_out_holds_a_reader_whose_copy_of_a_local_state_is_old(estate):
    def apply_network(vpc):
        commit(estate.folder, {"net/main.tf": network(vpc, 1), "app/main.tf": APP})
        command = (estate.tool.binary, "-chdir=net", "apply", "-auto-approve")
        estate.run("record", "--stack", "net", "--", *command)

    estate.worker()
    apply_network("one")
    estate.run("apply", "app", "--stack", "app", "--auto-approve")
    apply_network("two")
    assert "old copy of a local state" in estate.client.rollout(stack="*").held["app"][0]
    estate.run("apply", "app", "--stack", "app", "--auto-approve")
    assert standing(estate, "app") == (["net"], [])


@pytest.mark.slow
def test_a_terragrunt_dependency_is_a_link(fleet):
    tool = Tofu(fleet.folder, fleet.plugin_dir)
    fleet.env |= tool.env | {"PATH": f"{tool.binary.parent}:{fleet.env['PATH']}"}
    fleet.env["TG_NO_AUTO_PROVIDER_CACHE_DIR"] = "true"
    backend = f'terraform {{\nbackend "local" {{ path = "{fleet.folder}/net.tfstate" }}\n}}\n'
    files = {
        "net/main.tf": backend + network("one", 1),
        "net/terragrunt.hcl": "",
        "app/main.tf": 'variable "vpc" {}\noutput "vpc" { value = var.vpc }',
        "app/terragrunt.hcl": (
            'dependency "net" { config_path = "../net" }\n'
            "inputs = { vpc = dependency.net.outputs.vpc }"
        ),
    }
    commit(fleet.folder, files)
    record = ("record", "--stack", "p", "--", parts.program("terragrunt"), "--non-interactive")
    fleet.run(*record, "run", "--all", "apply")
    for vpc, behind in (("one", []), ("two", ["p.net"])):
        fleet.write(backend + network(vpc, 2), "net/main.tf")
        fleet.run(*record, "--working-dir", "net", "apply", "-auto-approve")
        assert standing(fleet, "p.app") == (["p.net"], behind)


def test_a_sensitive_output_stays_masked_in_a_recorded_reader_in_either_order(estate):
    def record(root, *arguments):
        estate.run(
            "record", "--stack", root, "--", estate.tool.binary, f"-chdir={root}", *arguments
        )

    def with_password(password):
        return network("visible", 1) + f'output "pw" {{\nvalue = "{password}"\nsensitive = true\n}}'

    def shown():
        address = "data.terraform_remote_state.net"
        commands = [("state", "show", address), ("history", address)]
        return "".join(estate.run(*command, "--stack", "app").stdout for command in commands)

    commit(estate.folder, {"net/main.tf": with_password("planted-one"), "app/main.tf": APP})
    estate.tool.run("-chdir=net", "apply", "-auto-approve")
    record("app", "apply", "-auto-approve")
    record("net", "plan")
    assert "planted" not in shown()

    estate.write(with_password("planted-two"), "net/main.tf")
    estate.tool.run("-chdir=net", "apply", "-auto-approve")
    record("app", "apply", "-auto-approve")
    text = shown()
    assert "planted" not in text and "visible" in text
    assert "planted-two" in repr(estate.client.state("app"))
