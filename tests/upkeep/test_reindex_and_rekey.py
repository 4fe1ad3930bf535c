import shutil
import threading
from contextlib import suppress
from itertools import product

import pytest

from shadowplan import Client
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.queue.workers import live_workers, withdraw_worker
from shadowplan.journal.connection import connect, redis_of
from shadowplan.journal.keys import KEY_IDS, partition_of
from shadowplan.journal.store import Append, Journal
from shadowplan.records.events import EditEvent, Effect, Intent
from shadowplan.records.keyring import Keyring, _derive, _material, _written, new_key
from shadowplan.replay.findings.store import Counted, Findings, Group
from shadowplan.replay.findings.verdicts import Cause, Finding, Verdict
from shadowplan.upkeep.reindex import reindex
from shadowplan.upkeep.rekey import Rekeying
from shadowplan.upkeep.restore import restore
from shadowplan.upkeep.retention import Retention
from tests.support import format_1
from tests.support.journals import (
    ADDRESS,
    STACK,
    access_to,
    answer,
    everything_in,
    intent,
    look,
    random_strings,
    stored,
)
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.servers import GuardedRedis

PARTITION = partition_of(STACK)
STATES, HEADS = PARTITION.states(STACK), PARTITION.heads(STACK)


def edit(effect, address=ADDRESS):
    return Append(stack=STACK, address=address, event=EditEvent(reason="test", effect=effect))


def view(journal):
    heads = redis_of(journal).hgetall(HEADS)
    return heads, dict(journal.states(STACK)), journal.outcome_unknown(), journal.stacks()


@pytest.mark.parametrize(
    "damage",
    [
        ("DEL", STATES, HEADS, PARTITION.unknown, PARTITION.serials),
        ("HSET", STATES, ADDRESS, "junk"),
        ("HSET", STATES, "x.gone", "junk"),
        ("HSET", HEADS, ADDRESS, 1),
        ("SADD", PARTITION.unknown, f"{STACK}/{ADDRESS}", f"{STACK}/x.never"),
    ],
)
def test_every_index_is_rebuilt_from_the_streams(journal, damage):
    doubted = Intent(run="run", job="job", step="create", unknown=True)
    journal.append([intent(), answer("one"), look(), answer(None, address="x.gone")])
    journal.append([edit(Effect(intents={"token": doubted}), 'x.doubt["a/b"]')])
    redis_of(journal).xdel(PARTITION.events(STACK, ADDRESS), "3-0")
    before, serial = view(journal), journal.serial(STACK)
    redis_of(journal).execute_command(*damage)

    done = reindex(journal)

    assert (view(journal), done.problems) == (before, [])
    assert done.mended and not reindex(journal).mended
    assert journal.serial(STACK) >= serial


@pytest.mark.parametrize("damage", ["lost", "altered"])
def test_state_whose_events_cannot_be_read_is_kept_and_named(journal, damage):
    journal.append([answer("one")])
    redis_of(journal).delete(PARTITION.events(STACK, ADDRESS))
    if damage == "altered":
        redis_of(journal).xadd(PARTITION.events(STACK, ADDRESS), {"k": "job", "d": "junk"}, "1-0")

    (problem,) = reindex(journal).problems

    assert f"{STACK}/{ADDRESS}" in problem
    assert journal.head(STACK, ADDRESS).state.current == stored("one")


def test_rekeying_beside_a_writer_and_retention_loses_nothing(journal):
    old, new = new_key(), new_key()
    addresses = [f"x.a[{number}]" for number in range(60)]
    Journal(redis_of(journal), Keyring(old)).append([answer("one", address=a) for a in addresses])
    both = Journal(redis_of(journal), Keyring(f"{new},{old}"))

    def write():
        for slot in "abcde":
            both.append([edit(Effect(objects={slot: stored(slot)}), a) for a in addresses])
            Retention(access_to(both), everything=slot == "c").run()

    writer = threading.Thread(target=write)
    writer.start()
    Rekeying(access_to(both)).run()
    writer.join()

    after = Journal(redis_of(journal), Keyring(new))
    assert reindex(after) == (60, [], [])
    assert {len(state.objects) for _, state in after.states(STACK)} == {6}


def test_a_record_that_no_key_opens_is_named_and_its_key_stays_listed(journal):
    journal.check_key(writing=True)
    journal.append([answer("one")])
    rekeying = Rekeying(access_to(Journal(redis_of(journal), Keyring(new_key()))))

    rekeying.run()

    assert [f"{STACK}/{ADDRESS}" in problem for problem in rekeying.problems] == [True]
    assert redis_of(journal).smembers(KEY_IDS) == {journal.keyring.ids[0].encode()}


@pytest.fixture
def guarded(tmp_path):
    with GuardedRedis(tmp_path) as server:
        yield server


def test_a_shadows_own_users_seal_the_findings_again(guarded):
    old, new = new_key(), new_key()
    findings_redis = connect(guarded.url("findings"))
    cause = Cause(source="a/b", version="1", type="x", kind="result")
    found = (Finding(cause=cause, message="differs"),)
    verdict = Verdict(outcome="mismatched", stack=STACK, address=ADDRESS, number=1, findings=found)
    findings = Findings(findings_redis, Keyring(old))
    findings.register(Group(name="staging"))
    findings.count("staging", [Counted(verdict)])

    journal = Journal(connect(guarded.url("shadow")), Keyring(f"{new},{old}"))
    Rekeying(access_to(journal, findings_url=guarded.url("findings"))).run()

    assert Findings(findings_redis, Keyring(new)).examples("staging", cause.id) == [verdict]


def test_after_a_rotation_nothing_needs_the_old_key(fleet, api):
    old, new, worker = fleet.key, new_key(), fleet.worker()
    fleet.client.apply(api.stack("a"), stack=STACK).wait()
    api.fail("create", "b", times=1)
    failed = fleet.client.apply(api.stack("a", "b"), stack=STACK)
    with pytest.raises(Exception, match=r"restapi_object\.b"):
        failed.wait()
    plan = fleet.client.plan(random_strings(2), stack="names").wait().plan
    fleet.env["SHADOWPLAN_KEY"] = f"{new},{old}"

    with fleet.journal() as journal, pytest.raises(InputError, match="still seals with key"):
        Rekeying(access_to(journal)).run()
    worker.terminate()
    worker.wait()
    assert "can leave" in fleet.run("rekey").stdout

    fleet.env["SHADOWPLAN_KEY"] = new
    with fleet.journal() as journal:
        old_id = Keyring(old).ids[0]
        assert not list(holding(everything_in(redis_of(journal)), bytes.fromhex(old_id)))
        assert redis_of(journal).smembers(KEY_IDS) == {journal.keyring.ids[0].encode()}
    fleet.worker()
    with Client(journal_url=fleet.url, key=new) as client:
        assert list(client.run(failed.id).errors) == ["restapi_object.b"]
        client.apply(plan_id=plan.id).wait()
        client.destroy(stack=STACK).wait()
    assert api.names() == []


def holding(tree, wanted):
    if isinstance(tree, bytes) and wanted in tree:
        yield tree
    elif isinstance(tree, dict | list | tuple | set):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from holding(part, wanted)


def opened_by(keyring, journal):
    """Tries every string in Redis, at each place that a record beside it could have."""
    opened = []
    for key, content in everything_in(redis_of(journal)).items():
        name = key.decode()
        owner = name.split(":", 4)[-1]
        values = content.items() if isinstance(content, dict) else [(b"", content)]
        for field, value in values:
            places = {field.decode(), owner, owner.partition(":")[0], f"{owner}/{field.decode()}"}
            for sealed, place in product(holding(value, bytes.fromhex(keyring.ids[0])), places):
                with suppress(RecordError, WrongKeyError):
                    opened.append(keyring.plain(sealed, place))
    return opened


def shadow_key_of(main):
    """As 0.2's `keygen --shadow` printed it."""
    shadow = _derive(_material(main, "spmain1_"), "shadow key")
    return Keyring(_written("spshadow1_", shadow))


@pytest.mark.parametrize(
    "fixture", ["format_1/journal.backup", "format_1/live", "format_2/journal.backup"]
)
def test_after_rekey_with_one_key_a_shadow_key_opens_nothing(tmp_path, fixture):
    stored_as = format_1.FOLDER.parent / fixture
    key = (stored_as.parent / "test.key").read_text().strip()
    if stored_as.is_dir():
        shutil.copy(stored_as / "dump.rdb", tmp_path)
    with RedisServer(tmp_path) as server:
        journal, fleet = (
            Journal(connect(server.url), Keyring(key)),
            Fleet(tmp_path / "f", server.url),
        )
        fleet.env["SHADOWPLAN_KEY"] = key
        if stored_as.is_file():
            restore(journal, stored_as)
        for worker in live_workers(journal):
            withdraw_worker(journal, worker.id)
        states = {stack: dict(journal.states(stack)) for stack in journal.stacks()}
        readable = len(opened_by(journal.keyring, journal))
        assert len(opened_by(shadow_key_of(key), journal)) > 10
        assert "A shadow key of an earlier release" in fleet.run("doctor", code=1).stdout

        fleet.run("rekey")

        assert opened_by(shadow_key_of(key), journal) == []
        assert "A shadow key" not in fleet.run("doctor", code=1).stdout
        assert "Sealed 0 records" in fleet.run("rekey").stdout
        assert len(opened_by(journal.keyring, journal)) == readable
        assert {stack: dict(journal.states(stack)) for stack in journal.stacks()} == states
        assert reindex(journal)[1:] == ([], [])
