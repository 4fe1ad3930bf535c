"""Starting and ending a provider by go-plugin's rules, for the fleet and for the recorder.

- A provider freezes when nobody reads what it prints, so its pipes are drained at all times. Only
  the tail is kept. It may hold secrets, so no message quotes it.
- Callers always get a plaintext address, in a folder that only this user can enter. TLS costs CPU
  on every call, so it is used only where a provider announces a certificate unasked, or does not
  start without ours.
- gRPC is not loaded here, nor TLS until it is needed: the recorder's relay must start quickly.
"""

import base64
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shadowplan.lifecycle.provider import CallFailed
from shadowplan.providers.grants import WORKERS_OWN, Grant
from shadowplan.providers.plugin.frames import shutdown_request
from shadowplan.providers.surroundings import private_folder, with_handshake
from shadowplan.providers.watchdog import Watchdog

START_SECONDS = 60.0
GRACE_SECONDS = 2.0

_TAIL_BYTES = 32 * 1024
_HANDSHAKE = re.compile(
    rb"1\|([0-9]{1,9})\|(unix|tcp)\|([^|]+)(?:\|([a-z]*)(?:\|([^|]*)(?:\|.*)?)?)?"
)
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\]):[0-9]+")
_SHORTEST_CERTIFICATE = 51  # Old plugins put other data in that field.

_wanting_tls: set[tuple[str, ...]] = set()


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start a provider.

    `environment` is all that it inherits, and `log` gets its standard error. With `sockets`, a
    private folder that the caller removes, it shares our input and process group, and so our
    signals. Without, it has a session and a watchdog of its own.
    """

    command: Sequence[str]
    environment: Mapping[str, str]
    name: str
    folder: Path | None = None
    sockets: str = ""
    log: Callable[[bytes], None] | None = None
    grant: Grant = WORKERS_OWN

    def start(self) -> "Plugin":
        """Start the provider, with TLS if it does not start without. Raises CallFailed."""
        command = tuple(self.command)
        if command not in _wanting_tls:
            with suppress(_MayWantTls):
                return Plugin(self, {})
        from shadowplan.providers.plugin.tls import IDENTITY

        plugin = Plugin(self, {"PLUGIN_CLIENT_CERT": IDENTITY.pem.decode()})
        _wanting_tls.add(command)
        return plugin


class _MayWantTls(CallFailed):
    pass


class Plugin:
    """A provider's process. Its `address` is spelt as gRPC wants it."""

    def __init__(self, launch: Launch, offered: Mapping[str, str]) -> None:
        self.exited = threading.Event()
        self.gone = threading.Event()  # Exited, read to its end, and cleaned up after.
        self._launch = launch
        self._tail = b""
        self._tail_lock = threading.Lock()
        self._handshake: re.Match[bytes] | None = None
        self._announced = threading.Event()
        self._cleanup = ExitStack()
        self._spawn(offered)
        try:
            self.protocol, self.address = self._await_handshake()
        except BaseException:
            self.kill()
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    @property
    def ending(self) -> str:
        code = self._child.returncode
        if code is None:
            return "closed its output"
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def add_output(self, chunk: bytes) -> None:
        with self._tail_lock:
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    def connect(self) -> socket.socket:
        return _dial(self.address)

    def stop(self) -> None:
        """Ask it to end, so that it can clean up. That ends calls in flight too."""
        with suppress(OSError), self.connect() as connection:
            connection.sendall(shutdown_request())
            self.exited.wait(GRACE_SECONDS)
        self.kill()

    def kill(self) -> None:
        self._child.kill()
        self.gone.wait(5 * GRACE_SECONDS)
        self._cleanup.close()

    def _spawn(self, offered: Mapping[str, str]) -> None:
        launch = self._launch
        self._sockets = launch.sockets or private_folder()
        self._watchdog = None if launch.sockets else Watchdog(self._sockets)
        # A Python provider's command ends in MODULE:ATTRIBUTE.
        is_binary = len(launch.command) == 1
        try:
            self._child = launch.grant.spawn(
                launch.command,
                {**with_handshake(launch.environment, self._sockets), **offered},
                launch.folder,
                self._sockets,
                package=Path(launch.command[0]).parent if is_binary else None,
                module="" if is_binary else launch.command[-1].partition(":")[0],
                stdin=subprocess.DEVNULL if self._watchdog else None,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=bool(self._watchdog),
            )
        except OSError as error:
            if self._watchdog:
                self._watchdog.end()
            raise self._not_started(f"cannot be run: {error.strerror}") from None
        if self._watchdog:
            self._watchdog.guard(self.pid)
        self._drains = [in_background(self._drain_stdout), in_background(self._drain_stderr)]
        in_background(self._reap)

    def _await_handshake(self) -> tuple[int, str]:
        if not self._announced.wait(START_SECONDS):
            raise self._not_started(f"did not announce itself within {START_SECONDS:.0f} seconds")
        if not self._handshake:
            self.gone.wait(GRACE_SECONDS)
            raise self._not_started(f"{self.ending} before it announced itself", _MayWantTls)
        fields = map(os.fsdecode, self._handshake.groups(b""))
        version, network, address, transport, certificate = fields
        if version not in ("5", "6") or transport != "grpc":
            raise self._not_started(f"speaks protocol {version}, but 5 or 6 over gRPC is needed")
        if network == "unix":
            address = f"unix:{self._shelter(address)}"
        elif not _LOOPBACK.fullmatch(address):
            raise self._not_started("announced an address that is not on loopback")
        if len(certificate) >= _SHORTEST_CERTIFICATE:
            address = self._tunnel(address, certificate)
        return int(version), address

    def _shelter(self, path: str) -> str:
        """Move an old provider's socket into the private folder, and return its path."""
        if os.path.dirname(path) == self._sockets or not Path(path).is_socket():
            return path
        with suppress(OSError):
            os.chmod(path, 0o600)
            os.rename(path, moved := f"{self._sockets}/p{self.pid}")
            return moved
        return path

    def _tunnel(self, address: str, certificate: str) -> str:
        from shadowplan.providers.plugin.tls import Tunnel

        path = f"{self._sockets}/t{self.pid}"
        try:
            tunnel = Tunnel(path, partial(_dial, address), base64.b64decode(f"{certificate}=="))
        except (OSError, ValueError) as error:
            raise self._not_started(f"failed to set up TLS: {error}", _MayWantTls) from None
        self._cleanup.callback(tunnel.close)
        return f"unix:{path}"

    def _drain_stdout(self) -> None:
        pipe = self._child.stdout
        assert pipe
        with pipe:
            for line in iter(lambda: pipe.readline(_TAIL_BYTES), b""):
                if not self._handshake and (found := _HANDSHAKE.fullmatch(line.strip())):
                    self._handshake = found
                    self._announced.set()
                else:
                    self.add_output(line)
        self._announced.set()

    def _drain_stderr(self) -> None:
        pipe = self._child.stderr
        assert pipe
        with pipe:
            while chunk := os.read(pipe.fileno(), 65536):
                self.add_output(chunk)
                if self._launch.log:
                    self._launch.log(chunk)

    def _reap(self) -> None:
        self._child.wait()
        self.exited.set()
        if self._watchdog:
            self._watchdog.end()
            shutil.rmtree(self._sockets, ignore_errors=True)
        for drain in self._drains:
            drain.join(GRACE_SECONDS / 4)
        self.gone.set()
        self._announced.set()

    def _not_started(self, reason: str, kind: type[CallFailed] = CallFailed) -> CallFailed:
        return kind(
            f"Provider {self._launch.name} {reason}. Run `{shlex.join(self._launch.command)}` to "
            "see why; if the binary is damaged, delete it and run `shadowplan init`.",
            output=self.output,
            sent=False,
        )


def _dial(address: str) -> socket.socket:
    if not address.startswith("unix:"):
        host, _, port = address.rpartition(":")
        return socket.create_connection((host.strip("[]"), int(port)))
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address.removeprefix("unix:"))
    except OSError:
        connection.close()
        raise
    return connection


def in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"provider{work.__name__}", daemon=True)
    thread.start()
    return thread
