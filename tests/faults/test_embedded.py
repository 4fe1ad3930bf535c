"""The embedded default, after `kill -9` of the command, of its worker and of its Redis."""

import os
import signal

import pytest

from tests.faults.rig import A, children, is_running
from tests.support.project import attributes
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("new_interpreters")


def halted_apply(project, api):
    """The command, its worker's and its Redis's ids, and the gate at which its create waits."""
    project.write(api.stack("a", b={"after": "${restapi_object.a.id}"}))
    gate = api.hold("create", "a", after=True)
    command = project.spawn("apply", "--auto-approve")
    gate.wait()
    (worker,) = children(command.pid, "shadowplan_workers.local")
    (redis,) = children(worker, "-server")
    return command, worker, redis, gate


def check_all_made_once(project, api):
    held = attributes(project.json("state", "pull"))
    assert [one["id"] for one in held.values()] == api.ids("a") + api.ids("b")
    assert api.creates == {"a": 1, "b": 1}


def test_the_run_of_a_killed_command_is_finished_and_then_everything_stops(project, api):
    command, worker, redis, gate = halted_apply(project, api)
    command.kill()
    gate.open()
    until(lambda: not is_running(worker) and not is_running(redis))
    check_all_made_once(project, api)


def test_a_killed_redis_is_started_again_and_the_run_goes_on(project, api):
    command, _, redis, gate = halted_apply(project, api)
    os.kill(redis, signal.SIGKILL)
    gate.open()
    assert command.wait() == 0, command.log.read_text()
    check_all_made_once(project, api)


def test_the_next_command_finds_what_a_killed_worker_left_in_doubt(project, api):
    command, worker, redis, gate = halted_apply(project, api)
    os.kill(worker, signal.SIGKILL)
    gate.open()
    assert project.json("status", "--json")["outcome_unknown"] == [f"shop/{A}"]
    assert command.wait() == 1
    until(lambda: not is_running(redis))
    project.run("resolve", A, "--id", f"/objects/{api.ids('a')[0]}")
    project.run("apply", "--auto-approve")
    assert api.creates == {"a": 1, "b": 1}


def test_after_a_power_cut_an_apply_does_not_create_again(project, api):
    command, worker, redis, gate = halted_apply(project, api)
    for pid in (worker, redis, command.pid):
        os.kill(pid, signal.SIGKILL)
    gate.open()
    assert "outcome unknown" in project.run("apply", "--auto-approve", code=1).text
    assert api.creates == {"a": 1}
