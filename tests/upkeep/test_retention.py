import threading

import pytest
from msgspec.structs import replace

from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Request
from shadowplan.journal.connection import redis_of
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Append
from shadowplan.journal.trimming import LEASE
from shadowplan.records.events import EditEvent, Effect
from shadowplan.replay.findings.store import Counted, Findings, Group
from shadowplan.replay.findings.verdicts import Cause, Finding, Verdict
from shadowplan.settings import RetentionLimits as Limits
from shadowplan.upkeep.reindex import reindex
from shadowplan.upkeep.retention import Retention, fair_cap, maintain
from tests.support.every_server import any_server, redis_url  # noqa: F401
from tests.support.journals import (
    ADDRESS,
    STACK,
    access_to,
    age,
    answer,
    everything_in,
    intent,
    kinds,
    look,
    stored,
)
from tests.support.ports import free_port

FEED = partition_of(STACK).feed


def compact(journal, everything=False, **settings):
    retention = Retention(access_to(journal, **settings), everything=everything)
    retention.run()
    assert reindex(journal)[1:] == ([], [])
    return retention


def join(journal, findings=None):
    findings = findings or Findings(redis_of(journal), journal.keyring)
    Feeds(journal).create_group("staging")
    findings.register(Group(name="staging"))
    findings.settle("staging", Feeds(journal).positions()["staging"])
    return findings


def read(journal, count):
    feeds = Feeds(journal)
    feeds.acknowledge("staging", feeds.read("staging", "one", count))


def mismatch(number):
    cause = Cause(source="a/b", version="1", type="random_pet", kind="result")
    found = (Finding(cause=cause, message="differs"),)
    return Verdict(
        outcome="mismatched", stack=STACK, address=ADDRESS, number=number, findings=found
    )


@pytest.mark.parametrize(
    ("days", "left"),
    [
        (0.01, [(1, "intent"), (2, "job"), (3, "look")]),
        (0.1, [(1, "intent"), (2, "job")]),
        (31, [(4, "snapshot")]),
    ],
)
def test_looks_go_after_an_hour_and_history_after_a_month(journal, days, left):
    journal.append([intent(), answer("one"), look()])
    state = journal.head(STACK, ADDRESS).state
    age(redis_of(journal), days)

    compact(journal)
    compact(journal)

    assert (kinds(journal), journal.head(STACK, ADDRESS).state) == (left, state)


def test_newer_history_stays_and_ages_out_in_its_turn(journal):
    journal.append([answer("one")])
    age(redis_of(journal), 20)
    journal.append([answer("two")])
    age(redis_of(journal), 20)

    compact(journal)
    assert kinds(journal) == [(2, "job"), (3, "snapshot")]
    age(redis_of(journal), 40)
    compact(journal)

    (snapshot,) = journal.history(STACK, ADDRESS)
    assert (snapshot.number, snapshot.open(journal.keyring).earlier) == (4, None)
    assert journal.head(STACK, ADDRESS).state.current == stored("two")


def test_an_instance_with_an_open_intent_keeps_its_history(journal):
    journal.append([answer("one"), look(), intent()])
    age(redis_of(journal), 400)

    compact(journal, everything=True)

    assert kinds(journal) == [(1, "job"), (3, "intent")]


def test_an_answer_that_is_delivered_again_after_two_compactions_is_still_a_duplicate(journal):
    created = answer("one")
    journal.append([intent(), created])
    compact(journal, everything=True)
    journal.append([intent("delete"), answer(None)])
    compact(journal, everything=True)

    journal.append([created])

    assert (kinds(journal), list(journal.states(STACK))) == ([(6, "snapshot")], [])


def test_the_journal_of_a_long_gone_instance_goes_unless_its_stack_has_an_open_run(journal):
    journal.append([intent(), answer("one"), answer(None), look("random_pet.only_planned")])
    age(redis_of(journal), 31)
    claims = Claims(journal, Broker.beside(journal), 30)
    run = claims.submit(Request(kind="apply", stack=STACK)).id

    compact(journal)
    assert len(journal.addresses(STACK)) == 2
    claims.cancel(run)
    assert compact(journal).tally["instances"] == 2
    assert (journal.addresses(STACK), redis_of(journal).keys("*:events:*")) == ([], [])

    age(redis_of(journal), 8)
    assert compact(journal).tally["runs"] == 1
    assert not redis_of(journal).keys(f"*{run}*")


def test_what_a_group_has_not_acknowledged_is_kept(journal):
    journal.append([answer("one"), look(), look(), answer("two")])
    join(journal)
    read(journal, 2)
    Feeds(journal).read("staging", "one", 1)

    compact(journal, everything=True)

    assert [id_ for id_, _ in redis_of(journal).xrange(FEED)] == [b"0-3", b"0-4"]
    assert {(3, "look"), (4, "job")} <= set(kinds(journal))
    assert (2, "look") not in kinds(journal)


@pytest.mark.parametrize(("days", "limit", "missed"), [(0, 50, 550), (31, 10_000, 600)])
def test_a_group_that_falls_behind_a_limit_is_told_how_much_it_missed(journal, days, limit, missed):
    journal.append([look() for _ in range(600)])
    age(redis_of(journal), days)
    findings = join(journal)

    maintain(access_to(journal, retention=Limits(max_feed_entries=limit)))

    assert findings.settle("staging", Feeds(journal).positions()["staging"]) == missed
    assert len(kinds(journal)) == redis_of(journal).xlen(FEED) == 600 - missed


def test_the_records_behind_a_finding_stay_until_its_cause_is_closed(journal):
    journal.append([answer("one"), look(), look(), answer("two"), answer(None)])
    age(redis_of(journal), 400)
    findings = join(journal)
    findings.count("staging", [Counted(mismatch(1)), Counted(mismatch(3))])

    compact(journal)
    assert kinds(journal) == [(1, "job"), (3, "look"), (6, "snapshot")]
    findings.close("staging", mismatch(1).cause.id)
    compact(journal)
    assert kinds(journal) == [(6, "snapshot")]


def test_a_group_whose_findings_are_out_of_reach_keeps_all_its_jobs(journal, redis_url):  # noqa: F811
    elsewhere = redis_url.removesuffix("0") + "1"
    journal.append([look(), look()])
    join(journal, Findings.connect(elsewhere, journal.keyring)).count(
        "staging", [Counted(mismatch(2))]
    )
    read(journal, 2)

    for urls in ((), (f"redis://127.0.0.1:{free_port()}/0",)):
        assert compact(journal, True, staging_findings_urls=urls).pins.unseen == ["staging"]
        assert kinds(journal) == [(1, "look"), (2, "look")]
    compact(journal, True, staging_findings_urls=(elsewhere,))
    assert kinds(journal) == [(2, "look")]


def test_old_history_waits_for_a_findings_redis_that_is_away(journal):
    journal.append([answer("one"), answer("two")])
    age(redis_of(journal), 400)
    Feeds(journal).create_group("staging")

    compact(journal, staging_findings_urls=(f"redis://127.0.0.1:{free_port()}/0",))

    assert kinds(journal) == [(1, "job"), (2, "job")]


def test_events_are_never_dropped_on_the_word_of_a_state_that_they_contradict(journal):
    journal.append([answer("one"), answer("b", address="random_pet.b")])
    redis_of(journal).hdel(partition_of(STACK).states(STACK), ADDRESS)
    age(redis_of(journal), 400)

    assert maintain(access_to(journal))["unreadable"] == 1
    assert (kinds(journal), kinds(journal, "random_pet.b")) == ([(1, "job")], [(2, "snapshot")])


def test_retention_works_on_a_full_redis(journal):
    journal.append([answer("one"), look()])
    age(redis_of(journal), 31)
    redis_of(journal).config_set("maxmemory", 1)

    maintain(access_to(journal))

    assert kinds(journal) == [(3, "snapshot")]


def test_turns_are_bounded_and_go_on_from_one_another(journal, monkeypatch):
    monkeypatch.setattr("shadowplan.upkeep.retention._PAGE", 40)
    redis_of(journal).config_set("hash-max-listpack-entries", 10)
    for stack in ("a", "b"):
        journal.append([answer("one", address=f"x.a[{n}]", stack=stack) for n in range(100)])
    age(redis_of(journal), 31)
    access, turns = access_to(journal, retention=Limits(days=1e-8)), []

    while sum(turn["events"] for turn in turns) < 200:
        turns.append(maintain(access, budget_seconds=0))
        assert not maintain(access), "the fleet takes one turn at a time"
        assert len(turns) < 30
        redis_of(journal).delete(LEASE)

    assert max(max(turn.values()) for turn in turns if turn) < 100


def test_a_turn_with_nothing_to_do_reads_no_instance(journal):
    journal.append([answer("one", address=f"x.a[{n}]") for n in range(300)])
    maintain(access_to(journal))
    redis_of(journal).delete(LEASE)
    before = redis_of(journal).info("stats")["total_commands_processed"]

    assert not +maintain(access_to(journal))
    assert redis_of(journal).info("stats")["total_commands_processed"] - before < 100


def test_compacting_beside_a_writer_loses_no_change(journal):
    def write():
        for number in range(60):
            effect = Effect(objects={str(number): stored("x")})
            event = EditEvent(reason="test", effect=effect)
            journal.append([Append(stack=STACK, address=ADDRESS, event=event)])

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        compact(journal, everything=True)
    compact(journal, everything=True)

    assert len(journal.head(STACK, ADDRESS).state.objects) == 60
    assert [kind for _, kind in kinds(journal)] == ["snapshot"]


def test_a_late_answer_is_not_a_look(journal):
    late = look()
    journal.append([answer("one"), replace(late, event=replace(late.event, late=True))])
    age(redis_of(journal), 1)
    before = everything_in(redis_of(journal))[partition_of(STACK).events(STACK, ADDRESS).encode()]

    compact(journal)

    assert len(kinds(journal)) == len(before) == 2


@pytest.mark.parametrize(
    ("lengths", "total", "cap"),
    [([0, 0, 900], 100, 100), ([10, 500, 500], 110, 50), ([5, 7], 100, 7), ([9, 9, 9], 1, 0)],
)
def test_the_longest_feeds_are_cut_first(lengths, total, cap):
    assert fair_cap(lengths, total) == cap
