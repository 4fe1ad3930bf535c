import pytest

from tests.support.journals import random_strings
from tests.support.waiting import until


def used_memory(fleet):
    """Less what connections hold, which comes and goes with the worker's threads."""
    fleet.run("compact", "--all")
    with fleet.journal() as journal:
        until(lambda: not journal.redis.info("memory")["lazyfree_pending_objects"])
        clients = sum(int(one["tot-mem"]) for one in journal.redis.client_list())
        return journal.redis.info("memory")["used_memory"] - clients


@pytest.mark.parametrize(
    ("count", "refreshes"), [(100, 10), pytest.param(1000, 100, marks=pytest.mark.slow)]
)
def test_a_small_instance_takes_under_6_kb_and_refreshes_add_nothing(fleet, count, refreshes):
    fleet.worker()
    fleet.client.apply(random_strings(1), stack="warm-up").wait()
    fleet.client.refresh(stack="warm-up").wait()
    empty = used_memory(fleet)

    fleet.client.apply(random_strings(count), stack="shop").wait()
    applied, state = used_memory(fleet), fleet.client.state("shop")
    for _ in range(refreshes):
        fleet.client.refresh(stack="shop").wait()
    refreshed = used_memory(fleet)

    print(f"Bytes each: {(applied - empty) / count:.0f}, then {(refreshed - empty) / count:.0f}")
    assert (applied - empty) / count <= 6000
    # Redis's own statistics grow by a few kB with each command that it has not seen before.
    assert refreshed - applied < 100_000
    assert fleet.client.state("shop") == state
    assert not fleet.client.plan(stack="shop").wait().plan.has_changes
