import json
import os
from unittest import mock

import pytest
from click.testing import CliRunner

from shadowplan.fleet.queue.model import QUEUES
from shadowplan.fleet.queue.workers import WorkerInfo, announce_worker
from shadowplan.journal.connection import connect
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.stacks import StackRecord, update_stack_record
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring, new_key
from shadowplan_workers.cli.doctor import doctor
from tests.support import parts
from tests.support.journals import STACK, answer, everything_in, random_strings
from tests.support.ports import free_port
from tests.support.redis_server import RedisServer
from tests.support.sentry import SentryMock
from tests.support.shadow_keys import shadow_key_of

KEY, OTHER_KEY = new_key(), new_key()
SHADOW_KEY = shadow_key_of(KEY)
PASSWORD = "planted-password"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), durable=True) as started:
        started.client.execute_command("ACL SETUSER production on ~* &* +@all", f">{PASSWORD}")
        yield started


@pytest.fixture
def examine(server, tmp_path, monkeypatch):
    """Runs doctor on a sound set-up, after the given commands and with the given variables."""
    monkeypatch.chdir(tmp_path)
    url = server.url.replace("//", f"//production:{PASSWORD}@")
    journal = Journal(redis := connect(url), Keyring(KEY))
    for command in (
        "ACL SETUSER production +@all",
        "CONFIG SET appendonly yes appendfsync always maxmemory 0 maxmemory-policy noeviction",
        "CONFIG SET stream-node-max-bytes 512",
        "ACL SETUSER default off",
        "ACL DELUSER shadow",
        "FLUSHALL",
    ):
        redis.execute_command(*command.split())
    journal.check_key(writing=True)
    journal.append([answer("one")])
    record = StackRecord(versions={"hashicorp/random": "3.9.0"})
    update_stack_record(journal, STACK, lambda _: record)
    announce_worker(journal, WorkerInfo(id="w", host="here", pid=1, queues=QUEUES), 600)

    def run(command="", **variables):
        if command:
            redis.execute_command(*command.split())
        before = everything_in(redis)
        with SentryMock() as sentry, mock.patch.dict(os.environ):
            os.environ.update(
                SHADOWPLAN_JOURNAL_URL=url,
                SHADOWPLAN_KEY=KEY,
                SHADOWPLAN_PLUGIN_DIRS=str(parts.plugin_dir(**parts.CURRENT)),
                SENTRY_DSN=sentry.dsn,
            )
            os.environ.update(variables)
            done = CliRunner().invoke(
                doctor, ["--json"], standalone_mode=False, catch_exceptions=False
            )
        assert (everything_in(redis), sentry.bodies, os.listdir()) == (before, [], [])
        assert PASSWORD not in done.stdout and KEY not in done.stdout
        checks = json.loads(done.stdout)["checks"]
        assert done.return_value == any(check["level"] == "failed" for check in checks)
        return checks

    run.journal = journal
    return run


def test_a_sound_set_up_passes_every_check(examine):
    checks = examine()

    assert {check["level"] for check in checks} == {"ok"}
    wanted = {"persistence", "eviction", "acl", "key", "providers", "workers", "sentry"}
    assert wanted <= {check["name"] for check in checks}


@pytest.mark.parametrize(
    ("fault", "name", "level", "mend"),
    [
        ("CONFIG SET appendonly no", "persistence", "failed", "appendonly yes"),
        ("CONFIG SET maxmemory-policy allkeys-lru", "eviction", "failed", "noeviction"),
        ("CONFIG SET maxmemory 1", "memory", "failed", "Raise maxmemory"),
        ("CONFIG SET stream-node-max-bytes 4096", "memory", "warning", "max-bytes 512"),
        ("ACL SETUSER default on", "acl", "warning", "default user off"),
        ("ACL SETUSER production -xadd", "acl", "failed", "may not write journals"),
        ("ACL SETUSER shadow on ~* +hget", "acl", "failed", '"shadow" may read runs'),
        ("DEL sp:fleet:workers:w", "workers", "failed", "shadowplan worker"),
        ("SADD sp:journal:keys 0badc0de", "key", "failed", "Add it after a comma"),
        ({"SHADOWPLAN_KEY": ""}, "key", "failed", "shadowplan keygen"),
        ({"SHADOWPLAN_KEY": KEY[:-5]}, "key", "failed", "Copy it again"),
        ({"SHADOWPLAN_KEY": OTHER_KEY}, "key", "failed", "Set it to the journal's key"),
        ({"SHADOWPLAN_KEY": f"{OTHER_KEY},{KEY}"}, "key", "warning", "shadowplan rekey"),
        ({"SHADOWPLAN_KEY": SHADOW_KEY}, "key", "failed", "Give a shadow the main key"),
        ({"SHADOWPLAN_PLUGIN_DIRS": "none"}, "providers", "failed", "hashicorp/random@3.9.0"),
        ({"SHADOWPLAN_CUSTOMIZERS": "no_such_module:f"}, "rules", "failed", "no_such_module"),
        ({"SENTRY_DSN": ""}, "sentry", "warning", "Set SENTRY_DSN"),
        ({"SENTRY_DSN": "not a DSN"}, "sentry", "failed", "client keys"),
        ({"SENTRY_DSN": "http://key@127.0.0.1:PORT/1"}, "sentry", "failed", "cannot be reached"),
        ({"SHADOWPLAN_JOURNAL_URL": "redis://127.0.0.1:PORT"}, "redis", "failed", "Start it"),
        ({"SHADOWPLAN_BROKER_URL": "redis://127.0.0.1:PORT"}, "workers", "failed", "Start it"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_each_fault_is_named_once_with_how_to_mend_it(examine, fault, name, level, mend):
    if isinstance(fault, str):
        checks = examine(fault)
    else:
        checks = examine(**{k: v.replace(":PORT", f":{free_port()}") for k, v in fault.items()})

    (found,) = [check for check in checks if check["level"] != "ok"]
    assert (found["name"], found["level"]) == (name, level)
    assert mend in found["text"] + found["mend"]


def test_a_group_whose_findings_retention_cannot_see_is_named(examine):
    Feeds(examine.journal).create_group("staging")

    (found,) = [check for check in examine() if check["level"] != "ok"]
    assert "'staging'" in found["text"] and "STAGING_FINDINGS_URLS" in found["mend"]


def test_the_embedded_default_is_sound_before_and_after_its_first_apply(project):
    assert "Nothing is recorded here yet" in project.run("doctor").stdout
    assert not list(project.folder.iterdir())

    project.write(random_strings(1))
    project.run("apply", "--auto-approve")
    checks = project.json("doctor", "--json")["checks"]
    assert [check["name"] for check in checks if check["level"] != "ok"] == ["sentry"]
