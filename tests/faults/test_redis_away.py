"""Redis restarts, fills up, loses replies and has replicas; the broker loses and repeats."""

import time

import pytest

from shadowplan.errors import InfrastructureError
from shadowplan.fleet.queue import claims
from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.journal.connection import redis_of
from shadowplan.journal.server import describe_server
from shadowplan.replay.findings.store import Findings
from tests.faults.rig import NEVER, A, exit_code, kill, pause, resume
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

MADE_ONCE = ("succeeded", "in state", 1)


def fill(rig, full=True):
    rig.redis.client.config_set("maxmemory", int(full))


def test_workers_and_shadows_outlive_a_restart_with_a_long_create_in_flight(rig):
    # With every thread taken, the consumer holds a message, which is when Celery 5.7 can exit.
    no_spare_threads = {"shadowplan_workers.tasks.jobs._WAITING_THREADS": 0}
    worker = rig.worker(NEVER, "apply", concurrency=2, constants=no_spare_threads)
    planner, shadow = rig.worker(NEVER, "diff"), rig.start("shadow")
    gate, long = rig.api.hold("create", "long"), rig.apply("long")
    gate.wait()
    findings = Findings(redis_of(rig.store), rig.store.keyring)
    until(lambda: "has joined" in shadow.log.read_text())
    second = rig.api.hold("create", "second")
    other = rig.apply("second")
    second.wait()
    Broker.beside(rig.store).publish([Wake(long.id, "apply", copies=1)])
    until(lambda: not Broker.beside(rig.store).depth("apply"))
    rig.redis.kill()
    until(lambda: "cannot be reached" in worker.log.read_text())
    second.open()
    until(rig.spooled)
    rig.redis.start()
    assert rig.outcome(other) == MADE_ONCE
    assert rig.outcome(rig.apply("after")) == MADE_ONCE
    gate.open()
    assert rig.outcome(long) == MADE_ONCE
    until(lambda: findings.report("default").status.counts["matched"] == 6)
    assert worker.is_alive() and planner.is_alive() and shadow.is_alive()
    said = [line for line in worker.log.read_text().splitlines() if '"logger": "kombu' in line]
    assert [line for line in said if "Requeuing undeliverable" not in line] == []


def test_an_answer_that_a_full_redis_refuses_outlives_its_worker(rig, monkeypatch):
    first, gate, run = rig.worker(1), rig.api.hold("create"), rig.apply("s", note="in-the-clear")
    gate.wait()
    fill(rig)
    gate.open()
    (spooled,) = until(rig.spooled)
    assert b"in-the-clear" not in spooled.read_bytes()
    assert spooled.stat().st_mode & 0o777 == 0o600
    kill(first)
    second = rig.start("worker", lease_seconds=1)
    until(lambda: "is full" in second.log.read_text())
    with monkeypatch.context() as patch, pytest.raises(InfrastructureError, match="is full"):
        patch.setattr("shadowplan.client.waiting.WORKER_GRACE_SECONDS", 0)
        run.wait()
    fill(rig, False)
    until(lambda: rig.info(second))
    assert rig.outcome(run) == MADE_ONCE
    assert rig.outcome(rig.apply("next")) == MADE_ONCE
    assert not rig.spooled()


def test_a_worker_whose_spool_fails_too_keeps_the_answer_and_does_not_exit(rig):
    (rig.folder / "file").touch()
    worker = rig.worker(NEVER, spool_dir="file/spool")
    gate, run = rig.api.hold("create"), rig.apply("s")
    gate.wait()
    fill(rig)
    worker.terminate()
    gate.open()
    until(lambda: "the spool failed" in worker.log.read_text())
    worker.join(1)
    assert worker.is_alive()
    fill(rig, False)
    assert exit_code(worker) == 0
    assert list(rig.objects(run.stack).values()) == rig.api.ids("s")


def test_a_damaged_file_in_the_spool_holds_up_nothing(rig):
    worker, gate, run = rig.worker(NEVER), rig.api.hold("create"), rig.apply("s")
    gate.wait()
    fill(rig)
    gate.open()
    (spooled,) = until(rig.spooled)
    damaged = spooled.with_name("0.ending")
    damaged.write_bytes(spooled.read_bytes()[:-1])
    fill(rig, False)
    assert rig.outcome(run) == MADE_ONCE
    until(lambda: rig.spooled() == [damaged])
    until(lambda: "0.ending is left where it is" in worker.log.read_text())


def test_a_script_whose_reply_is_lost_takes_effect_once_and_strands_no_job(rig, proxy):
    rig.worker(NEVER, journal_url=proxy.url)
    rig.apply("loads-the-scripts").wait()
    for operation, step, script in [
        ("diff", "woken", claims._CLAIM),
        ("start", "ending", claims._END),
        ("create", "intending", claims._INTEND),
        ("create", "ending", claims._END),
        ("finish", "ending", claims._END),
    ]:
        stack = f"{operation}-{step}"
        trap, run = rig.trap(stack, operation, step), rig.apply(stack)
        trap.wait()
        proxy.lose_reply(script.sha, cut=True)
        trap.open()
        assert rig.outcome(run) == MADE_ONCE
        until(lambda script=script: proxy.struck and proxy.struck.pop() == script.sha)
        assert [type(one).__name__[:3] for one in rig.events(stack)] == ["Job", "Int", "Job"]


@pytest.mark.parametrize(("step", "script"), [("intending", "_INTEND"), ("ending", "_END")])
def test_a_withheld_reply_times_out_and_nothing_runs_twice(rig, proxy, step, script):
    rig.worker(3, journal_url=f"{proxy.url}?socket_timeout=1", broker_url=rig.url)
    rig.apply("loads-the-scripts").wait()
    trap, run = rig.trap("s", "create", step), rig.apply("s")
    trap.wait()
    proxy.lose_reply(getattr(claims, script).sha, cut=False)
    trap.open()
    assert rig.outcome(run) == MADE_ONCE
    assert proxy.struck


def test_a_worker_that_is_cut_off_delivers_its_answer_once_it_is_back(rig, proxy):
    rig.worker(1, journal_url=proxy.url)
    gate, run = rig.api.hold("create"), rig.apply("s")
    gate.wait()
    proxy.refusing = True
    proxy.cut()
    gate.open()
    until(rig.spooled)
    rig.worker(1, spool_dir="elsewhere")
    assert rig.outcome(run) == ("failed", "unknown", 1)
    proxy.refusing = False
    until(lambda: not rig.spooled())
    assert rig.outcome(run) == ("failed", "in state", 1)


def test_recovery_goes_on_while_the_outboxs_redis_is_away(rig, proxy, sentry):
    rig.api.fail("create", "alerts")
    victim = rig.worker(1, env={"SENTRY_DSN": ""})
    rig.outcome(rig.apply("alerts"))
    trap, run = rig.trap("s", "create", "claimed"), rig.apply("s")
    trap.wait()
    kill(victim)
    proxy.refusing = True
    rig.worker(2, findings_url=proxy.url)
    assert rig.outcome(run) == MADE_ONCE
    proxy.refusing = False
    sentry.wait_for(lambda: sentry.events)


def test_messages_may_be_lost_repeated_or_nonsense(rig, proxy):
    proxy.refusing = True
    rig.env["CELERY_BROKER_URL"] = proxy.url  # Celery would prefer it to our setting.
    lost = rig.apply("lost")
    assert rig.redis.client.delete(*QUEUES)
    worker, gate = rig.worker(), rig.api.hold("create", "repeated")
    repeated, broker = rig.apply("repeated"), Broker.beside(rig.store)
    gate.wait()
    rig.redis.client.lpush("apply", "not a message", "{}")
    broker.publish(Wake(run, queue, copies=5) for run in (repeated.id, "no") for queue in QUEUES)
    # The nonsense ends the consumer, and the next one must not wait for the create.
    until(lambda: not any(map(broker.depth, QUEUES)))
    assert "Unrecoverable error" in worker.log.read_text()
    gate.open()
    assert [rig.outcome(lost), rig.outcome(repeated)] == [MADE_ONCE] * 2
    broker.publish([Wake(repeated.id, "apply")])
    assert rig.outcome(rig.apply("after")) == MADE_ONCE
    assert rig.api.creates.total() == 3
    assert worker.is_alive()


def test_no_call_is_made_until_the_replicas_have_its_intent(rig, tmp_path):
    rig.redis.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", rig.redis.port) as replica:
        until(lambda: describe_server(redis_of(rig.store)).replicas == 1)
        rig.worker(1)
        # A worker that has already missed the replica would not even write the intent.
        trap, run = rig.trap("unconfirmed", "create", "intending"), rig.apply("unconfirmed")
        trap.wait()
        pause(replica.process)
        trap.open()
        until(lambda: rig.store.head("unconfirmed", A).state.intents)
        time.sleep(1)
        assert not rig.api.creates
        resume(replica.process)
        assert run.wait().status == "succeeded"

        gate, run = rig.api.hold("create", after=True), rig.apply("s")
        gate.wait()
        pause(replica.process)  # It gets nothing more before it takes the primary's place.
        rig.redis.kill()
        resume(replica.process)
        replica.client.replicaof("NO", "ONE")
        rig.start("worker", journal_url=replica.url, lease_seconds=1)
        until(lambda: any(map(replica.client.scard, replica.client.keys("*:unknown"))))
        assert rig.api.creates == {"s": 1, "unconfirmed": 1}
        rig.redis.start()


def test_a_worker_refuses_a_redis_that_may_evict(rig):
    rig.redis.client.config_set("maxmemory-policy", "volatile-lru")
    assert "Set it to noeviction" in rig.command("worker", code=1)
