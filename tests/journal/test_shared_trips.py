import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from shadowplan.journal import shared_trips
from shadowplan.journal.connection import Script, connect, redis_of
from shadowplan.journal.shared_trips import SharedTrips
from tests.support.waiting import until

ECHO = Script("if input == 3 then return redis.error_reply('three') end return input")


@pytest.fixture
def held_up(monkeypatch):
    """Holds the first round trip until `.go` is set, and lists the size of each."""
    send = shared_trips.run_scripts

    def sending(client, calls):
        sending.sizes.append(len(calls))
        if len(sending.sizes) == 1:
            sending.go.wait()
        return send(client, calls)

    sending.sizes, sending.go = [], threading.Event()
    monkeypatch.setattr(shared_trips, "run_scripts", sending)
    yield sending
    sending.go.set()


def gathered(trips, threads, held_up, monkeypatch):
    """Start one script, and five more while its round trip is under way."""
    monkeypatch.setattr(shared_trips, "_PATIENCE_SECONDS", 60)
    replies = [threads.submit(trips.run, ECHO.given("key", 0))]
    until(lambda: held_up.sizes)
    replies += [threads.submit(trips.run, ECHO.given("key", number)) for number in range(1, 6)]
    until(lambda: len(trips._waiting) == 5)
    held_up.go.set()
    return replies


def test_waiting_scripts_share_a_trip_and_each_gets_its_own_reply(journal, held_up, monkeypatch):
    with ThreadPoolExecutor(6) as threads:
        replies = gathered(SharedTrips(redis_of(journal)), threads, held_up, monkeypatch)

    assert held_up.sizes == [1, 5]
    assert "three" in str(replies.pop(3).exception())
    assert [reply.result() for reply in replies] == [0, 1, 2, 4, 5]


def test_each_script_of_a_failed_trip_raises(tmp_path, held_up, monkeypatch):
    with ThreadPoolExecutor(6) as threads:
        nowhere = SharedTrips(connect(f"unix://{tmp_path}/none"))
        replies = gathered(nowhere, threads, held_up, monkeypatch)

    assert [type(reply.exception()) for reply in replies] == [redis.ConnectionError] * 6


def test_a_trip_that_hangs_does_not_hold_up_later_scripts(journal, held_up):
    trips = SharedTrips(redis_of(journal))
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(trips.run, ECHO.given("key", 1))
        until(lambda: held_up.sizes)
        try:
            assert trips.run(ECHO.given("key", 2)) == 2
            assert not first.done()
        finally:
            held_up.go.set()
    assert first.result() == 1
