"""An empty journal plans to create everything again, so none is ever taken for the real one."""

import shutil

import pytest

from shadowplan import InfrastructureError
from tests.faults.rig import exit_code
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

PET = 'resource "random_pet" "a" {}'


def test_an_empty_url_is_refused_and_a_new_embedded_journal_is_announced(project):
    project.write(PET, "main.tf")
    refused = project.run("apply", "--auto-approve", env={"SHADOWPLAN_JOURNAL_URL": ""}, code=1)
    assert "is set and empty" in refused.stderr
    assert not (project.folder / ".shadowplan").exists()
    assert "Made a new, empty journal" in project.run("apply", "--auto-approve").stderr
    assert "new, empty journal" not in project.run("plan").stderr


def test_an_embedded_journal_that_vanishes_stops_work_until_it_is_accepted(project):
    project.write(PET, "main.tf")
    project.run("apply", "--auto-approve")
    shutil.rmtree(project.folder / ".shadowplan/redis")
    told = project.run("apply", "--auto-approve", code=1).stderr
    assert "shadowplan restore" in told and "shadowplan journal accept" in told
    project.run("journal", "accept")
    assert "1 added" in project.run("apply", "--auto-approve").stdout


def test_a_worker_refuses_a_stock_redis_unless_the_journal_is_called_throwaway(fleet):
    durable = {"SHADOWPLAN_THROWAWAY_JOURNAL": "false"}
    assert "neither syncs its writes" in fleet.run("worker", env=durable, code=1).stderr
    fleet.worker()


@pytest.mark.parametrize("how", ["flushed", "swapped for an older copy"])
def test_a_journal_that_is_lost_under_a_live_worker_stops_work(rig, sentry, how):
    rig.worker()
    rig.apply("first").wait()
    files = rig.redis.folder / "appendonlydir"
    older = shutil.copytree(files, rig.redis.folder / "older")
    rig.apply("s").wait()
    if how == "flushed":
        rig.redis.client.flushall()
    else:
        rig.redis.kill()
        shutil.rmtree(files)
        older.rename(files)
        rig.redis.start()
    sentry.wait_for(lambda: "vanished or was swapped" in sentry.text)
    rig.write(rig.api.stack("s"))
    assert "journal accept" in rig.command("apply", "--stack", "s", "--auto-approve", code=1)
    with pytest.raises(InfrastructureError, match="no longer holds the journal"):
        rig.apply("s").wait(20)
    assert rig.api.creates["s"] == 1
    rig.command("journal", "accept")
    rig.apply("afresh").wait()


@pytest.mark.parametrize("options", ["db=2", "password=word&db=1", "health_check_interval=30"])
def test_any_url_that_redis_py_takes_works(tmp_path, options):
    guard = ("--requirepass", "word") if "password" in options else ()
    with RedisServer(tmp_path / "redis", *guard) as server:
        fleet = Fleet(tmp_path / "fleet", f"redis://127.0.0.1:{server.port}?{options}")
        try:
            fleet.worker()
            fleet.client.apply({"resource": {"random_pet": {"a": {}}}}, stack="s").wait(60)
        finally:
            fleet.close()


def test_a_worker_whose_broker_is_away_is_not_healthy(rig, tmp_path):
    def health():
        return exit_code(rig.start("doctor", "--health", "worker"))

    with RedisServer(tmp_path / "broker") as broker:
        rig.worker(broker_url=broker.url)
        until(lambda: health() == 0)
    until(lambda: health() == 1)
    assert "takes no messages from the broker" in rig.command("status")
