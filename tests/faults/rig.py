"""A fleet to break: its own Redis and API, and commands that start at once and can be halted."""

import json
import multiprocessing
import os
import signal
from contextlib import suppress
from pathlib import Path

from shadowplan.errors import RunFailedError
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal.connection import connect
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring
from tests.faults import rigged
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

A = "restapi_object.a"
NEVER = 600  # A lease that no test outlasts.

# Processes are forked from one that has imported everything and used nothing.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pytest",
        "tests.faults.rigged",
        "celery.apps.worker",
        "celery.worker.consumer",
        "kombu.transport.redis",
        "shadowplan_workers.worker",
        "shadowplan_workers.shadow.consumer",
        "shadowplan_workers.cli.changes",
    ]
)


class Trap:
    def __init__(self, path):
        self._path = path
        path.touch()

    def holder(self):
        """The id of the process that is halted here, if any."""
        sprung = next(self._path.parent.glob(f"{self._path.name}.sprung.*"), None)
        return sprung and int(sprung.suffix[1:])

    def wait(self):
        return until(self.holder, what=self._path.name)

    def open(self):
        self._path.unlink(missing_ok=True)
        for sprung in self._path.parent.glob(f"{self._path.name}.sprung.*"):
            sprung.unlink()


class Rig(Fleet):
    def __init__(self, folder, api, redis=None):
        self.api = api
        self.redis = redis or RedisServer(Path(folder, "redis"), durable=True)
        super().__init__(Path(folder, "fleet"), self.redis.url)
        self.store = Journal(connect(self.url), Keyring(self.key))
        del self.env["SHADOWPLAN_THROWAWAY_JOURNAL"]
        self.env["SHADOWPLAN_CONCURRENCY"] = "40"
        (self.folder / "traps").mkdir()
        self._forked = []

    def start(self, *arguments, constants=None, env=None, **settings):
        """Any command, in the background. `constants` maps dotted names to new values."""
        log = self.folder / f"forked-{len(self._forked)}.log"
        log.touch()
        named = {f"SHADOWPLAN_{name.upper()}": str(value) for name, value in settings.items()}
        given = arguments, self.folder, self.env | named | (env or {}), log, constants or {}
        process = _FORKS.Process(target=rigged.run, args=given)
        process.start()
        process.log = log
        self._forked.append(process)
        return process

    def worker(self, lease=3, queues="diff,apply,refresh", **options):
        process = self.start("worker", "--queues", queues, lease_seconds=lease, **options)

        def is_serving():
            assert process.is_alive(), process.log.read_text()
            return self.info(process)

        until(is_serving, what="the worker to start")
        return process

    def info(self, worker):
        return next((w for w in live_workers(self.store) if w.pid == worker.pid), None)

    def command(self, *arguments, code=0, **options):
        """What it printed."""
        process = self.start(*arguments, **options)
        assert exit_code(process) == code, process.log.read_text()
        return process.log.read_text()

    def trap(self, stack, operation, step):
        return Trap(self.folder / "traps" / f"{stack}.{operation}.{step}")

    def apply(self, stack, **data):
        """A stack of one instance, A, whose object bears the stack's name."""
        files = self.api.stack()
        files["resource"] = {"restapi_object": {"a": self.api.resource(stack, **data)}}
        return self.client.apply(files, stack=stack)

    def objects(self, stack, address=A):
        """Slot -> id."""
        state = self.store.head(stack, address).state
        return {slot: json.loads(one.attributes)["id"] for slot, one in state.objects.items()}

    def outcome(self, run):
        """Once the run has ended: where A is accounted for, and how often it was created."""
        with suppress(RunFailedError):
            run.wait(120)
        if f"{run.stack}/{A}" in self.store.outcome_unknown():
            where = "unknown"
        elif held := list(self.objects(run.stack).values()):
            where = "in state" if held == self.api.ids(run.stack) else f"wrong: {held}"
        else:
            where = "lost" if self.api.ids(run.stack) else "absent"
        return run.status, where, self.api.creates[run.stack]

    def events(self, stack, address=A):
        return [one.open(self.store.keyring) for one in self.store.history(stack, address)]

    def spooled(self):
        return list(self.folder.glob(".shadowplan/spool/*.ending"))

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    def close(self):
        for process in self._forked:
            kill(process)
        super().close()
        self.store.disconnect()
        self.redis.kill()


def kill(process):
    process.kill()
    process.join()


def pause(process):
    os.kill(process.pid, signal.SIGSTOP)


def resume(process):
    os.kill(process.pid, signal.SIGCONT)


def exit_code(process):
    process.join(120)
    return process.exitcode


def children(pid, name):
    """The ids of a process's living children whose command line holds `name`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((entry / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == pid and name.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


def providers(worker):
    return children(worker.pid, "terraform-provider-")


def is_running(pid):
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False
