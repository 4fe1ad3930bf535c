import threading
import time
from contextlib import contextmanager

import pytest
import redis
from msgspec.structs import replace

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.journal.connection import connect, redis_of
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import RefreshJob
from shadowplan.records.keyring import Keyring, new_key
from shadowplan.replay.findings.store import KEPT, Findings
from shadowplan.replay.findings.verdicts import (
    SHADOW_FAILED,
    UNFINISHED,
    UNREADABLE,
)
from shadowplan.shadow_settings import IgnoreRule
from shadowplan_workers.shadow.consumer import open_shadow
from shadowplan_workers.shadow.judges import DROPPED
from tests.support.recording import SECRET, RecordingBench
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

SHOP = partition_of("shop")
READS = "+smembers +hget +hmget +hkeys +hscan +xrange"
CONSUMES = (
    "+xrange +xinfo|stream +xinfo|groups +xinfo|consumers +xpending +xreadgroup +xack +xautoclaim "
    "+xgroup|create +xgroup|delconsumer"
)


def machines(count, start=0):
    return [f"machine.a[{index}]" for index in range(start, start + count)]


def catch_up(journal, settings):
    with open_shadow(journal, settings) as shadow:
        shadow.join()
        while shadow.turn():
            pass
        shadow.join()  # Settles the positions.
        shadow.leave()


@contextmanager
def running(journal, settings):
    stop = threading.Event()
    with open_shadow(journal, settings) as shadow:
        thread = threading.Thread(target=shadow.run, args=(stop,))
        thread.start()
        try:
            yield shadow
        finally:
            stop.set()
            thread.join()


def report(journal, group="default"):
    return Findings(redis_of(journal), journal.keyring).report(group)


def counts(journal, group="default"):
    found = report(journal, group)
    return found and {outcome: count for outcome, count in found.status.counts.items() if count}


def test_s4_a_waiting_shadow_wakes_when_the_job_is_sealed(journal, settings, sentry):
    bench = RecordingBench()
    bench.run(RefreshJob, stored=bench.create())
    with running(journal, settings()):
        until(lambda: any("b" in one["flags"] for one in redis_of(journal).client_list()))
        assert counts(journal) == {}
        bench.write(journal, events=bench.events[-1:])
        until(lambda: counts(journal) == {"matched": 1})
        assert report(journal).status.alive
        check_in = sentry.wait_for(lambda: sentry.check_ins)[0]
    assert (check_in["monitor_slug"], check_in["status"]) == ("shadowplan-default", "ok")
    assert (report(journal).status.alive, sentry.events) == ([], [])


def test_shadows_of_a_group_share_its_jobs_and_each_group_sees_them_all(journal, bench, settings):
    with running(journal, settings()), running(journal, settings()):
        for stack in "abcdef":
            bench.write(journal, machines(50), stack)
        catch_up(journal, settings("retag", group="next"))
        until(lambda: Feeds(journal).lags() == {"default": 0, "next": 0})
    assert (counts(journal), counts(journal, "next")) == ({"matched": 300}, {"mismatched": 300})
    assert report(journal).status.missed == 0


@pytest.mark.parametrize("dies_in", ["findings.store.Findings.count", "feeds.Feeds.acknowledge"])
def test_a_dead_shadows_batch_is_reclaimed_and_counts_once(
    journal, bench, settings, sentry, monkeypatch, dies_in
):
    def die(self, group, batch):
        if batch:
            raise SystemExit

    bench.write(journal, machines(5))
    package = "replay" if dies_in.startswith("findings") else "journal"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(f"shadowplan.{package}.{dies_in}", die)
        catch_up(journal, settings("retag"))
    catch_up(journal, settings("retag"))
    assert Feeds(journal).lags() == {"default": 5}
    with running(journal, settings("retag", lease_seconds=0.01)):
        until(lambda: Feeds(journal).lags() == {"default": 0})
    assert counts(journal) == {"mismatched": 5}
    assert ([one.total for one in report(journal).causes], report(journal).status.missed) == (
        [5],
        0,
    )
    assert [event["extra"]["count"] for event in sentry.events] == [5]


def test_entries_that_come_again_long_after_count_once(journal, bench, settings, sentry):
    bench.write(journal, machines(5))
    catch_up(journal, settings("retag"))
    redis_of(journal).xgroup_setid(SHOP.feed, "default", "0")
    catch_up(journal, settings("retag"))
    assert counts(journal) == {"mismatched": 5}
    assert [event["extra"]["count"] for event in sentry.events] == [5]


def test_what_cannot_be_replayed_is_skipped_with_its_reason_and_the_feed_moves_on(
    journal, bench, settings, sentry
):
    bench.write(journal, ["machine.damaged", "machine.dropped"])
    damaged = SHOP.events("shop", "machine.damaged")
    redis_of(journal).delete(damaged, SHOP.events("shop", "machine.dropped"))
    redis_of(journal).xadd(damaged, {"k": "job", "d": b"\x01" + bytes(60)}, "1-0")
    unfinished = replace(bench.events[0], result=None, failure="the worker died")
    bench.write(journal, ["machine.unfinished"], events=[unfinished])
    bench.diff(None, {"password": SECRET})
    bench.write(journal, ["machine.last"])
    catch_up(journal, settings())
    assert counts(journal) == {"matched": 2, "skipped": 3}
    reasons = (UNREADABLE, DROPPED, UNFINISHED)
    assert report(journal).skipped == dict.fromkeys(reasons, 1)
    assert list(report(journal).set_aside) == ["shop/machine.damaged@1"]
    alerted = sorted(one for event in sentry.events for one in event["extra"]["examples"])
    assert alerted == [f"shop/machine.{name}" for name in ("damaged", "dropped")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"mismatched": 30}),
        ({"start": "now"}, {"mismatched": 20}),
        ({"stacks": ("ba*",)}, {"mismatched": 10}),
        ({"types": ("random_*",)}, {}),
        ({"ignore": (IgnoreRule(path="etag", reason="we know"),)}, {"ignored": 30}),
        ({"ignore": (IgnoreRule(path="eta", reason="a prefix"),)}, {"mismatched": 30}),
        (
            {"ignore": (IgnoreRule(path="etag", reason="we know", stack="bar"),)},
            {"ignored": 10, "mismatched": 20},
        ),
    ],
)
def test_a_group_covers_what_its_settings_say(journal, bench, settings, options, expected):
    bench.write(journal, machines(10))
    catch_up(journal, settings("retag", **options))
    bench.write(journal, machines(10, start=10))
    bench.write(journal, machines(10), "bar")
    catch_up(journal, settings("retag", **options))
    assert (counts(journal), report(journal).status.missed) == (expected, 0)
    assert list(report(journal).ignored) == ["etag: we know"] * ("ignored" in expected)


def test_a_group_that_retention_overtakes_is_told_how_much_it_missed(
    journal, bench, settings, sentry
):
    bench.write(journal, machines(3))
    catch_up(journal, settings())
    bench.write(journal, machines(10, start=3))
    Feeds(journal).read("default", "a-dead-shadow", 2)
    redis_of(journal).xtrim(SHOP.feed, minid="0-11", approximate=False)
    time.sleep(0.01)
    catch_up(journal, settings(lease_seconds=0.001))
    assert (counts(journal), report(journal).status.missed) == ({"matched": 6}, 7)
    assert Feeds(journal).lags() == {"default": 0}
    assert ["missed 7 jobs" in event["message"] for event in sentry.events] == [True]
    catch_up(journal, settings(group="newcomer"))
    assert report(journal, "newcomer").status.missed == 0


def test_a_lagging_group_checks_in_as_failing(journal, bench, settings, sentry):
    catch_up(journal, settings())
    bench.write(journal, machines(3))
    Feeds(journal).read("default", "a-stuck-shadow", 10)
    with running(journal, settings(max_lag_seconds=0.001)):
        sentry.wait_for(lambda: "error" in [one["status"] for one in sentry.check_ins])
        assert report(journal).status.heartbeat.lag == 3


def test_a_group_is_failing_until_what_it_skipped_is_allowed_or_closed(journal, settings, sentry):
    def status(**options):
        sentry.check_ins.clear()
        for turn in redis_of(journal).keys("sp:shadow:outbox:*:turn:*"):
            redis_of(journal).delete(turn)
        with running(journal, settings(**options)):
            return sentry.wait_for(lambda: sentry.check_ins)[0]["status"]

    bench = RecordingBench()
    bench.diff(None, {"password": SECRET})
    bench.write(journal)
    redis_of(journal).delete(SHOP.events("shop", "machine.a"))
    catch_up(journal, settings())
    assert [event["tags"]["kind"] for event in sentry.events] == ["not-covered"]
    assert (status(), status(max_skipped=1)) == ("error", "ok")
    Findings(redis_of(journal), journal.keyring).close("default", "not-covered")
    assert (status(), report(journal).skipped) == ("ok", {})


def test_open_findings_pin_their_events_until_they_are_closed(journal, settings):
    bench = RecordingBench()
    bench.diff(None, {"password": SECRET})
    bench.write(journal)
    catch_up(journal, settings("copy_password"))
    findings = Findings(redis_of(journal), journal.keyring)
    assert findings.pinned() == {"shop/machine.a": {1}}
    cause = findings.causes("default")[0].cause.id
    assert findings.examples("default", cause)[0].findings[0].sides[0].path == "etag"
    staging = Findings(redis_of(journal), Keyring(new_key()))
    [closed] = staging.examples("default", cause)
    assert (closed.id, closed.findings) == ("shop/machine.a@1", ())
    findings.close("default", cause)
    assert (findings.pinned(), findings.causes("default")) == ({}, [])


def test_a_group_keeps_to_one_candidate(journal, settings):
    findings = Findings(redis_of(journal), journal.keyring)
    catch_up(journal, settings())
    findings.register(replace(findings.group("default"), candidate="hashicorp/random@3.9.0"))
    with pytest.raises(InputError, match="tries hashicorp/random"):
        catch_up(journal, settings())


def test_a_groups_filters_change_only_while_none_of_its_shadows_runs(journal, settings):
    with running(journal, settings(stacks=("shop",))):
        until(lambda: report(journal) and report(journal).status.alive)
        with pytest.raises(InputError, match="cover stacks shop"):
            catch_up(journal, settings(stacks=("bank",)))
    catch_up(journal, settings(stacks=("bank",)))
    assert report(journal).status.group.scope == "stacks bank"


def test_a_bug_in_the_shadow_itself_is_an_alert_and_the_feed_moves_on(
    journal, bench, settings, sentry, monkeypatch
):
    bench.write(journal, machines(2))
    monkeypatch.setattr("shadowplan.replay.engine.jobs._finding", lambda *_: {}[SECRET])
    catch_up(journal, settings("retag"))
    assert (report(journal).skipped, Feeds(journal).lags()) == (
        {SHADOW_FAILED: 2},
        {"default": 0},
    )
    assert [event["extra"]["count"] for event in sentry.events] == [2]
    assert SECRET not in sentry.text


def test_a_stacks_secrets_are_not_looked_for_again_at_each_mismatch(journal, settings, monkeypatch):
    bench = RecordingBench()
    bench.diff(None, {"password": SECRET})
    bench.write(journal, machines(50))
    looks, look = [], Journal.entries_after
    monkeypatch.setattr(Journal, "entries_after", lambda *given: looks.append(1) or look(*given))

    catch_up(journal, settings("copy_password"))

    assert counts(journal) == {"mismatched": 50}
    assert len(looks) == 2


@pytest.mark.slow
def test_ten_thousand_mismatches_are_one_issue_in_a_few_events(journal, settings, sentry):
    bench = RecordingBench()
    bench.diff(None, {"password": SECRET, "tags": {SECRET: SECRET}})
    bench.write(journal, machines(10_000))
    sentry.answer_with((429, {"Retry-After": "1"}), 500)
    with running(journal, settings("copy_password")):
        until(lambda: counts(journal) == {"mismatched": 10_000}, timeout=240)
        sentry.wait_for(lambda: sentry.events and sentry.events[-1]["extra"]["count"] == 10_000)
    assert [status for _, status in sentry.attempts[:2]] == [429, 500]
    assert len(sentry.issues) == 1 and len(sentry.events) <= 10
    assert SECRET not in sentry.text
    findings = Findings(redis_of(journal), journal.keyring)
    assert ([one.total for one in findings.causes("default")], len(findings.pinned())) == (
        [10_000],
        KEPT,
    )


@pytest.mark.parametrize("durable", [True, False])
def test_a_shadow_outlives_a_restart_of_redis(tmp_path, bench, settings, durable):
    with RedisServer(tmp_path, durable=durable) as server:
        journal = Journal(connect(server.url), Keyring(new_key()))
        bench.write(journal, machines(3))
        with running(journal, replace(settings(), findings_url=server.url)):
            until(lambda: counts(journal) == {"matched": 3})
            server.kill()
            server.start()
            journal.forget_blobs()
            bench.write(journal, machines(2, start=3))
            until(lambda: counts(journal) == {"matched": 5 if durable else 2})
        assert report(journal).status.missed == 0


def test_a_restored_journal_whose_feeds_start_afresh_is_counted(journal, bench, settings):
    bench.write(journal, machines(3))
    catch_up(journal, settings())
    redis_of(journal).delete(*redis_of(journal).keys("sp:feed:*"))
    bench.write(journal, machines(2, start=3))
    catch_up(journal, settings())
    assert (counts(journal), report(journal).status.missed) == ({"matched": 5}, 0)


def test_a_shadow_needs_no_right_to_write_and_cannot_change_a_feed(tmp_path, bench, settings):
    with RedisServer(tmp_path) as server:
        rules = ("on", ">pw", "+hello", "+ping", f"(%R~sp:journal:* {READS})")
        selectors = (f"(~sp:feed:* {CONSUMES})", "(~sp:shadow:* +@all -@dangerous -@admin)")
        server.client.execute_command("ACL", "SETUSER", "shadow", *rules, *selectors)
        url = server.url.replace("//", "//shadow:pw@")
        journal = Journal(connect(server.url), Keyring(new_key()))
        staging = Journal(connect(url), journal.keyring)
        catch_up(staging, replace(settings("retag"), findings_url=url))
        bench.write(journal, machines(3))
        catch_up(staging, replace(settings("retag"), findings_url=url))
        assert (counts(journal), report(journal).status.missed) == ({"mismatched": 3}, 0)
        assert server.client.acl_log() == []
        for command in (("XADD", "*", "i", "x"), ("XDEL", "0-1"), ("XTRIM", "MAXLEN", 0), ("DEL",)):
            with pytest.raises(redis.exceptions.NoPermissionError):
                redis_of(staging).execute_command(command[0], SHOP.feed, *command[1:])
        server.client.execute_command("ACL", "SETUSER", "shadow", "clearselectors")
        with pytest.raises(InfrastructureError, match="Set SHADOWPLAN_FINDINGS_URL"):
            catch_up(staging, replace(settings(), journal_url=url, findings_url=url))
