"""Page times at 100,000 instances. Run it with `-m slow -s` to see them."""

import statistics
import time

import pytest
from msgspec.structs import replace

from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Append, pages
from tests.support.console import Console

INSTANCES = 100_000
STACK = {
    "terraform": {"required_providers": {"random": {"source": "hashicorp/random"}}},
    "resource": {"random_pet": {"web": {"count": 1}}},
}


def copy_instance(journal, stacks):
    event = list(journal.history("s0", "random_pet.web[0]"))[-1].open(journal.keyring)
    for stack in (f"s{number}" for number in range(stacks)):
        for page in pages(f"random_pet.web[{index}]" for index in range(INSTANCES // stacks)):
            journal.append([Append(stack=stack, address=one, event=event) for one in page])


def copy_change(journal, run, copies):
    runs = Runs(journal)
    [(_, planned)] = runs.planned(run)
    for page in pages(f"random_pet.web[{index}]" for index in range(copies)):
        pipeline = redis_of(journal).pipeline(transaction=False)
        for address in page:
            job = f"diff::{address}"
            pipeline.hset(*runs.result_write(run, job, replace(planned, address=address)))
            pipeline.hset(partition_of("s0").run(run, "changes"), job, "create")
        pipeline.execute()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("stacks", [1, 10_000])
def test_pages_stay_small_at_100000_instances(fleet, stacks):
    fleet.replays_clean = False
    fleet.worker()
    run = fleet.client.apply(STACK, stack="s0")
    run.wait()
    with fleet.journal() as journal:
        copy_instance(journal, stacks)
        copy_change(journal, run.id, INSTANCES // stacks)
    console = Console(fleet)
    assert "100,000 instances" in console.get("/search?q=web").text
    for path in [
        *("/", "/metrics", "/stacks", "/stack?name=s0", "/stack?name=s0&q=777"),
        *("/search?q=777", "/search?q=web", f"/run?id={run.id}"),
        *("/instance?id=s0/random_pet.web[0]", "/job?id=s0/random_pet.web[0]@3"),
    ]:
        times = []
        for _ in range(7):
            started = time.perf_counter()
            page = console.get(path)
            times.append(time.perf_counter() - started)
        assert page.status == 200 and len(page.source) < 100_000
        print(f"{stacks:6,} stacks  {statistics.median(times) * 1000:5.0f} ms  {path}")
