"""One `web` process, enqueueing runs while a thousand callers wait on theirs.

No worker runs meanwhile, so the waits stay open and the figure is the server's own.
"""

import asyncio
import json
import os
import resource
import time
from pathlib import Path

from tests.bench.measuring import Figure, durable_fleet, memory_mb
from tests.support.served import Served

WAITERS, RUNS, SENDERS = 1000, 2000, 16
TENANT = {
    "variable": {"size": {"type": "number"}},
    "resource": {"random_pet": {"name": {"length": "${var.size}"}}},
}


def web_api(rounds):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rates, cpu, memory = [], [], []
    for _ in range(rounds):
        with durable_fleet() as fleet:
            fleet.run("publish", "tenant", fleet.write(TENANT))
            served = Served(fleet)
            seconds, cpu_seconds = asyncio.run(_enqueue_while_others_wait(served))
            rates.append(RUNS / seconds)
            cpu.append(1000 * cpu_seconds / RUNS)
            memory.append(memory_mb(served.web.process))
    yield Figure(f"Runs enqueued while {WAITERS:,} callers wait", rates, "a second", at_least=200)
    yield Figure("  The server's processor time for each", cpu, "ms")
    yield Figure("  Its peak memory", memory, "MB", at_most=300)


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

    started, cpu_before = time.perf_counter(), _cpu_seconds(served.web.process)
    numbers = range(WAITERS, WAITERS + RUNS)
    await asyncio.gather(*(enqueue(numbers[sender::SENDERS]) for sender in range(SENDERS)))
    took = time.perf_counter() - started, _cpu_seconds(served.web.process) - cpu_before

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


def _cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
