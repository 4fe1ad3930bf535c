"""Watching a long backlog must not add to it."""

from unittest import mock

import pytest

from shadowplan.fleet.driving.open_run import OpenRuns
from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Request, partition_in
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.recovery.sweeper import Sweeper
from shadowplan.journal.connection import redis_of


@pytest.mark.parametrize(
    ("queued", "waited_seconds", "repeats"),
    [(0, 5, 1), (10, 5, 0), (10, 120, 1), (5000, 120, 0), (5000, 600, 1)],
)
def test_a_message_counts_as_lost_later_in_a_longer_queue(journal, queued, waited_seconds, repeats):
    broker = Broker.beside(journal)
    claims = Claims(journal, broker, 60)
    run = claims.submit(Request(kind="apply", stack="s")).id
    broker.drop(["diff"])
    if queued:
        broker.publish([Wake("run-of-another", "diff", copies=queued)])
    woken = journal.now() - 1000 * waited_seconds
    redis_of(journal).hset(partition_in(run).run(run), "woken", woken)

    Sweeper(claims).tend_runs()

    assert broker.depth("diff") == queued + repeats


def test_a_worker_with_many_open_runs_seldom_looks_at_them_all(journal):
    claims, runs = Claims(journal, Broker.beside(journal), 60), Runs(journal)
    served = OpenRuns(runs, plugins=None)
    run = claims.submit(Request(kind="apply", stack="s")).id
    served.keep(mock.Mock(id=run), "epoch")

    with (
        mock.patch("shadowplan.fleet.driving.open_run._RUNS_LOOKED_AT_PER_SECOND", 0.001),
        mock.patch.object(runs, "progresses", wraps=runs.progresses) as looks,
    ):
        served.release_ended()
        served.release_ended()

    assert looks.call_count == 1
