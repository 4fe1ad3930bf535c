"""A fleet at work: many stacks, slow APIs, more workers."""

from collections import defaultdict

from tests.bench.measuring import (
    Figure,
    durable_fleet,
    forget_state,
    memory_mb,
    ratios,
    timed,
    tool,
)
from tests.support.api import Api
from tests.support.waiting import until

STACKS, CONFIGURATIONS, SAMPLE = 2000, 20, 10
CONCURRENCY = 16


def many_stacks(rounds):
    took, memory = defaultdict(list), []
    with durable_fleet() as fleet, Api() as api:

        def tenant(number):
            return api.stack("a", provider={"headers": {"X-Region": str(number % CONFIGURATIONS)}})

        def apply_all(prefix, count):
            runs = [fleet.client.apply(tenant(n), stack=f"{prefix}-{n}") for n in range(count)]
            for run in runs:
                run.wait()

        def apply_sample():
            for _ in range(SAMPLE):
                forget_state(tofu)
                tofu.apply()

        worker = fleet.worker()
        tofu = tool(fleet, "tofu", tenant(0))
        apply_all("warm-up", CONFIGURATIONS)
        for number in range(rounds):
            took["tofu, per stack"].append(timed(apply_sample) / SAMPLE)
            took["shadowplan, per stack"].append(timed(apply_all, number, STACKS) / STACKS)
            memory.append(memory_mb(worker, "VmRSS"))
        assert api.creates["a"] == CONFIGURATIONS + rounds * (STACKS + SAMPLE)

        gate = api.hold("create")
        slow = [fleet.client.apply(tenant(n), stack=f"slow-{n}") for n in range(4 * CONCURRENCY)]
        gate.wait(CONCURRENCY)
        meanwhile = [
            timed(lambda n=n: fleet.client.refresh(stack=f"0-{n}").wait()) for n in range(20)
        ]
        gate.open()
        for run in slow:
            run.wait()
    faster = ratios(took["tofu, per stack"], took["shadowplan, per stack"])
    name = f"Apply {STACKS:,} stacks, one worker: against tofu"
    yield Figure(name, faster, at_least=20, seconds=dict(took))
    yield Figure(f"  Worker's memory after each {STACKS:,}", memory, "MB")
    yield Figure("  A refresh while slow creates fill the worker", meanwhile, "s")


def slow_creates(rounds):
    count, over, others = 500, [], []
    with durable_fleet() as fleet, Api() as api:
        fleet.worker("--concurrency", CONCURRENCY)
        fleet.client.apply(api.stack("warm-up"), stack="warm-up").wait()
        api.delay(1, "create")
        fleet.write(_counted(api, count))
        for number in range(rounds):
            seconds = timed(fleet.run, "apply", "--auto-approve", "--stack", number)
            over.append(seconds / (count / CONCURRENCY))
        api.reset_rules()

        gate = api.hold("create", times=1)
        before = api.creates.total()
        run = fleet.client.apply(_counted(api, count), stack="one-stuck")
        gate.wait()
        until(lambda: api.creates.total() - before == count - 1)
        others.append(api.creates.total() - before)
        gate.open()
        run.wait()
    yield Figure(
        f"{count} creates of 1 s: over what {CONCURRENCY} threads allow", over, at_most=1.3
    )
    yield Figure("  Creates that ended while one was stuck", others, f"of {count - 1}")


def more_workers(rounds):
    count, concurrency, took = 160, 4, defaultdict(list)
    with durable_fleet() as fleet, Api() as api:
        api.delay(1, "create")
        fleet.write(_counted(api, count))
        running = 0
        for workers in (1, 2, 4):
            for _ in range(workers - running):
                fleet.worker("--concurrency", concurrency)
            running = workers
            fleet.client.apply(_counted(api, 16), stack=f"warm-up-{workers}").wait()
            for number in range(rounds):
                arguments = ("apply", "--auto-approve", "--stack", f"{workers}-{number}")
                took[workers].append(timed(fleet.run, *arguments))
    for workers in (2, 4):
        seconds = {"one worker": took[1], f"{workers} workers": took[workers]}
        faster = ratios(took[1], took[workers])
        yield Figure(
            f"Slow API: {workers} workers against one",
            faster,
            at_least=0.9 * workers,
            seconds=seconds,
        )


def _counted(api, count):
    stack = api.stack("a")
    stack["resource"]["restapi_object"]["a"]["count"] = count
    return stack
