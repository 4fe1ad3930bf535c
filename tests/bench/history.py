"""Asking the journal questions, at the size of a large fleet."""

import json
import re
import subprocess
import sys
import time

from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import instance_id, partition_of
from tests.bench.measuring import Figure, durable_fleet, strings

STACKS, INSTANCES = 1000, 100
# The command reports on itself, since the kernel's count for a child starts at its parent's size.
MEASURED = """
import atexit, runpy, sys, time
status = lambda: open("/proc/self/status").read() + f"CPU: {time.process_time()}"
atexit.register(lambda: print(status(), file=sys.stderr))
runpy.run_module("shadowplan_workers", run_name="__main__")
"""
QUERIES = {
    "one in a hundred": (["--where", 'self.keepers.number == "7"'], STACKS),
    "all": (["--where", "self.length == 16"], STACKS * INSTANCES),
}


def query(rounds):
    with durable_fleet() as fleet:
        worker = fleet.worker()
        fleet.client.apply(strings(INSTANCES), stack="stack-0").wait()
        worker.terminate()
        worker.wait()
        with fleet.journal() as journal:
            copy_state(journal, "stack-0", [f"stack-{number}" for number in range(1, STACKS)])
        for name, (options, expected) in QUERIES.items():
            samples = [measured_query(fleet, options, expected) for _ in range(rounds)]
            seconds, cpu, megabytes = map(list, zip(*samples, strict=True))
            title = f"`query --json` over {STACKS * INSTANCES:,}, finding {name}"
            yield Figure(title, seconds, "s", at_most=10, seconds={"CPU": cpu})
            yield Figure("  Its peak memory", megabytes, "MB", at_most=300)


def copy_state(journal, original, copies):
    """A query reads only state, so the copies get no events."""
    states = dict(journal.states(original))
    for stack in copies:
        sealed = {
            address: journal.seal_state(instance_id(stack, address), state)
            for address, state in states.items()
        }
        pipeline = redis_of(journal).pipeline()
        pipeline.hset(partition_of(stack).states(stack), mapping=sealed)
        pipeline.hset(partition_of(stack).serials, stack, len(sealed)).execute()


def measured_query(fleet, options, expected):
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-P", "-c", MEASURED, "query", "random_string", "--json", *options],
        cwd=fleet.folder,
        env=fleet.env,
        capture_output=True,
        text=True,
        check=True,
    )
    seconds = time.perf_counter() - started
    assert len(json.loads(done.stdout)["instances"]) == expected
    kilobytes = int(re.search(r"VmHWM:\s+(\d+)", done.stderr)[1])
    return seconds, float(done.stderr.rpartition("CPU: ")[2]), kilobytes / 1024
