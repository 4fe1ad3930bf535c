"""An ephemeral variable is never kept beyond its run, and is asked for again."""

from contextlib import suppress

import pytest
import redis

from shadowplan import InputError, RunFailedError
from shadowplan.errors import ShadowplanError
from tests.support.git import commit
from tests.support.waiting import until

MAIN = """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
variable "token" {
  ephemeral = true
  sensitive = true
}
variable "uri" {}
variable "size" { default = 1 }
provider "restapi" {
  uri                  = var.uri
  write_returns_object = true
  headers              = { Authorization = var.token }
}
resource "restapi_object" "a" {
  path              = "/objects"
  data              = jsonencode({ name = "a", size = var.size })
  ignore_changes_to = ["id"]
}
"""


def everything_stored(fleet):
    """Return every value in Redis, with each sealed one opened under the place that it has."""
    server, found = redis.Redis.from_url(fleet.url), []
    with fleet.journal() as journal:
        for key in server.scan_iter():
            kind, name = server.type(key), key.decode()
            if kind == b"hash":
                values = server.hgetall(key).items()
            elif kind == b"stream":
                values = [pair for _, entry in server.xrange(key) for pair in entry.items()]
            elif kind == b"list":
                values = [(b"", value) for value in server.lrange(key, 0, -1)]
            else:
                continue
            for field, value in values:
                found.append(value)
                field = field.decode(errors="replace")
                for place in (field, *name.split(":"), f"{name.rpartition(':')[2]}/{field}"):
                    with suppress(ShadowplanError):
                        found.append(journal.keyring.plain(value, place))
    return b"".join(found)


def last_token(api):
    return api.requests[-1].headers["Authorization"]


def test_an_ephemeral_value_reaches_its_run_and_is_stored_nowhere(fleet, api):
    fleet.worker()
    client, folder = fleet.client, fleet.write(MAIN, "app/main.tf").parent
    fleet.write(f'token = "hunter-file"\nuri = "{api.url}"\n', "app/terraform.tfvars")
    fleet.run("apply", "app", "--stack", "s", input="yes\n")
    assert last_token(api) == "hunter-file"

    for without in (client.refresh(stack="s"), client.apply(stack="s", variables={"size": 2})):
        with pytest.raises(RunFailedError, match="It is ephemeral, so each run must be given it"):
            without.wait()
    fleet.run("refresh", "--stack", "s", env={"TF_VAR_token": "hunter-environment"})
    assert last_token(api) == "hunter-environment"

    plan = client.plan(stack="s", variables={"token": "hunter-plan", "size": 3}).wait().plan
    assert "No value was given" in fleet.run("apply", "--plan", plan.id, code=1).stderr
    with pytest.raises(InputError, match=r"To change var\.size, plan again"):
        client.apply(plan_id=plan.id, variables={"token": "hunter-refused", "size": 4})
    fleet.run("apply", "--plan", plan.id, "--var", "token=hunter-apply")
    assert (last_token(api), api.objects[api.ids("a")[0]]["size"]) == ("hunter-apply", 3)

    report = client.rollout(folder, stack="s", variables={"token": "hunter-rollout", "size": 5})
    assert (report.applied, last_token(api)) == (["s"], "hunter-rollout"), report
    client.push_state(client.state("s"), folder, stack="s").wait()

    stored = everything_stored(fleet)
    assert api.url.encode() in stored
    assert b"hunter" not in stored


@pytest.mark.parametrize("own", [{}, {"TF_VAR_token": "the-workers"}], ids=["blind", "seeing"])
def test_a_watch_takes_an_ephemeral_value_from_the_workers_or_is_blind(fleet, api, own):
    fleet.write('[[drift_watch]]\nstacks = "*"\ninterval_seconds = 0.3\n', "shadowplan.toml")
    fleet.worker(env=own)
    folder = fleet.write(MAIN, "app/main.tf").parent
    fleet.client.apply(folder, stack="s", variables={"token": "hunter", "uri": api.url}).wait()
    sent = len(api.requests)
    fleet.spawn("scheduler")
    if own:
        until(lambda: len(api.requests) > sent)
        assert last_token(api) == "the-workers"
    else:
        until(lambda: fleet.client.stacks("s")[0].blind)
        assert len(api.requests) == sent


USING = """
variable "token" {
  ephemeral = true
  default   = "default"
}
variable "log" {}
variable "edition" { default = EDITION }
resource "terraform_data" "a" {
  triggers_replace = var.edition
  provisioner "local-exec" { command = "echo ${var.token} >> ${var.log}" }
}
"""


def edition(number):
    return {"main.tf": USING.replace("EDITION", str(number))}


def test_a_roll_out_gives_no_tenant_the_ephemeral_value_that_ci_wrote_last(client, stack, tmp_path):
    folder = tmp_path / "app"
    commit(folder, {".gitignore": "terraform.tfvars", **edition(1)})
    for name in "ab":
        (folder / "terraform.tfvars").write_text(f'token = "of-{name}"')
        variables = {"log": str(tmp_path / name)}
        client.apply(folder, stack=f"{stack}-{name}", variables=variables).wait()
    commit(folder, edition(2))
    client.rollout(folder, stack=f"{stack}-*", allow=["replace"])
    assert (tmp_path / "a").read_text().split() == ["of-a", "default"]


def test_a_roll_out_applies_with_the_ephemeral_value_that_it_planned_with(
    running_fleet, client, stack, tmp_path
):
    folder = tmp_path / "app"
    files = {"terraform.tfvars": 'token = "base"', "env/a.tfvars": 'token = "tracked"'}
    commit(folder, files | edition(1))
    options = ("--var", f"log={tmp_path / 'a'}", "--var-file", folder / "env/a.tfvars")
    running_fleet.run("apply", folder, "--stack", f"{stack}-a", *options, "--auto-approve")
    own = {"log": str(tmp_path / "b"), "token": "own"}
    client.apply(folder, stack=f"{stack}-b", variables=own).wait()
    commit(folder, edition(2))
    client.rollout(folder, stack=f"{stack}-*", allow=["replace"])
    assert (tmp_path / "a").read_text().split() == ["tracked", "tracked"]
    assert (tmp_path / "b").read_text().split() == ["own", "base"]


def test_a_run_without_files_takes_an_ephemeral_value_from_the_environment(
    running_fleet, client, stack, tmp_path, monkeypatch
):
    folder, log = tmp_path / "app", {"log": str(tmp_path / "log")}
    commit(folder, edition(1))
    running_fleet.run("publish", stack, folder)
    first = client.apply(folder, stack=f"{stack}-stored", variables=log).wait()
    client.apply(folder, stack=f"{stack}-other", variables=log).wait()
    monkeypatch.setenv("TF_VAR_token", "given")
    client.apply(from_run=first.id, variables={"edition": 2}).wait()
    client.apply(stack=f"{stack}-other", variables={"edition": 2}).wait()
    client.apply(template=stack, stack=f"{stack}-new", variables=log).wait()
    assert (tmp_path / "log").read_text().split() == ["default"] * 2 + ["given"] * 3
