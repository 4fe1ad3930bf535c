"""An edit is followed past a resource exactly where something that is used of it changes."""

import json
import random
import re

import pytest

from shadowplan.replay.preview.side import Side
from tests.support.project import actions

SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 60))]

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


def generated_module(choices, inputs, calls=""):
    """Return a module whose blocks refer to earlier ones in every way, and its last values."""
    values, resources, blocks = list(inputs), [], [calls]
    for number in range(7):
        name, value = f"terraform_data.r{number}", choices.choice(values)
        repetition, picks = choices.choice(
            [
                ("", [name]),
                ("count = COUNT", [f"{name}[0]", f"{name}[*]", f"{name}[length({name}) - 1]"]),
                ('for_each = toset(["k"])', [f'{name}["k"]', f"{name}.k", f"values({name})[0]"]),
            ]
        )
        earlier = choices.choice(resources) if resources else ""
        ordering = choices.choice(
            [f"depends_on = [{earlier}]", f"lifecycle {{ replace_triggered_by = [{earlier}] }}"]
            + [""] * 6
        )
        blocks.append(
            f'resource "terraform_data" "r{number}" {{\n{repetition}\n{ordering}\n'
            f"input = [TEXT, {value}]\ntriggers_replace = {choices.choice(['TEXT', '1', '1'])}\n}}"
        )
        attribute = choices.choice(["id", "id", "id", "input", "output", "triggers_replace"])
        used = f"{choices.choice(picks)}.{attribute}"
        blocks.append(f"locals {{ v{number} = {used} }}")
        values = [*values[-2:], choices.choice([used, f"local.v{number}"])]
        resources.append(name)
    return "\n".join([*blocks, f'output "last" {{ value = {values[-1]} }}\n']), values


@pytest.mark.parametrize("seed", SEEDS)
def test_a_preview_of_a_generated_edit_finds_what_a_plan_does(checked_fleet, tmp_path, seed):
    choices, stack = random.Random(seed), f"nearby-{seed}"
    child, _ = generated_module(choices, ["var.given"], 'variable "given" {}')
    root, values = generated_module(choices, ['"root"'])
    root += f'module "child" {{\nsource = "./child"\ngiven = {choices.choice(values)}\n}}\n'
    root += 'resource "terraform_data" "end" { input = module.child.last }\n'
    pieces = re.split("(TEXT|COUNT)", f"{root}---{child}")

    def write(edited):
        before, after = {"TEXT": '"a"', "COUNT": "2"}, {"TEXT": '"b"', "COUNT": "1"}
        written = [(after if n == edited else before).get(p, p) for n, p in enumerate(pieces)]
        (tmp_path / "child").mkdir(exist_ok=True)
        for name, text in zip((".", "child"), "".join(written).split("---"), strict=True):
            (tmp_path / name / "main.tf").write_text(text)

    write(None)
    checked_fleet.client.apply(tmp_path, stack=stack).wait()
    for edited in choices.sample(range(1, len(pieces), 2), 4):
        write(edited)
        report = checked_fleet.client.preview(tmp_path, stack=stack).json()
        planned = actions(checked_fleet.client.plan(tmp_path, stack=stack).wait().plan)

        found = {found["address"] for found in report["findings"] if found["kind"] != "output"}
        assert (found, report["skipped"]) == (set(planned), 0)
