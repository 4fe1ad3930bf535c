import subprocess

import pytest
import redis

from shadowplan.journal import keys
from shadowplan.journal.connection import connect
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring
from shadowplan.replay.findings.store import Findings
from tests.support.journals import ADDRESS, STACK, answer, everything_in, random_strings
from tests.support.project import Fleet
from tests.support.servers import PASSWORDS, ROOT, SERVERS, GuardedRedis
from tests.support.waiting import until

PARTITION = keys.partition_of(STACK)
EVENTS, FEED, STATES = PARTITION.events(STACK, ADDRESS), PARTITION.feed, PARTITION.states(STACK)
PLANTED = "planted-7f3a9c1e"
REFUSED = [
    ("XADD", EVENTS, "*", "d", "forged"),
    ("XDEL", EVENTS, "1-0"),
    ("DEL", EVENTS),
    ("XGROUP", "CREATE", EVENTS, "group", "0"),
    ("HSET", STATES, ADDRESS, "forged"),
    ("HDEL", STATES, ADDRESS),
    ("SADD", keys.KEY_IDS, "forged"),
    ("XADD", FEED, "*", "i", "forged"),
    ("XTRIM", FEED, "MAXLEN", 0),
    ("XDEL", FEED, "0-1"),
    ("XSETID", FEED, "9-9"),
    ("DEL", FEED),
    ("EXPIRE", FEED, 1),
    ("LPUSH", "apply", "forged"),
    ("RPOP", "apply"),
    ("PUBLISH", "celery", "forged"),
    ("HSET", f"{keys.SHADOW}outbox:jobs:tallies", "id", "forged"),
    ("HGET", PARTITION.stack_records, STACK),
    ("HSCAN", PARTITION.run_secrets("run"), 0),
    ("HGET", PARTITION.run("run", "results"), "job"),
    ("EVAL", f"return redis.call('DEL', '{EVENTS}')", 1, f"{keys.SHADOW}groups"),
    ("EVAL", f"return redis.call('HGET', '{PARTITION.stack_records}', 'shop')", 0),
    ("KEYS", "*"),
    ("FLUSHALL",),
    ("CONFIG", "GET", "dir"),
    ("ACL", "SETUSER", "shadow", "+@all"),
]


@pytest.fixture(scope="module", params=SERVERS)
def guarded(request, tmp_path_factory):
    with GuardedRedis(tmp_path_factory.mktemp("redis"), request.param) as server:
        yield server


@pytest.mark.parametrize("user", ["shadow", "findings", "retention"])
def test_no_user_of_staging_can_change_production_or_read_its_runs(guarded, user, journal):
    production, staging = connect(guarded.url("production")), connect(guarded.url(user))
    Journal(production, journal.keyring).append([answer("one", address=f"x.{user}")])
    before = everything_in(production)

    for command in REFUSED:
        with pytest.raises(redis.ResponseError, match=r"(?i)permission|can't (access|run)"):
            staging.execute_command(*command)

    assert everything_in(production) == before


def test_a_shadow_works_with_its_own_users_and_doctor_proves_that_it_cannot_write(
    guarded, tmp_path, api
):
    fleet = Fleet(tmp_path, guarded.url("production").removesuffix("0") + "1")
    staging = {
        "SHADOWPLAN_JOURNAL_URL": guarded.url("shadow").removesuffix("0") + "1",
        "SHADOWPLAN_FINDINGS_URL": guarded.url("findings").removesuffix("0") + "2",
        "SHADOWPLAN_KEY": fleet.key,
    }
    stack = api.stack("a", provider={"headers": {"Authorization": PLANTED}})
    stack["variable"] = {"word": {"default": PLANTED, "sensitive": True}}
    stack["terraform"]["required_providers"] |= random_strings(1)["terraform"]["required_providers"]
    stack["resource"]["random_pet"] = {"hidden": {"prefix": "${var.word}"}}
    reading = Journal(
        connect(staging["SHADOWPLAN_JOURNAL_URL"]), Keyring(staging["SHADOWPLAN_KEY"])
    )
    findings = Findings(connect(staging["SHADOWPLAN_FINDINGS_URL"]), reading.keyring)
    try:
        shadow = fleet.spawn("shadow", env=staging)
        fleet.worker()
        fleet.client.apply(stack, stack=STACK).wait()

        def counts():
            assert shadow.poll() is None, shadow.log.read_text()
            found = [status.counts for status in findings.groups()]
            return found and sum(found[0].values()) == 4 and found[0]

        assert until(counts) == {"matched": 4, "mismatched": 0, "ignored": 0, "skipped": 0}
        assert "Redis" not in shadow.log.read_text()
        assert (
            "can follow production, and cannot change it" in fleet.run("doctor", env=staging).text
        )
        refused = fleet.run("doctor", "--shadow", code=1).text
        assert "it may write journals, write state, write feeds, use the broker" in refused
    finally:
        fleet.close()

    assert api.requests[0].headers["Authorization"] == PLANTED
    jobs = [one for one in reading.history(STACK, "restapi_object.a") if one.kind != "intent"]
    events = [entry.open(reading.keyring) for entry in jobs]
    setups = [reading.provider_setup(event.provider_setup) for event in events]
    assert api.url in repr(setups) and PLANTED not in repr((events, setups))


@pytest.mark.parametrize(
    ("password", "said"),
    [("", "No Redis password"), ("short", "under 16"), ("0123456789abcdef @/", "only letters")],
)
def test_redis_does_not_start_without_a_good_password(password, said):
    done = print_acl(PRODUCTION_PASSWORD=password)
    assert (done.returncode, done.stdout, said in done.stderr) == (1, "", True)


def test_a_server_has_only_the_users_that_it_was_given_and_no_password_in_clear():
    lines = print_acl(FINDINGS_PASSWORD=PASSWORDS["findings"]).stdout.splitlines()

    assert [line.split()[1:3] for line in lines] == [["default", "off"], ["findings", "on"]]
    assert PASSWORDS["findings"] not in lines[1]


def print_acl(**passwords):
    command = ["sh", ROOT / "config/start-redis.sh", "--print-acl"]
    environment = {"PATH": "/usr/bin:/bin", **passwords}
    return subprocess.run(command, env=environment, capture_output=True, text=True)
