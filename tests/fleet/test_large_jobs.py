import threading

import pytest

from shadowplan.fleet.large_jobs import LargeJobs
from shadowplan.fleet.queue.claims import Lease

MIB = 1 << 20


def lease(run, index, resource="x.a"):
    ticket = f"1:diff::{resource}[{index}]"
    return Lease(run=run, stack=run, ticket=ticket, token=f"{run} {ticket}")


class Waits(Exception):
    pass


class NoPatience(threading.Event):
    def is_set(self):
        raise Waits


def waits(method, *arguments):
    try:
        method(*arguments, NoPatience())
    except Waits:
        return True
    return False


@pytest.mark.parametrize(
    ("running", "next_job", "has_to_wait"),
    [
        ([], ("a", 100), False),
        ([("a", 8)], ("a", 8), False),
        ([("a", 8), ("a", 8)], ("a", 8), True),
        ([("a", 8), ("a", 8)], ("b", 8), False),
        ([("a", 16), ("b", 16)], ("c", 1), True),
        ([("a", 100)], ("a", 0.1), False),
    ],
)
def test_large_jobs_take_turns_and_one_run_gets_half_the_room(running, next_job, has_to_wait):
    jobs = LargeJobs(32 * MIB)
    for index, (run, size) in enumerate(running):
        assert not waits(jobs.admit, lease(run, index), size * MIB)

    run, size = next_job
    assert waits(jobs.admit, lease(run, "next"), size * MIB) == has_to_wait


def test_a_job_waits_before_its_evaluation_if_its_resource_was_large():
    jobs = LargeJobs(32 * MIB)
    assert not waits(jobs.admit, lease("a", 0), 16 * MIB)

    assert waits(jobs.expect, lease("a", 1))
    assert not waits(jobs.expect, lease("a", 1, "x.small"))
    jobs.release(lease("a", 0))
    assert not waits(jobs.expect, lease("a", 1))
    assert not waits(jobs.admit, lease("a", 1), 10)
    assert not waits(jobs.admit, lease("a", 2), 16 * MIB)
