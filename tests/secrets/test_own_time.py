"""A record is masked by the secrets of its own time, and a secret wherever it is used again."""

import json

import pytest

from tests.support.console import every_page
from tests.support.project import attributes

SECRET = "planted-tulip-77"
SOURCE = """
resource "random_password" "db" {
  length  = 20
  special = false
}
resource "local_sensitive_file" "db" {
  filename = "password"
  content  = random_password.db.result
}
data "local_file" "copy" {
  filename   = local_sensitive_file.db.filename
  depends_on = [local_sensitive_file.db]
}
resource "terraform_data" "copy" { input = random_password.db.result }
resource "terraform_data" "reader" { input = [
  terraform_data.copy.output, data.local_file.copy.content
] }
"""
HANDED_OFF = "".join(
    f"removed {{\n from = {address}\n lifecycle {{ destroy = false }}\n}}\n"
    for address in ("random_password.db", "local_sensitive_file.db", "terraform_data.copy")
)


def apply(fleet, *arguments):
    return fleet.run("apply", "--stack", "s", "--auto-approve", *arguments).text


@pytest.mark.parametrize("end", ["rotated", "destroyed", "handed off"])
def test_a_new_console_hides_a_former_password_in_older_jobs(fleet, end):
    fleet.worker()
    fleet.write(SOURCE, "main.tf")
    shown = apply(fleet)
    password = attributes(fleet.client.state("s"))["random_password.db"]["result"]
    if end == "rotated":
        shown += apply(fleet, "--replace", "random_password.db") + apply(fleet)
    elif end == "destroyed":
        shown += fleet.run("destroy", "--stack", "s", "--auto-approve").text
    else:
        fleet.write(HANDED_OFF, "main.tf")
        shown += apply(fleet)

    pages = every_page(fleet)
    assert password not in json.dumps(fleet.client.state("s"))
    assert "data.local_file.copy" in pages and "(sensitive value)" in pages
    assert password not in pages + shown


def test_a_secret_that_only_a_plan_saw_is_hidden_in_that_plans_jobs(fleet):
    fleet.worker()
    fleet.write(SECRET, "token.txt")
    files = """
        data "local_sensitive_file" "source" { filename = "token.txt" }
        data "local_file" "copy" { filename = "token.txt" }
        resource "terraform_data" "reader" { input = data.local_file.copy.content }
    """
    fleet.write(files, "main.tf")
    shown = fleet.run("plan", "--stack", "s").text
    assert "terraform_data.reader will be created" in shown
    assert SECRET not in shown + every_page(fleet)


def test_a_copy_stays_hidden_once_its_source_and_the_sources_history_are_gone(fleet):
    files = """
        variable "password" { sensitive = true }
        resource "terraform_data" "via" { input = var.password }
        resource "null_resource" "keeps" {
          triggers = { a = base64encode("user:${terraform_data.via.output}") }
          lifecycle { ignore_changes = [triggers] }
        }
    """
    fleet.replays_every_run = False
    fleet.worker()
    fleet.write(files, "main.tf")
    apply(fleet, "--var", f"password={SECRET}")
    copy = attributes(fleet.client.state("s"))["null_resource.keeps"]["triggers"]["a"]
    apply(fleet, "--var", "password=another-one")
    fleet.run("compact", "--all")

    shown = fleet.run("destroy", "--stack", "s", "--auto-approve", "--var", "password=x").text
    assert "triggers" in shown and copy not in shown + every_page(fleet)


def test_a_plan_does_not_print_the_password_that_is_an_imports_id(fleet):
    files = f"""
        import {{
          to = random_password.db
          id = "{SECRET}"
        }}
        resource "random_password" "db" {{ length = {len(SECRET)} }}
    """
    fleet.worker()
    fleet.write(files, "main.tf")
    shown = fleet.run("plan", "--stack", "s").text + apply(fleet)
    assert 'random_password.db will be imported from "(sensitive value)"' in shown
    assert SECRET not in shown + every_page(fleet)


@pytest.mark.parametrize("marked_by", ["provider", "child module"])
def test_a_variable_that_is_secret_in_one_place_is_hidden_where_it_is_used_again(
    fleet, api, marked_by
):
    files = api.stack("a", provider={"headers": {"Env": "production"}})
    files["variable"] = {"token": {}}
    files["resource"]["terraform_data"] = {"again": {"input": ["is ${var.token}", "production"]}}
    if marked_by == "provider":
        files["provider"]["restapi"]["bearer_token"] = "${var.token}"
    else:
        files["module"] = {"child": {"source": "./child", "token": "${var.token}"}}
        fleet.write('variable "token" { sensitive = true }', "child/main.tf")
    fleet.worker()
    fleet.write(files)

    shown = apply(fleet, "--var", f"token={SECRET}") + apply(fleet, "--var", "token=the-next-one")
    shown += fleet.run("plan", "--destroy", "--stack", "s", "--var", "token=the-next-one").text
    shown += every_page(fleet)
    assert '"production"' in shown
    assert SECRET not in shown and "the-next-one" not in shown
