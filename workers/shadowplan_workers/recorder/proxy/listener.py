"""The recorder's end of the relay: it starts that process, and reads what passed through it."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shadowplan.errors import InfrastructureError, ProviderError
from shadowplan.providers.surroundings import private_folder
from shadowplan_workers.recorder.proxy import relay
from shadowplan_workers.recorder.tool.installed import REATTACH, InstalledProvider, reattached

if TYPE_CHECKING:
    from shadowplan_workers.recorder.proxy.traffic import Traffic

_WITNESS_SECONDS = 0.25


class Proxy:
    def __init__(self) -> None:
        """Start the relay, which loads while the caller checks the providers."""
        self._channel, theirs = socket.socketpair()
        self._signals, signals = os.pipe()
        with theirs:
            descriptors = (theirs.fileno(), signals)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", relay.__name__, *map(str, descriptors)],
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
            )
        os.close(signals)
        self._records = self._channel.makefile("rb", 1 << 20)
        self._sockets = ""
        self._reader: threading.Thread | None = None
        self._outcome: Traffic | Exception = InfrastructureError("The proxy stopped early.")

    def listen(
        self, providers: Iterable[InstalledProvider], folder: Path, changed: Iterable[str]
    ) -> Mapping[str, str]:
        """Open the sockets, and return what to add to the tool's environment.

        `changed` names the other variables that are added, which providers must not get.
        """
        self._sockets = private_folder()
        settings = {
            "sockets": self._sockets,
            "folder": str(folder),
            "providers": list(providers),
            "user_values": {name: os.environ.get(name) for name in (REATTACH, *changed)},
        }
        self._order(json.dumps(settings))
        record = self._next()
        if not record:
            raise InfrastructureError("The proxy did not start.")
        ready = json.loads(record[3])
        if "error" in ready:
            raise ProviderError(ready["error"])
        return {REATTACH: json.dumps(reattached(os.environ) | ready[REATTACH])}

    def follow(self, pid: int, at_gate: Callable[[], None]) -> None:
        """Start reading. When the tool first wants a provider, it waits for `at_gate`."""
        self._order(f"started {pid}")
        self._reader = threading.Thread(target=self._read, args=(at_gate,), daemon=True)
        self._reader.start()

    def traffic(self) -> "Traffic":
        """Return all that passed through. Call it once the tool has ended."""
        assert self._reader
        self._order("sync")
        self._reader.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def also_received(self, number: int) -> bool:
        """Whether a signal went to the whole process group, as Ctrl-C does, and not to us alone."""
        while select.select([self._signals], [], [], _WITNESS_SECONDS)[0]:
            witnessed = os.read(self._signals, 1)
            if not witnessed or witnessed[0] == number:
                return bool(witnessed)
        return False

    def close(self) -> None:
        self._order("end" if self._sockets else "null")
        self._process.wait()
        if self._reader:
            self._reader.join()
        self._records.close()
        self._channel.close()
        os.close(self._signals)
        shutil.rmtree(self._sockets, ignore_errors=True)

    def _order(self, line: str) -> None:
        with suppress(OSError):
            self._channel.sendall(f"{line}\n".encode())

    def _next(self) -> tuple[int, int, int, bytes] | None:
        with suppress(OSError):
            header = self._records.read(relay.RECORD.size)
            if len(header) == relay.RECORD.size:
                kind, number, now, length = relay.RECORD.unpack(header)
                return kind, number, now, self._records.read(length)
        return None

    def _read(self, at_gate: Callable[[], None]) -> None:
        try:
            self._collect(at_gate)
        except Exception as error:
            self._outcome = error
            self._order("go")
            while (record := self._next()) and record[0] != relay.SYNCED:
                pass

    def _collect(self, at_gate: Callable[[], None]) -> None:
        from shadowplan_workers.recorder.proxy.traffic import Traffic  # While the tool starts.

        traffic, gated = Traffic(), True
        while record := self._next():
            kind, number, now, data = record
            if kind == relay.ANSWERED:
                traffic.answered(number, data, now)
            elif kind == relay.SENT:
                for finished in traffic.sent(number, data, now):
                    self._order(f"retire {finished}")
            elif kind == relay.OPENED:
                traffic.opened(number, data.decode(), now)
                if gated:
                    at_gate()
                    self._order("go")
                    gated = False
            elif kind == relay.SYNCED:
                self._outcome = traffic
                return
