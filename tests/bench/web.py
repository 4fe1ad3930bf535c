"""What a token's holder waits for: the API's server, and the shadows behind it."""

import asyncio
import json
import os
import resource
import time

from shadowplan.journal import keys
from tests.bench.measuring import Figure, cpu_seconds, durable_fleet, memory_mb, ratios, timed
from tests.support.api import Api
from tests.support.project import COMMAND
from tests.support.served import Served
from tests.support.waiting import until

WAITERS, RUNS, SENDERS = 1000, 2000, 16
PREVIEWERS = f"{keys.SHADOW}previewers"
TENANT = {
    "variable": {"size": {"type": "number"}},
    "resource": {"random_pet": {"name": {"length": "${var.size}"}}},
}


def web_api(rounds):
    """No worker runs meanwhile, so the waits stay open and the figure is the server's own."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rates, cpu, memory = [], [], []
    for _ in range(rounds):
        with durable_fleet() as fleet:
            fleet.run("publish", "tenant", fleet.write(TENANT))
            served = Served(fleet)
            seconds, spent = asyncio.run(_enqueue_while_others_wait(served))
            rates.append(RUNS / seconds)
            cpu.append(1000 * spent / RUNS)
            memory.append(memory_mb(served.web.process))
    yield Figure(f"Runs enqueued while {WAITERS:,} callers wait", rates, "a second", at_least=200)
    yield Figure("  The server's processor time for each", cpu, "ms")
    yield Figure("  Its peak memory", memory, "MB", at_most=300)


def more_shadows(rounds):
    """A token's preview, once of stacks that wait for their API, and once of ones that compute.

    One shadow that computes keeps nearly two cores busy, with its providers. So that work is also
    timed with each shadow and its providers held to a core of their own, as on separate machines.
    """
    with durable_fleet() as fleet, Api() as api:
        fleet.write('[[credentials]]\nstacks = "*"\n', "shadowplan.toml")
        fleet.worker()
        works = {
            "slow": (64, api.stack("a"), api.stack("a", provider={"timeout": 99})),
            "busy": (64, _pets(2), _pets(3)),
        }
        for name, (count, files, _) in works.items():
            for run in [fleet.client.apply(files, stack=f"{name}-{n}") for n in range(count)]:
                run.wait()
        api.delay(1, "read")
        client = Served(fleet).holder("*", "preview").client

        def preview(name):
            assert not client.preview(works[name][2], stack=f"{name}-*").json()["skipped"]

        def time_one_and_two(names, commands):
            took, shadows = {name: {} for name in names}, []
            for label, command in zip(("one shadow", "two shadows"), commands, strict=True):
                shadows.append(fleet.shadow(command=command))
                until(lambda: fleet.redis.client.zcard(PREVIEWERS) == len(shadows))
                for name in names:
                    preview(name)  # This warms the providers.
                    took[name][label] = [timed(preview, name) for _ in range(rounds)]
            for shadow in shadows:
                shadow.terminate()
                shadow.wait()
            return took

        sharing = time_one_and_two(["slow", "busy"], [COMMAND, COMMAND])
        cores = sorted(os.sched_getaffinity(0))[:2]
        apart = time_one_and_two(["busy"], [["taskset", "-c", str(n), *COMMAND] for n in cores])
    for title, took in (
        ("Slow API", sharing["slow"]),
        ("No waiting", sharing["busy"]),
        ("No waiting, a core each", apart["busy"]),
    ):
        faster = ratios(*took.values())
        yield Figure(f"{title}: two shadows against one", faster, at_least=1.7, seconds=took)


def _pets(length):
    return {"resource": {"random_pet": {"name": {"count": 30, "length": length}}}}


async def _enqueue_while_others_wait(served):
    port, token = served.web.port, served.holder("tenant-*", "apply").token
    body = {"kind": "apply", "template": "tenant", "variables": {"size": 2}}

    async def enqueue(numbers):
        connection = await asyncio.open_connection("127.0.0.1", port)
        runs = [
            await _request(connection, token, "POST", f"stacks/tenant-{number}/runs", body)
            for number in numbers
        ]
        connection[1].close()
        return runs

    async def wait_for(run):
        connection = await asyncio.open_connection("127.0.0.1", port)
        ended = await _request(connection, token, "GET", f"runs/{run['id']}?wait=3600")
        connection[1].close()
        return ended

    waited = await enqueue(range(WAITERS))
    waits = [asyncio.create_task(wait_for(run)) for run in waited]
    await asyncio.sleep(5)

    started, cpu_before = time.perf_counter(), cpu_seconds(served.web.process)
    numbers = range(WAITERS, WAITERS + RUNS)
    await asyncio.gather(*(enqueue(numbers[sender::SENDERS]) for sender in range(SENDERS)))
    took = time.perf_counter() - started, cpu_seconds(served.web.process) - cpu_before

    assert not any(wait.done() for wait in waits)
    for run in waited:
        await asyncio.to_thread(served.fleet.client.cancel, run["id"])
    assert {run["status"] for run in await asyncio.gather(*waits)} == {"cancelled"}
    return took


async def _request(connection, token, method, path, body=None):
    reader, writer = connection
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{method} /api/v1/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}"
    writer.write(f"{head}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data)
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
    headers = dict(line.split(": ", 1) for line in lines if line)
    answer = await reader.readexactly(int(headers["content-length"]))
    assert status.split()[1] in ("200", "202"), answer
    return json.loads(answer)
