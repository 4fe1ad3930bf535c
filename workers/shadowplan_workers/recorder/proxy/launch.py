"""Starts a real provider the way that the tool would have, for the relay to connect to."""

import os
import re
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shadowplan.errors import ProviderError
from shadowplan.providers.launching import logs_off, with_handshake
from shadowplan.providers.mirror import provider_name
from shadowplan_workers.recorder.tool.installed import InstalledProvider

START_SECONDS = 60.0
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

_HANDSHAKE = re.compile(rb"1\|([56])\|unix\|([^|]+)\|grpc(\|.*)?\s*")
_CRASH = re.compile(rb"^(panic: |fatal error: ).*", re.MULTILINE | re.DOTALL)
_GRACE_SECONDS = 2.0
_TAIL_BYTES = 64 * 1024


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + payload


EMPTY_SETTINGS = frame(4, 0, 0)


def _shutdown_request() -> bytes:
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": b"/plugin.GRPCController/Shutdown",
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
        b"te": b"trailers",
    }
    block = b"".join(b"\0%c%b%c%b" % (len(k), k, len(v), v) for k, v in headers.items())
    return PREFACE + EMPTY_SETTINGS + frame(1, 4, 1, block) + frame(0, 1, 1, bytes(5))


class RelayedPlugin:
    """Running once constructed. It shares the tool's process group, and so its signals."""

    def __init__(
        self, provider: InstalledProvider, cwd: Path, environment: Mapping[str, str], sockets: str
    ) -> None:
        self._source = provider.source
        self._tail = b""
        self._log = _log_target(environment, cwd)
        self._child = subprocess.Popen(
            [provider.binary],
            cwd=cwd,
            env=_environment(environment, provider.source, sockets, quiet=self._log is None),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        try:
            self.protocol, self._address = self._handshake(sockets)
        except BaseException:
            self.kill()
            raise

    def connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(self._address)
        except OSError:
            connection.close()
            raise
        return connection

    def stop(self) -> None:
        """Ask it to end, as the tool does, so that it can clean up."""
        with suppress(OSError), self.connect() as connection:
            connection.sendall(_shutdown_request())
            self._watcher.join(_GRACE_SECONDS)
        self.kill()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        self._watcher.join(_GRACE_SECONDS / 4)

    def crash_trace(self) -> str:
        """Once it has ended. The tool would have shown this, and cannot see it now."""
        found = _CRASH.search(self._tail)
        return found[0].decode(errors="replace") if found else ""

    def _handshake(self, sockets: str) -> tuple[int, str]:
        output = self._child.stdout
        assert output
        line = output.readline() if select.select([output], [], [], START_SECONDS)[0] else b""
        threading.Thread(target=output.read, daemon=True).start()
        found = _HANDSHAKE.fullmatch(line)
        if not found:
            raise ProviderError(f"Provider {self._source} did not start with protocol 5 or 6.")
        address = os.fsdecode(found[2])
        # The connection is plaintext, and old providers ignore the folder that they are given.
        os.chmod(address, 0o600)
        with suppress(OSError):
            os.rename(address, sheltered := f"{sockets}/p{self._child.pid}")
            address = sheltered
        return int(found[1]), address

    def _watch(self) -> None:
        pipe = self._child.stderr
        assert pipe
        with pipe:
            while chunk := os.read(pipe.fileno(), _TAIL_BYTES):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
                self._write_log(chunk)

    def _write_log(self, chunk: bytes) -> None:
        with suppress(OSError):
            if self._log:
                with open(self._log, "ab") as log:
                    log.write(chunk)
            elif self._log is not None:
                os.write(sys.stderr.fileno(), chunk)


def _log_target(environment: Mapping[str, str], cwd: Path) -> str | None:
    """A file, nothing for standard error, or None if the user asked for no provider log."""
    level = environment.get("TF_LOG_PROVIDER") or environment.get("TF_LOG") or "off"
    if level.lower() == "off":
        return None
    return str(cwd / path) if (path := environment.get("TF_LOG_PATH")) else ""


def _environment(
    inherited: Mapping[str, str], source: str, sockets: str, *, quiet: bool
) -> dict[str, str]:
    # SENTRY_* stays, as under the tool: the Sentry provider reads it.
    kept = {name: value for name, value in inherited.items() if not name.startswith("SHADOWPLAN_")}
    return with_handshake((logs_off(provider_name(source)) if quiet else {}) | kept, sockets)
