"""Everything follows a failover, and a create that spans one runs once."""

from shadowplan.journal.connection import connect
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring, new_key
from tests.faults.replicated import Replicated
from tests.faults.rig import Rig
from tests.support.console import Console
from tests.support.replayed import replay_everything
from tests.support.waiting import until
from tests.support.watching import strict


def test_a_fleet_follows_a_failover_with_a_create_in_flight(tmp_path, api):
    rig = Rig(tmp_path, api, Replicated(tmp_path / "nodes"))
    try:
        rig.write("[[drift_watch]]\ninterval_seconds = 1", "shadowplan.toml")
        running = [rig.worker(lease=30), rig.start("shadow"), rig.start("scheduler")]
        console = Console(rig)
        rig.client.apply(strict(api.stack(before={"size": 1})), stack="before").wait()
        gate = api.hold("create", after=True, times=1)
        run = rig.apply("during")
        gate.wait()
        (old := rig.redis.primary).kill()
        gate.open()
        rig.redis.await_successor(old)
        assert rig.outcome(run) == ("succeeded", "in state", 1)
        assert rig.outcome(rig.apply("after")) == ("succeeded", "in state", 1)
        api.objects[api.ids("before")[0]]["size"] = 2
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


def test_a_worker_that_starts_just_after_a_replica_left_still_waits_for_it(tmp_path):
    nodes = Replicated(tmp_path)
    try:
        first, late = (Journal(connect(nodes.url), Keyring(new_key())).durability for _ in "ab")
        first.look()
        assert first.confirm()
        nodes.nodes[2].client.replicaof("NO", "ONE")  # As a Sentinel promotes it.
        until(lambda: nodes.client.info("replication")["connected_slaves"] == 1)
        late.look()
        assert not late.confirm()
    finally:
        nodes.kill()
