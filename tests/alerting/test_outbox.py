import itertools
import subprocess
import sys
import time
from email.message import Message
from email.utils import formatdate

import msgspec
import pytest

from shadowplan.errors import InputError
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import RedisHolder, Script, connect
from shadowplan.journal.keys import ALL_PARTITIONS, partition_of
from shadowplan.settings import Settings
from shadowplan_workers.alerting import outbox as outbox_module
from shadowplan_workers.alerting.causes import Issue, Occurrence
from shadowplan_workers.alerting.events import monitor_slug
from shadowplan_workers.alerting.links import cause_link
from shadowplan_workers.alerting.outbox import OUTBOX_LUA, Outbox
from shadowplan_workers.alerting.production import relay_alerts, report_fault
from shadowplan_workers.alerting.sender import Sender
from shadowplan_workers.alerting.transport import retry_after
from tests.support.sentry import DROP

REPLACE = Issue(
    kind="replace",
    provider="hashicorp/random",
    control="3.1.0",
    candidate="3.4.1",
    type="random_password",
    path="min_upper",
    title="random_password would be replaced",
    command="shadowplan replay --candidate hashicorp/random@3.4.1",
    link=cause_link("next", "abc"),
)


@pytest.fixture
def redis(redis_url):
    return connect(redis_url)


@pytest.fixture
def outbox(redis, sentry):
    settings = Settings(
        sentry_dsn=sentry.dsn, environment="staging", release="r7", console_url="https://sp.test/"
    )
    return Outbox(RedisHolder(redis), settings)


def occurrences(numbers, cause=REPLACE, scope=""):
    return [Occurrence(str(n), cause, f"shop/random_password.db[{n}]", scope) for n in numbers]


def at(path):
    return msgspec.structs.replace(REPLACE, path=path)


def counts(sentry):
    return [event["extra"]["count"] for event in sentry.events]


def journal_alert(redis, **fields):
    alert = Alert(**{"kind": "drift", "stack": "shop", "address": "local_file.a"} | fields)
    redis.xadd(partition_of(alert.stack).alerts, {"a": msgspec.msgpack.encode(alert)})


def test_an_event_holds_the_allowed_fields_and_no_others(outbox, sentry):
    outbox.add(occurrences([1, 2]))
    assert Sender(outbox).send_due() == 1
    [event] = sentry.events
    assert set(event) == {
        *("event_id", "timestamp", "sdk", "platform", "server_name", "logger"),
        *("level", "message", "fingerprint", "tags", "extra", "environment", "release"),
    }
    assert (event["environment"], event["release"], event["level"]) == ("staging", "r7", "error")
    assert event["extra"] == {
        "count": 2,
        "new": 2,
        "examples": ["shop/random_password.db[1]", "shop/random_password.db[2]"],
        "command": REPLACE.command,
        "console": "https://sp.test/cause?report=next&id=abc",
    }


def test_10000_occurrences_make_one_issue_through_refusals_and_three_senders(outbox, sentry):
    sentry.answer_with((429, {"Retry-After": "1"}), 500, DROP)
    with Sender(outbox), Sender(outbox), Sender(outbox):
        for start in range(0, 10_000, 100):
            outbox.add(occurrences(range(max(start - 10, 0), start + 100)))
            time.sleep(0.02)
        sentry.wait_for(lambda: counts(sentry)[-1:] == [10_000])
    assert len(sentry.issues) == 1
    assert len(sentry.events) <= 10
    assert counts(sentry) == sorted(set(counts(sentry)))
    assert [status for _, status in sentry.attempts[:3]] == [429, 500, DROP]
    assert sentry.attempts[1][0] - sentry.attempts[0][0] >= 1


def test_a_steady_trickle_takes_at_most_10_events_in_two_hours(outbox, redis, tmp_path):
    clock = tmp_path / "clock.lua"
    clock.write_text("""
        local now, events = 0, 0
        outbox.now = function() return now end
        local id, prefix = input.tallies[1].id, input.prefix
        for number = 1, 10000 do
          now = number * 720
          input.tallies[1].ids[1] = number
          outbox_add(input)
          local tally = outbox.read(prefix, id)
          if outbox.due(tally) <= now then
            tally.sent, tally.sent_at, tally.events = tally.count, now, tally.events + 1
            outbox.write(prefix, id, tally)
          end
        end
        return outbox.read(prefix, id).events""")
    events = Script(OUTBOX_LUA, clock)(redis, "sp:shadow:", outbox.prepare(occurrences([0])))
    assert 5 <= events < 10  # The final count takes one more.


def test_a_second_replay_alerts_again_with_its_own_count(outbox, sentry):
    for scope, size in [("first", 3), ("second", 2)]:
        outbox.add(occurrences(range(size), scope=scope))
        assert Sender(outbox).drain(scope) == ""
    assert counts(sentry) == [3, 2]
    assert len(sentry.issues) == 1


def test_a_drain_passes_the_throttle(outbox, sentry):
    for number in range(2):
        outbox.add(occurrences([number]))
        assert Sender(outbox).drain() == ""
    assert counts(sentry) == [1, 2]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (DROP, "cannot be reached"),
        (503, "HTTP 503"),
        (403, "HTTP 403; check SENTRY_DSN"),
        ((302, {"Location": "/"}), "HTTP 302"),
    ],
)
def test_a_drain_that_fails_warns_and_the_next_one_sends_it_all(
    outbox, sentry, monkeypatch, answer, said
):
    monkeypatch.setattr("shadowplan_workers.alerting.sender._FIRST_RETRY_SECONDS", 1.5)
    sentry.answer_with(answer)
    outbox.add(occurrences(range(3), scope="first"))
    warning = Sender(outbox).drain("first", patience=1.4)
    assert warning.startswith("1 alert has not reached Sentry") and said in warning
    outbox.add(occurrences([1], at("length"), scope="second"))
    assert Sender(outbox).drain("second") == ""
    assert sorted(counts(sentry)) == [1, 3]


@pytest.mark.parametrize(
    ("answer", "sent"),
    [
        (429, 0),
        ((200, {"X-Sentry-Rate-Limits": "90:error;default:key"}), 0),
        ((200, {"X-Sentry-Rate-Limits": "90:transaction:key"}), 2),
    ],
)
def test_a_limit_is_honoured_with_any_status_and_a_bare_429_is_a_minute(
    outbox, sentry, answer, sent
):
    sentry.answer_with(answer)
    outbox.add(occurrences([1]) + occurrences([2], at("length")))
    warning = Sender(outbox).drain()
    assert len(sentry.attempts) == max(sent, 1)
    assert ("2 alerts have not reached Sentry: it is rate limiting" in warning) == (not sent)
    assert sent or outbox.waiting("")[1] > 50


def test_a_long_retry_after_holds_every_sender_and_is_not_waited_for(outbox, sentry):
    sentry.answer_with((429, {"Retry-After": "3000"}))
    outbox.add(occurrences([1]) + occurrences([2], at("length")))
    assert "2 alerts have not reached Sentry: it is rate limiting" in Sender(outbox).drain()
    assert Sender(outbox).send_due() == 0
    assert len(sentry.attempts) == 1


def test_an_event_that_sentry_rejects_does_not_hold_back_the_others(outbox, sentry):
    sentry.answer_with(400)
    outbox.add(occurrences([1]) + occurrences([2], at("length")))
    sender = Sender(outbox)
    assert sender.send_due() + sender.send_due() == 1
    assert len(outbox.waiting()[0]) == 1


def test_a_dead_senders_tally_is_sent_by_another(outbox, sentry, monkeypatch):
    monkeypatch.setattr(outbox_module, "LEASE_SECONDS", 0.3)
    outbox.add(occurrences([1]))
    stale = outbox.take()
    outbox.add(occurrences([2]))
    assert Sender(outbox).drain() == ""
    outbox.sent(*stale)
    assert counts(sentry) == [2]
    assert outbox.waiting()[0] == []


def test_memory_is_bounded_and_the_overflow_is_still_counted(outbox, sentry, redis, monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_TALLIES", 3)
    monkeypatch.setattr(outbox_module, "MAX_SEEN", 5)
    for turn in range(2):
        outbox.add(Occurrence(f"{turn}{n}", at(f"path{turn}{n}")) for n in range(10))
        assert Sender(outbox).drain() == ""
    assert sum(event["extra"]["new"] for event in sentry.events) == 20
    assert redis.hlen("sp:shadow:outbox:findings:tallies") <= 4
    assert redis.zcard("sp:shadow:outbox:findings:seen") == 5


def test_long_and_odd_text_is_cut_and_escaped_and_causes_stay_apart(outbox, sentry):
    for ending in "ab":
        cause = Issue(
            kind="update", path="{{ default }}" + "x" * 9000 + ending, title="\x1b" * 9000
        )
        outbox.add([Occurrence("1", cause, "é" * 9000)])
    Sender(outbox).drain()
    assert len(sentry.issues) == 2
    for event in sentry.events:
        assert max(map(len, [*event["tags"].values(), *event["fingerprint"]])) <= 200
        assert "\x1b" not in event["message"] and "{{" not in str(event["fingerprint"])
    assert max(map(len, sentry.bodies)) < 6000


def test_it_works_with_only_the_commands_of_the_shadows_acl(redis, redis_url, outbox, sentry):
    commands = "evalsha eval time get set hget hset hdel hlen zadd zrem zrange zremrangebyrank"
    rules = ["on", ">word", "-@all", "~sp:shadow:*", *(f"+{one}" for one in commands.split())]
    redis.execute_command("ACL", "SETUSER", "outbox", *rules, "+select")
    limited = Outbox(
        RedisHolder(connect(redis_url.replace("://", "://outbox:word@", 1))), outbox.settings
    )
    sentry.answer_with(500)
    limited.add(occurrences([1]))
    assert Sender(limited).drain() == ""
    redis.acl_deluser("outbox")
    assert counts(sentry) == [1]


def test_a_group_checks_in_once_a_period_and_lag_is_an_error(outbox, sentry):
    with Sender(outbox) as one, Sender(outbox) as other:
        for sender in (one, other):
            sender.check_in("next", healthy=True)
        sentry.wait_for(lambda: sentry.check_ins)
        one.check_in("next", healthy=False)
        sentry.wait_for(lambda: len(sentry.check_ins) > 1)
    assert [check_in["status"] for check_in in sentry.check_ins] == ["ok", "error"]
    assert sentry.check_ins[0]["monitor_slug"] == "shadowplan-next"
    assert sentry.check_ins[0]["monitor_config"]["schedule"]["unit"] == "minute"


def test_monitor_slugs_are_valid_and_distinct():
    slugs = {monitor_slug(name) for name in ["a.b", "a-b", "A.b", "x" * 99, "x" * 98]}
    assert len(slugs) == 5
    assert all(len(slug) <= 50 and slug.islower() and "." not in slug for slug in slugs)


def test_a_relay_that_dies_before_deleting_counts_nothing_twice(outbox, sentry, redis, monkeypatch):
    for stack, number in itertools.product(["shop", "blog", "my app"], range(2)):
        journal_alert(redis, kind="outcome-unknown", stack=stack, address=f'a.b["{number}"]')
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("shadowplan_workers.alerting.production.delete_alerts", lambda *_: 1 / 0)
        relay_alerts(RedisHolder(redis), outbox)
    assert (relay_alerts(RedisHolder(redis), outbox), relay_alerts(RedisHolder(redis), outbox)) == (
        6,
        0,
    )
    Sender(outbox).drain()
    assert counts(sentry) == [6]
    assert sentry.events[0]["extra"]["command"].startswith(
        "shadowplan resolve 'a.b[\"1\"]' --stack"
    )


def test_an_unreadable_alert_is_reported_and_blocks_nothing(outbox, sentry, redis):
    redis.xadd(partition_of("shop").alerts, {"a": b"\xc1"})
    journal_alert(redis)
    assert relay_alerts(RedisHolder(redis), outbox) == 2
    Sender(outbox).drain()
    assert {event["tags"]["kind"] for event in sentry.events} == {"unreadable-alert", "drift"}


def test_a_fault_is_sent_as_types_and_frames_only(outbox, sentry, monkeypatch):
    monkeypatch.setattr("sys.argv", ["planted-argument"])
    secret = "planted" + "-secret"
    try:
        try:
            {}[secret]
        except KeyError as error:
            raise ValueError(secret) from error
    except ValueError as error:
        report_fault(outbox, error, "apply job", example="shop/a.b")
    Sender(outbox).drain()
    raised = sentry.events[0]["exception"]["values"]
    assert [one["type"] for one in raised] == ["KeyError", "ValueError"]
    assert raised[1]["stacktrace"]["frames"][0]["function"].startswith("test_a_fault")
    assert "planted" not in sentry.text


def test_with_no_dsn_nothing_piles_up(redis):
    outbox = Outbox(RedisHolder(redis), Settings())
    outbox.add(occurrences(range(5)))
    assert Sender(outbox).drain() == "" and redis.keys() == []
    redis.xadd(ALL_PARTITIONS[0].alerts, {"a": b"old"}, id="1-0")
    for _ in range(1100):
        journal_alert(redis)
    relay_alerts(RedisHolder(redis), outbox)
    assert sum(redis.xlen(partition.alerts) for partition in ALL_PARTITIONS) == 1000


@pytest.mark.parametrize(
    "dsn",
    [
        "sentry",
        "https://host/1",
        "https://hunter2@host",
        "ftp://k@h/1",
        "http://k@h:port/1",
        "http://:hunter2@h/1",
    ],
)
def test_a_malformed_dsn_is_refused_without_being_shown(dsn):
    with pytest.raises(InputError, match="SENTRY_DSN is not a DSN") as refusal:
        Outbox(RedisHolder(None), Settings(sentry_dsn=dsn))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 0),
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "soon"}, 0),
        ({"Retry-After": "99999999"}, 3600),
        ({"Retry-After": formatdate(0)}, 0),
        ({"Retry-After": formatdate(4e9)}, 3600),
        ({"X-Sentry-Rate-Limits": "5:error:key, 60::organization"}, 60),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    message = Message()
    for name, value in headers.items():
        message[name] = value
    assert retry_after(503, message, "error") == seconds


def test_the_sdk_and_celery_are_not_imported_with_the_outbox():
    code = (
        "import sys, shadowplan_workers.alerting.sender, shadowplan_workers.alerting.production;"
        "sys.exit(bool({'sentry_sdk', 'celery'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
