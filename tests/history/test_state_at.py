"""`state pull --at`, `--from-run`, and how long the runs that they need are kept."""

import random
import re
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from shadowplan import InputError, RunFailedError
from shadowplan.journal.connection import connect, redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Journal
from shadowplan.journal.versions import TooEarly, stack_at
from shadowplan.records.events import SnapshotEvent
from shadowplan.upkeep.backup import back_up
from shadowplan.upkeep.restore import restore
from shadowplan.upkeep.retention import Retention, maintain
from tests.support.journals import access_to, age
from tests.support.project import actions

STACK = """
variable "items" { type = map(string) }
variable "generation" { default = 0 }
resource "terraform_data" "item" {
  for_each         = var.items
  input            = each.value
  triggers_replace = var.generation
  lifecycle {
    create_before_destroy = true
    postcondition {
      condition     = self.output != "bad"
      error_message = "It is bad."
    }
  }
}
output "items" { value = { for name, item in terraform_data.item : name => item.id } }
"""


@pytest.fixture
def code(fleet):
    fleet.worker()
    fleet.replays_every_run = False
    return fleet.write(STACK, "code/main.tf").parent


def compact(fleet, days_later=0, **options):
    with fleet.journal() as journal:
        age(redis_of(journal), days_later)
        Retention(access_to(journal), **options).run()


def random_run(client, code, chance):
    state = client.state("s")
    addresses = [
        f'terraform_data.item["{instance["index_key"]}"]'
        for resource in state["resources"]
        for instance in resource["instances"]
    ]
    names = chance.sample("abcd", chance.randint(0, 4))
    items = {name: chance.choice(["x", "y", "z", "x", "y", "bad"]) for name in names}
    variables = {"items": items, "generation": chance.randint(0, 1)}
    kind = chance.choice(["apply"] * 5 + ["plan", "refresh", "taint", "forget", "push"])
    if kind in ("taint", "forget") and addresses:
        return getattr(client, kind)(chance.choice(addresses), stack="s")
    if kind == "push":
        return client.push_state(state | {"serial": state["serial"] + 7}, stack="s")
    if kind == "refresh":
        return client.refresh(stack="s")
    start = client.plan if kind == "plan" else client.apply
    return start(code, stack="s", variables=variables)


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 13))]
)
def test_the_state_at_each_run_is_the_one_that_was_pulled_right_after_it(fleet, code, seed):
    chance, client, today = random.Random(seed), fleet.client, 0
    first = client.apply(code, stack="s", variables={"items": {"a": "x"}}).wait()
    pulled = {first.id: (today, client.state("s"))}
    compared, refused = 0, 0
    for _ in range(10):
        for _ in range(4):
            run = random_run(client, code, chance)
            with suppress(RunFailedError):
                run.wait()
            pulled[run.id] = today, client.state("s")
        days = chance.choice([2, 5, 11, 17])
        compact(fleet, days)
        today += days
        listed = {run.id: run.progress for run in client.runs("s", limit=100)}
        states_before = [None, *(state for _, state in pulled.values())]
        for (run, (day, state)), before in zip(pulled.items(), states_before, strict=False):
            if run in listed:
                assert client.state("s", at=run) == state
                ended = datetime.fromtimestamp(listed[run].ended / 1000, UTC)
                assert client.state("s", at=ended) == state
                compared += 1
            else:
                assert today - day >= (7 if state == before else 30)
                with pytest.raises(InputError, match="There is no run"):
                    client.state("s", at=run)
                refused += 1
    assert compared > 40 and refused > 20


def test_beyond_retention_it_says_how_far_back_it_can_go(fleet, code):
    def apply(**items):
        fleet.client.apply(code, stack="s", variables={"items": items}).wait()
        return fleet.client.state("s")

    apply(a="x", b="x")
    compact(fleet, 20)
    second = apply(a="y")
    compact(fleet, 35)
    apply(a="z")

    said = fleet.run("state", "pull", "--stack", "s", "--at", "2020-01-01", code=1)
    earliest = re.search(r"goes back to (\S+Z)", said.text)[1]
    assert not said.stdout
    assert fleet.json("state", "pull", "--stack", "s", "--at", earliest) == second
    assert (
        "neither a run's id nor a time"
        in fleet.run("state", "pull", "--stack", "s", "--at", "Tuesday", code=1).text
    )


def test_the_past_is_restored_from_a_backup(fleet, code, tmp_path):
    first = fleet.client.apply(code, stack="s", variables={"items": {"a": "x"}}).wait()
    ended = first.progress.ended
    fleet.client.apply(stack="s", variables={"items": {"b": "y"}}).wait()
    with fleet.journal() as journal:
        restored = Journal(connect(fleet.url.removesuffix("0") + "1"), journal.keyring)
        back_up(journal, tmp_path / "saved")
        restore(restored, tmp_path / "saved")
        Retention(access_to(restored)).run()

        assert stack_at(restored, "s", ended) == stack_at(journal, "s", ended)
    assert list(stack_at(restored, "s", ended).states) == ['terraform_data.item["a"]']


def test_a_snapshot_of_an_earlier_format_is_no_start_for_the_events_before_it(fleet, code):
    runs = [
        fleet.client.apply(code, stack="s", variables={"items": {"a": value}}).wait()
        for value in "xyz"
    ]
    address, times = 'terraform_data.item["a"]', [run.progress.ended for run in runs]
    with fleet.journal() as journal:
        redis, partition, head = redis_of(journal), partition_of("s"), journal.head("s", address)
        sealed = journal.keyring.seal(SnapshotEvent(state=head.state), f"s/{address}")
        fields = {"id": "0", "t": times[2] + 1, "k": "snapshot", "d": sealed}
        redis.xadd(partition.events("s", address), fields, f"{head.number + 1}-0")
        redis.hset(partition.heads("s"), address, head.number + 1)

        with pytest.raises(TooEarly) as refusal:
            stack_at(journal, "s", times[1])
        assert refusal.value.earliest == times[2] + 1
    assert '"x" -> "y"' in fleet.run("history", address, "--stack", "s").stdout


@pytest.mark.parametrize("days_later", [0, 8])
def test_from_run_goes_back_to_a_runs_files_and_variables_through_a_plan(fleet, code, days_later):
    client = fleet.client
    first = client.apply(code, stack="s", variables={"items": {"a": "x"}}).wait()
    planned = client.plan(code, stack="s", variables={"items": {"p": "x"}}).wait()
    (code / "more.tf").write_text('resource "terraform_data" "more" {}')
    client.apply(code, stack="s", variables={"items": {"a": "y"}}).wait()
    if days_later:
        compact(fleet, days_later)
        assert "There is no run" in fleet.run("plan", "--from-run", planned.id, code=1).text
    else:
        assert 'terraform_data.item["p"]' in actions(client.plan(from_run=planned.id).wait().plan)

    assert actions(fleet.json("plan", "--from-run", first.id, "--json")) == {
        'terraform_data.item["a"]': ["update"],
        "terraform_data.more": ["delete"],
    }
    assert (
        "not of other" in fleet.run("plan", "--from-run", first.id, "--stack", "other", code=1).text
    )
    assert "does not go with a PATH" in fleet.run("plan", code, "--from-run", first.id, code=1).text
    fleet.run("apply", "--from-run", first.id, "--auto-approve")
    assert not client.plan(stack="s").wait().plan.has_changes
    assert list(client.outputs("s")["items"]) == ["a"]


def test_a_run_that_changed_something_outlasts_its_plan_and_its_idempotency_key(fleet, code):
    def apply():
        return fleet.client.apply(code, stack="s", variables={"items": {}}, idempotency_key="k")

    changed = apply().wait()
    fleet.client.plan(stack="s").wait()
    with fleet.journal() as journal:
        age(redis_of(journal), 8)
        redis_of(journal).delete("sp:fleet:retention", "sp:fleet:retention:lease")
        maintain(access_to(journal))

    assert [run.id for run in fleet.client.runs("s")] == [changed.id]
    assert changed.plan is None
    assert apply().wait().id != changed.id
    compact(fleet, 23)
    assert changed.id not in [run.id for run in fleet.client.runs("s")]
