"""Upkeep holds a few records at a time, however large the journal is."""

import os
import tracemalloc
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from shadowplan.journal import keys, paging
from shadowplan.journal.archive import BackupFrame
from shadowplan.journal.connection import connect, redis_of
from shadowplan.journal.store import Append, Journal
from shadowplan.journal.streams import read_streams
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.records.events import CURRENT, Effect, JobEvent
from shadowplan.records.keyring import Keyring, new_key
from shadowplan.replay.exports import export
from shadowplan.replay.filters import Filters
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings
from shadowplan.upkeep.backup import back_up
from shadowplan.upkeep.backup_file import write_frames
from shadowplan.upkeep.reindex import reindex
from shadowplan.upkeep.rekey import Rekeying
from shadowplan.upkeep.restore import restore
from shadowplan.upkeep.retention import Retention
from tests.support.journals import ADDRESS, STACK, access_to, answer, everything_in, kinds

RECORD = 200_000
COUNT = 60


def large_change(address):
    stored = StoredObject(attributes=b"{}", private=os.urandom(RECORD))
    return Append(
        stack=STACK, address=address, event=JobEvent(effect=Effect(objects={CURRENT: stored}))
    )


def many_blobs(journal):
    journal.append([answer("small")])
    for number in range(COUNT):
        name = f"bundle:{number:032x}"
        redis_of(journal).hset(keys.BLOBS, name, journal.keyring.seal(os.urandom(RECORD), name))


def many_instances(journal):
    journal.append([large_change(f"x.a[{number}]") for number in range(COUNT // 2)])


def long_history(journal):
    journal.append([large_change(ADDRESS) for _ in range(COUNT)])


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", RECORD)


@pytest.fixture
def empty(journal, redis_url):
    return Journal(connect(redis_url.removesuffix("0") + "1"), journal.keyring)


@contextmanager
def holding_under_half_of_it():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < RECORD * COUNT / 2
    finally:
        tracemalloc.stop()


def records_in(journal):
    found = everything_in(redis_of(journal)).items()
    return {key: value for key, value in found if b"journal:{" in key or b"blobs" in key}


@pytest.mark.parametrize("fill", [many_blobs, many_instances, long_history])
def test_backup_and_restore_page_by_bytes(journal, empty, tmp_path, fill):
    fill(journal)

    with holding_under_half_of_it():
        saved = back_up(journal, tmp_path / "saved")
        restored = restore(empty, tmp_path / "saved")

    assert restored.instances == saved == len(list(empty.states(STACK)))
    assert records_in(empty) == records_in(journal)


@pytest.mark.parametrize("fill", [many_blobs, many_instances, long_history])
def test_rekey_pages_by_bytes(journal, fill):
    old, new = new_key(), new_key()
    fill(before := Journal(redis_of(journal), Keyring(old)))
    states, stored = dict(before.states(STACK)), set(redis_of(journal).keys())
    rekeying = Rekeying(access_to(Journal(redis_of(journal), Keyring(f"{new},{old}"))))

    with holding_under_half_of_it():
        rekeying.run()

    after = Journal(redis_of(journal), Keyring(new))
    assert dict(after.states(STACK)) == states
    assert reindex(after)[1:] == ([], [])
    for name, sealed in redis_of(journal).hgetall(keys.BLOBS).items():
        assert len(after.keyring.open(sealed, name.decode(), bytes)) == RECORD
    assert set(redis_of(journal).keys()) == stored
    assert {redis_of(journal).ttl(key) for key in stored} == {-1}


@pytest.mark.slow
@pytest.mark.parametrize("fill", [many_instances, long_history])
def test_export_reindex_and_compaction_page_by_bytes(journal, tmp_path, fill):
    fill(journal)
    states = dict(journal.states(STACK))

    with holding_under_half_of_it():
        counts = export(
            JournalRecords(journal),
            Filters(Settings().shadow),
            tmp_path / "export",
            journal.keyring,
        )
        assert reindex(journal)[1:] == ([], [])
        retention = Retention(access_to(journal), everything=True)
        retention.run()

    assert counts["state"] == len(states)
    assert counts["job"] == retention.tally["events"] >= COUNT // 2
    assert dict(journal.states(STACK)) == states


def test_a_long_history_that_grows_while_it_is_saved_is_saved_whole(
    journal, empty, tmp_path, monkeypatch
):
    long_history(journal)
    changes, xrange = [[large_change(ADDRESS)]], redis_of(journal).xrange

    def compact_halfway(key, start, *arguments, **options):
        if start == b"(30-0" and changes:
            journal.append(changes.pop())
            Retention(access_to(journal), everything=True).run()
        return xrange(key, start, *arguments, **options)

    monkeypatch.setattr(redis_of(journal), "xrange", compact_halfway)
    back_up(journal, tmp_path / "saved")
    restore(empty, tmp_path / "saved")

    assert kinds(empty) == kinds(journal) == [(COUNT + 2, "snapshot")]
    assert dict(empty.states(STACK)) == dict(journal.states(STACK))


def test_a_long_history_that_grows_while_it_is_rewritten_is_left_alone(journal):
    long_history(journal)
    (stream,) = read_streams(journal, STACK, [ADDRESS])
    seen = []

    def spoil(sealed):
        seen.append(sealed[:20])
        if len(seen) == COUNT // 2:
            journal.append([replace(answer("later"), since=COUNT)])
        return b"spoiled"

    assert not stream.rewrite(spoil)
    assert reindex(journal) == (1, [], [])
    assert not redis_of(journal).keys("*draft*")


@pytest.mark.slow
def test_a_backup_of_an_earlier_release_with_a_frame_over_a_gibibyte_restores(empty, tmp_path):
    content = os.urandom(56 << 20)
    blobs = {f"bundle:{number:032x}": content for number in range(19)}
    saved = tmp_path / "saved"
    write_frames(saved, empty.keyring, [BackupFrame(blobs=blobs), BackupFrame(last=True)])
    with saved.open("r+b") as file:
        file.write(b"shadowplan backup 1\n")

    restore(empty, saved)

    assert [redis_of(empty).hget(keys.BLOBS, name) == content for name in blobs] == [True] * 19
