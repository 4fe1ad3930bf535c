import json
import shutil

import pytest

from shadowplan import Client
from shadowplan.journal.connection import redis_of
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring
from shadowplan.upkeep.reindex import reindex
from shadowplan.upkeep.restore import restore
from tests.support import format_1, parts
from tests.support.project import Fleet, replayed
from tests.support.redis_server import RedisServer
from tests.support.replayed import replay_everything, replay_runs
from tests.support.shadow_keys import shadow_key_of

# The stored journals grow older every day, and a worker would trim them while a test reads them.
KEEP_EVERYTHING = """
run_retention_days = 10_000
[retention]
days = 10_000
quiet_minutes = 14_400_000
"""


def start_worker(fleet):
    fleet.write(KEEP_EVERYTHING, "shadowplan.toml")
    fleet.worker()


def test_a_journal_of_format_1_is_restored_read_and_replayed(journal, redis_url):
    journal = Journal(redis_of(journal), Keyring(format_1.KEY))

    restored = restore(journal, format_1.BACKUP)

    assert restored.outcome_unknown == ["lost/restapi_object.doubted"]
    with Client(journal_url=redis_url, key=format_1.KEY) as client:
        written = json.loads((format_1.FOLDER / "shop.tfstate.json").read_text())
        assert client.state("shop") == written
    states = dict(journal.states("shop"))
    assert len(states["restapi_object.replaced"].deposed) == 1
    assert b'\\"size\\": 2' in states["restapi_object.plain"].current.attributes
    assert b"Hello" in states["data.cloudinit_config.boot"].current.attributes
    hidden = list(journal.history("shop", "random_pet.hidden"))
    assert {"snapshot", "edit", "look", "intent", "job"} == {entry.kind for entry in hidden}
    assert reindex(journal) == (7, [], [])
    assert replay_everything(journal).counts["matched"] > 20


def test_the_saved_plan_open_runs_and_export_of_format_1_go_on(tmp_path):
    live = format_1.FOLDER / "live"
    shutil.copy(live / "dump.rdb", tmp_path)
    with RedisServer(tmp_path) as server, replayed(Fleet(tmp_path / "fleet", server.url)) as fleet:
        fleet.env["SHADOWPLAN_KEY"] = format_1.KEY
        assert fleet.json("replay", "--json", "--from", live / "journal.export")["matched"] == 7
        start_worker(fleet)
        with Client(journal_url=server.url, key=format_1.KEY) as client:
            client.apply(plan_id=(live / "plan").read_text()).wait()
            for run in (live / "runs").read_text().split():
                client.run(run).wait(120)
            sizes = {one.name: len(client.outputs(one.name)["names"]) for one in client.stacks()}
            assert sizes == {"half": 3, "planned": 2, "queued": 2}
            assert not client.plan(stack="half").wait().plan.has_changes


def test_an_old_stack_can_be_previewed_before_and_after_its_next_run(tmp_path):
    shutil.copy(format_1.FOLDER / "live/dump.rdb", tmp_path)
    with RedisServer(tmp_path) as server, replayed(Fleet(tmp_path / "fleet", server.url)) as fleet:
        fleet.plugin_dir = parts.plugin_dir(random=["3.6.0", "3.9.0"])
        fleet.env |= {
            "SHADOWPLAN_KEY": format_1.KEY,
            "SHADOWPLAN_PLUGIN_DIRS": str(fleet.plugin_dir),
        }
        preview = ("replay", "planned", "--json", "--candidate", "hashicorp/random@3.6.0")
        assert fleet.json(*preview)["matched"] == 2
        start_worker(fleet)
        fleet.run("refresh", "--stack", "planned")
        assert fleet.json(*preview)["matched"] == 2
        with fleet.journal() as journal:
            assert journal.sealed_files("planned")


def test_a_roll_out_does_not_create_a_stack_again_that_the_first_release_destroyed(fleet):
    fleet.env["SHADOWPLAN_KEY"] = format_1.KEY
    fleet.run("restore", format_1.FOLDER / "destroyed.backup")
    start_worker(fleet)
    required = {"required_providers": {"random": {"source": "hashicorp/random"}}}
    fleet.write({"terraform": required, "resource": {"random_pet": {"a": {}, "b": {}}}})

    said = fleet.run("rollout", ".", "--stack", "tenant-*", "--auto-approve", code=None).text

    with Client(journal_url=fleet.url, key=format_1.KEY) as client:
        sizes = {stack.name: stack.instances for stack in client.stacks()}
    assert sizes == {"tenant-destroyed": 0, "tenant-kept": 2}
    assert "it is empty, and may have been destroyed" in said


@pytest.mark.parametrize("name", ["format_2", "format_3"])
def test_a_journal_of_a_later_format_is_restored_read_and_replayed(journal, redis_url, name):
    folder = format_1.FOLDER.with_name(name)
    key = (folder / "test.key").read_text().strip()
    restore(journal := Journal(redis_of(journal), Keyring(key)), folder / "journal.backup")
    with Client(journal_url=redis_url, key=key) as client:
        assert client.state("shop") == json.loads((folder / "shop.tfstate.json").read_text())
    assert replay_everything(journal).counts["matched"] > 20
    assert replay_runs(journal) > 4


@pytest.mark.parametrize("maker", ["main", "shadow"])
@pytest.mark.parametrize("reader", ["main", "shadow"])
def test_an_export_of_format_2_replays_whichever_key_made_it(project, maker, reader):
    folder = format_1.FOLDER.with_name("format_2")
    key = (folder / "test.key").read_text().strip()
    project.env["SHADOWPLAN_KEY"] = key if reader == "main" else shadow_key_of(key)
    report = project.json("replay", "--json", "--from", folder / f"{maker}-key.export")
    assert (report["matched"], report["findings"]) == (28, [])
