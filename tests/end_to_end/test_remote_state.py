"""Stacks that read each other's state in S3, while they move in one at a time."""

import base64
import json

import pytest

from shadowplan import RunFailedError
from tests.oracle.plans import plan_differences
from tests.support.aws import Moto
from tests.support.project import actions
from tests.support.state_server import StateServer, state_of
from tests.support.tofu import Tofu

S3 = """
  bucket                      = "BUCKET"
  key                         = "KEY"
  region                      = "us-east-1"
  use_path_style              = true
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
"""
NETWORK = """
terraform {
  backend "s3" {NETWORK_STATE}
}
variable "name" { default = "one" }
resource "terraform_data" "vpc" { input = var.name }
output "name" { value = terraform_data.vpc.input }
output "password" {
  value     = "planted-password"
  sensitive = true
}
"""
APP = """
data "terraform_remote_state" "network" {
  backend = "s3"
  config  = {NETWORK_STATE}
}
resource "terraform_data" "web" { input = data.terraform_remote_state.network.outputs.name }
output "network" { value = terraform_data.web.input }
output "passed_on" { value = data.terraform_remote_state.network.outputs.password }
"""


@pytest.fixture(scope="module")
def moto():
    with Moto() as moto:
        yield moto


def test_a_reader_sees_current_outputs_before_and_after_its_source_moves_in(fleet, moto):
    moto.client("s3").create_bucket(Bucket="estate")
    place = S3.replace("BUCKET", "estate").replace("KEY", "network")
    fleet.env = moto.environment(fleet.env)
    tools = {}
    for name, text in {"network": NETWORK, "app": APP}.items():
        folder = fleet.write(text.replace("NETWORK_STATE", place), f"{name}/main.tf").parent
        tools[name] = tool = Tofu(folder, fleet.plugin_dir)
        tool.env = moto.environment(tool.env)
        tool.init()

    def record(name, *arguments):
        command = (tools[name].binary, f"-chdir={name}", "apply", "-auto-approve", *arguments)
        fleet.run("record", "--stack", name, "--", *command, env=tools[name].env | fleet.env)

    def apply(name, *arguments):
        return fleet.run("apply", name, "--stack", name, "--auto-approve", *arguments).text

    record("network")
    fleet.worker()
    ours = fleet.client.plan(fleet.folder / "app", stack="trial").wait().plan
    assert not plan_differences(ours.json(), tools["app"].plan())
    assert "planted-password" not in str(ours)
    record("app")

    assert "old backend" not in fleet.run("state", "take-over", "--stack", "app").text
    record("network", "-var=name=two")
    assert "abandoned" not in apply("app")
    assert fleet.client.outputs("app")["network"] == "two"

    said = fleet.run("state", "take-over", "--stack", "network").text
    assert "These still read its old backend: app." in said
    assert "will change" not in said
    apply("network", "--var", "name=three")
    assert "abandoned when the stack network moved in" in apply("app")
    assert fleet.client.outputs("app")["network"] == "three"

    # The stack moves out again.
    fleet.write(fleet.run("state", "pull", "--stack", "network").stdout, "network/moved.tfstate")
    tools["network"].run("state", "push", "moved.tfstate")
    tools["network"].apply("-var=name=four")
    assert "abandoned" not in apply("app")
    assert fleet.client.outputs("app")["network"] == "four"


def reader_of(server, **config):
    config = {"address": f"{server.url}/network", "retry_max": 0} | config
    return {
        "data": {"terraform_remote_state": {"network": {"backend": "http", "config": config}}},
        "output": {"name": {"value": "${data.terraform_remote_state.network.outputs.name}"}},
    }


def test_a_read_is_recorded_and_its_password_is_masked(client, running_fleet, stack):
    with StateServer() as server:
        server.answers["/network"] = state_of(name="one")
        client.apply(reader_of(server, username="a", password="planted-word"), stack=stack).wait()
        assert client.outputs(stack) == {"name": "one"}
        assert running_fleet.json("replay", "--stack", stack, "--json")["matched"]
        assert len(server.requests) == 1
    shown = running_fleet.run(
        "state", "show", "data.terraform_remote_state.network", "--stack", stack
    )
    assert "planted-word" not in shown.text and "username" in shown.text


def test_a_reader_is_told_that_its_state_has_moved_in_by_a_push(
    client, running_fleet, stack, tmp_path
):
    def said_of(serial):
        server.answers["/network"] = state | {"serial": serial}
        return running_fleet.run("plan", tmp_path / "main.tf.json", "--stack", stack).text

    state = state_of(lineage=stack, serial=7, name="one")
    (tmp_path / "pulled").write_text(json.dumps(state))
    with StateServer() as server:
        (tmp_path / "main.tf.json").write_text(json.dumps(reader_of(server)))
        assert "abandoned" not in said_of(7)
        running_fleet.run("state", "push", tmp_path / "pulled", "--stack", f"{stack}-net")
        assert f"abandoned when the stack {stack}-net moved in" in said_of(7)
        assert "abandoned" not in said_of(8), "a tool has written to it since"


def test_a_backend_that_cannot_be_read_is_refused_by_name(client, stack):
    reader = {"data": {"terraform_remote_state": {"a": {"backend": "consul"}}}}
    with pytest.raises(RunFailedError, match='"consul" cannot be read'):
        client.plan(reader, stack=stack).wait()


def test_a_stack_reads_with_its_own_entry_in_the_credentials(fleet):
    entry = '[[credentials]]\nstacks = "tenant-*"\nenvironment = { TF_HTTP_USERNAME = "{stack}" }'
    fleet.write(entry, "shadowplan.toml")
    fleet.worker(env={"TF_HTTP_USERNAME": "worker", "TF_HTTP_PASSWORD": "the-workers-own"})
    with StateServer() as server:
        server.answers["/network"] = state_of(name="one")
        fleet.client.plan(reader_of(server), stack="tenant-a").wait()
    [request] = server.requests
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'tenant-a:').decode()}"


def test_a_stack_that_cannot_be_planned_here_stays_with_its_tool(fleet):
    with StateServer() as server:
        server.answers["/network"] = state_of(name="one")
        follower = {
            "terraform_data": {"a": {"input": "${data.terraform_remote_state.network.outputs}"}}
        }
        fleet.write(reader_of(server) | {"resource": follower})
        tool = Tofu(fleet.folder, fleet.plugin_dir).init()
        command = (tool.binary, "apply", "-auto-approve")
        fleet.run("record", "--stack", "s", "--", *command, env=tool.env | fleet.env)
        fleet.worker()

        server.answers["/network"] = 403
        said = fleet.run("state", "take-over", "--stack", "s", code=1).text
        assert "answered 403" in said and "was not taken over" in said
        with pytest.raises(RunFailedError, match="belongs to that tool"):
            fleet.client.plan(stack="s").wait()

        server.answers["/network"] = state_of(name="two")
        assert (
            "will change terraform_data.a" in fleet.run("state", "take-over", "--stack", "s").text
        )
        assert actions(fleet.client.plan(stack="s").wait().plan) == {"terraform_data.a": ["update"]}
