"""The product as users run it: commands in a folder, on an embedded or a shared journal."""

import json
import os
import signal
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

from shadowplan import Client
from shadowplan.access import open_journal
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.providers.environment import child_environment
from shadowplan.records.keyring import new_key
from shadowplan.settings import load_settings
from tests.support import parts
from tests.support.replayed import replay_everything
from tests.support.waiting import until

COMMAND = [sys.executable, "-P", "-m", "shadowplan_workers"]


class Project:
    """A folder on the embedded default. Each command starts its own worker, so it takes seconds."""

    def __init__(self, folder, plugin_dir=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.plugin_dir = plugin_dir or parts.plugin_dir(**parts.CURRENT)
        self.env = child_environment(os.environ) | {"SHADOWPLAN_PLUGIN_DIRS": str(self.plugin_dir)}
        self.replays_clean = True  # Unset it if the test damages the journal or changes the rules.
        self.replays_every_run = True  # Unset it if retention drops what a run needs.
        self.is_shared = False  # Set it if other tests run their commands in this folder too.
        self._processes = []

    def write(self, content, name="main.tf.json"):
        assert "/" in name or not self.is_shared, "Other tests' commands would read this file."
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def run(self, *arguments, code=0, input="", env=None):
        """`code=None` accepts any. The result also has `.text`, which is both streams."""
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
        )
        done.text = done.stdout + done.stderr
        assert "Traceback" not in done.text, done.text
        assert code in (None, done.returncode), f"{arguments}: {done.returncode}\n{done.text}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, **options).stdout)

    def spawn(self, *arguments, env=None, command=COMMAND):
        """A process in the background. `.log` is the path of its output."""
        log = self.folder / f"process-{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, *map(str, arguments)],
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        return process

    @contextmanager
    def inside(self):
        """This process takes on the project's folder and environment."""
        with chdir(self.folder), mock.patch.dict(os.environ, self.env, clear=True):
            yield

    @contextmanager
    def journal(self):
        with self.inside(), open_journal(load_settings()) as access:
            yield access.journal

    def check_replay(self):
        recorded = (
            "SHADOWPLAN_JOURNAL_URL" in self.env or (self.folder / ".shadowplan/key").exists()
        )
        if self.replays_clean and recorded:
            with self.journal() as journal:
                replay_everything(journal, load_settings(), every_run=self.replays_every_run)

    def close(self):
        for process in self._processes:
            process.send_signal(signal.SIGCONT)
            process.kill()
            process.wait()
        if (self.folder / ".shadowplan/up.pid").exists():
            self.run("down")


class Fleet(Project):
    """A folder on a shared journal. Nothing runs until `worker()` is called."""

    def __init__(self, folder, url, plugin_dir=None):
        super().__init__(folder, plugin_dir)
        self.url, self.key = url, new_key()
        self.env |= {"SHADOWPLAN_JOURNAL_URL": url, "SHADOWPLAN_KEY": self.key}
        self.env["SHADOWPLAN_THROWAWAY_JOURNAL"] = "true"
        with mock.patch.dict(os.environ, SHADOWPLAN_PLUGIN_DIRS=str(self.plugin_dir)):
            self.client = Client(journal_url=url, key=self.key)

    def worker(self, *arguments, **options):
        process = self.spawn("worker", *arguments, **options)

        def is_serving():
            assert process.poll() is None, process.log.read_text()
            with self.journal() as journal:
                return any(one.pid == process.pid for one in live_workers(journal))

        until(is_serving, what="the worker to start")
        return process

    def shadow(self, **options):
        """Start a shadow that serves previews, and whose group has nothing to replay."""
        group = ("--group", "previews", "--stack", "no-such-stack", "--start", "now")
        return self.spawn("shadow", *group, **options)

    def close(self):
        self.client.close()
        super().close()


@contextmanager
def replayed(project):
    """At the end, its journal must replay with no finding."""
    try:
        yield project
        project.check_replay()
    finally:
        project.close()


def actions(plan):
    """Address -> actions, from a Plan or from plan JSON, leaving out no-ops."""
    document = plan if isinstance(plan, dict) else plan.json()
    found = {}
    for one in document.get("resource_changes", ()):
        if one["change"]["actions"] != ["no-op"]:
            name = one["address"] + (" deposed" if one.get("deposed") else "")
            found[name] = one["change"]["actions"]
    return found


def attributes(state):
    """Address -> attributes of each current object, from a parsed state file."""
    found = {}
    for resource in state["resources"]:
        prefix = "data." if resource["mode"] == "data" else ""
        for one in resource["instances"]:
            key = (
                f"[{json.dumps(one['index_key'], ensure_ascii=False)}]"
                if "index_key" in one
                else ""
            )
            if "deposed" not in one:
                found[f"{prefix}{resource['type']}.{resource['name']}{key}"] = one["attributes"]
    return found
