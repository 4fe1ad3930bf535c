import json
import shutil

from shadowplan import Client
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring, is_secret
from shadowplan.upkeep.reindex import reindex
from shadowplan.upkeep.restore import restore
from tests.support import format_1, parts
from tests.support.project import Fleet, replayed
from tests.support.redis_server import RedisServer
from tests.support.replayed import replay_everything, replay_runs


def test_a_journal_of_format_1_is_restored_read_and_replayed(journal, redis_url):
    journal = Journal(journal.redis, Keyring(format_1.KEY))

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
    assert all(is_secret(entry.sealed) for entry in hidden)
    assert reindex(journal) == (7, [], [])
    assert replay_everything(journal).counts["matched"] > 20


def test_the_saved_plan_open_runs_and_export_of_format_1_go_on(tmp_path):
    live = format_1.FOLDER / "live"
    shutil.copy(live / "dump.rdb", tmp_path)
    with RedisServer(tmp_path) as server, replayed(Fleet(tmp_path / "fleet", server.url)) as fleet:
        fleet.env["SHADOWPLAN_KEY"] = format_1.KEY
        assert fleet.json("replay", "--json", "--from", live / "journal.export")["matched"] == 7
        fleet.worker()
        with Client(journal_url=server.url, key=format_1.KEY) as client:
            client.apply(plan_id=(live / "plan").read_text()).wait()
            for run in (live / "runs").read_text().split():
                client.run(run).wait(120)
            sizes = {one.name: len(client.outputs(one.name)["names"]) for one in client.stacks()}
            assert sizes == {"half": 3, "planned": 2, "queued": 2}
            assert not client.plan(stack="half").wait().plan.has_changes


def test_an_old_journal_gains_its_copies_for_the_shadow_key_as_it_is_next_run(tmp_path):
    shutil.copy(format_1.FOLDER / "live/dump.rdb", tmp_path)
    with RedisServer(tmp_path) as server, replayed(Fleet(tmp_path / "fleet", server.url)) as fleet:
        fleet.plugin_dir = parts.plugin_dir(random=["3.6.0", "3.9.0"])
        fleet.env |= {
            "SHADOWPLAN_KEY": format_1.KEY,
            "SHADOWPLAN_PLUGIN_DIRS": str(fleet.plugin_dir),
        }
        staging = {"SHADOWPLAN_KEY": Keyring(format_1.KEY).shadow_keys()}
        preview = ("replay", "planned", "--json", "--candidate", "hashicorp/random@3.6.0")
        assert fleet.json(*preview, env=staging, code=1)["skipped"] == 2
        assert fleet.json(*preview)["matched"] == 2
        fleet.worker()
        fleet.run("refresh", "--stack", "planned")
        assert fleet.json(*preview, env=staging)["matched"] == 2


def test_a_journal_of_format_2_is_restored_read_and_replayed_with_either_key(journal, redis_url):
    folder = format_1.FOLDER.with_name("format_2")
    key = (folder / "test.key").read_text().strip()
    restore(journal := Journal(journal.redis, Keyring(key)), folder / "journal.backup")
    with Client(journal_url=redis_url, key=key) as client:
        assert client.state("shop") == json.loads((folder / "shop.tfstate.json").read_text())
    staging = Journal(journal.redis, Keyring(journal.keyring.shadow_keys()))
    assert replay_everything(staging).counts == replay_everything(journal).counts
    assert replay_runs(journal) > 4
