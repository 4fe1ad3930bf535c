import pytest

from shadowplan import NoWorkerError
from shadowplan.client import waiting
from tests.support.ports import free_port
from tests.support.project import Project

PET = {"resource": {"random_pet": {"name": {}}}}


def pets(**blocks):
    return {"resource": {"random_pet": blocks}}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"resource": {', ["main.tf.json", "1"]),
        ({"resource": {"random_pte": {"a": {}}}}, ["main.tf.json", 'mean "random_pet"']),
        (pets(a={"lenght": 2}), ["random_pet.a", 'mean "length"']),
        (pets(a={"prefix": "${random_pet.b.id}"}, b={"prefix": "${random_pet.a.id}"}), ["cycle"]),
        ({"resource": {"dns_a_record": {"a": {}}}}, ["hashicorp/dns", "shadowplan init"]),
    ],
)
def test_a_bad_stack_gets_its_cause_and_the_next_step(
    running_fleet, stack, tmp_path, content, words
):
    path = Project(tmp_path).write(content)
    done = running_fleet.run("plan", path, "--stack", stack, "--json", code=1)
    assert done.stdout == ""
    assert all(word in done.stderr for word in words), done.stderr


def test_a_provider_that_dies_at_start_fails_the_run_with_its_output(tmp_path):
    binary = tmp_path / "plugins/registry.terraform.io/hashicorp/random/9.9.9/linux_amd64"
    binary.mkdir(parents=True)
    (binary / "terraform-provider-random").write_text("#!/bin/sh\necho no licence >&2; exit 3\n")
    (binary / "terraform-provider-random").chmod(0o755)
    project = Project(tmp_path / "shop", tmp_path / "plugins")
    project.write(PET)
    said = project.run("plan", code=1).stderr
    assert "hashicorp/random 9.9.9" in said and "no licence" in said


def test_an_unreachable_redis_is_named_without_its_password(fleet):
    fleet.write(PET)
    url = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    for variable in ("SHADOWPLAN_JOURNAL_URL", "SHADOWPLAN_BROKER_URL"):
        said = fleet.run("plan", "--stack", "shop", code=1, env={variable: url}).stderr
        assert "cannot be reached" in said and url[-8:] in said and "hunter2" not in said


def test_a_queue_that_no_worker_serves_ends_the_wait_and_loses_nothing(fleet, monkeypatch):
    monkeypatch.setattr(waiting, "WORKER_GRACE_SECONDS", 1)
    fleet.worker("--queues", "diff")
    run = fleet.client.apply(PET, stack="shop")
    with pytest.raises(NoWorkerError, match="shadowplan worker --queues apply"):
        run.wait()
    fleet.worker("--queues", "apply")
    assert run.wait().status == "succeeded"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["plna"], "plan"),
        (["plan", "--jsn"], "--json"),
        (["apply", "-auto-aprove"], "--auto-approve"),
        (["plan", "-out=saved"], "apply --plan ID"),
        (["import", "random_pet.a", "\udcff", "--stack", "a"], "not UTF-8"),
        (["scheduler", "--interval", "nan"], "not a number"),
        (["taint", "a/random_pet.a", "--stack", "b"], "not in the stack b"),
        (["plan", "nowhere", "--stack", "a"], "nowhere"),
        (["worker", "--queues", "aply"], 'mean "apply"'),
        (["history", "random_pet.a", "--stack", "a"], "Nothing is recorded"),
        (["refresh", "--stack", "mistyped"], "Nothing has been applied"),
        (["up"], "shadowplan worker"),
    ],
)
def test_a_mistaken_command_exits_1(running_fleet, arguments, words):
    assert words in running_fleet.run(*arguments, code=1).stderr


def test_users_text_stays_text_and_sensitive_values_are_masked(running_fleet, stack, tmp_path):
    hostile = "\x1b[2J[bold]x"
    content = {
        "variable": {"secret": {"default": "hunter2-hunter2", "sensitive": True}},
        **pets(a={"for_each": {hostile: 1}, "prefix": hostile, "keepers": {"k": "${var.secret}"}}),
    }
    path = Project(tmp_path).write(content)
    said = running_fleet.run("apply", path, "--stack", stack, "--auto-approve").text
    assert "[bold]x" in said and "(sensitive value)" in said
    assert "\x1b" not in said and "hunter2" not in said
