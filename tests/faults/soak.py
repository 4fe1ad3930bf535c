"""Seeded random faults over thousands of creates: `python -m tests.faults.soak`.

Two workers and a shadow reach a durable Redis through a proxy, or with `--replicated` a primary and
two replicas through Sentinel, each in a network namespace. Each fault waits until some create has
reached a chosen step, holds it there, and strikes; other creates are wherever they happen to
be. Stacks are applied again until none has anything left to create. The seed fixes the faults and
their steps, and not the timing. It passes if no object was created twice, and each is in state or
listed as outcome unknown; then every doubt is resolved, and all must exist exactly once.

On one Redis, tenants of one template are changed between the faults too: see `tenants.py`.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

from shadowplan import InfrastructureError, InputError
from shadowplan.fleet.queue import claims
from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.fleet.queue.store import list_runs
from shadowplan.journal.connection import redis_of
from tests.faults import tenants
from tests.faults.proxy import Proxy
from tests.faults.replicated import Replicated
from tests.faults.rig import Rig, kill, pause, providers, resume
from tests.faults.rigged import ANY_STACK, STEPS
from tests.support import parts
from tests.support.api import Api
from tests.support.replayed import replay_everything, runs_passed_over
from tests.support.waiting import until

LEASE_SECONDS = 1.0
STALL_SECONDS = 120
OPEN_RUNS = 6
TENANT = Path(__file__).with_name("tenant")
_BUG = '"level": "error", "logger": "shadowplan_workers.worker"'


class Soak:
    def __init__(self, rig, proxy, seed):
        self.rig, self.api, self.proxy = rig, rig.api, proxy
        self.random = random.Random(seed)
        self.faults = [*FAULTS, *SINGLE] if proxy else [*FAULTS * 8, *REPLICATED]
        self.odd_worker = None
        self.struck = Counter()
        self.stacks = {}  # Name -> its files.
        self.runs = []
        self.paused = {}  # Worker -> when to resume it.
        self.workers = [self._start("worker") for _ in range(2)]
        self.shadow = self._start("shadow")

    def strike(self, size):
        """Start a stack of `size` creates, and do one harm when a create reaches some step."""
        fault = self.random.choice(self.faults)
        step = self.random.choice([*STEPS, "calling"])
        if fault in REPLICATED:
            self.rig.redis.await_whole()
        # Or the faults would all be over while most creates were still waiting.
        until(lambda: self._tend() or self._open_runs() < OPEN_RUNS, STALL_SECONDS, "runs to end")
        if step == "calling":
            trap = self.api.hold("create", after=True, times=1)
        else:
            trap = self.rig.trap(ANY_STACK, "create", step)
        self.add_stack(size)
        deadline = time.monotonic() + STALL_SECONDS
        while not (reached := self._reached(trap)):
            assert time.monotonic() < deadline, f"no create reached {step}"
            time.sleep(0.02)
            self._tend()
            if not self._open_runs() and not self._reached(trap):
                self.add_stack(size)  # An earlier fault left these creates in doubt.
        worker = next((one for one in self.workers if one.pid == reached), None)
        fault(self, worker or self.workers[self.struck.total() % 2], trap.open)
        trap.open()
        self.api.reset_rules()
        self.struck[fault.__name__] += 1

    def add_stack(self, size):
        name = f"s{len(self.stacks)}"
        self.stacks[name] = {"uri": self.api.url, "name": name, "size": size}
        self.runs.append(self._apply(name))

    def _apply(self, name):
        def submit():
            with suppress(InfrastructureError):  # As a service does during a failover.
                given = {"variables": self.stacks[name], "idempotency_key": key}
                return self.rig.client.apply(TENANT, stack=name, **given)

        key = uuid.uuid4().hex
        return until(submit, STALL_SECONDS, "a run to be taken")

    def kill_worker(self, worker, _):
        self.paused.pop(worker, None)
        kill(worker)
        self.workers[self.workers.index(worker)] = self._start("worker")

    def restart_worker(self, worker, release):
        """Stop it gracefully, as an upgrade does, and start another meanwhile."""
        if self.paused.pop(worker, None):
            resume(worker)
        worker.terminate()
        self.workers[self.workers.index(worker)] = self._start("worker")
        release()
        self.api.reset_rules()
        until(lambda: self._tend() or not worker.is_alive(), STALL_SECONDS, "a worker to drain")

    def kill_provider(self, worker, _):
        for pid in providers(worker) or [pid for one in self.workers for pid in providers(one)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def kill_shadow(self, *_):
        kill(self.shadow)
        self.shadow = self._start("shadow")

    def kill_redis(self, _, release):
        self.rig.redis.kill()
        release()
        time.sleep(0.3)
        self.rig.redis.start()

    def fill_redis(self, _, release):
        with suppress(redis.RedisError):
            (client := self.rig.redis.client).config_set("maxmemory", 1)
            release()
            time.sleep(0.3)
            client.config_set("maxmemory", 0)

    def fill_redis_and_spool(self, worker, release):
        filler = self.rig.folder / ".shadowplan/spool/filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass
        self.fill_redis(worker, release)
        filler.unlink()

    def add_a_worker_that_differs(self, *_):
        if self.odd_worker:
            kill(self.odd_worker)
        odd = self.random.choice([{"plugin_dirs": self.rig.folder}, {"allow_provisioners": "true"}])
        self.odd_worker = self._start("worker", queues="apply", **odd)

    def kill_primary(self, _, release):
        (old := self.rig.redis.primary).kill()
        release()
        self._until_successor(old)
        old.start()

    def isolate_primary(self, _, release):
        self.rig.redis.cut_off(old := self.rig.redis.primary)
        release()
        self._until_successor(old)
        self.rig.redis.cut_off(old, "delete")

    def partition_a_node(self, _, release):
        node = self.random.choice(self.rig.redis.nodes)
        subprocess.run(["ip", "link", "set", node.link, "down"], check=True)
        release()
        time.sleep(2)
        subprocess.run(["ip", "link", "set", node.link, "up"], check=True)

    def _until_successor(self, old):
        for worker in self.paused:
            resume(worker)
        self.rig.redis.await_successor(old)

    def pause_worker(self, worker, _):
        pause(worker)
        self.paused[worker] = time.monotonic() + 2.5 * LEASE_SECONDS

    def cut_connections(self, *_):
        if self.proxy:
            self.proxy.cut()
        else:
            with suppress(redis.RedisError):
                self.rig.redis.client.client_kill_filter(_type="normal")

    def lose_replies(self, *_):
        for script in (claims._CLAIM, claims._INTEND, claims._END):
            self.proxy.lose_reply(script.sha, cut=True)

    def drop_messages(self, _, release):
        release()
        for _ in range(50):
            with suppress(redis.RedisError):
                redis_of(self.rig.store).delete(*QUEUES)
            time.sleep(0.002)

    def repeat_messages(self, *_):
        wakes = [Wake(run.id, queue, copies=3) for run in self.runs[-3:] for queue in QUEUES]
        with suppress(redis.RedisError):
            Broker.beside(self.rig.store).publish(wakes)

    def await_tenants(self, changing):
        until(lambda: self._tend() or changing.is_idle(), STALL_SECONDS, "the tenants' changes")

    def settle(self):
        """Wait for every run, and apply again wherever one failed."""
        if not self.proxy:
            self.rig.redis.await_whole()
        failed = self._await_runs()
        self.runs = [self._apply(name) for name in failed]
        self._await_runs()
        until(lambda: not self.rig.spooled())

    def resolve_all(self):
        stacks = set()
        for instance in self.rig.store.outcome_unknown():
            stack, address = instance.split("/")
            if stack not in self.stacks:
                continue
            found = self.api.ids(_name(stack, address))
            how = {"id": f"/objects/{found[0]}"} if found else {"absent": True}
            self.runs.append(self.rig.client.resolve(address, stack=stack, **how))
            stacks.add(stack)
        self.runs += [self._apply(name) for name in stacks]
        self._await_runs()

    def audit(self):
        store, in_state, wanted = self.rig.store, {}, set()
        in_doubt = [instance.split("/") for instance in store.outcome_unknown()]
        unknown = {_name(stack, address) for stack, address in in_doubt if stack in self.stacks}
        for stack, given in self.stacks.items():
            wanted |= {f"{stack}-{index}" for index in range(given["size"])}
            for address, state in store.states(stack):
                for one in state.objects.values():
                    in_state[json.loads(one.attributes)["id"]] = _name(stack, address)
        real = {id_: data["name"] for id_, data in self.api.objects.items()}
        doubted = {id_ for id_, name in real.items() if name in unknown}
        return {
            "wanted": len(wanted),
            "in state": len(in_state),
            "outcome unknown": len(unknown),
            "outcome unknown, and it exists": len(doubted),
            "created twice": sum(count > 1 for count in self.api.creates.values()),
            "lost": len(real.keys() - in_state.keys() - doubted),
            "wrong in state": len(in_state.items() - real.items()),
            "never created": len(wanted - unknown - set(real.values())),
        }

    def _start(self, command, queues="", **settings):
        settings |= {"journal_url": (self.proxy or self.rig).url, "lease_seconds": LEASE_SECONDS}
        arguments = ["--queues", queues] * bool(queues)
        return self.rig.start(command, *arguments, concurrency=3, **settings)

    def _reached(self, trap):
        if hasattr(trap, "holder"):
            return trap.holder()
        return trap.times == 0

    def _open_runs(self):
        with suppress(redis.RedisError):
            return len(list_runs(self.rig.store, "open"))
        return OPEN_RUNS

    def _tend(self):
        for worker, when in list(self.paused.items()):
            if time.monotonic() > when:
                resume(worker)
                del self.paused[worker]
        for process in (*self.workers, self.shadow):
            if not process.is_alive():
                self._restart(process)

    def _restart(self, process):
        """One that starts while Redis is away says so and exits. No other exit is allowed."""
        said = process.log.read_text()
        assert "Error: Redis at" in said and " serves " not in said, said
        if process is self.shadow:
            self.shadow = self._start("shadow")
        else:
            self.workers[self.workers.index(process)] = self._start("worker")

    def _await_runs(self):
        for run in self.runs:
            until(lambda run=run: self._tend() or _status(run), STALL_SECONDS, f"{run} to end")
        until(lambda: self._tend() or not self.paused)
        return sorted({run.stack for run in self.runs if _status(run) != "succeeded"})


FAULTS = [
    Soak.kill_worker,
    Soak.kill_worker,
    Soak.kill_provider,
    Soak.kill_shadow,
    Soak.fill_redis,
    Soak.pause_worker,
    Soak.cut_connections,
    Soak.drop_messages,
    Soak.repeat_messages,
]
SINGLE = [Soak.kill_redis, Soak.lose_replies, Soak.restart_worker, Soak.restart_worker]
REPLICATED = [
    Soak.kill_primary,
    Soak.isolate_primary,
    Soak.partition_a_node,
    Soak.fill_redis_and_spool,
    Soak.add_a_worker_that_differs,
]
MUST_BE_NONE = ("created twice", "lost", "wrong in state", "never created")


def _status(run):
    """Of one that has ended. A primary that is cut off still takes runs, which are then lost."""
    try:
        return None if (status := run.status) in ("queued", "running") else status
    except InputError:
        return "lost"
    except InfrastructureError:
        return None


def _name(stack, address):
    return f"{stack}-{address.partition('[')[2][:-1]}"


def soak(folder, *, faults, creates, seed, replicated=False):
    started = time.monotonic()
    nodes = Replicated(Path(folder, "nodes"), apart=True) if replicated else None
    with Api() as api, Api() as tenants_api:
        rig = Rig(folder, api, nodes)
        try:
            with _small_spool(rig) if replicated else Proxy(rig.redis.port) as proxy:
                run = Soak(rig, proxy, seed)
                changing = None if replicated else tenants.Tenants(rig, tenants_api, run.random)
                for number in range(1, faults + 1):
                    if changing:
                        changing.act()
                        changing.act()
                    run.strike(-(-creates // faults))
                    if number % 50 == 0:
                        mixed_up = len(changing.mixed_up()) if changing else 0
                        print(
                            f"{number} faults, {api.creates.total()} creates, {mixed_up} mix-ups",
                            file=sys.stderr,
                            flush=True,
                        )
                run.settle()
                after_faults = run.audit()
                run.resolve_all()
                if changing:
                    run.await_tenants(changing)
                    changing.converge()
                    run.await_tenants(changing)
                    changing.close()
                report = replay_everything(rig.store, every_run=False)
                return {
                    "seed": seed,
                    "faults": dict(run.struck.most_common()),
                    "after the faults": after_faults,
                    "after resolving": run.audit(),
                    "tenants": changing.audit() if changing else {},
                    "answers delivered from the spool": rig.logs().count("Delivered a"),
                    "bugs logged": rig.logs().count(_BUG),
                    "jobs that replay the same": report.counts["matched"],
                    "runs that cannot be replayed": runs_passed_over(rig.store),
                    "seconds": round(time.monotonic() - started),
                }
        finally:
            rig.close()


@contextmanager
def _small_spool(rig):
    (spool := rig.folder / ".shadowplan/spool").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "spool", spool], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", spool], check=True)


def passed(figures):
    first, last = figures["after the faults"], figures["after resolving"]
    harmless = not any(audit[name] for audit in (first, last) for name in MUST_BE_NONE)
    harmless = harmless and not any(map(figures["tenants"].get, tenants.MUST_BE_NONE))
    harmless = harmless and not figures["runs that cannot be replayed"]
    return harmless and last["in state"] == last["wanted"] and not figures["bugs logged"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--creates", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", metavar="FOLDER", help="Keep the logs and Redis's files here.")
    parser.add_argument("--replicated", action="store_true")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.replicated and not given.inside:
        parts.plugin_dir(**parts.CURRENT), parts.program("redis-server", version="8")
        own = [sys.executable, "-m", "tests.faults.soak", "--inside", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", "--mount", *own])
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.abspath(given.keep or scratch)
        figures = soak(
            folder,
            faults=given.faults,
            creates=given.creates,
            seed=given.seed,
            replicated=given.replicated,
        )
    print(json.dumps(figures, indent=2))
    return 0 if passed(figures) else 1


if __name__ == "__main__":
    sys.exit(main())
