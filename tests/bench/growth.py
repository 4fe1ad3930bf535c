"""What grows with the number of instances: time, memory, the journal and its replay."""

import json
import sys
from collections import defaultdict

from tests.bench.measuring import (
    Figure,
    durable_fleet,
    memory_mb,
    ratios,
    redis_kb,
    strings,
    timed,
    warm_up,
)
from tests.support.api import Api
from tests.support.waiting import until
from tests.support.watching import strict, watch_once

APPLY = ("apply", "--auto-approve", "--stack", "big")


def ten_thousand(rounds):
    seconds, redis, worker_kb = defaultdict(list), defaultdict(list), defaultdict(list)
    replays, applies = [], []
    for _ in range(rounds):
        for count in (1000, 10_000):
            with durable_fleet() as fleet:
                worker = fleet.worker()
                warm_up(fleet)
                fleet.write(strings(count))
                empty = redis_kb(fleet)
                seconds[count].append(timed(fleet.run, *APPLY))
                redis[count].append((redis_kb(fleet) - empty) / count)
                worker_kb[count].append(memory_mb(worker) * 1024 / count)
                if count == 10_000:
                    replays.append(2 * count / timed(_replay, fleet, 2 * count))
                    applies.append(count / seconds[count][-1])
    took = {f"{count:,}": each for count, each in seconds.items()}
    name = "Apply 10,000 against 1,000, per instance"
    yield Figure(
        f"{name}: time", ratios(seconds[10_000], seconds[1000], 0.1), at_most=1.2, seconds=took
    )
    yield Figure(f"{name}: Redis", ratios(redis[10_000], redis[1000]), at_most=1.2)
    yield Figure(f"{name}: worker", ratios(worker_kb[10_000], worker_kb[1000]), at_most=1.2)
    yield Figure("Engine replay, one process", replays, "jobs/s", at_least=1500)
    yield Figure("  Against the instances a worker applies", ratios(replays, applies), at_least=4)
    yield Figure("  Against the jobs it runs for them, two each", ratios(replays, applies, 0.5))


def journal_memory(_rounds):
    count = 1000
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        empty = compacted_kb(fleet)
        fleet.client.apply(strings(count), stack="big").wait()
        applied, compacted = redis_kb(fleet), compacted_kb(fleet)
        for _ in range(100):
            fleet.client.refresh(stack="big").wait()
        refreshed, again = redis_kb(fleet), compacted_kb(fleet)
    yield Figure("Redis per instance, compacted", [(compacted - empty) / count], "kB", at_most=6)
    yield Figure(
        "  Before compaction, with the run's plan and log", [(applied - empty) / count], "kB"
    )
    yield Figure("  After 100 refreshes, compacted", [(again - empty) / count], "kB", at_most=6)
    yield Figure("  Each refresh adds until then", [(refreshed - compacted) / count / 100], "kB")


def drifted_watch(rounds):
    seconds = defaultdict(list)
    with durable_fleet() as fleet, Api() as api:
        fleet.worker()
        for count in (50, 500):
            files = strict(api.stack("a"))
            files["resource"]["restapi_object"]["a"]["count"] = count
            keepers = {"of": "${restapi_object.a[count.index].id}"}
            files["resource"]["random_pet"] = {"b": {"count": count, "keepers": keepers}}
            fleet.client.apply(files, stack=f"of-{count}").wait()
        for data in api.objects.values():
            data["seen"] = 1
        for count in (50, 500) * rounds:
            seconds[count].append(timed(watch_once, fleet, f"of-{count}"))
    took = {str(count): each for count, each in seconds.items()}
    name = "A watch over 500 drifted instances with a dependent, against 50"
    yield Figure(name, ratios(seconds[500], seconds[50]), at_most=12, seconds=took)


def recording_share(rounds):
    """With one job at a time, so that no thread's wait for another is counted."""
    writing, with_waits = [], []
    for _ in range(rounds):
        with durable_fleet() as fleet:
            command = [sys.executable, "-P", __file__.replace("growth.py", "timed_worker.py")]
            worker = fleet.worker("--concurrency", 1, command=command)
            fleet.client.apply(strings(1000), stack="big").wait()
            worker.terminate()
            worker.wait()
            spent = json.loads((fleet.folder / "spent.json").read_text())
        writing.append(100 * spent["recording"] / spent["working"])
        with_waits.append(100 * (spent["recording"] + spent["redis"]) / spent["working"])
    yield Figure("Recording's share of a worker's time", writing, "%", at_most=15)
    yield Figure("  With Redis's round trips and syncs, claims included", with_waits, "%")


def hundred_thousand(_rounds):
    count = 100_000
    with durable_fleet() as fleet:
        worker = fleet.worker()
        fleet.write(strings(count))
        yield Figure("100,000: apply", [timed(fleet.run, *APPLY)], "s")
        yield Figure("100,000: Redis after the apply", [redis_kb(fleet) / 1000], "MB")
        yield Figure("100,000: refresh", [timed(fleet.run, "refresh", "--stack", "big")], "s")
        yield Figure("100,000: replay of 300,000 jobs", [timed(_replay, fleet, 3 * count)], "s")
        yield Figure("100,000: worker's peak memory", [memory_mb(worker)], "MB")
        yield Figure("100,000: Redis after compaction", [compacted_kb(fleet) / 1000], "MB")


def _replay(fleet, jobs):
    report = fleet.json("replay", "big", "--json")
    assert (report["matched"], report["findings"]) == (jobs, [])


def compacted_kb(fleet):
    fleet.run("compact", "--all")
    until(lambda: not fleet.redis.client.info("memory")["lazyfree_pending_objects"])
    return redis_kb(fleet)
