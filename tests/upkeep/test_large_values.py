import pytest

from shadowplan.fleet.queue.store import Runs
from shadowplan.journal import keys
from shadowplan.journal.connection import redis_of
from shadowplan.records.keyring import new_key
from tests.support.project import actions

LARGE = """
variable "salt" { default = "" }
resource "random_pet" "a" {
  keepers = { text = MARK(join("", [for n in range(400) : sha512("${var.salt} ${n}")])) }
}
"""


def values(redis):
    return [name for name in redis.hkeys(keys.BLOBS) if name.startswith(b"value:")]


def used(redis):
    return sum(redis.memory_usage(key, samples=0) for key in redis.scan_iter("sp:*"))


@pytest.mark.parametrize("mark", ["", "sensitive"])
def test_an_idle_plan_stores_no_large_value_again(fleet, mark):
    fleet.worker()
    fleet.write(LARGE.replace("MARK", mark), "main.tf")
    fleet.run("apply", "--auto-approve", "--stack", "s")
    fleet.run("plan", "--stack", "s")
    with fleet.journal() as journal:
        before = used(redis_of(journal))
        assert actions(fleet.json("plan", "--stack", "s", "--json")) == {}
        assert used(redis_of(journal)) - before < 15_000
    report = fleet.json("replay", "--json")
    assert (report["matched"], report["skipped"]) == (4, 0)


def test_cited_values_outlast_a_new_key_and_a_saved_plan_and_then_go(fleet):
    worker = fleet.worker()
    fleet.write(LARGE.replace("MARK", ""), "main.tf")
    fleet.run("apply", "--auto-approve", "--stack", "s")
    saved = fleet.run("plan", "--stack", "s", "--var", "salt=1").text.split()[-1]
    worker.terminate()
    worker.wait()
    new = new_key()
    fleet.run("rekey", env={"SHADOWPLAN_KEY": f"{new},{fleet.key}"})
    fleet.env["SHADOWPLAN_KEY"] = new
    fleet.worker()
    fleet.run("compact")
    assert "1 added" in fleet.run("apply", "--plan", saved).text
    assert fleet.json("replay", "--json")["matched"] == 5
    with fleet.journal() as journal:
        assert values(redis_of(journal))
        fleet.run("compact", "--all")
        assert not values(redis_of(journal))
    assert actions(fleet.json("plan", "--stack", "s", "--json", "--var", "salt=1")) == {}


def test_compacting_spares_the_values_of_a_plan_that_is_being_applied(fleet, api):
    fleet.replays_every_run = False  # Compacting drops the record of the plan.
    fleet.worker()
    files, gate = api.stack("first"), api.hold("create", "first")
    late = {"input": "x" * 5000, "depends_on": ["restapi_object.first"]}
    files["resource"]["terraform_data"] = {"late": late}
    planning = fleet.client.plan(files, stack="s").wait()
    with fleet.journal() as journal:
        long_ago = planning.progress.created - 600_000
        redis_of(journal).hset(keys.partition_of("s").run(planning.id), "created", long_ago)
        redis_of(journal).zadd(keys.BLOB_USES, dict.fromkeys(values(redis_of(journal)), long_ago))
        planned = dict(Runs(journal).planned(planning.id))
        applying = fleet.client.apply(plan_id=planning.plan.id)
        gate.wait()
        fleet.run("compact", "--all")
    with fleet.journal() as journal:  # A new process, which has no value in memory.
        assert values(redis_of(journal))
        assert dict(Runs(journal).planned(planning.id)) == planned
    gate.open()
    applying.wait()
