"""A secret is hidden wherever a provider copies it to, in the terminal and in the console."""

import json

import pytest

from shadowplan import RunFailedError
from tests.support import aws, parts
from tests.support.console import every_page
from tests.support.project import Fleet, replayed

SECRET = "planted-tulip-77"
HEAD = """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
variable "pw" { sensitive = true }
variable "flag" {
  sensitive = true
  default   = "1"
}
provider "restapi" {
  uri                  = "URI"
  write_returns_object = true
}
"""
OBJECT = """
resource "restapi_object" "a" {
  path                    = "/objects"
  data                    = "{\\"name\\": \\"a\\", \\"password\\": \\"${var.pw}\\"}"
  ignore_server_additions = true
}
resource "terraform_data" "user" { input = [restapi_object.a.api_data, "1", var.flag] }
"""
GIVEN = ("--stack", "s", "--var", f"pw={SECRET}")


def test_copies_and_quotes_of_a_variable_are_hidden_and_a_short_one_garbles_nothing(fleet, api):
    fleet.worker()
    fleet.write(HEAD.replace("URI", api.url) + OBJECT, "main.tf")
    api.fail("create", times=1, status=400, says=f"1 bad password: {SECRET}")
    shown = [fleet.run("apply", *GIVEN, "--auto-approve", code=1).text]
    assert "1 bad password: (sensitive value)" in shown[0]
    shown.append(fleet.run("apply", *GIVEN, "--auto-approve").text)
    api.objects[api.ids("a")[0]]["hint"] = f"it is {SECRET}"
    shown += [
        fleet.run(*verb, *GIVEN).text for verb in (["plan"], ["refresh"], ["plan", "--destroy"])
    ]
    assert all("api_data" in one or "hint" in one for one in shown[2:]) and '"1"' in shown[-1]
    assert SECRET not in "".join(shown) + every_page(fleet)
    assert SECRET in json.dumps(fleet.client.state("s"))
    assert SECRET in fleet.run("plan", "--destroy", "--json", *GIVEN).stdout


def test_the_keys_of_a_sensitive_map_are_hidden_in_its_copies(served, stack, tmp_path):
    files = """
        variable "members" {
          sensitive = true
          type      = map(map(bool))
        }
        resource "terraform_data" "source" { input = var.members }
        resource "terraform_data" "copy" { input = { of = terraform_data.source.output } }
        resource "terraform_data" "public" { input = { visible = { admin = true } } }
        output "copy" { value = terraform_data.copy.output }
    """
    (tmp_path / "main.tf").write_text(files)
    fleet, holder = served.fleet, served.holder(stack, "plan,apply")
    members = {SECRET: {"admin": True}, "other": {"admin": False}}
    fleet.client.apply(tmp_path, stack=stack, variables={"members": members}).wait()
    (tmp_path / "main.tf").write_text(files.replace("terraform_data.source.output", "1"))
    commands = [
        ("plan", "--destroy"),
        ("plan", "--destroy", "--json"),
        ("output", "--json"),
        ("state", "show", "terraform_data.source"),
        ("state", "show", "terraform_data.copy"),
        ("history", "terraform_data.copy"),
        ("history", "terraform_data.copy", "--calls"),
        ("query", "terraform_data", "--json"),
    ]

    shown = {command: holder.run(*command, "--stack", stack).text for command in commands}
    shown["preview",] = fleet.run("preview", tmp_path, "--stack", stack, "--json", code=2).text

    assert [command for command, text in shown.items() if SECRET in text] == []
    assert "visible" in shown[commands[0]] and "visible" in shown[commands[1]]

    # The copy outlives its source.
    copy = 'resource "terraform_data" "copy" {\n lifecycle { ignore_changes = [input] }\n}'
    (tmp_path / "main.tf").write_text(copy)
    fleet.client.apply(tmp_path, stack=stack).wait()
    assert SECRET in json.dumps(fleet.client.state(stack))
    assert SECRET not in holder.run("state", "show", "terraform_data.copy", "--stack", stack).text


def test_a_failing_provisioner_shows_nothing_in_the_console_and_no_secret_anywhere(fleet):
    fleet.worker(env={"SHADOWPLAN_ALLOW_PROVISIONERS": "true"})
    files = """
        resource "random_password" "db" { length = 20 }
        resource "local_sensitive_file" "db" {
          filename = "password"
          content  = random_password.db.result
        }
        resource "terraform_data" "step" {
          depends_on = [local_sensitive_file.db]
          provisioner "local-exec" { command = "cat password; echo said | rev; false" }
        }
    """
    fleet.write(files, "main.tf")
    told = fleet.run("apply", "--stack", "s", "--auto-approve", code=1).text
    password = fleet.client.state("s")["resources"][1]["instances"][0]["attributes"]["result"]
    assert "dias" in told and password not in told
    pages = every_page(fleet)
    assert "Provisioner local-exec failed" in pages
    assert not any(text in pages for text in (password, "dias", "cat password"))


def test_a_credential_from_the_environment_is_hidden(fleet, api):
    fleet.worker(env={"REST_API_PASSWORD": SECRET, "REST_API_USERNAME": "me"})
    api.fail("create", status=400, says=f"refused me:{SECRET}")
    with pytest.raises(RunFailedError, match=r"refused me:\(sensitive value\)"):
        fleet.client.apply(api.stack("a"), stack="s").wait()


def test_a_token_in_a_url_that_fails_is_hidden(tmp_path, redis_url, api):
    files = (
        'variable "pw" { sensitive = true }\ndata "http" "a" { url = "http://${var.pw}:@HOST/" }'
    )
    api.fail(status=0)
    with replayed(Fleet(tmp_path, redis_url, parts.plugin_dir(http="3.6.0"))) as fleet:
        fleet.write(files.replace("HOST", api.url.removeprefix("http://")), "main.tf")
        fleet.worker()
        told = fleet.run("plan", *GIVEN, code=1).text
    assert "Error making request" in told and SECRET not in told


def test_a_secret_that_a_pull_request_adds_is_hidden_in_its_copies(running_fleet, stack, tmp_path):
    (tmp_path / "main.tf").write_text('resource "terraform_data" "old" {}')
    running_fleet.client.apply(tmp_path, stack=stack).wait()
    (tmp_path / "added.tf").write_text(
        """
        locals {
          credential = "planted-credential"
          content    = "planted-content"
        }
        provider "tls" {
          proxy {
            url      = "http://127.0.0.1:1"
            username = "proxy"
            password = local.credential
          }
        }
        resource "tls_private_key" "key" { algorithm = "ED25519" }
        resource "local_sensitive_file" "file" {
          filename = "file"
          content  = local.content
        }
        output "copies" { value = "visible ${local.credential} ${local.content}" }
        check "copies" {
          assert {
            condition     = local.content == ""
            error_message = "Checked ${local.content}."
          }
        }
        """
    )

    shown = running_fleet.run("preview", tmp_path, "--stack", stack, code=2).text

    assert "visible (sensitive value) (sensitive value)" in shown and "Checked" in shown
    assert "planted" not in shown


def test_the_list_of_outputs_hides_a_copy_from_a_key_holder_too(running_fleet, stack, tmp_path):
    files = """
        variable "pw" { sensitive = true }
        resource "terraform_data" "db" { input = var.pw }
        output "copy" { value = terraform_data.db.output }
        output "plain" { value = "visible" }
    """
    (tmp_path / "main.tf").write_text(files)
    options = ("--stack", stack, "--var", f"pw={SECRET}", "--auto-approve")

    applied = running_fleet.run("apply", tmp_path, *options).text
    listed = running_fleet.run("output", "--stack", stack).text

    assert listed == 'copy = (sensitive value)\nplain = "visible"\n'
    assert listed in applied and SECRET not in applied
    assert running_fleet.run("output", "copy", "--raw", "--stack", stack).stdout == SECRET


def test_a_secret_that_passes_through_terraform_data_stays_out_of_a_finding(fleet):
    files = """
        resource "random_password" "db" { length = 20 }
        resource "terraform_data" "copy" { input = random_password.db.result }
        resource "random_pet" "a" { keepers = { a = "EDITION ${terraform_data.copy.output}" } }
    """
    fleet.write(files.replace("EDITION", "old"), "main.tf")
    fleet.worker()
    fleet.run("apply", "--stack", "s", "--auto-approve")
    password = fleet.client.state("s")["resources"][0]["instances"][0]["attributes"]["result"]
    fleet.write(files.replace("EDITION", "new"), "main.tf")
    [finding] = fleet.json("preview", "--stack", "s", "--json", code=2)["findings"]
    assert finding["sides"][0]["real"] == '{ "a" = "old (sensitive value)" }'
    assert json.dumps(password)[1:-1] not in json.dumps(finding)


@pytest.mark.slow
def test_a_sensitive_tag_is_hidden_in_tags_all(tmp_path, redis_url):
    vpc = {"cidr_block": "10.0.0.0/16", "tags": {"Owner": "${var.pw}", "Team": "web"}}
    files = {
        "variable": {"pw": {"sensitive": True}},
        "provider": {"aws": aws.Moto.provider()},
        "resource": {"aws_vpc": {"a": vpc}},
    }
    fleet = Fleet(tmp_path / "fleet", redis_url, parts.plugin_dir(aws=aws.NEW))
    with aws.Moto() as moto, replayed(fleet):
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        fleet.write(files)
        verbs = (["plan"], ["apply", "--auto-approve"], ["plan", "--destroy"])
        shown = [fleet.run(*verb, *GIVEN).text for verb in verbs]
        assert all("tags_all" in one and "web" in one for one in shown)
        assert SECRET not in "".join(shown) + every_page(fleet)


def test_a_number_and_a_map_with_further_entries_are_hidden_in_their_copies(
    served, stack, tmp_path
):
    files = """
        variable "pin" { sensitive = true }
        variable "tags" { sensitive = true }
        resource "terraform_data" "pin" { input = { pin = var.pin, size = 40417 } }
        resource "terraform_data" "tags" { input = var.tags }
        resource "terraform_data" "all" { input = merge(terraform_data.tags.output, { a = "b" }) }
        resource "terraform_data" "some" { input = { team = "web", visible = "yes" } }
    """
    (tmp_path / "main.tf").write_text(files)
    variables = {"pin": 918273645, "tags": {SECRET: "owner", "team": "web"}}
    served.fleet.client.apply(tmp_path, stack=stack, variables=variables).wait()
    holder = served.holder(stack, "plan")

    plan = holder.finish(stack, kind="plan", destroy=True)
    shown = [holder.get(f"runs/{plan['id']}/plan"), holder.get("instances?type=*")]
    for name in ("pin", "all", "some"):
        shown.append(holder.get(f"stacks/{stack}/history?address=terraform_data.{name}"))
        shown.append(holder.page(f"/instance?id={stack}/terraform_data.{name}"))

    assert {answer.status for answer in shown} == {200}
    text = "".join(answer.text for answer in shown)
    assert SECRET not in text and "918273645" not in text
    assert "40417" in shown[3].text and "visible" in shown[0].text and "visible" in shown[7].text


def test_a_pushed_state_is_masked_by_its_own_marks_and_by_what_a_plan_has_found(
    served, stack, tmp_path
):
    files = """
        variable "pw" { sensitive = true }
        variable "word" { sensitive = true }
        resource "terraform_data" "part" { input = { pw = var.pw, size = 2 } }
        resource "terraform_data" "whole" { input = var.word }
        resource "terraform_data" "unmarked" { input = upper(var.word) }
        output "copy" { value = terraform_data.part.output.pw }
    """
    (tmp_path / "main.tf").write_text(files)
    client, variables = served.fleet.client, {"pw": SECRET, "word": "planted-rose"}
    client.apply(tmp_path, stack=f"{stack}-old", variables=variables).wait()
    state = client.state(f"{stack}-old")
    [unmarked] = [block for block in state["resources"] if block["name"] == "unmarked"]
    unmarked["instances"][0]["sensitive_attributes"] = []
    client.push_state(state, tmp_path, stack=stack, variables=variables).wait()
    holder = served.holder(stack, "plan")

    assert holder.get(f"stacks/{stack}/outputs").json["copy"]["masked"]

    run = holder.finish(stack, kind="plan")
    document = holder.get(f"runs/{run['id']}/plan").json["document"]
    assert {change["type"] for change in document["resource_changes"]} == {"terraform_data"}
    shown = [holder.get("instances?type=*")]
    for name in ("part", "whole", "unmarked"):
        shown.append(holder.get(f"stacks/{stack}/instance?address=terraform_data.{name}"))
    assert {answer.status for answer in shown} == {200}
    assert "planted" not in "".join(answer.text for answer in shown).lower()
