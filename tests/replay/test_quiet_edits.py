"""Pull requests that seem to touch nothing, and after which OpenTofu's plan is not the same."""

import json
import re
import time
from pathlib import Path

import pytest

from shadowplan.lifecycle.jobs import Marked
from shadowplan.replay.preview.configs import is_same_config
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from tests.support import parts
from tests.support.checkouts import Repository, versions_file
from tests.support.waiting import until


def edited(files, old, new, name="main.tf"):
    assert old in files[name]
    return {name: files[name].replace(old, new)}


def test_code_that_lies_in_an_archive_changes_the_archive(repository):
    files = {
        "versions.tf": versions_file({"archive": parts.CURRENT["archive"]}),
        "main.tf": """
            module "function" { source = "./function" }
            data "archive_file" "code" {
              type        = "zip"
              source_dir  = "function"
              output_path = "code.zip"
            }
            resource "terraform_data" "upload" { input = data.archive_file.code.output_sha }
            """,
        "function/main.tf": "locals { size = 1 }",
    }
    production = repository(files)
    production.apply()

    inside = production.pull_request(edited(files, "1", "2", "function/main.tf"))
    report = production.preview(inside)
    assert report.changes == {"terraform_data.upload": "update"}, report.text
    assert production.preview(production.pull_request({"more.tf": "locals {}"})).code == 0


def test_a_resource_that_is_given_a_folder_is_planned_with_the_proposed_one(managed):
    main = """
        resource "archive_file" "code" {
          type        = "zip"
          source_dir  = "src"
          output_path = "code.zip"
        }
        resource "terraform_data" "upload" { input = archive_file.code.output_sha }
        """
    versions = versions_file({"archive": parts.CURRENT["archive"]})
    production = managed({"versions.tf": versions, "main.tf": main, "src/main.py": "print(1)"})
    production.apply()

    report = production.preview(production.pull_request({"src/main.py": "print(2)"}))

    assert report.changes == {"terraform_data.upload": "update"}, report.text


@pytest.mark.slow
def test_a_provider_that_hashes_an_upload_is_shown_the_proposed_file_or_archive(fleet):
    main = """
        terraform {
          required_providers { bucket = { source = "acme/bucket" } }
        }
        data "archive_file" "code" {
          type        = "zip"
          source_dir  = "src"
          output_path = "code.zip"
        }
        resource "bucket_object" "code" { source = data.archive_file.code.output_path }
        resource "bucket_object" "page" { source = "${path.module}/index.html" }
        """
    fleet.env["PYTHONPATH"] = str(Path(__file__).parent)
    fleet.write('[python_providers]\n"acme/bucket" = "bucket_provider:provider"', "shadowplan.toml")
    fleet.worker()
    files = {"main.tf": main, "src/main.py": "print(1)", "index.html": "Hello"}
    production = Repository(fleet, files, recorded=False)
    production.apply()

    for changes, expected in [
        ({"index.html": "Goodbye"}, {"bucket_object.page": "update"}),
        ({"src/main.py": "print(2)"}, {"bucket_object.code": "update"}),
        ({"README.md": "Notes"}, {}),
    ]:
        report = production.preview(production.pull_request(changes), code=2 if expected else 0)
        assert report.changes == expected, report.text


def test_a_provisioner_that_would_stop_the_tools_plan_is_an_error(managed):
    production = managed({"main.tf": 'resource "terraform_data" "a" {}'})
    production.apply()
    main = """
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "echo ${self.id}" }
          provisioner "local-exec" { command = "echo ${self.address}" }
          provisioner "local-exec" { comand = "true" }
        }
        """

    [finding] = production.preview(production.pull_request({"main.tf": main}))["findings"]

    assert re.findall(r"main.tf:(\d)", finding["message"]) == ["4", "5"], finding["message"]


def test_a_checks_data_source_that_fails_or_is_not_read_stops_nothing(managed):
    production = managed({"main.tf": 'resource "terraform_data" "a" {}'})
    production.apply()
    checks = """
        check "file" {
          data "local_file" "a" { filename = "missing.txt" }
          assert {
            condition     = data.local_file.a.content == "ok"
            error_message = "It is not ok."
          }
        }
        check "program" {
          data "external" "a" { program = ["false"] }
          assert {
            condition     = data.external.a.result.status == "ok"
            error_message = "It is not ok."
          }
        }
        """

    report = production.preview(production.pull_request({"checks.tf": checks}), code=0)

    assert report["warnings"] == ["A check would newly fail to read data.local_file.a."]
    assert report["set_aside"] == ["data.external.a, of a check, was not read."]


def test_a_stack_of_only_outputs_is_not_covered_if_its_root_is_gone(managed):
    production = managed(
        {
            "names/main.tf": 'output "zone" { value = "north" }',
            "other/main.tf": 'output "a" { value = 1 }',
        }
    )
    production.apply("names")
    production.apply("other")

    report = production.preview(production.pull_request({"names/main.tf": None}))

    assert (report.code, list(report.not_covered)) == (1, ["names/"]), report.text


def test_an_outputs_type_and_a_hashed_password_are_compared(repository):
    files = {
        "main.tf": """
            resource "terraform_data" "login" { input = bcrypt("first", 4) }
            output "zones" { value = ["a", "b"] }
            output "enabled" { value = 1 }
            output "same" { value = { zones = tolist(["a"]) } }
            """
    }
    production = repository(files)
    production.apply()
    text = files["main.tf"].replace('["a", "b"]', 'toset(["a", "b"])').replace("= 1", "= true")

    report = production.preview(production.pull_request({"main.tf": text.replace("first", "next")}))

    assert report.by_stack == {
        "terraform_data.login": "update",
        "output.zones": "output",
        "output.enabled": "output",
    }, report.text
    commented = production.pull_request(edited(files, "}\n", "} # A comment.\n"))
    assert production.preview(commented).code == 0


def test_removing_a_variable_that_the_tool_gets_as_an_option_is_not_covered(recorded):
    kept = 'resource "terraform_data" "a" {}\n'
    given, unused = 'variable "given" {}\n', 'variable "from_environment" {}\n'
    production = recorded({"main.tf": kept + given + unused})
    production.env = {"TF_VAR_from_environment": "1"}
    production.apply(".", "-var=given=1")

    assert production.preview(production.pull_request({"main.tf": kept + given})).code == 0
    report = production.preview(production.pull_request({"main.tf": kept + unused}))
    assert (report.code, report.changes) == (1, {}), report.text
    assert "-var given" in report["skipped_because"][0]["examples"][0]["detail"]


def test_an_edit_is_planned_against_the_real_object_if_that_can_be_read(repository, api):
    def sized(size):
        stack = api.stack("a", "other")
        blocks = stack["resource"]["restapi_object"]
        # Only so does the provider put what it reads into `data`.
        data = json.dumps({"id": "o1", "name": "a", "size": size})
        blocks["a"] |= {"data": data, "ignore_server_additions": False}
        blocks["other"]["depends_on"] = ["restapi_object.a"]
        return {"main.tf.json": json.dumps(stack)}

    production = repository(sized(1))
    production.apply()
    api.objects["o1"]["size"] = 2
    api.requests.clear()

    as_drifted = production.pull_request(sized(2))
    report = production.preview(as_drifted)
    assert report.code == 0, report.text
    assert production.preview(as_drifted, "--no-refresh").code == 2
    larger = production.pull_request(sized(3))
    [finding] = production.preview(larger)["findings"]
    assert (finding["kind"], finding["unconfirmed"]) == ("update", False)
    assert {(request.operation, request.name) for request in api.requests} == {("read", "a")}

    api.fail("read", status=403)
    [finding] = production.preview(larger)["findings"]
    assert (finding["kind"], finding["unconfirmed"]) == ("update", True)


def test_prevent_destroy_on_a_pending_replacement_is_a_finding(managed):
    files = {"main.tf": 'resource "terraform_data" "a" {\ntriggers_replace = timestamp()\n}'}
    production = managed(files)
    production.apply()

    change = edited(files, "()", "()\nlifecycle { prevent_destroy = true }")
    [finding] = production.preview(production.pull_request(change))["findings"]

    assert finding["message"].endswith("It has prevent_destroy, so the plan would fail.")


def test_a_data_source_keeps_its_answer_when_it_moves_into_a_module(repository):
    read = """data "external" "zone" { program = ["echo", "{\\"name\\": \\"north\\"}"] }\n"""
    user = 'resource "terraform_data" "a" { input = %s }\n'
    production = repository(
        {
            "versions.tf": versions_file({"external": "2.4.0"}),
            "main.tf": read + user % "data.external.zone.result.name",
        }
    )
    production.apply()
    moved = {
        "main.tf": 'module "zone" { source = "./zone" }\n' + user % "module.zone.name",
        "zone/main.tf": read + 'output "name" { value = data.external.zone.result.name }',
    }

    report = production.preview(production.pull_request(moved))
    assert (report.code, report["warnings"]) == (0, []), report.text
    for change in (edited(moved, "north", "south", "zone/main.tf"), {"script.sh": "exit 1"}):
        report = production.preview(production.pull_request(moved | change))
        assert (report.code, report.changes) == (1, {}), report.text
        assert "module.zone.data.external.zone" in report.not_covered


def test_an_edited_output_of_something_unread_is_not_covered(managed):
    files = {
        "versions.tf": versions_file({"external": "2.4.0"}),
        "main.tf": """
            data "external" "now" { program = ["sh", "-c", "echo {}", plantimestamp()] }
            output "names" { value = [data.external.now.result, "first"] }
            """,
    }
    production = managed(files)
    production.apply()
    applied_at = int(time.time())
    until(lambda: int(time.time()) > applied_at)  # Its config now differs from the applied one.

    report = production.preview(production.pull_request(edited(files, "first", "next")))

    assert (report.code, list(report.not_covered)) == (1, [""]), report.text


def test_a_data_source_in_place_of_another_has_no_finding_of_its_own(managed):
    main = """
        data "local_file" "NAME" { filename = "NAME.txt" }
        resource "terraform_data" "a" { input = data.local_file.NAME.content }
        """
    production = managed({"main.tf": main.replace("NAME", "old"), "old.txt": "1", "new.txt": "2"})
    production.apply()

    report = production.preview(production.pull_request({"main.tf": main.replace("NAME", "new")}))

    assert report.changes == {"terraform_data.a": "update"}, report.text


def test_emptying_a_block_is_an_edit(repository):
    text = """
        resource "terraform_data" "emptied" {{ {0} }}
        resource "terraform_data" "removed" {{ {1} }}
        resource "terraform_data" "bare" {{ {2} }}
        """
    before = text.format("input = { a = 1 }", "triggers_replace = 1", "")
    after = text.format("input = {}", "", "/* Nothing. */")
    production = repository({"main.tf": before})
    production.apply()

    report = production.preview(production.pull_request({"main.tf": after}))

    expected = {"terraform_data.emptied": "update", "terraform_data.removed": "replace"}
    assert (report.changes, report["skipped"]) == (expected, 0), report.text


def test_what_was_applied_before_a_push_does_not_vouch_for_the_pushed_object(managed):
    text = 'resource "terraform_data" "a" {{ triggers_replace = "{}" }}'
    production = managed({"main.tf": text.format("north")})
    production.apply()
    fleet, stack = production.fleet, production.stack(".")
    pulled = fleet.run("state", "pull", "--stack", stack).stdout
    edited = fleet.write(pulled.replace("north", "south"), f"{stack}/pushed.tfstate")
    production.commit({"main.tf": text.format("south")})
    fleet.run("state", "push", edited, production.folder, "--stack", stack, "--force")

    report = production.preview(production.pull_request({"main.tf": text.format("north")}))

    assert report.changes == {"terraform_data.a": "replace"}, report.text


def test_an_empty_list_is_not_null_beside_a_write_only_attribute():
    attributes = {
        "groups": AttributeSchema(notation=["list", "string"], optional=True, computed=True),
        "password": AttributeSchema(notation="string", optional=True, write_only=True),
    }
    schema = Schema(block=BlockSchema(attributes=attributes))

    def config(groups, password):
        return Marked(value=schema.codec.encode({"groups": groups, "password": password}))

    assert is_same_config(config([], "one"), schema, config([], "two"), schema)
    assert not is_same_config(config([], "one"), schema, config(None, "one"), schema)


def test_outputs_that_come_and_go_say_so_and_a_new_provider_is_not_blamed(managed):
    production = managed({"main.tf": 'resource "terraform_data" "a" {}\noutput "a" { value = 1 }'})
    production.apply()
    text = """
        resource "terraform_data" "a" {}
        resource "random_pet" "new" {}
        output "b" { value = 2 }
        """

    report = production.preview(production.pull_request({"main.tf": text}))

    outputs = [finding for finding in report["findings"] if finding["kind"] == "output"]
    assert [(finding["message"], finding["candidate"]) for finding in outputs] == [
        ("The output a would be removed.", "@files"),
        ("The output b would be added.", "@files"),
    ]
    assert outputs[0]["sides"] == [{"path": "value", "real": "1", "shadow": "(no such output)"}]
