import threading

import pytest

from shadowplan import ProviderError, RunFailedError
from shadowplan.fleet.queue.rate_limits import RateLimits
from shadowplan.journal.connection import RedisHolder, connect
from shadowplan.lifecycle.jobs import Subject
from shadowplan.lifecycle.provider import APPLY, PLAN, READ
from shadowplan.settings import RateLimit, Settings
from tests.support.waiting import until

NAMES = [f"n{number}" for number in range(24)]


def two_workers(fleet, limit):
    fleet.write(f'[[rate_limits]]\nprovider = "restapi"\n{limit}\n', "shadowplan.toml")
    return [fleet.worker("--concurrency", 4), fleet.worker("--concurrency", 4)]


def test_two_workers_together_keep_to_a_concurrency_limit(fleet, api):
    workers = two_workers(fleet, "concurrency = 3")
    api.delay(0.2)
    fleet.client.apply(api.stack(*NAMES), stack="shop").wait()

    assert api.names() == sorted(NAMES)
    assert 1 < api.peak <= 3
    assert all("create done" in worker.log.read_text() for worker in workers)


def test_two_workers_together_keep_to_a_rate(fleet, api):
    workers = two_workers(fleet, "calls_per_second = 6")
    fleet.client.apply(api.stack(*NAMES), stack="shop").wait()

    times = sorted(request.time for request in api.requests)
    assert len(times) == len(NAMES)
    # Half a second allows for a first call that was slow to arrive.
    assert times[-1] - times[0] >= (len(NAMES) - 1) / 6 - 0.5
    assert all("create done" in worker.log.read_text() for worker in workers)


def test_a_read_that_fails_in_passing_is_tried_again(client, stack, api):
    client.apply(api.stack("a"), stack=stack).wait()
    api.fail("read", status=503, times=2)
    client.refresh(stack=stack).wait()
    assert [one.status for one in api.requests if one.operation == "read"] == [503, 503, 200]


def test_a_read_that_is_refused_and_a_create_that_fails_are_not(client, stack, api):
    client.apply(api.stack("a"), stack=stack).wait()
    api.fail("read", status=403, times=2)  # The second try is on a fresh process.
    with pytest.raises(RunFailedError) as failure:
        client.refresh(stack=stack).wait()
    assert isinstance(failure.value.errors["restapi_object.a"], ProviderError)

    api.fail("create", status=503, times=1)
    with pytest.raises(RunFailedError):
        client.apply(api.stack("a", "b"), stack=stack).wait()
    assert [one.status for one in api.requests if one.name == "b"] == [503]


class Caller(threading.Thread):
    def __init__(self, limits, *, type="t", config="c", background=False, method=READ):
        super().__init__(daemon=True)
        subject = Subject(stack="s", address="t.a", type=type, source="a/b", version="1", build="x")
        self.turn = limits.turns(subject, config, background, threading.Event())(method)
        self.calling, self.answered = threading.Event(), threading.Event()
        self.start()

    def run(self):
        with self.turn:
            self.calling.set()
            self.answered.wait()


def limited(url, **limit):
    settings = Settings(rate_limits=(RateLimit(concurrency=1, **limit),))
    return RateLimits(RedisHolder(connect(url)), settings, threading.Event())


def test_an_apply_goes_ahead_of_a_background_refresh_that_asked_first(redis_url):
    limits = limited(redis_url)
    first = Caller(limits)
    assert first.calling.wait(30)
    background = Caller(limits, background=True)
    apply = Caller(limits, method=APPLY)
    until(lambda: connect(redis_url).keys("*:urgent"))

    first.answered.set()
    assert apply.calling.wait(30) and not background.calling.is_set()
    apply.answered.set()
    assert background.calling.wait(30)


@pytest.mark.parametrize(
    ("limit", "second", "shares"),
    [
        ({}, {"type": "other"}, True),
        ({}, {"config": "other"}, False),
        ({}, {"method": PLAN}, False),
        ({"count_plans": True}, {"method": PLAN}, True),
        ({"per": "type"}, {"type": "other"}, False),
        ({"per": "fleet"}, {"config": "other"}, True),
    ],
)
def test_who_shares_a_budget(redis_url, limit, second, shares):
    limits = limited(redis_url, **limit)
    first = Caller(limits)
    assert first.calling.wait(30)
    other = Caller(limits, **second)
    until(lambda: other.calling.is_set() or connect(redis_url).keys("*:urgent"))
    assert other.calling.is_set() != shares
    first.answered.set()
    assert other.calling.wait(30)
    other.answered.set()
