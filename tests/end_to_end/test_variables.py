"""No tenant gets another's values, and no acknowledged change is undone."""

import threading

import pytest
import redis
from msgspec.structs import replace

from shadowplan import InputError, RunFailedError
from shadowplan.errors import StalePlanError
from shadowplan.fleet.queue.store import Runs
from tests.support.git import clone, commit
from tests.support.waiting import until

TENANT = """
variable "password" { default = "default" }
variable "size" { default = 1 }
resource "terraform_data" "db" { input = [var.password, EDITION] }
output "all" { value = [var.password, var.size, EDITION] }
"""


def template(folder, edition):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "main.tf").write_text(TENANT.replace("EDITION", str(edition)))
    return folder


def seen(client, *stacks):
    return [client.outputs(name)["all"] for name in stacks]


def error_of(run):
    with pytest.raises(RunFailedError) as failure:
        run.wait()
    (error,) = failure.value.errors.values()
    return error


@pytest.mark.parametrize("tracked", [None, {}, {"terraform.tfvars": 'password = "sample"'}])
def test_a_roll_out_gives_no_tenant_the_file_that_ci_wrote_last(client, stack, tmp_path, tracked):
    folder, tfvars = template(tmp_path / "app", 1), tmp_path / "app/terraform.tfvars"
    if tracked is not None:
        commit(folder, tracked)
    first, last = f"{stack}-a", f"{stack}-b"
    for name, password in ((first, "alpha"), (last, "beta")):
        tfvars.write_text(f'password = "{password}"')
        client.apply(folder, stack=name).wait()

    report = client.rollout(template(folder, 2), stack=f"{stack}-*")
    assert seen(client, first, last) == [["alpha", 1, 1], ["beta", 1, 2]]
    assert "terraform.tfvars" in report.held[first][0]

    tfvars.write_text(tracked["terraform.tfvars"]) if tracked else tfvars.unlink()
    report = client.rollout(folder, stack=f"{stack}-*")
    assert (report.applied, report.already, report.held) == ([first], [last], {})
    assert seen(client, first, last) == [["alpha", 1, 2], ["beta", 1, 2]]


def test_an_edit_of_a_tracked_variable_file_is_rolled_out_from_any_checkout(
    running_fleet, client, stack, tmp_path
):
    origin = template(tmp_path / "origin", 1)
    files = {f"env/{name}.tfvars": f'password = "{name}"' for name in "ab"}
    commit(origin, files | {"terraform.tfvars": "size = 2"})
    for name in "ab":
        options = ("--stack", f"{stack}-{name}", "--var-file", origin / f"env/{name}.tfvars")
        running_fleet.run("apply", origin, *options, "--auto-approve")
    checkout = clone(origin, tmp_path / "checkout")
    commit(checkout, {"env/b.tfvars": 'password = "rotated"', "terraform.tfvars": "size = 3"})
    assert len(client.rollout(checkout, stack=f"{stack}-*").applied) == 2
    assert seen(client, f"{stack}-a", f"{stack}-b") == [["a", 3, 1], ["rotated", 3, 1]]


def test_a_roll_out_keeps_a_change_that_was_queued_before_it(client, stack, api):
    def files(edition):
        declared = {"variable": {"size": {"default": 1}}}
        return api.stack("a") | declared | {"output": {"all": {"value": ["${var.size}", edition]}}}

    client.apply(files(1), stack=stack).wait()
    first = api.hold("read", times=1)
    client.refresh(stack=stack)
    first.wait()
    resize = client.apply(stack=stack, variables={"size": 40})
    rolling = threading.Thread(target=lambda: client.rollout(files(2), stack=stack))
    rolling.start()
    try:
        until(lambda: len(client.runs(stack)) > 3)
    finally:
        first.open()
        rolling.join()
    assert (resize.status, seen(client, stack)) == ("succeeded", [[40, 2]])


@pytest.mark.parametrize("rotate", ["apply", "refresh"])
def test_a_plan_is_stale_once_the_stack_has_stored_another_value(client, stack, rotate):
    files = {"variable": {"token": {}}, "resource": {"terraform_data": {"a": {}}}}
    client.apply(files, stack=stack, variables={"token": "old"}).wait()
    plan = client.plan(stack=stack).wait().plan
    getattr(client, rotate)(stack=stack, variables={"token": "new"}).wait()
    error = error_of(client.apply(plan_id=plan.id))
    assert isinstance(error, StalePlanError)
    assert client.plan(stack=stack).wait().plan.json()["variables"] == {"token": {"value": "new"}}


@pytest.mark.parametrize("deleted", [False, True])
def test_a_plan_does_not_bring_back_a_stack_that_has_gone_since(client, stack, deleted):
    files = {"resource": {"terraform_data": {"a": {}}}}
    plan = client.plan(files, stack=stack, refresh=False, targets=["terraform_data.a"]).wait().plan
    client.apply(files, stack=stack).wait()
    client.destroy(stack=stack).wait()
    if deleted:
        client.delete_stack(stack)
    with pytest.raises((RunFailedError, InputError), match=r"stale|no plan"):
        client.apply(plan_id=plan.id).wait()
    assert [found.instances for found in client.stacks(stack)] == ([] if deleted else [0])


@pytest.mark.parametrize(("since", "applies"), [("nothing", True), ("old", True), ("new", False)])
def test_a_plan_of_format_2_applies_unless_other_values_were_stored_since(
    running_fleet, client, stack, since, applies
):
    files = {"variable": {"token": {}}, "resource": {"terraform_data": {"a": {}}}}
    client.apply(files, stack=stack, variables={"token": "old"}).wait()
    run = client.plan(stack=stack, variables={"token": "planned"}).wait()
    with running_fleet.journal() as journal:
        runs = Runs(journal)
        context = replace(runs.context(run.id), stored_version=None)
        redis.Redis.from_url(running_fleet.url).hset(*runs.secret_write(run.id, "context", context))
    if since == "old":
        client.refresh(stack=stack).wait()
    elif since == "new":
        client.apply(stack=stack, variables={"token": "new"}).wait()
    applying = client.apply(plan_id=run.plan.id)
    assert applying.wait() if applies else isinstance(error_of(applying), StalePlanError)


def test_a_roll_out_holds_a_stack_that_is_half_destroyed_or_empty(client, stack, api):
    half, empty = f"{stack}-half", f"{stack}-empty"
    client.apply(api.stack("a", "b"), stack=half).wait()
    api.fail("delete", "b", status=400)
    error_of(client.destroy(stack=half))
    client.apply(api.stack("a", "b"), stack=empty).wait()
    for name in "ab":
        client.forget(f"restapi_object.{name}", stack=empty).wait()
    created = sum(api.creates.values())
    report = client.rollout(api.stack("a", "b", "c"), stack=f"{stack}-*")
    assert "its destroy has begun" in report.held[half][0]
    assert "it is empty" in report.held[empty][0]
    assert sum(api.creates.values()) == created


def test_a_roll_out_holds_a_stack_whose_destroy_was_cancelled(client, stack, api):
    files = api.stack("a", b={"of": "${restapi_object.a.id}"})
    client.apply(files, stack=stack).wait()
    gate = api.hold("delete", "b")
    destroying = client.destroy(stack=stack)
    gate.wait()
    destroying.cancel()
    gate.open()
    until(lambda: destroying.status == "cancelled")
    report = client.rollout(api.stack("a", "b", "c"), stack=stack)
    assert api.names() == ["a"]
    assert "its destroy has begun" in report.held[stack][0]


def test_another_stacks_files_destroy_a_stack_only_through_a_saved_plan(
    running_fleet, client, stack, tmp_path
):
    for name in ("web", "db", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "main.tf").write_text(f'resource "terraform_data" "{name}" {{}}')
    for name in ("web", "db"):
        client.apply(tmp_path / name, stack=f"{stack}-{name}").wait()

    def held():
        return [resource["name"] for resource in client.state(f"{stack}-db")["resources"]]

    assert "another stack" in str(error_of(client.apply(tmp_path / "web", stack=f"{stack}-db")))
    running_fleet.run("status", f"{stack}-db", "--detailed-exitcode")
    assert held() == ["db"]
    client.apply(tmp_path / "new", stack=f"{stack}-db").wait()
    assert held() == ["new"]
    plan = client.plan(tmp_path / "web", stack=f"{stack}-db").wait().plan
    client.apply(plan_id=plan.id).wait()
    assert held() == ["web"]


def test_a_name_that_is_no_stack_costs_few_commands_however_many_stacks_there_are(fleet):
    fleet.worker()
    files = {"resource": {"terraform_data": {"a": {}}}}
    for run in [fleet.client.apply(files, stack=f"t-{number}") for number in range(40)]:
        run.wait()
    fleet.close()
    server = redis.Redis.from_url(fleet.url)
    fleet.client.outputs("t-1")
    before = server.info("stats")["total_commands_processed"]
    with pytest.raises(InputError, match='Did you mean "t-1'):
        fleet.client.outputs("t-1x")
    assert server.info("stats")["total_commands_processed"] - before < 80


def test_a_stack_whose_destroy_failed_keeps_its_variables_under_a_template(
    running_fleet, client, stack, tmp_path
):
    main = """
    variable "region" { default = "default" }
    resource "terraform_data" "a" {
      provisioner "local-exec" {
        when    = destroy
        command = "test -e ALLOWED"
      }
    }
    output "region" { value = var.region }
    """
    commit(tmp_path / "app", {"main.tf": main.replace("ALLOWED", str(tmp_path / "allowed"))})
    running_fleet.run("publish", stack, tmp_path / "app")
    client.apply(template=stack, stack=stack, variables={"region": "own"}).wait()
    error_of(client.destroy(stack=stack))
    client.apply(template=stack, stack=stack).wait()
    assert client.outputs(stack) == {"region": "own"}

    (tmp_path / "allowed").touch()
    client.destroy(stack=stack).wait()
    client.apply(template=stack, stack=stack).wait()
    assert client.outputs(stack) == {"region": "default"}


def test_a_roll_out_takes_an_untracked_build_and_refuses_one_tenants_file(client, stack, tmp_path):
    main = 'resource "terraform_data" "a" {}\noutput "all" { value = file("own.txt") }\n'
    folder, first, last = tmp_path / "app", f"{stack}-a", f"{stack}-b"
    commit(folder, {"main.tf": main, ".gitignore": "own.txt"})
    for name in (first, last):
        (folder / "own.txt").write_text(name)
        client.apply(folder, stack=name).wait()
    with pytest.raises(InputError, match=f"own.txt is not tracked by git.* that of {last},"):
        client.rollout(folder, stack=f"{stack}-*")
    assert seen(client, first, last) == [first, last]

    # A build that has reached only one stack is no stack's own.
    (folder / "own.txt").write_text("build")
    client.rollout(folder, stack=last)
    assert client.rollout(folder, stack=f"{stack}-*").applied == [first]
    assert seen(client, first, last) == ["build", "build"]
