"""A project with modules, for_each, functions, dynamic blocks and two aliases, from end to end."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from shadowplan.lifecycle.objects import Live
from shadowplan.lifecycle.steps import applying, planning, reading
from shadowplan.replay.one_off import replay_one_off
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings
from tests.support.api import Api
from tests.support.estate import TOFU_THEN_TERRAFORM, Estate, tool_objects
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

SOURCES = Path(__file__).with_name("estate")
TOKEN = "planted-bearer-token"
PASSWORD = 'module.users["a"].random_password.this'
ACCOUNT = 'module.users["a"].restapi_object.account'
STEPS = {
    "create": ("apply",),
    "update": ("apply", "-var=size=2"),
    "replace": ("apply", "-var=size=3", "-var=length=14"),
    "destroy": ("destroy", "-var=size=3", "-var=length=14"),
}


@pytest.fixture(scope="module", params=TOFU_THEN_TERRAFORM)
def story(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("story")
    with RedisServer(root / "redis") as redis, Api() as east, Api() as west:
        estate = Estate(shutil.copytree(SOURCES, root / "recorded"), redis.url, request.param)
        plain = Tofu(shutil.copytree(SOURCES, root / "plain"), estate.plugin_dir, request.param)
        variables = {"TF_VAR_east": east.url, "TF_VAR_west": west.url, "TF_VAR_token": TOKEN}
        estate.env |= variables
        plain.env |= variables
        estate.tool.init()
        plain.init()
        told = SimpleNamespace(estate=estate, east=east, west=west, steps={})
        for name, arguments in STEPS.items():
            estate.record(*arguments, "-auto-approve")
            plain.run(*arguments, "-auto-approve")
            told.steps[name] = SimpleNamespace(
                jobs=estate.last_run(),
                states=estate.states(),
                objects=estate.objects(),
                state=estate.tool.state(),
                plain_state=plain.state(),
            )
        yield told
        estate.close()


def without_chance(state):
    """The state, less what providers draw at random, and what is made from that."""
    drawn = ("id", "result", "bcrypt_hash", "source_content", "output_", "api_", "create_response")
    state = json.loads(json.dumps(state))
    for resource in state["resources"]:
        for one in resource["instances"]:
            kept = {k: v for k, v in one["attributes"].items() if not k.startswith(drawn)}
            one["attributes"] = kept | ({"data": None} if resource["name"] == "mirror" else {})
            one["sensitive_attributes"].sort(key=json.dumps)
    return state["resources"], list(state["outputs"])


@pytest.mark.parametrize("step", STEPS)
def test_the_state_is_what_an_unrecorded_run_gives_and_the_journal_mirrors_it(story, step):
    done = story.steps[step]
    assert without_chance(done.state) == without_chance(done.plain_state)
    assert done.objects == tool_objects(done.state)
    assert all(state.recorded and state.applied.config for state in done.states.values())


@pytest.mark.parametrize(
    ("step", "address", "jobs"),
    [
        ("create", PASSWORD, ["diff:create", "create"]),
        ("create", "restapi_object.mirror", ["diff:create", "create"]),
        ("create", "data.archive_file.notes", ["diff:no-op"]),
        ("update", ACCOUNT, ["diff:update", "update"]),
        ("update", "random_pet.release", ["diff:no-op"]),
        ("replace", PASSWORD, ["diff:delete-create:{why}", "delete", "create"]),
        ("replace", "archive_file.roster", ["diff:delete-create:{why}", "delete", "create"]),
        ("replace", "random_pet.release", ["diff:create-delete:{why}", "create", "delete"]),
        ("destroy", ACCOUNT, ["refresh", "diff:delete", "delete"]),
    ],
)
def test_each_instance_gets_the_jobs_that_the_tool_ran(story, step, address, jobs):
    expected = [job.format(why="replace_because_cannot_update") for job in jobs]
    assert story.steps[step].jobs[address] == expected


def test_every_job_replays_with_no_finding(story):
    report = story.estate.json("replay", "--json")
    assert (report["mismatched"], report["ignored"], report["skipped"]) == (0, 0, 0)
    assert report["matched"] == sum(len(j) for s in story.steps.values() for j in s.jobs.values())


def test_each_alias_keeps_its_own_settings_less_the_credentials(story):
    states = story.steps["create"].states
    with story.estate.journal() as journal:
        for address, api in ((ACCOUNT, story.east), ("restapi_object.mirror", story.west)):
            setup = journal.provider_setup(states[address].applied.provider_setup)
            assert journal.schema(setup.schema).codec.decode(setup.config)["uri"] == api.url
            assert TOKEN.encode() not in setup.config
    assert states[ACCOUNT].provider.alias == "east"
    assert {request.headers.get("Authorization") for request in story.east.requests} == {TOKEN}
    assert {request.name for request in story.west.requests} == {"MIRROR"}


def _forgetting_private(exchange, live, read=reading.read):
    found = read(exchange, live)
    return Live(found.typed, b"lost", found.identity)


def _sending_the_plan_as_config(exchange, prior, planned, config, apply=applying._apply):
    return apply(exchange, prior, planned, planned.change.after)


@pytest.mark.parametrize(
    ("module", "name", "fault", "found"),
    [
        (planning, "proposed_new", lambda _, prior, config: config, "proposed_new_state"),
        (planning, "filter_replace_paths", lambda *_, **__: ((), []), "change.action"),
        (planning, "ignore_changes", lambda *_, prior, config: config, "config"),
        (reading, "read", _forgetting_private, "prior_private"),
        (applying, "_apply", _sending_the_plan_as_config, "config"),
    ],
)
def test_a_fault_planted_in_the_engine_is_found(story, module, name, fault, found):

    with story.estate.journal() as journal, mock.patch.object(module, name, fault):
        verdicts = list(replay_one_off(JournalRecords(journal), Settings()))
    assert found in {finding.input for verdict in verdicts for finding in verdict.findings}
