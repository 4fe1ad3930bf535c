"""A preview never passes for what it has not seen."""

import pytest

from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from tests.support import parts
from tests.support.project import Fleet, replayed
from tests.support.redis_server import RedisServer

HARMFUL, HARMLESS, NULL = (f"hashicorp/{v}" for v in ("random@3.4.1", "random@3.9.0", "null@3.3.0"))


def files(random):
    versions = {"random": random, "null": "3.1.0"}
    required = {name: {"source": f"hashicorp/{name}", "version": v} for name, v in versions.items()}
    return {
        "terraform": {"required_providers": required},
        "resource": {
            "random_password": {"db": {"length": 16, "min_upper": 2}},
            "random_pet": {"name": {}},
            "null_resource": {"step": {}},
        },
    }


def candidates(*names):
    return [word for name in names for word in ("--candidate", name)]


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    plugins = parts.plugin_dir(random=["3.1.0", "3.4.1", "3.9.0"], null=["3.1.0", "3.3.0"])
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        fleet = Fleet(tmp_path_factory.mktemp("gate"), server.url, plugins)
        with replayed(fleet):
            fleet.worker()
            fleet.client.apply(files("3.1.0"), stack="old").wait()
            fleet.client.apply(files("3.9.0"), stack="new").wait()
            yield fleet


def test_a_password_whose_state_cannot_be_read_fails_the_gate_and_the_group(estate, sentry):
    estate.run("replay", "old", *candidates(HARMFUL), code=2)
    with estate.journal() as journal:
        states = partition_of("old").states("old")
        sealed = redis_of(journal).hget(states, "random_password.db")
        redis_of(journal).hset(states, "random_password.db", sealed[:-1])
    done = estate.run("replay", "old", *candidates(HARMFUL), code=1)
    assert done.stdout.startswith(f"Nothing was tried with {HARMFUL}; 3 not covered")
    assert "changes nothing" not in done.text
    staging = {"SENTRY_DSN": sentry.dsn}
    shadow = estate.spawn("shadow", "old", *candidates(HARMFUL), env=staging)
    sentry.wait_for(lambda: sentry.events and sentry.check_ins[-1:], timeout=60)
    sentry.wait_for(lambda: sentry.check_ins[-1]["status"] == "error", timeout=60)
    shadow.terminate()
    with estate.journal() as journal:
        redis_of(journal).hset(states, "random_password.db", sealed)
    [event] = sentry.events
    assert event["tags"]["kind"] == "unreadable"
    uncovered = ["old/null_resource.step", "old/random_password.db", "old/random_pet.name"]
    assert sorted(event["extra"]["examples"]) == uncovered


def test_candidates_for_two_providers_are_tried_together(estate):
    report = estate.json("replay", "old", "--json", *candidates(HARMFUL, NULL), code=2)
    assert (report["matched"], report["mismatched"]) == (2, 1)


def test_two_versions_of_one_provider_are_tried_in_turn_but_never_by_one_group(estate):
    both = candidates(HARMFUL, HARMLESS)
    report = estate.json("replay", "old", "--json", *both, code=2)
    assert (report["matched"], [one["candidate"] for one in report["findings"]]) == (3, [HARMFUL])
    assert "a group of its own" in estate.run("shadow", *both, code=1).stderr


def test_a_candidate_with_no_instance_fails_the_gate_beside_one_that_passes(estate):
    done = estate.run("replay", "old", "--type", "random_*", *candidates(HARMLESS, NULL), code=1)
    assert "No instance of hashicorp/null" in done.stderr


def test_instances_on_the_candidate_are_counted_apart_and_alone_show_nothing(estate):
    report = estate.json("replay", "--json", *candidates(HARMLESS))
    assert (report["matched"], report["skipped"], report["already_on_candidate"]) == (2, 0, 2)
    done = estate.run("replay", "new", *candidates(HARMLESS), code=1)
    assert done.stdout.startswith(f"Nothing was tried with {HARMLESS}; 2 already on the candidate.")
