"""The process between the tool and its providers. It copies bytes, and understands none of them.

The tool is told to reattach to our sockets. It dials once for each provider process that it
would have started, so each connection gets a real provider of its own, and aliases stay apart.

- Bytes are also queued for the recorder, which is another process. Nothing here waits for it
  after the gate, and if it dies, the relay serves on until the tool ends.
- The gate holds the tool's first connection until the recorder has read the state. The tool has
  taken the state lock by then, so both see the same state.
- gRPC redials a lost connection, and must not get a fresh provider that nobody configured. The
  tool tests the socket with an empty connection before each real one, and gRPC does not.
- Programs that the tool starts inherit the sockets' addresses. They get providers from their own
  folder and environment, and are not recorded.
"""

import json
import os
import shutil
import signal
import socket
import struct
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from shadowplan.errors import ProviderError
from shadowplan.providers.plugin.frames import EMPTY_SETTINGS
from shadowplan.providers.plugin.launch import START_SECONDS, Plugin
from shadowplan_workers.recorder.proxy.relayed import crash_trace, start_relayed
from shadowplan_workers.recorder.tool.installed import (
    REATTACH,
    InstalledProvider,
    installed_providers,
)
from shadowplan_workers.recorder.tool.running import SIGNALS

# Kind, connection, nanoseconds and length; the payload follows.
RECORD = struct.Struct("<BIQI")
READY, OPENED, SENT, ANSWERED, SYNCED = range(5)

_CHUNK_BYTES = 64 * 1024
_FLUSH_SECONDS = 0.1
_GREETING_SECONDS = 5.0


class Tee:
    """A queue to the recorder, written in batches by a thread of its own."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._queue: deque[bytes] = deque()
        self._urgent = threading.Event()
        _start(self._flush)

    def put(self, kind: int, connection: int = 0, data: bytes = b"") -> None:
        self._queue.append(RECORD.pack(kind, connection, time.monotonic_ns(), len(data)) + data)
        if kind not in (SENT, ANSWERED):
            self._urgent.set()

    def _flush(self) -> None:
        while True:
            self._urgent.wait(_FLUSH_SECONDS)
            self._urgent.clear()
            batch = b"".join([self._queue.popleft() for _ in range(len(self._queue))])
            with suppress(OSError):
                self._channel.sendall(batch)


class Relay:
    def __init__(self, tee: Tee, settings: dict[str, Any]) -> None:
        self.gate = threading.Event()
        self.tool = 0  # The first process to connect.
        self._tee = tee
        self._sockets: str = settings["sockets"]
        self._folder = Path(settings["folder"])
        self._user_values: dict[str, str | None] = settings["user_values"]
        self._providers = [InstalledProvider(*fields) for fields in settings["providers"]]
        self._numbers = count(1)
        self._clients: dict[int, socket.socket] = {}
        self._servers: list[threading.Thread] = []
        self._lost: set[tuple[int, str]] = set()

    def listen(self) -> dict[str, Any]:
        """Open a socket for each provider, and return the value of TF_REATTACH_PROVIDERS."""
        with ThreadPoolExecutor() as pool:
            protocols = list(pool.map(self._protocol, self._providers))
        addresses = {}
        for index, (provider, protocol) in enumerate(zip(self._providers, protocols, strict=True)):
            path = f"{self._sockets}/{index}"
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(path)
            os.chmod(path, 0o600)
            listener.listen(1024)
            _start(self._accept, listener, provider)
            addresses[provider.source] = {
                "Protocol": "grpc",
                "ProtocolVersion": protocol,
                "Pid": os.getpid(),
                "Test": True,  # Or the tool would kill this process.
                "Addr": {"Network": "unix", "String": path},
            }
        return addresses

    def retire(self, number: int) -> None:
        if client := self._clients.get(number):
            _hang_up(client)

    def close(self) -> None:
        self.gate.set()
        for number in list(self._clients):
            self.retire(number)
        for server in self._servers:
            server.join(START_SECONDS)

    def _protocol(self, provider: InstalledProvider) -> int:
        """Try the provider and return its protocol, while the tool can still run without us."""
        plugin = start_relayed(provider, self._folder, os.environ, self._sockets)
        try:
            plugin.connect().close()
        finally:
            plugin.stop()
        return plugin.protocol

    def _accept(self, listener: socket.socket, provider: InstalledProvider) -> None:
        tests: Counter[int] = Counter()
        while True:
            with suppress(OSError):
                client, _ = listener.accept()
                credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                peer = struct.unpack("3i", credentials)[0]
                client.settimeout(START_SECONDS)
                if not client.recv(1, socket.MSG_PEEK):
                    tests[peer] += 1
                    client.close()
                elif tests[peer] <= 0 and (peer, provider.source) in self._lost:
                    client.close()
                else:
                    tests[peer] -= 1
                    client.settimeout(None)
                    self.tool = self.tool or peer
                    self._servers.append(_start(self._serve, client, peer, provider))

    def _serve(self, client: socket.socket, peer: int, provider: InstalledProvider) -> None:
        number = next(self._numbers)
        self._clients[number] = client
        recorded = number if peer == self.tool else 0
        try:
            plugin = self._launch(client, peer, provider, recorded)
            try:
                with plugin.connect() as upstream:
                    requests = _start(self._copy, client, upstream, SENT, recorded)
                    self._copy(upstream, client, ANSWERED, recorded)
                    self._lost.add((peer, provider.source))
                    _hang_up(client)
                    requests.join()
            finally:
                plugin.stop()
            if trace := crash_trace(plugin):
                _report(f"Provider {provider.source} crashed:\n\n{trace}")
        except (OSError, ProviderError) as error:
            self._lost.add((peer, provider.source))
            _report(f"Cannot run provider {provider.source}: {error}")
        finally:
            del self._clients[number]
            client.close()

    def _launch(
        self, client: socket.socket, peer: int, provider: InstalledProvider, recorded: int
    ) -> Plugin:
        # gRPC waits 20 seconds for a greeting, and the tool 60 for a provider.
        greeting = threading.Timer(_GREETING_SECONDS, _greet, [client])
        greeting.start()
        try:
            if recorded:
                self._tee.put(OPENED, recorded, provider.source.encode())
            folder, environment = self._surroundings(peer)
            if not recorded:
                provider = installed_providers(folder, environment).get(provider.source, provider)
            plugin = start_relayed(provider, folder, environment, self._sockets)
            if recorded and not self.gate.wait(START_SECONDS):
                self.gate.set()
            return plugin
        finally:
            greeting.cancel()
            greeting.join()

    def _surroundings(self, peer: int) -> tuple[Path, dict[str, str]]:
        """Return the peer's folder and environment, since a wrapper may have changed them."""
        try:
            folder = Path(os.readlink(f"/proc/{peer}/cwd"))
            entries = os.fsdecode(Path(f"/proc/{peer}/environ").read_bytes()).split("\0")
        except OSError:
            return self._folder, dict(os.environ)
        found = {entry.partition("=")[0]: entry.partition("=")[2] for entry in entries if entry}
        restored = found | self._user_values
        return folder, {name: value for name, value in restored.items() if value is not None}

    def _copy(self, source: socket.socket, target: socket.socket, kind: int, number: int) -> None:
        with suppress(OSError):
            while data := source.recv(_CHUNK_BYTES):
                if number:
                    self._tee.put(kind, number, data)  # First, so that no answer overtakes it.
                target.sendall(data)
        if kind == SENT:
            _hang_up(target)


def main(channel_number: int, signals_number: int) -> None:
    """Run the relay. The number of each signal that arrives is written to the second descriptor."""
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    os.set_blocking(signals_number, False)
    signal.set_wakeup_fd(signals_number, warn_on_full_buffer=False)
    channel = socket.socket(fileno=channel_number)
    orders = channel.makefile("rb")
    settings = json.loads(orders.readline() or "null")
    if not settings:
        return
    tee = Tee(channel)
    relay = Relay(tee, settings)
    try:
        try:
            ready: dict[str, Any] = {REATTACH: relay.listen()}
        except (OSError, ProviderError) as error:
            ready = {"error": str(error)}
        tee.put(READY, 0, json.dumps(ready).encode())
        _obey(relay, tee, iter(orders.readline, b""))
    finally:
        relay.close()
        shutil.rmtree(settings["sockets"], ignore_errors=True)


def _obey(relay: Relay, tee: Tee, orders: Any) -> None:
    child = 0
    with suppress(OSError):
        for order in orders:
            match order.split():
                case [b"started", pid]:
                    child = int(pid)
                case [b"go"]:
                    relay.gate.set()
                case [b"retire", number]:
                    relay.retire(int(number))
                case [b"sync"]:
                    tee.put(SYNCED)
                case [b"end"]:
                    return
    relay.gate.set()
    while _is_running(child):
        time.sleep(0.2)


def _is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


def _greet(client: socket.socket) -> None:
    with suppress(OSError):
        client.sendall(EMPTY_SETTINGS)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _report(message: str) -> None:
    with suppress(OSError):
        print(f"shadowplan: {message}", file=sys.stderr, flush=True)


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
