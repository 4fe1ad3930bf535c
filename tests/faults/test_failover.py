"""Everything follows a failover, and a create that spans one runs once."""

from tests.faults.replicated import Replicated
from tests.faults.rig import Rig
from tests.support.console import Console
from tests.support.replayed import replay_everything
from tests.support.waiting import until


def test_a_fleet_follows_a_failover_with_a_create_in_flight(tmp_path, api):
    rig = Rig(tmp_path, api, Replicated(tmp_path / "nodes"))
    try:
        rig.write("[[drift_watch]]\ninterval_seconds = 1", "shadowplan.toml")
        running = [rig.worker(lease=30), rig.start("shadow"), rig.start("scheduler")]
        console = Console(rig)
        rig.apply("before").wait()
        gate = api.hold("create", after=True, times=1)
        run = rig.apply("during")
        gate.wait()
        (old := rig.redis.primary).kill()
        gate.open()
        rig.redis.await_successor(old)
        assert rig.outcome(run) == ("succeeded", "in state", 1)
        assert rig.outcome(rig.apply("after")) == ("succeeded", "in state", 1)
        del api.objects[api.ids("before")[0]]
        until(lambda: rig.client.drift("before"))
        until(lambda: rig.json("groups", "--json")["groups"][0]["matched"] >= 6)
        assert "Objects of before have drifted" in console.get("/").text
        assert all(process.is_alive() for process in running)
        assert replay_everything(rig.store).counts["matched"] >= 6

        for node in rig.redis.nodes:
            if node not in (old, rig.redis.primary):
                node.kill()
        alone = rig.apply("alone")
        until(lambda: "has had replicas and has none now" in running[0].log.read_text())
        assert (api.creates["alone"], alone.status) == (0, "running")
        rig.command("journal", "forget-replicas")
        rig.redis.client.config_set("appendfsync", "always")
        assert rig.outcome(alone) == ("succeeded", "in state", 1)
    finally:
        print(rig.logs())
        rig.close()
