import pytest

from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims, Ending
from shadowplan.fleet.queue.model import Request
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Head
from shadowplan.planning.model import Gate, Phase
from tests.support.journals import ADDRESS, STACK, answer, intent, kinds, stored
from tests.support.waiting import until

REQUEST = Request(kind="apply", stack=STACK)


@pytest.fixture
def claims(journal):
    return Claims(journal, Broker.beside(journal), 60)


def applying(claims, *gates):
    run = claims.submit(REQUEST).id
    phase = Phase("apply", "apply", "finish", list(gates or [Gate([f"create::{ADDRESS}"], set())]))
    start = claims.claim(run, "diff")
    assert claims.end(start.lease, Ending(phase=phase, writes=(plan_run_of(run),)))[0]
    return run


def plan_run_of(run):
    return partition_of(STACK).run(run), "plan_run", run.encode()


@pytest.mark.parametrize(
    ("fields", "value", "comes_along"),
    [(0, "", True), (3, "small", True), (200, "small", False), (1, "x" * 300_000, False)],
    ids=["empty", "small", "many", "large"],
)
def test_a_step_gets_its_stacks_state_with_its_claim_only_if_that_is_small(
    claims, journal, fields, value, comes_along
):
    states = {f"x.n{number}".encode(): value.encode() for number in range(fields)}
    for address, state in states.items():
        redis_of(journal).hset(partition_of(STACK).states(STACK), address, state)

    parts = dict(claims.claim(claims.submit(REQUEST).id, "diff").read_ahead)

    assert (b"states" in parts) == comes_along
    if comes_along:
        assert dict(zip(parts[b"states"][::2], parts[b"states"][1::2], strict=True)) == states


def test_a_run_comes_back_from_the_script_that_queued_it(claims, journal):
    run = claims.submit(REQUEST)

    assert (run.stack, run.status, run.has_turn) == (STACK, "queued", True)
    assert run == Runs(journal).progress(run.id)
    assert claims.submit(Request(kind="refresh", stack=STACK, background=True)) is None


def test_a_job_is_claimed_once_and_only_after_those_that_it_waits_for(claims, journal):
    run = applying(claims, Gate(["create::x.a"], set()), Gate(["create::x.b"], {0}))

    first = claims.claim(run, "apply")
    assert (first.job.address, claims.claim(run, "apply")) == ("x.a", None)
    _, second = claims.end(first.lease, Ending(), then="apply")
    assert second.job.address == "x.b"
    assert claims.end(first.lease, Ending()) == (False, None)
    _, closer = claims.end(second.lease, Ending(), then="apply")
    claims.end(closer.lease, Ending(close="succeeded"))

    progress = Runs(journal).progress(run)
    assert (progress.status, progress.done, progress.total) == ("succeeded", 2, 2)


def test_an_intent_that_is_sent_twice_is_written_once(claims, journal):
    lease, append = claims.claim(applying(claims), "apply").lease, intent()

    assert [claims.intend(lease, append, Head())[0] for _ in range(2)] == ["ok", "duplicate"]
    assert claims.end(lease, Ending(appends=(answer("one"),)))[0]
    assert kinds(journal) == [(1, "intent"), (2, "job")]
    assert journal.head(STACK, ADDRESS).state.current == stored("one")


def test_an_intent_that_landed_before_a_cancel_is_not_disowned_when_it_is_sent_again(claims):
    run = applying(claims)
    lease, append = claims.claim(run, "apply").lease, intent()
    claims.intend(lease, append, Head())  # Its reply is lost.
    claims.cancel(run)

    assert claims.intend(lease, append, Head())[0] == "duplicate"


def test_a_live_lease_is_kept_and_a_lost_one_is_fenced_off(claims, journal):
    run = applying(claims)
    lease = claims.claim(run, "apply").lease
    assert claims.take_over(run, lease.ticket) is None

    claims.lease_seconds = 0.001
    claims.renew([lease], journal)
    until(lambda: claims.take_over(run, lease.ticket))

    assert claims.intend(lease, intent(), Head())[0] == "lost"
    assert not claims.end(lease, Ending(appends=(answer("one"),)))[0]
    assert kinds(journal) == []


def test_a_cancelled_run_writes_no_new_intent_and_hands_on_its_lock(claims, journal):
    run = applying(claims)
    lease, waiting = claims.claim(run, "apply").lease, claims.submit(REQUEST).id
    _, head = claims.intend(lease, intent(), Head())
    redis_of(journal).config_set("maxmemory", 1)
    claims.cancel(run)
    redis_of(journal).config_set("maxmemory", 0)

    assert Runs(journal).progress(waiting).status == "queued"
    assert claims.intend(lease, intent(), head)[0] == "cancelled"
    claims.end(lease, Ending(status="cancelled"))
    assert [Runs(journal).progress(one).status for one in (run, waiting)] == [
        "cancelled",
        "queued",
    ]


def test_a_cancel_does_not_wait_for_a_job_that_has_written_no_intent(claims, journal):
    run = applying(claims)
    lease = claims.claim(run, "apply").lease

    claims.cancel(run)

    assert Runs(journal).progress(run).status == "cancelled"
    assert claims.renew([lease], journal) == [lease.token]
    assert claims.intend(lease, intent(), Head())[0] == "lost"


def test_an_idempotency_key_gives_one_run_and_pruning_leaves_no_key_of_it(claims, journal):
    run = claims.submit(REQUEST, idempotency_key="order 1").id
    assert claims.submit(REQUEST, idempotency_key="order 1").id == run

    claims.cancel(run)
    assert claims.prune(run)
    assert not redis_of(journal).keys(f"*{run}*")
    assert claims.submit(REQUEST, idempotency_key="order 1").id != run
