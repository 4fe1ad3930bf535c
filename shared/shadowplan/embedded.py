"""Starting the embedded default: a Redis and a worker in the current folder.

The library has no worker of its own. The package that has one offers it as the entry point
`host` of the group `shadowplan.embedded`, and that module runs as a child process.
"""

import json
import os
import subprocess
import sys
from importlib.metadata import distribution

from shadowplan.cores import every_core
from shadowplan.errors import InfrastructureError, InputError
from shadowplan.settings import EMBEDDED_FOLDER


class EmbeddedFleet:
    """A child process that holds this folder's Redis open, and becomes a worker when asked.

    It speaks lines on its standard streams, and ends once its input closes and its runs have
    ended, so a run outlives a client that is killed.
    """

    def __init__(self, *, key: str = "", worker: bool = False) -> None:
        with every_core():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _host_module()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # Ctrl-C cancels a run; it must not kill its worker.
            )
        self._fleet: str | None = None
        joined = self._ask({"join": True, "key": key, "worker": worker})
        self.url: str = joined["url"]
        self.key: str = joined["key"]
        if joined["new"]:
            place = os.path.abspath(EMBEDDED_FOLDER)
            print(
                f"Made a new, empty journal in {place}. It holds the state: keep it.",
                file=sys.stderr,
            )

    def fleet(self) -> str:
        """Return the name of the fleet that runs this client's jobs, which is "" under `up`."""
        if self._fleet is None:
            self._fleet = self._ask({"work": True})["fleet"]
        return self._fleet

    def stay(self) -> bool:
        """Make the child the shared worker, which outlives this process.

        Return False if there already is one.
        """
        started = bool(self._ask({"stay": True})["started"])
        self.close(wait=not started)
        return started

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self, *, wait: bool = True) -> None:
        assert self._process.stdin and self._process.stdout
        if self._process.stdout.closed:
            return
        try:
            # A fork may hold the pipe too, so closing it is not enough.
            self._process.stdin.write("{}\n")
            self._process.stdin.close()
        except (OSError, ValueError):
            pass
        self._process.stdout.close()
        if wait:
            self._process.wait()

    def _ask(self, question: dict[str, object]) -> dict[str, str]:
        assert self._process.stdin and self._process.stdout
        try:
            print(json.dumps(question), file=self._process.stdin, flush=True)
            answer: dict[str, str] = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            answer = {"error": "The embedded fleet stopped. See .shadowplan/worker.log."}
        if "error" in answer:
            self.close()
            raise (InputError if answer.get("input") else InfrastructureError)(answer["error"])
        return answer


def _host_module() -> str:
    for host in distribution("shadowplan").entry_points.select(group="shadowplan.embedded"):
        return host.module
    raise InfrastructureError("This installation offers no embedded fleet. Install it again.")
