import os
import pty
import shutil
import signal
import subprocess
from contextlib import suppress

import redis

from shadowplan_workers.local import folder
from tests.faults import rig
from tests.support.project import COMMAND, Project, actions, attributes
from tests.support.waiting import until

EXAMPLE = """\
terraform:
  required_providers:
    random: {source: hashicorp/random, version: "~> 3.9"}
    local: {source: hashicorp/local}
resource:
  random_pet:
    name: {length: 2}
  local_file:
    greeting:
      filename: hello.txt
      content: Hello, ${random_pet.name.id}
      file_permission: 0644
      lifecycle: {ignore_changes: [directory_permission]}
"""
PET = {"resource": {"random_pet": {"name": {}}}}


def is_running(project):
    with project.inside():
        return folder.is_held("server")


def test_the_example_is_applied_drifts_replays_and_is_destroyed(project):
    project.write(EXAMPLE, "main.tf.yaml")
    hello = project.folder / "hello.txt"
    assert "Nothing was applied" in project.run("apply", input="no\n", code=1).text
    assert not hello.exists()
    assert "2 added" in project.run("apply", input="yes\n").stdout
    pet = attributes(project.json("state", "pull"))["random_pet.name"]["id"]
    assert (hello.read_text(), hello.stat().st_mode & 0o777) == (f"Hello, {pet}", 0o644)
    assert not is_running(project)

    hello.write_text("edited")
    (drift,) = project.json("refresh", "--json")["resource_drift"]
    assert drift["address"] == "local_file.greeting"
    plan = project.json("plan", "--json", "--detailed-exitcode", code=2)
    assert actions(plan) == {"local_file.greeting": ["create"]}
    project.run("apply", "--plan", plan["plan_id"])

    history = project.json("history", "local_file.greeting", "--json")["events"]
    assert [one["event"] for one in history[-4:]] == ["refresh", "diff", "intent", "apply"]
    replayed = project.json("replay", "--json")
    assert replayed["matched"] > 8 and not replayed["findings"]
    assert "2 destroyed" in project.run("destroy", "--auto-approve").stdout
    assert not hello.exists()


def test_protocol_6_replays_with_no_request_to_the_api(project, api):
    project.write(api.stack("a"))
    project.run("apply", "--auto-approve")
    project.run("refresh")
    seen = len(api.requests)
    assert project.json("replay", "--json")["matched"] == 3
    assert len(api.requests) == seen
    project.run("destroy", "--auto-approve")
    assert (api.creates, api.names()) == ({"a": 1}, [])


def test_two_commands_at_once_in_a_deep_folder_with_an_odd_name(tmp_path, api):
    project = Project(tmp_path / ("deep " * 25) / "50% é #1")
    project.write(api.stack("a"))
    gate = api.hold("create")
    first, second = (project.spawn("apply", "--auto-approve") for _ in range(2))
    gate.wait()
    assert project.json("status", "--json")["stacks"] == ["50% é #1"]
    gate.open()
    assert (first.wait(), second.wait()) == (0, 0), first.log.read_text() + second.log.read_text()
    assert api.creates == {"a": 1}
    assert not is_running(project)


def test_up_keeps_a_fleet_for_commands_with_its_environment_until_down(project):
    project.write(PET)
    assert "shadowplan up" in project.run("apply", "--auto-approve", "--detach", code=1).stderr
    project.run("up")
    run_id = project.run("apply", "--auto-approve", "--detach").stdout.strip()
    assert "No changes" in project.run("plan").stdout
    status = project.json("status", "--json")
    assert {run["id"]: run["status"] for run in status["runs"]}[run_id] == "succeeded"
    assert len(status["workers"]) == 1 and is_running(project)

    echo = {"local-exec": {"command": "echo $AWS_PROFILE > account"}}
    project.write({"resource": {"random_pet": {"other": {"provisioner": [echo]}}}}, "b.tf.json")
    project.run("apply", "--auto-approve", env={"AWS_PROFILE": "other"})
    assert (project.folder / "account").read_text() == "other\n"
    project.run("down")
    assert not is_running(project)


def test_a_renamed_folder_keeps_its_stack_and_a_lost_key_is_no_empty_state(project):
    project.write(PET)
    project.run("apply", "--auto-approve")
    project.folder = project.folder.rename(project.folder.with_name("renamed"))
    project.run("plan", "--detailed-exitcode")

    key = project.folder / ".shadowplan/key"
    kept = key.rename(project.folder / "key")
    assert "key is missing" in project.run("state", "list", code=1).stderr
    other = {"SHADOWPLAN_KEY": project.run("keygen").stdout}
    assert "was written with key" in project.run("state", "list", code=1, env=other).stderr
    kept.rename(key)


def test_a_terminal_gets_a_progress_bar_and_colours(running_fleet, stack, api, tmp_path):
    path = Project(tmp_path).write(api.stack("a"))
    gate = api.hold("create")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "apply", path, "--auto-approve", "--stack", stack],
        env=running_fleet.env | {"TERM": "xterm"},
        stdout=theirs,
        stderr=theirs,
    )
    shown = b""
    while b"0/1" not in shown.partition(b"Applying")[2]:
        shown += os.read(ours, 4096)
    gate.open()
    while b"Apply complete" not in shown:
        shown += os.read(ours, 4096)
    assert process.wait() == 0 and b"\x1b[32m" in shown
    os.close(ours), os.close(theirs)


def test_two_ups_at_once_start_one_fleet_and_down_needs_no_settings(project):
    both = [project.spawn("up") for _ in range(2)]
    until(lambda: all(one.poll() == 0 for one in both), what="both to return")
    assert sorted("already" in one.log.read_text() for one in both) == [False, True]
    broken = project.write("not TOML", "shadowplan.toml")
    assert "is down" in project.run("down", env={"SHADOWPLAN_KEY": "another"}).stdout
    assert not is_running(project)
    broken.unlink()


def test_down_stops_the_redis_that_a_killed_fleet_left(project):
    project.run("up")
    with project.inside():
        os.kill(int(folder.UP_PID.read_text()), signal.SIGKILL)
        until(lambda: not folder.is_held("users"))
    project.run("down")
    assert not is_running(project)


def test_deleting_the_state_ends_the_fleet_and_a_redis_that_was_started_again(project):
    def redis_pid():
        with project.inside(), suppress(redis.ConnectionError):
            client = redis.Redis(unix_socket_path=".shadowplan/redis/redis.sock", retry=None)
            return client.info("server")["process_id"]

    project.run("up")
    os.kill(first := redis_pid(), signal.SIGKILL)
    until(lambda: redis_pid() not in (None, first))
    project.run("status")
    pids = [redis_pid(), int((project.folder / folder.UP_PID).read_text())]
    shutil.rmtree(project.folder / folder.FOLDER, ignore_errors=True)
    until(lambda: not any(map(rig.is_running, pids)))


def test_a_command_warns_that_the_fleet_of_up_has_older_settings(project):
    project.write(PET)
    settings = project.write("", "shadowplan.toml")
    project.run("up")
    assert "has changed" not in project.run("plan").stderr
    settings.write_text("concurrency = 2")
    assert "shadowplan.toml has changed" in project.run("plan").stderr
    project.run("down")
    assert "has changed" not in project.run("plan").stderr
