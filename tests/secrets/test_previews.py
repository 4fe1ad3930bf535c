"""A shadow sees real values, so its previews are right about them, and what it prints is masked."""

import json
from pathlib import Path

from tests.support import parts
from tests.support.console import every_page
from tests.support.project import Fleet, replayed

ROOT = str(Path(__file__).parents[2])
SECRET = "planted-tulip-77"


def apply(fleet, *arguments):
    fleet.run("apply", "--stack", "s", "--auto-approve", *arguments)


def test_an_unmarked_variable_that_a_sensitive_file_holds_is_in_no_report(fleet):
    files = """
        variable "password" {}
        resource "local_file" "plain" {
          filename = "plain"
          content  = "EDITION ${var.password}"
        }
        resource "local_sensitive_file" "hidden" {
          filename   = "hidden"
          content    = var.password
          depends_on = [local_file.plain]
        }
    """
    fleet.worker()
    fleet.write(files.replace("EDITION", "old"), "main.tf")
    apply(fleet, "--var", f"password={SECRET}")
    fleet.write(files.replace("EDITION", "new"), "main.tf")

    for style in ([], ["--markdown"], ["--json"]):
        shown = fleet.run("preview", "--stack", "s", *style, code=2).text
        assert "local_file" in shown.replace("\\", "") and SECRET not in shown
    differing = {"SHADOWPLAN_CUSTOMIZERS": "tests.secrets.test_previews:quote_content"}
    shown = fleet.run("replay", "--markdown", env=differing | {"PYTHONPATH": ROOT}, code=2).text
    assert SECRET not in shown


def quote_content(diff):
    if diff.type == "local_file":
        diff.set_new("content_md5", f"copy of {diff.get('content')}")


def test_a_secret_that_is_cut_from_a_data_sources_answer_is_hidden_in_its_job(
    tmp_path, redis_url, api
):
    api.objects["db"] = {"password": SECRET}
    files = f"""
        data "http" "x" {{ url = "{api.url}/objects/db" }}
        resource "terraform_data" "user" {{
          input = "Bearer ${{sensitive(jsondecode(data.http.x.response_body).password)}}"
        }}
    """
    with replayed(Fleet(tmp_path, redis_url, parts.plugin_dir(http="3.6.0"))) as fleet:
        fleet.worker()
        fleet.write(files, "main.tf")
        apply(fleet)
        pages = every_page(fleet)
        assert "response_body" in pages and SECRET not in pages


def test_a_new_validation_that_the_real_password_fails_is_found(fleet):
    variable = {"sensitive": True}
    files = {
        "variable": {"password": variable},
        "resource": {"terraform_data": {"a": {"input": "${var.password}"}}},
    }
    fleet.worker()
    fleet.write(files)
    apply(fleet, "--var", f"password={SECRET}")
    condition = '${!strcontains(var.password, "tulip")}'
    variable["validation"] = {"condition": condition, "error_message": "No flowers."}
    fleet.write(files)

    report = fleet.json("preview", "--stack", "s", "--json", code=2)
    assert "No flowers." in report["findings"][0]["message"]
    assert SECRET not in json.dumps(report)


def test_an_id_that_a_sensitive_attribute_repeats_does_not_blind_an_upgrade(tmp_path, redis_url):
    files = """
        terraform {
          required_providers { random = { version = "3.6.0" } }
        }
        resource "random_id" "network" { byte_length = 8 }
        resource "random_pet" "user" {
          count   = 3
          keepers = { network = random_id.network.hex }
        }
        resource "terraform_data" "published" { input = sensitive(random_id.network.hex) }
    """
    plugins = parts.plugin_dir(random=["3.6.0", "3.9.0"])
    with replayed(Fleet(tmp_path, redis_url, plugins)) as fleet:
        fleet.worker()
        fleet.write(files, "main.tf")
        apply(fleet)
        report = fleet.json("replay", "--json", "--candidate", "hashicorp/random@3.9.0")
    assert (report["matched"], report["skipped"], report["findings"]) == (4, 0, [])
