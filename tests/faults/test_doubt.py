"""Creates whose outcome is unknown: what they hold back, `resolve`, and late answers."""

import json
import os
import signal

import pytest

from shadowplan.errors import OutcomeUnknownError, RunFailedError
from tests.faults.rig import NEVER, A, kill, pause, providers, resume
from tests.support.waiting import until


def kinds(sentry):
    return sorted(event["tags"]["kind"] for event in sentry.events)


def pause_past_lease(rig, run_it, operation="create", step="answered"):
    """A paused worker with a job in hand, the trap that holds the job, and the job's run."""
    sleeper, trap = rig.worker(1), rig.trap("s", operation, step)
    run = run_it()
    trap.wait()
    pause(sleeper)
    return sleeper, trap, run


def wake(rig, sleeper, trap):
    trap.open()
    resume(sleeper)
    until(lambda: any(getattr(one, "late", False) for one in rig.events("s")))


@pytest.mark.parametrize("exists", [True, False])
def test_a_doubt_holds_back_only_its_dependents_until_it_is_resolved(rig, sentry, exists):
    files = rig.api.stack("a", "free", child={"of": "${restapi_object.a.id}"})
    worker = rig.worker(NEVER)
    gate = rig.api.hold("create", "a", after=exists)
    refusal = rig.api.fail("create", "a", after=exists, times=1)
    run = rig.client.apply(files, stack="s")
    gate.wait()
    until(lambda: rig.objects("s", "restapi_object.free"))
    os.kill(*providers(worker), signal.SIGKILL)
    with pytest.raises(RunFailedError):
        run.wait()
    gate.open()
    refusal.wait()
    assert json.loads(rig.command("status", "--json"))["outcome_unknown"] == [f"s/{A}"]
    sentry.wait_for(lambda: kinds(sentry) == ["outcome-unknown"])

    files["resource"]["restapi_object"]["new"] = rig.api.resource("new")
    with pytest.raises(RunFailedError) as again:
        rig.client.apply(files, stack="s").wait()
    assert {a: type(e) for a, e in again.value.errors.items()} == {A: OutcomeUnknownError}
    assert rig.api.names() == ["a"] * exists + ["free", "new"]

    how = ["--id", f"/objects/{rig.api.ids('a')[0]}"] if exists else ["--absent"]
    rig.command("resolve", f"s/{A}", *how)
    rig.client.apply(files, stack="s").wait()
    assert rig.api.creates == {"a": 1, "child": 1, "free": 1, "new": 1}
    assert [rig.api.objects[rig.api.ids("child")[0]]["of"]] == rig.api.ids("a")
    assert rig.store.outcome_unknown() == []


def test_a_failed_apply_alerts(rig, sentry):
    rig.worker()
    rig.api.fail("create")
    assert rig.outcome(rig.apply("s")) == ("failed", "absent", 0)
    sentry.wait_for(lambda: kinds(sentry) == ["apply-failed"])


@pytest.mark.parametrize(
    ("step", "after"),
    [("answered", ("failed", "in state", 1)), ("intended", ("failed", "absent", 0))],
)
def test_a_late_answer_settles_the_doubt(rig, step, after):
    sleeper, trap, run = pause_past_lease(rig, lambda: rig.apply("s"), step=step)
    rig.worker(1)
    assert rig.outcome(run)[1] == "unknown"
    wake(rig, sleeper, trap)
    assert rig.outcome(run) == after
    assert rig.outcome(rig.apply("s")) == ("succeeded", "in state", 1)


def test_a_worker_that_lost_its_lease_before_the_intent_makes_no_call(rig):
    sleeper, trap, run = pause_past_lease(rig, lambda: rig.apply("s"), step="intending")
    rig.worker(2)
    run.wait()
    wake(rig, sleeper, trap)
    assert rig.outcome(run) == ("succeeded", "in state", 1)


def test_a_late_answer_after_resolve_absent_is_kept_as_deposed_and_alerts(rig, sentry):
    sleeper, trap, run = pause_past_lease(rig, lambda: rig.apply("s"))
    rig.worker(2)
    assert rig.outcome(run)[1] == "unknown"
    rig.client.resolve(A, stack="s", absent=True).wait()
    rig.apply("s").wait()
    wake(rig, sleeper, trap)
    first, second = rig.api.ids("s")
    held = rig.objects("s")
    assert (held.pop(""), list(held.values())) == (second, [first])
    sentry.wait_for(lambda: "late-answer" in kinds(sentry))
    rig.apply("s").wait()
    assert rig.api.ids("s") == [second]


def test_a_late_answer_after_resolve_with_the_same_object_deposes_nothing(rig):
    sleeper, trap, run = pause_past_lease(rig, lambda: rig.apply("s"))
    rig.worker(2)
    assert rig.outcome(run)[1] == "unknown"
    (made,) = rig.api.ids("s")
    rig.client.resolve(A, stack="s", id=f"/objects/{made}").wait()
    wake(rig, sleeper, trap)
    assert rig.objects("s") == {"": made}
    assert rig.outcome(rig.apply("s")) == ("succeeded", "in state", 1)


@pytest.mark.parametrize("fails", [False, True])
def test_an_answer_that_lands_while_its_job_is_being_swept_is_not_repeated(rig, fails):
    if fails:
        rig.api.fail("create", after=True, times=1)
    sleeper, trap, run = pause_past_lease(rig, lambda: rig.apply("s"))
    sweeping = rig.trap("s", "create", "sweeping")
    rig.worker(NEVER)
    sweeping.wait()
    wake(rig, sleeper, trap)
    sweeping.open()
    # A provider that reports a failure and no object has hidden that object from everyone.
    assert rig.outcome(run) == (("failed", "lost", 1) if fails else ("succeeded", "in state", 1))


def test_a_refresh_does_not_overwrite_a_late_replacement(rig):
    files = rig.api.stack("a")
    files["resource"]["restapi_object"]["a"]["lifecycle"] = {"create_before_destroy": True}
    first = rig.worker()
    rig.client.apply(files, stack="s").wait()
    kill(first)
    sleeper, trap, run = pause_past_lease(
        rig, lambda: rig.client.apply(files, stack="s", replace=[A])
    )
    rig.worker(NEVER)
    assert rig.outcome(run)[1] == "unknown"
    old, new = rig.api.ids("a")
    rig.api.objects[old]["drifted"] = True
    reading, refresh = rig.trap("s", "refresh", "ending"), rig.client.refresh(stack="s")
    reading.wait()
    wake(rig, sleeper, trap)
    reading.open()
    refresh.wait()
    held = rig.objects("s")
    assert (held.pop(""), list(held.values())) == (new, [old])


def test_a_late_update_does_not_undo_a_newer_one(rig):
    first = rig.worker()
    rig.apply("s", size=1).wait()
    kill(first)
    sleeper, trap, run = pause_past_lease(rig, lambda: rig.apply("s", size=2), "update")
    rig.worker(2)
    run.wait()
    rig.apply("s", size=3).wait()
    before = rig.store.head("s", A).state
    wake(rig, sleeper, trap)
    assert rig.store.head("s", A).state == before


def test_a_bug_of_ours_after_the_call_loses_no_answer_and_is_reported(rig, sentry):
    rig.replays_clean = False  # The job is stored without its calls.
    rig.worker(NEVER, constants={"shadowplan.fleet.jobs.applies._is_reported": None})
    assert rig.outcome(rig.apply("s")) == ("succeeded", "in state", 1)
    assert "its calls are not kept" in rig.events("s")[-1].failure
    sentry.wait_for(lambda: kinds(sentry) == ["fault"])
