import pytest

from shadowplan.journal.connection import redis_of
from tests.support.journals import random_strings
from tests.support.waiting import until


def compacted(fleet):
    """used_memory, less connections' buffers, and what the keys alone take."""
    fleet.run("compact", "--all")
    with fleet.journal() as journal:
        redis = redis_of(journal)
        until(lambda: not redis.info("memory")["lazyfree_pending_objects"])
        clients = sum(int(one["tot-mem"]) for one in redis.client_list())
        used = redis.info("memory")["used_memory"] - clients
        return used, sum(redis.memory_usage(key, samples=0) or 0 for key in set(redis.scan_iter()))


@pytest.mark.parametrize(
    ("count", "refreshes"), [(300, 3), pytest.param(1000, 100, marks=pytest.mark.slow)]
)
def test_a_small_instance_takes_under_6_kb_and_refreshes_add_nothing(fleet, count, refreshes):
    fleet.worker()
    fleet.client.apply(random_strings(1), stack="warm-up").wait()
    fleet.client.refresh(stack="warm-up").wait()
    empty, _ = compacted(fleet)

    fleet.client.apply(random_strings(count), stack="shop").wait()
    fleet.client.refresh(stack="shop").wait()  # The first notes when each was found unchanged.
    (applied, in_keys), state = compacted(fleet), fleet.client.state("shop")
    for _ in range(refreshes):
        fleet.client.refresh(stack="shop").wait()
    refreshed, in_keys_after = compacted(fleet)

    print(f"Bytes each: {(applied - empty) / count:.0f}, then {(refreshed - empty) / count:.0f}")
    assert (max(applied, refreshed) - empty) / count <= 6000
    # used_memory wanders by some hundred kB with the same data, so growth is judged by the keys.
    assert in_keys_after <= in_keys * 1.01
    assert fleet.client.state("shop") == state
    assert not fleet.client.plan(stack="shop").wait().plan.has_changes
