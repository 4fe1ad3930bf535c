"""Long work, draining, cancelling, and answers of any size."""

import os
import signal
import time

from shadowplan.errors import InputError, ProviderError
from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.fleet.queue.store import Runs
from tests.faults.rig import NEVER, A, exit_code, is_running, providers
from tests.support.replayed import replay_report
from tests.support.waiting import until

MADE_ONCE = ("succeeded", "in state", 1)


def chain(rig):
    return rig.api.stack("a", b={"after": "${restapi_object.a.id}"})


def test_a_create_that_outlasts_many_leases_and_a_sigterm_runs_once(rig):
    first, gate = rig.worker(1.5), rig.api.hold("create", "a")
    run = rig.client.apply(chain(rig), stack="s")
    gate.wait()
    (provider,), second = providers(first), rig.worker(1.5)
    time.sleep(3)
    first.terminate()
    until(lambda: "Draining 1 jobs" in first.log.read_text())
    time.sleep(3)
    assert first.is_alive() and not providers(second)
    gate.open()
    assert exit_code(first) == 0
    assert not is_running(provider)
    run.wait()
    assert rig.api.creates == {"a": 1, "b": 1}
    assert providers(second), "the draining worker started something new"


def test_a_draining_worker_hands_back_the_messages_that_it_had_fetched(rig):
    no_spare_threads = {"shadowplan_workers.tasks.jobs._WAITING_THREADS": 0}
    worker = rig.worker(NEVER, "apply", concurrency=1, constants=no_spare_threads)
    rig.worker(NEVER, "diff")
    gate, run, broker = rig.api.hold("create"), rig.apply("s"), Broker.beside(rig.store)
    gate.wait()
    broker.publish([Wake(run.id, "apply")])
    until(lambda: not broker.depth("apply"))
    worker.terminate()
    until(lambda: "Draining 1 jobs" in worker.log.read_text())
    gate.open()
    assert exit_code(worker) == 0
    # One more wakes the run's last step. A message may be repeated, but must not be lost.
    assert broker.depth("apply") >= 2


def test_a_workers_providers_are_scheduled_as_batch_work(rig):
    worker = rig.worker(NEVER)
    rig.apply("s").wait()
    assert [os.sched_getscheduler(one) for one in providers(worker)] == [os.SCHED_BATCH]


def test_ctrl_c_and_cancel_start_nothing_new_and_save_what_is_in_flight(rig):
    rig.worker(NEVER)
    rig.write(chain(rig))
    runs = Runs(rig.store)
    for stack in ("interrupted", "cancelled"):
        gate = rig.api.hold("create", "a")
        client = rig.start("apply", "--auto-approve", "--stack", stack)
        gate.wait()
        if stack == "cancelled":
            rig.command("cancel", "--stack", stack)
        else:
            os.kill(client.pid, signal.SIGINT)
        run = runs.lock_holder(stack)
        until(lambda run=run: runs.progress(run).cancelling)
        gate.open()
        assert exit_code(client) == 1
        assert runs.progress(run).status == "cancelled"
        assert rig.objects(stack) == {"": rig.api.ids("a")[-1]}
    assert rig.api.creates == {"a": 2}


def test_a_job_that_is_cancelled_before_its_intent_makes_no_call(rig):
    rig.worker(NEVER)
    trap, run = rig.trap("s", "create", "intending"), rig.apply("s")
    trap.wait()
    run.cancel()
    trap.open()
    assert rig.outcome(run) == ("cancelled", "absent", 0)


def test_an_oversized_config_is_refused_before_any_call(rig):
    rig.worker(NEVER)
    big = {"filename": "big", "content": "${local.half}", "source": "${local.half}"}
    files = {"locals": {"half": "x" * (17 << 20)}, "resource": {"local_file": {"big": big}}}
    run = rig.client.apply(files, stack="s")
    rig.outcome(run)
    error = run.errors["local_file.big"]
    assert isinstance(error, InputError)
    assert "its config is 34.0 MiB, over the limit of 32 MiB" in str(error)
    assert rig.events("s", "local_file.big") == []


def test_an_applys_answer_is_kept_whatever_its_size(rig):
    rig.replays_every_run = False  # A run cannot be replayed without its calls.
    rig.worker(NEVER, constants={"shadowplan.journal.sizes.RECORD_BYTES": 1 << 20})
    # The answer repeats it, which takes it past gRPC's usual limit too.
    assert rig.outcome(rig.apply("s", filler="x" * (2 << 20))) == MADE_ONCE
    assert len(rig.store.head("s", A).state.current.attributes) > 4 << 20
    assert "its calls are not kept" in rig.events("s")[-1].failure
    assert replay_report(rig.store).counts["skipped"] == 2
    assert rig.outcome(rig.client.destroy(stack="s")) == ("succeeded", "absent", 1)

    (rig.folder / "large").write_text("x" * (2 << 20))
    reading = {"data": {"local_file": {"f": {"filename": str(rig.folder / "large")}}}}
    run = rig.client.apply(reading, stack="read")
    rig.outcome(run)
    assert isinstance(error := run.errors["data.local_file.f"], ProviderError)
    assert "over the limit of 1 MiB" in str(error)
