"""Edits that leave each config as it was, and that OpenTofu would still plan something for."""

import pytest

from tests.support import parts
from tests.support.api import Api
from tests.support.project import Fleet, replayed
from tests.support.tofu import Tofu

KEPT = 'resource "null_resource" "kept" {}\n'
TRIGGERED = 'resource "null_resource" "a" {\n  triggers = { a = VALUE }\n  LIFECYCLE\n}\n'
READING = 'data "local_file" "c" { filename = "c.txt" }\n' + TRIGGERED.replace(
    "VALUE", "data.local_file.c.content"
).replace("LIFECYCLE", "")
IGNORING = TRIGGERED.replace("LIFECYCLE", "lifecycle { ignore_changes = [triggers] }")
FORGETTING = "removed {\n  from = null_resource.a\n  lifecycle { destroy = false }\n}\n"
MOVING = "moved {\n  from = null_resource.a\n  to = null_resource.b\n}\n"
PLAIN = 'resource "null_resource" "a" {}\n'

# The files of each apply, then the proposed ones, and what the preview finds.
EDITS = {
    "a file that a data source reads": (
        [{"main.tf": READING, "c.txt": "one"}, {"c.txt": "two"}],
        {"data.local_file.c": "differs", "null_resource.a": "replace"},
    ),
    "ignore_changes is removed": (
        [
            {"main.tf": IGNORING.replace("VALUE", "1")},
            {"main.tf": IGNORING.replace("VALUE", "2")},
            {"main.tf": TRIGGERED.replace("VALUE", "2").replace("LIFECYCLE", "")},
        ],
        {"null_resource.a": "replace"},
    ),
    "ignore_changes is removed as it moves": (
        [
            {"main.tf": IGNORING.replace("VALUE", "1")},
            {"main.tf": IGNORING.replace("VALUE", "2")},
            {
                "main.tf": TRIGGERED.replace("VALUE", "2")
                .replace("LIFECYCLE", "")
                .replace('"a"', '"b"')
                + MOVING
            },
        ],
        {"null_resource.b": "replace"},
    ),
    "null becomes empty": (
        [{"main.tf": PLAIN}, {"main.tf": PLAIN.replace("{}", "{ triggers = {} }")}],
        {"null_resource.a": "update"},
    ),
    "an object is forgotten, and an output added": (
        [{"main.tf": PLAIN}, {"main.tf": FORGETTING + 'output "new" { value = 1 }\n'}],
        {"null_resource.a": "forget", "output.new": "output"},
    ),
    "terraform_data is removed": (
        [{"main.tf": 'resource "terraform_data" "a" { input = 1 }\n'}, {"main.tf": "# gone\n"}],
        {"terraform_data.a": "delete"},
    ),
}


def write(fleet, files):
    for name, text in files.items():
        fleet.write(text, f"shop/{name}")


def record(fleet, *arguments):
    tool = Tofu(fleet.folder / "shop", fleet.plugin_dir).init()
    command = (tool.binary, "-chdir=shop", *arguments)
    fleet.run("record", "--stack", "shop", "--", *command, env=tool.env | fleet.env)


def apply(fleet, stack="shop"):
    fleet.run("apply", "shop", "--stack", stack, "--auto-approve")


def found(fleet, *options, code=2, **more):
    report = fleet.json("preview", "shop", "--stack", "shop", "--json", *options, code=code, **more)
    return {one["address"]: one["kind"] for one in report["findings"]}, report["skipped"]


@pytest.mark.parametrize("recorded", [False, True], ids=["managed", "recorded"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_preview_finds_it(fleet, edit, recorded):
    (*applied, proposed), expected = EDITS[edit]
    recorded or fleet.worker()
    for files in applied:
        write(fleet, files | {"kept.tf": KEPT})
        record(fleet, "apply", "-auto-approve") if recorded else apply(fleet)
    write(fleet, proposed)
    assert found(fleet) == (expected, 0)


def test_another_endpoint_is_asked_and_another_credential_is_not_covered(fleet, api):
    fleet.worker()
    fleet.write(api.stack("a", provider={"bearer_token": "first-token"}), "shop/main.tf.json")
    apply(fleet)
    with Api() as other:
        fleet.write(other.stack("a", provider={"bearer_token": "first-token"}), "shop/main.tf.json")
        other.fail("read", status=403)
        assert found(fleet) == ({"restapi_object.a": "error"}, 0)
    fleet.write(api.stack("a", provider={"bearer_token": "other-token"}), "shop/main.tf.json")
    assert found(fleet, code=1) == ({}, 1)


def test_an_edit_that_neither_side_can_plan_is_not_covered(tmp_path, redis_url):
    mirror = parts.plugin_dir(local=["2.8.0", parts.CURRENT["local"]])
    pin = 'terraform {\n  required_providers { local = "2.8.0" }\n}\n'
    block = f'resource "local_file" "a" {{\n  filename = "{tmp_path}/a"\n  content = "ONE"\n}}\n'
    with replayed(Fleet(tmp_path / "fleet", redis_url, mirror)) as fleet:
        fleet.worker()
        write(fleet, {"main.tf": pin + block})
        apply(fleet)
        (tmp_path / "a").unlink()
        (tmp_path / "a").mkdir()
        write(fleet, {"main.tf": pin + block.replace("ONE", "two")})
        candidate = f"hashicorp/local@{parts.CURRENT['local']}"
        assert found(fleet, "--candidate", candidate, code=1) == ({}, 1)


def test_a_targeted_plan_does_not_make_its_files_the_control(fleet):
    write(fleet, {"main.tf": KEPT})
    record(fleet, "apply", "-auto-approve")
    write(fleet, {"main.tf": KEPT + PLAIN})
    record(fleet, "plan", "-target=null_resource.kept")
    assert found(fleet) == ({"null_resource.a": "create"}, 0)


def test_a_preview_covers_an_empty_stack_whatever_narrows_a_running_shadow(fleet):
    fleet.worker()
    write(fleet, {"main.tf": 'output "a" { value = 1 }\n'})
    apply(fleet)
    write(fleet, {"more.tf": PLAIN})
    fleet.write('[shadow]\ntypes = ["random_*"]\nsample = 0.01\n', "shadowplan.toml")
    assert found(fleet) == ({"null_resource.a": "create"}, 0)


def test_init_installs_only_the_providers_that_it_may(project):
    project.write(KEPT, "main.tf")
    options = ("init", "--from", "conda-forge", "--only")
    assert "--only hashicorp/null" in project.run(*options, "acme/*", code=1).text
    assert "Found hashicorp/null" in project.run(*options, "hashicorp/*").text


def test_a_change_is_not_blamed_on_what_cannot_reach_it(fleet):
    main = """
    data "local_file" "c" { filename = "c.txt" }
    resource "null_resource" "off" {
      count    = 0
      triggers = { a = data.local_file.c.content }
    }
    resource "null_resource" "a" { triggers = { off = length(null_resource.off), own = "ONE" } }
    """
    fleet.worker()
    write(fleet, {"main.tf": main, "c.txt": "one"})
    apply(fleet)
    write(fleet, {"main.tf": main.replace("ONE", "two"), "c.txt": "two"})
    assert found(fleet) == ({"null_resource.a": "replace"}, 0)
