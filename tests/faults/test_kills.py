"""Each process is killed at every step. One stack waits at each step, so one kill meets all."""

import os
import signal
from itertools import pairwise

from shadowplan.fleet.recovery.interruptions import MAX_INTERRUPTIONS
from shadowplan.journal.connection import redis_of
from shadowplan.journal.feeds import Feeds
from shadowplan.replay.findings.store import Findings
from tests.faults.rig import NEVER, A, exit_code, is_running, kill, providers
from tests.faults.rigged import ANY_STACK, STEPS
from tests.support.waiting import until

MADE_ONCE = ("succeeded", "in state", 1)
CALL_STEPS = (*STEPS, "calling")
RUN_STEPS = [("diff", "woken"), ("apply", "woken")] + [
    (operation, step)
    for operation in ("start", "diff", "planned", "finish")
    for step in ("claimed", "ending", "ended")
]


def halt(rig, operation, step):
    """At "calling" the API has acted, and has not yet answered."""
    stack = f"{operation}-{step}"
    if step == "calling":
        return rig.api.hold(operation, stack, after=True)
    return rig.trap(stack, operation, step)


def halt_everywhere(rig):
    """Runs halted at every step of a run, a create, an update and a delete; and their traps."""
    existing = [f"{operation}-{step}" for operation in ("update", "delete") for step in CALL_STEPS]
    for run in [rig.apply(stack, size=1) for stack in existing]:
        run.wait()
    runs, traps = {}, []
    # Another thread may take a halted run further, and must not get as far as its call.
    early = [f"{operation}-{step}" for operation, step in RUN_STEPS if operation != "finish"]
    backstops = [rig.trap(stack, "create", "claimed") for stack in early]
    changes = [(change, step) for change in ("create", "update", "delete") for step in CALL_STEPS]
    for operation, step in RUN_STEPS + changes:
        stack = f"{operation}-{step}"
        traps.append(halt(rig, operation, step))
        deleting = operation == "delete"
        runs[stack] = rig.client.destroy(stack=stack) if deleting else rig.apply(stack, size=2)
    for trap in traps:
        trap.wait()
    return runs, traps + backstops


def check(rig, runs, **doubted):
    """`doubted` maps the steps at which a create's outcome is unknown to its count of objects."""
    expected = {
        stack: ("succeeded", "absent", 1) if stack.startswith("delete") else MADE_ONCE
        for stack in runs
    }
    expected |= {f"create-{step}": ("failed", "unknown", made) for step, made in doubted.items()}
    assert {stack: rig.outcome(run) for stack, run in runs.items()} == expected
    assert {data["size"] for data in rig.api.objects.values()} == {2}
    for stack in runs:  # Nothing is sent again without a fresh look.
        sent = [one.operation for one in rig.api.requests if one.name == stack]
        assert not any(one == following != "read" for one, following in pairwise(sent)), stack
    open_intents = {stack for stack in runs if rig.store.head(stack, A).state.intents}
    assert open_intents == {f"create-{step}" for step in doubted}


def test_a_worker_is_killed_at_every_step(rig):
    victim = rig.worker()
    runs, traps = halt_everywhere(rig)
    (provider,) = providers(victim)
    kill(victim)
    until(lambda: not is_running(provider), what="the provider to die with its worker")
    for trap in traps:
        trap.open()
    rig.worker()
    check(rig, runs, intended=0, calling=1, answered=1, ending=1)


def test_a_provider_is_killed_at_every_step(rig):
    worker = rig.worker(NEVER)
    runs, traps = halt_everywhere(rig)
    (provider,) = providers(worker)
    os.kill(provider, signal.SIGKILL)
    until(lambda: set(providers(worker)) - {provider}, what="the worker to notice")
    for trap in traps:
        trap.open()
    check(rig, runs, calling=1)


def test_redis_is_killed_at_every_step(rig):
    worker = rig.worker(5)
    runs, traps = halt_everywhere(rig)
    rig.redis.kill()
    for trap in traps:
        trap.open()
    # Every job from "intending" to "ending" has something to tell.
    until(lambda: len(rig.spooled()) >= 3 * 5)
    rig.redis.start()
    check(rig, runs)
    assert worker.is_alive()
    assert not rig.spooled()


def test_a_sweeper_killed_while_it_recovers_a_create_changes_nothing(rig):
    victim, gate = rig.worker(1), rig.api.hold("create", after=True)
    trap, run = rig.trap("s", "create", "sweeping"), rig.apply("s")
    gate.wait()
    kill(victim)
    sweeper = rig.worker(1)
    trap.wait()
    kill(sweeper)
    rig.worker(1)
    assert rig.outcome(run) == ("failed", "unknown", 1)


def test_a_job_that_kills_every_worker_fails_in_the_end(rig):
    run = rig.apply("s")
    for _ in range(MAX_INTERRUPTIONS + 1):
        trap = rig.trap("s", "create", "claimed")
        victim = rig.start("worker", lease_seconds=0.4)
        trap.wait()
        kill(victim)
        trap.open()
    rig.worker(1)
    assert rig.outcome(run) == ("failed", "absent", 0)
    assert "the worker stopped in the middle of this job" in str(run.errors[A])


def test_a_run_outlives_its_client(rig):
    rig.write(rig.api.stack("a", "b"))
    unsent = rig.trap(ANY_STACK, "message", "publishing")
    client = rig.start("apply", "--auto-approve", "--stack", "early", "--target", A)
    unsent.wait()
    kill(client)
    rig.worker()
    gate = rig.api.hold("create", "b")
    client = rig.start("apply", "--auto-approve", "--stack", "late", "--target", "restapi_object.b")
    gate.wait()
    kill(client)
    gate.open()
    until(lambda: rig.objects("early") and rig.objects("late", "restapi_object.b"))
    assert rig.api.creates == {"a": 1, "b": 1}


def test_a_shadow_killed_at_every_step_counts_each_job_once(rig):
    rig.worker()
    for step in ("counting", "counted", "acknowledged"):
        rig.apply(step).wait()
        trap = rig.trap(ANY_STACK, "shadow", step)
        shadow = rig.start("shadow", lease_seconds=0.5)
        trap.wait()
        kill(shadow)
    shadow = rig.start("shadow", lease_seconds=0.5)
    rig.apply("last").wait()
    findings = Findings(redis_of(rig.store), rig.store.keyring)
    until(lambda: findings.report("default").status.counts["matched"] >= 8)
    until(lambda: Feeds(rig.store).lags() == {"default": 0})
    shadow.terminate()
    assert exit_code(shadow) == 0
    counts = findings.report("default").status.counts
    assert {outcome: count for outcome, count in counts.items() if count} == {"matched": 8}


def test_a_providers_crash_is_journalled_with_the_tail_of_its_output(rig):
    worker, gate = rig.worker(NEVER), rig.api.hold("create", after=True)
    run = rig.apply("s")
    gate.wait()
    os.kill(*providers(worker), signal.SIGABRT)  # Go prints every goroutine, and exits.
    assert rig.outcome(run) == ("failed", "unknown", 1)
    call = rig.events("s")[-1].calls[-1]
    assert (call.method, call.response) == ("ApplyResourceChange", None)
    assert "goroutine" in call.output
    assert "exited with status 2" in str(run.errors[A])
    gate.open()
    assert rig.outcome(rig.apply("next")) == MADE_ONCE


def test_an_interrupted_provisioner_is_not_run_again_and_its_object_stays_tainted(rig):
    rig.env["SHADOWPLAN_ALLOW_PROVISIONERS"] = "true"
    files = rig.api.stack("a")
    files["resource"]["restapi_object"]["a"]["provisioner"] = [
        {"local-exec": {"command": f"echo ran >> {rig.folder}/runs"}}
    ]
    victim, trap = rig.worker(1), rig.trap("a", "provision", "ending")
    run = rig.client.apply(files, stack="a")
    trap.wait()
    kill(victim)
    rig.worker(1)
    assert rig.outcome(run) == ("failed", "in state", 1)
    state = rig.store.head("a", A).state
    assert state.current.tainted and not state.intents
    assert (rig.folder / "runs").read_text() == "ran\n"
