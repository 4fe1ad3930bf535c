"""A call that hangs, or a worker that differs, holds up nothing else."""

import threading
import time

import pytest

from shadowplan import NoWorkerError
from shadowplan.fleet.queue.rate_limits import RateLimits
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import FLEET
from shadowplan.lifecycle.jobs import Subject
from shadowplan.lifecycle.provider import READ
from shadowplan.settings import RateLimit, Settings
from tests.support.waiting import until


def test_a_cancel_abandons_a_hung_read_which_status_names_and_sentry_hears_of(rig, sentry):
    quick = {"shadowplan.fleet.slow_jobs.SLOW_SECONDS": 0.2}
    rig.worker(constants=quick | {"shadowplan.fleet.slow_jobs.STUCK_SECONDS": 1})
    rig.apply("s").wait()
    gate, hung = rig.api.hold("read", times=1), rig.client.refresh(stack="s")
    gate.wait()
    until(lambda: "Stuck: s/restapi_object.a: ReadResource" in rig.command("status"))
    sentry.wait_for(lambda: "stuck" in sentry.text)
    hung.cancel()
    assert rig.apply("s", size=2).wait(30) and hung.status == "cancelled"


def test_a_stack_with_a_hung_api_may_use_every_thread_and_starves_no_other(rig):
    rig.worker(concurrency=4)
    names = [f"n{number}" for number in range(30)]
    rig.client.apply(rig.api.stack(*names), stack="hung").wait()
    rig.api.hold("read")
    hung = rig.client.refresh(stack="hung")
    until(lambda: rig.api.active >= 4)
    rig.client.apply({"resource": {"random_pet": {"a": {"count": 9}}}}, stack="other").wait(30)
    assert hung.status == "running"
    hung.cancel()


def test_a_clock_that_steps_back_does_not_stall_a_rate(journal):

    settings = Settings(rate_limits=(RateLimit(provider="restapi", calls_per_second=10),))
    limits = RateLimits(journal, settings, threading.Event())
    subject = Subject(
        stack="s", address="a.b", type="a", source="hashicorp/restapi", version="1", build=""
    )

    def call():
        with limits.turns(subject, "", False, threading.Event())(READ):
            return time.monotonic()

    call()
    (key,) = redis_of(journal).keys(f"{FLEET}*:due")
    redis_of(journal).set(key, f"{(time.time() + 3600) * 1000} 100")
    started = time.monotonic()
    assert call() - started < 30


@pytest.mark.parametrize("difference", ["no provider", "other rules"])
def test_a_worker_that_differs_leaves_a_replacement_to_one_that_can_finish_it(rig, difference):
    names = [f"n{number}" for number in range(8)]
    files, first = rig.api.stack(*names), rig.worker(concurrency=1)
    rig.client.apply(files, stack="s").wait()
    gate = rig.api.hold("delete", times=1)
    run = rig.client.apply(files, stack="s", replace=[f"restapi_object.{one}" for one in names])
    gate.wait()
    rig.write('[[policies]]\ndeny = ["delete"]', "other.toml")
    odd = {"no provider": {"plugin_dirs": rig.folder}, "other rules": {"config": "other.toml"}}
    rig.worker(**odd[difference])
    until(lambda: "The worker on" in rig.run("doctor", code=None).stdout)
    first.terminate()
    gate.open()
    first.join()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shadowplan.client.waiting.WORKER_GRACE_SECONDS", 1)
        with pytest.raises(NoWorkerError, match="No worker can serve"):
            run.wait(60)
    rig.worker()
    run.wait(60)
    assert rig.api.names() == names
