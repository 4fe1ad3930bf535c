"""An edit is followed past a resource exactly where something that is used of it changes."""

import json

import pytest

from shadowplan.replay.preview.side import Side

MAIN = """
module "net" {
  source = "./net"
  size   = 1
  label  = "a"
  serial = 1
  copies = 2
}
output "size" { value = module.net.size }
"""
NET = """
variable "size" {}
variable "label" {}
variable "serial" {}
variable "copies" {}
locals { id = terraform_data.vpc[0].id }
resource "terraform_data" "vpc" {
  count            = var.copies
  input            = var.size
  triggers_replace = var.serial
}
resource "terraform_data" "subnet" { input = local.id }
resource "terraform_data" "route" { input = terraform_data.subnet.id }
resource "terraform_data" "peer" { input = try(terraform_data.vpc[1].id, "none") }
output "size" { value = terraform_data.vpc[0].input }

resource "terraform_data" "name" { input = var.label }
resource "terraform_data" "record" { input = terraform_data.name.input }
resource "terraform_data" "echo" { input = terraform_data.name.output }
resource "terraform_data" "owner" { input = terraform_data.name.id }
resource "terraform_data" "alias" { input = terraform_data.owner.id }
resource "terraform_data" "watcher" {
  input = terraform_data.name.id
  lifecycle { replace_triggered_by = [terraform_data.name] }
}
"""
VPCS = ("vpc[0]", "vpc[1]")
RELABELLED = {"name": "update", "record": "update", "watcher": "replace"}


@pytest.fixture(scope="module")
def network(checked_fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    (folder / "net").mkdir()
    (folder / "main.tf").write_text(MAIN)
    (folder / "net/main.tf").write_text(NET)
    checked_fleet.client.apply(folder, stack="nearby").wait()
    return folder


def preview(fleet, folder, old, new):
    """Return each finding's kind, by the end of its address."""
    assert old in MAIN
    (folder / "main.tf").write_text(MAIN.replace(old, new))
    report = fleet.client.preview(folder, stack="nearby").json()
    assert not report["skipped"], json.dumps(report)
    return {found["address"].rpartition(".")[2]: found["kind"] for found in report["findings"]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"a"', '"b"', RELABELLED | {"echo": "update"}),
        ('"a"', 'sensitive("a")', RELABELLED),
        ("copies = 2", "copies = 1", {"vpc[1]": "delete", "peer": "update"}),
        (
            "serial = 1",
            "serial = 2",
            dict.fromkeys(VPCS, "replace") | {"subnet": "update", "peer": "update"},
        ),
    ],
)
def test_an_edit_is_followed_through_what_changes(checked_fleet, network, old, new, expected):
    assert preview(checked_fleet, network, old, new) == expected


def test_what_uses_only_an_unchanged_id_is_not_planned(checked_fleet, network, monkeypatch):
    planned, shortcut = set(), Side.shortcut

    def noting(side, job, diff):
        planned.add(job.address.rpartition(".")[2])
        return shortcut(side, job, diff)

    monkeypatch.setattr(Side, "shortcut", noting)
    realigned = 'size = 2\n  label = "a"'
    found = preview(checked_fleet, network, 'size   = 1\n  label  = "a"', realigned)

    assert found == dict.fromkeys(VPCS, "update") | {"size": "output"}
    assert planned == set(VPCS)
