import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from shadowplan.errors import ShadowplanError
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.records.events import JobEvent
from shadowplan.records.keyring import new_key
from shadowplan_workers.cli.main import shadowplan
from tests.support.recording import SECRET, RecordingBench
from tests.support.waiting import until

RETAG = {"SHADOWPLAN_CUSTOMIZERS": "tests.support.recording:retag"}
PETS = {
    "terraform": {"required_providers": {"random": {"source": "hashicorp/random"}}},
    "resource": {"random_pet": {"name": {"keepers": {"customer-42": "private-value"}}}},
}
# The shadow's process alone loads this, and so has an engine that loses a config's keepers.
FAULT = """
from shadowplan.lifecycle.steps import planning

sound = planning.proposed_new
planning.proposed_new = lambda *a, **k: sound(*a, **k) | {"keepers": {"customer-42": "lost"}}

def nothing(diff):
    pass
"""


@pytest.fixture
def command(fleet, monkeypatch):
    """Runs a command in this process, which is quicker. Gives its exit code and its output."""
    # It would hold every later test, and all that those start, to one core.
    monkeypatch.setattr("shadowplan_workers.cli.replay.keep_to_one_core", lambda: None)

    def run(*arguments, env=None):
        with fleet.inside():
            done = CliRunner().invoke(shadowplan, arguments, env=env, standalone_mode=False)
        if isinstance(done.exception, ShadowplanError):
            return 1, str(done.exception)
        if done.exception:
            raise done.exception
        return done.return_value or 0, done.stdout if "--json" in arguments else done.output

    return run


@pytest.fixture
def recorded(fleet, bench):
    """Three jobs in `shop`, and in `bank` one more and one with a secret."""
    with fleet.journal() as journal:
        bench.write(journal, ["machine.a", 'machine.b["\\u001b[31m x@1"]', "machine.c"])
        bench.diff(None, {"password": SECRET})
        bench.write(journal, stack="bank")
    return fleet


@pytest.fixture
def damaged(recorded):
    """The same, but the last job of `bank` cannot be read."""
    recorded.replays_clean = False
    with recorded.journal() as journal:
        stream = partition_of("bank").events("bank", "machine.a")
        ((entry, fields),) = redis_of(journal).xrevrange(stream, count=1)
        kept = redis_of(journal).xrange(stream)[:-1]
        redis_of(journal).delete(stream)
        for number, content in [*kept, (entry, fields | {b"d": fields[b"d"][:-1]})]:
            redis_of(journal).xadd(stream, content, number)
    return recorded


def test_a_shadow_process_whose_engine_differs_tells_sentry(fleet, sentry):
    fleet.write(FAULT, "staging/fault.py")
    staging = {
        "SENTRY_DSN": sentry.dsn,
        "SENTRY_ENVIRONMENT": "staging",
        "SENTRY_RELEASE": "build-7",
        "SHADOWPLAN_BROKER_URL": "unix:///no/broker",
        "SHADOWPLAN_CUSTOMIZERS": "fault:nothing",
        "PYTHONPATH": str(fleet.folder / "staging"),
    }
    shadow = fleet.spawn("shadow", "--group", "next", env=staging)
    fleet.worker()
    fleet.client.apply(PETS, stack="shop").wait()
    sentry.wait_for(lambda: sum(e["extra"]["new"] for e in sentry.events) == 2, timeout=120)
    shadow.terminate()
    assert shadow.wait() == 0
    [(*_, event)] = sentry.issues.values()
    assert event["tags"]["kind"] == "arguments" and event["tags"]["path"] == "keepers[*]"
    assert (event["environment"], event["release"]) == ("staging", "build-7")
    assert event["extra"]["examples"] == ["shop/random_pet.name"]
    for text in ("customer-42", "private-value", "lost"):
        assert text not in sentry.text + shadow.log.read_text()
    again = shlex.split(event["extra"]["command"])[1:]
    shown = fleet.run(*again, code=2, env=staging | {"SENTRY_DSN": ""}).stdout
    assert 'keepers["customer-42"]: "private-value" in production, "lost" here' in shown
    assert fleet.json("groups", "--json")["groups"][0]["mismatched"] == 2


def test_replay_reports_counts_and_findings_as_one_document(recorded, command, sentry):
    code, text = command("replay", "--json", "--job", "shop/machine.a@1", env=RETAG)
    document = json.loads(text)
    assert (code, document["mismatched"], document["matched"]) == (2, 1, 0)
    [finding] = document["findings"]
    assert finding.items() >= {"stack": "shop", "address": "machine.a", "kind": "result"}.items()
    assert finding["paths"] == ["etag"] and "retagged" in finding["message"]
    code, text = command("replay", env=RETAG | {"SENTRY_DSN": sentry.dsn})
    assert text.startswith("5 of 5 jobs did not replay as recorded.\n")
    assert [event["extra"]["count"] for event in sentry.events] == [5]
    assert command("groups", "show", "replay")[1].startswith("5 of 5 jobs")
    assert command("replay")[1].startswith("5 jobs replayed with no finding.")
    assert command("groups", "show", "replay")[1].startswith("5 jobs replayed with no finding.")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ((), 1, "4 jobs replayed with no finding; 1 not covered."),
        (("--max-skipped", "1"), 0, "the record cannot be read"),
        (("--max-skipped", "0"), 1, "1 of 5 were skipped"),
        (("--max-skipped", "20%"), 0, "Not covered"),
        (("--max-skipped", "19.5%"), 1, "--max-skipped is 19.5%"),
        (("--max-skipped", "few"), 1, "takes a number"),
        (("sh*",), 0, "3 jobs replayed"),
        (("--stack", "shop"), 0, "covers only stacks shop"),
        (("--stack", "nope"), 1, "No job is recorded in stacks nope"),
        (("--job", "bank/machine.a"), 1, "1 matched, 0 mismatched, 0 ignored, 1 skipped"),
        (("--job", "bank/machine.a@2"), 1, "Everything was skipped"),
        (("--job", 'shop/machine.b["\\u001b[31m x@1"]'), 0, "1 job replayed"),
        (("--job", "bank/machine.a@9"), 1, "There is no job"),
        (("--job", "nonsense"), 1, "STACK/ADDRESS@NUMBER"),
        (("--candidate", "random"), 1, "hashicorp/random@3.9.0"),
        (("--candidate", "hashicorp/random@9.9.9"), 1, "init --provider hashicorp/random@9.9.9"),
        (("--candidate", "hashicorp/random@3.9.0"), 1, "No instance of hashicorp/random"),
        (("--no-refresh",), 1, "go with --candidate"),
        (("--ignore", "etag"), 1, "gives no reason"),
        (("--sample", "nan"), 1, "not a number"),
    ],
)
def test_the_exit_code_gates_a_deploy(damaged, command, arguments, code, said):
    done = command("replay", *arguments)
    assert done[0] == code and said in done[1]


def test_a_job_that_ended_with_no_result_does_not_fail_the_gate(recorded, command):
    with recorded.journal() as journal:
        RecordingBench().write(journal, events=[JobEvent(failure="the worker died")])
    code, text = command("replay")
    assert code == 0
    assert text.startswith("5 jobs replayed with no finding; 1 with no result to compare.")


def test_the_settings_file_may_allow_what_the_option_then_forbids(damaged, command):
    damaged.write("[shadow]\nmax_skipped = 1", "shadowplan.toml")
    assert command("replay")[0] == 0
    assert command("replay", "--max-skipped", "0")[0] == 1


def test_what_an_export_had_to_leave_out_is_not_covered_by_its_replay(damaged, command):
    assert command("export", "partial")[0] == 0
    code, text = command("replay", "--from", "partial")
    assert code == 1 and "1 not covered" in text and "a key that does not open it" in text


def test_what_a_customizer_prints_stays_out_of_the_json(recorded, command):
    chatty = {"SHADOWPLAN_CUSTOMIZERS": "tests.support.recording:chatter"}
    assert json.loads(command("replay", "--json", env=chatty)[1])["matched"] == 5


def test_an_ignored_path_is_counted_apart_with_its_reason(recorded, command):
    code, text = command("replay", "--ignore", "etag=it is new=ish", env=RETAG)
    assert code == 0 and "5 jobs: etag: it is new=ish" in text and "0 matched" in text


def test_an_export_replays_with_no_redis_and_holds_nothing_in_clear(recorded, command):
    key = command("export", "golden", "--own-key")[1].split()[-1]
    assert command("export", "same-key", "shop")[0] == 0
    data = (recorded.folder / "golden").read_bytes()
    assert SECRET.encode() not in data and key != recorded.key
    nowhere = {"SHADOWPLAN_JOURNAL_URL": "unix:///no/redis", "SHADOWPLAN_KEY": key}
    assert "5 matched" in command("replay", "--from", "golden", env=nowhere)[1]
    assert command("replay", "--from", "golden", env=nowhere | RETAG)[0] == 2
    assert "3 matched" in command("replay", "--from", "same-key")[1]
    for content, env, said in [
        (data, {"SHADOWPLAN_KEY": new_key()}, "does not open"),
        (data, {"SHADOWPLAN_KEY": ""}, "is not set"),
        (data[:-9], {}, "cut short"),
        (data[:20] + b"\xc1" + data[21:], {}, "damaged"),
        (data.replace(b"export 3", b"export 4"), {}, "newer format"),
        (b"{}", {}, "is not an export"),
    ]:
        (recorded.folder / "other").write_bytes(content)
        code, text = command("replay", "--from", "other", env=nowhere | env)
        assert code == 1 and said in text
    assert "is no export" in command("export", "other")[1]
    assert (recorded.folder / "other").read_bytes() == b"{}"
    assert command("export", "none", "nope")[0] == command("export", "no/folder")[0] == 1
    assert sorted(path.name for path in recorded.folder.iterdir()) == [
        "golden",
        "other",
        "same-key",
    ]


def test_groups_are_created_listed_and_deleted(recorded, command):
    def lags():
        return {
            one["name"]: one["lag"] for one in json.loads(command("groups", "--json")[1])["groups"]
        }

    assert "no groups" in command("groups")[1]
    command("groups", "create", "all")
    command("groups", "create", "later", "--start", "now")
    assert lags() == {"all": 5, "later": 0}
    assert "Jobs waiting: 5." in command("groups", "list")[1]
    assert 'Did you mean "later"?' in command("groups", "delete", "latr")[1]
    assert "cannot name a group" in command("groups", "create", "two words")[1]
    root = str(Path(__file__).parents[2])
    shadow = recorded.spawn("shadow", "--group", "all", env=RETAG | {"PYTHONPATH": root})
    until(lambda: lags()["all"] == 0)
    assert "has running shadows" in command("groups", "delete", "all")[1]
    shadow.terminate()
    shadow.wait()
    cause = command("groups", "show", "all")[1].partition(", cause ")[2].split()[0]
    assert [command("groups", "close", "all", cause)[0] for _ in "12"] == [0, 1]
    assert command("groups", "show", "all")[1].startswith("5 jobs replayed with no open finding.")
    assert command("groups", "delete", "all")[0] == command("groups", "delete", "later")[0] == 0
    with recorded.journal() as journal:
        assert (lags(), redis_of(journal).keys("sp:shadow:*")) == ({}, [])


def test_the_demo_tells_the_whole_story_and_leaves_the_users_settings_alone(project, sentry):
    project.write('journal_url = "unix:///no/redis"', "shadowplan.toml")
    temporary = project.folder / "tmp"
    temporary.mkdir()
    own = {"SHADOWPLAN_JOURNAL_URL": "unix:///no/redis", "SENTRY_DSN": sentry.dsn}
    text = project.run("demo", env=own | {"TMPDIR": str(temporary)}).stdout
    told = [
        "Apply complete: 3 added",
        "jobs replayed with no finding.",
        "4 of 5 instances would be replaced with hashicorp/random@3.4.1.",
        "Would be replaced, following module.database.random_password.this",
        "there is no rollback to 3.1.0",
        '"level": "fatal"',
        "the proposed files change nothing in 12 instances.",
        "terraform_data would be replaced: triggers_replace",
        "network: terraform_data.subnet would be replaced, and so 3 instances in 3 other stacks",
        "Would be replaced, following terraform_data.subnet in network",
    ]
    places = [text.index(one) for one in told]
    assert places == sorted(places)
    assert (sentry.bodies, list(temporary.glob("shadowplan-demo-*"))) == ([], [])
