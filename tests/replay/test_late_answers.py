"""A run replays although the late answer of an earlier run landed in the middle of it."""

import pytest
from msgspec.structs import replace

from shadowplan.errors import RunFailedError
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.store import Append
from shadowplan.lifecycle.extensions.rules import NO_RULES
from shadowplan.records.events import CURRENT, RUNS, EditEvent, Effect, Intent
from shadowplan.replay.engine.runs import RunReplay
from shadowplan.replay.records import JournalRecords
from tests.support.waiting import until

A = "restapi_object.a"


@pytest.fixture
def store(running_fleet):
    with running_fleet.journal() as journal:
        yield journal


def events(store, stack, address=A):
    return [entry.open(store.keyring) for entry in store.history(stack, address)]


def land(store, stack, event, address=A):
    store.append([Append(stack=stack, address=address, event=event, since=0)])


def findings_of(store, run):
    """The findings of each of the run's phases, or None for a phase that is passed over."""
    replay = RunReplay(JournalRecords(store), NO_RULES)
    phases = [event for event in events(store, run.stack, RUNS) if event.run == run.id]
    return [replay.findings(phase) for phase in phases]


def files_of(api, size, *, has_a=True):
    """`gate` comes after `a`, so that a test can hold a run there."""
    files = api.stack(gate={"size": size}, **({"a": {"size": size}} if has_a else {}))
    if has_a:
        files["resource"]["restapi_object"]["gate"]["depends_on"] = [A]
    return files


def await_event(store, run, count=1):
    until(lambda: [event.run for event in events(store, run.stack)].count(run.id) >= count)


@pytest.mark.parametrize(
    ("held_at", "slot", "keeps_a"),
    [
        ("read", None, True),  # The answer changes nothing.
        ("update", None, True),
        ("read", "0123abcd", True),  # Its create was resolved as absent, so its object is deposed.
        ("read", CURRENT, False),  # It deletes the object that this run has planned to delete.
    ],
)
def test_a_run_replays_around_another_runs_late_answer(
    client, store, api, stack, held_at, slot, keeps_a
):
    client.apply(files_of(api, 1), stack=stack).wait()
    answer = events(store, stack)[-1]
    gate = api.hold(held_at, "gate")
    run = client.apply(files_of(api, 2, has_a=keeps_a), stack=stack)
    gate.wait()
    await_event(store, run)
    effect = None
    if slot is not None:
        effect = Effect(objects={slot: answer.result.object if slot else None})
    land(store, stack, replace(answer, effect=effect, late=True))
    gate.open()
    run.wait()

    assert findings_of(store, run) == [[], []]


def test_an_apply_replays_though_a_late_delete_took_away_one_of_its_jobs(client, store, api, stack):
    client.apply(files_of(api, 1), stack=stack).wait()
    answer = events(store, stack)[-1]
    gate = api.hold("delete", "gate")
    run = client.destroy(stack=stack)
    gate.wait()
    land(store, stack, replace(answer, effect=Effect(objects={CURRENT: None}), late=True))
    gate.open()
    run.wait()

    assert findings_of(store, run) == [[], []]


def test_a_late_failure_does_not_stand_for_the_attempt_that_counted(client, store, api, stack):
    client.apply(files_of(api, 1), stack=stack).wait()
    api.fail("update", "a", times=1)
    with pytest.raises(RunFailedError):
        client.apply(files_of(api, 2), stack=stack).wait()
    failure = events(store, stack)[-1]
    gate = api.hold("update", "gate")
    run = client.apply(files_of(api, 3), stack=stack)
    gate.wait()
    land(store, stack, replace(failure, run=run.id, effect=None, late=True))
    gate.open()
    run.wait()

    assert findings_of(store, run) == [[], []]


def test_a_plan_replays_though_a_late_object_is_deposed_where_it_had_no_job(
    client, store, api, stack
):
    client.apply(files_of(api, 1), stack=stack).wait()
    answer = events(store, stack)[-1]
    client.apply(files_of(api, 1, has_a=False), stack=stack).wait()
    gate = api.hold("read", "gate")
    run = client.plan(stack=stack)
    gate.wait()
    deposing = Effect(objects={"0123abcd": answer.result.object}, provider=answer.effect.provider)
    land(store, stack, replace(answer, effect=deposing, late=True))
    gate.open()
    run.wait()

    assert findings_of(store, run) == [[]]


@pytest.mark.parametrize("held_at", ["read", "update"])
def test_a_run_replays_though_a_late_create_settles_an_instance_that_it_holds(
    client, store, api, stack, held_at
):
    def files(size):
        declared = api.stack("a", gate={"size": size}, child={"of": f"${{{A}.id}}"})
        return declared | {"output": {"a": {"value": f"${{{A}.id}}"}}}

    client.apply(files(1), stack=stack).wait()
    answer = events(store, stack)[-1]
    doubt = Intent(run=answer.run, job=f"create::{A}", step="create", unknown=True)
    unanswered = Effect(objects={CURRENT: None}, intents={"token": doubt})
    land(store, stack, EditEvent(reason="its worker stopped", effect=unanswered))
    gate = api.hold(held_at, "gate")
    run = client.apply(files(2), stack=stack)
    gate.wait()
    until(lambda: Runs(store).errors(run.id))
    settling = replace(answer.effect, intents={"token": None})
    land(store, stack, replace(answer, effect=settling, late=True))
    gate.open()
    with pytest.raises(RunFailedError, match="outcome unknown"):
        run.wait()

    assert findings_of(store, run) == [[], []]
