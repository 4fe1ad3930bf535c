import json

from shadowplan import Client
from shadowplan.journal.keyring import Keyring, is_secret
from shadowplan.journal.store import Journal
from shadowplan.upkeep.reindex import reindex
from shadowplan.upkeep.restore import restore
from tests.support import format_1
from tests.support.replayed import replay_everything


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
