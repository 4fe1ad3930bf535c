"""One running provider: its start, handshake, output and end.

- A provider freezes when nobody reads what it prints, so its pipes and its stdio stream are
  drained at all times. Only the tail is kept. It may hold secrets, so no message quotes it.
- Each provider has a watchdog: a shell that waits for a pipe from us to close, then kills the
  provider's process group and removes its socket. That also works after `kill -9`, and, unlike
  PR_SET_PDEATHSIG, does not depend on the thread that started the provider.
- The connection is plaintext, so the socket lives in a folder that only this user can enter.
"""

import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

import grpc
from google.protobuf.message import DecodeError

from shadowplan.lifecycle.provider import APPLY, CallFailed, Message
from shadowplan.providers import wire
from shadowplan.providers.environment import child_environment
from shadowplan.providers.launching import private_folder, with_handshake
from shadowplan.providers.proto.calls_pb2 import Printed

START_SECONDS = 60.0
CALL_SECONDS = 1800.0  # Longer than the 20 minutes after which most providers give up a read.
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.default_authority", "localhost"),
)

_TAIL_BYTES = 32 * 1024
_GRACE_SECONDS = 2.0
_HANDSHAKE = re.compile(rb"1\|([0-9]{1,9})\|(unix|tcp)\|([^|]+)(?:\|([a-z]*)(?:\|.*)?)?")
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\]):[0-9]+")
_WATCHDOG = 'read -r pid; read -r _; [ -z "$pid" ] || kill -s KILL -- "-$pid"; rm -rf -- "$1"'

_lifelines: WeakSet[IO[bytes]] = WeakSet()


def _drop_lifelines() -> None:
    for lifeline in list(_lifelines):
        lifeline.close()


# A forked child that kept these pipes open would keep its parent's providers alive.
os.register_at_fork(after_in_child=_drop_lifelines)


class PluginProcess:
    """Running once constructed; `environment` is all that it inherits. Raises CallFailed."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        name: str,
        folder: Path | None = None,
    ) -> None:
        self.name = name
        self.calls = 0
        self.started = time.monotonic()
        self._started_at = time.time()
        self._command = command
        self._suspect = False
        self._tail = b""
        self._tail_lock = threading.Lock()
        self._handshake: re.Match[bytes] | None = None
        self._announced = threading.Event()
        self._exited = threading.Event()
        self._gone = threading.Event()
        self._spawn(command, environment, folder)
        try:
            self.protocol, self.address = self._await_handshake()
        except BaseException:
            self.kill()
            raise
        self.channel = grpc.insecure_channel(self.address, CHANNEL_OPTIONS)
        self._stubs: dict[str, tuple[wire.Method, Callable[..., bytes]]] = {
            name: (method, self.channel.unary_unary(method.path))
            for name, method in wire.methods(self.protocol).items()
        }
        _start(self._drain_stream)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def alive(self) -> bool:
        return not self._exited.is_set()

    @property
    def age(self) -> float:
        """By either clock: one can be set back, and the other stops while a laptop sleeps."""
        return max(time.monotonic() - self.started, time.time() - self._started_at)

    @property
    def healthy(self) -> bool:
        """Alive, and it has never left a call unanswered."""
        return not self._suspect and not self._exited.is_set()

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def memory_mb(self) -> float:
        """Resident memory, less the mapped binary. Zero where there is no /proc."""
        try:
            with open(f"/proc/{self.pid}/statm") as statm:
                _, resident, shared = map(int, statm.read().split()[:3])
        except (OSError, ValueError):
            return 0.0
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20

    def call(self, method: str, request: Message) -> Message:
        known, stub = self._stubs[method]
        encoded = known.request.encode(request)
        if self._exited.is_set():
            raise self._failure(f"{self._ending()} before {method}. Try again.", sent=False)
        self.calls += 1
        try:
            answer = stub(encoded, timeout=None if method == APPLY else CALL_SECONDS)
            return known.response.decode(answer)
        except grpc.RpcError as error:
            code = error.code()
            if code == grpc.StatusCode.UNIMPLEMENTED and method == wire.GET_IDENTITY_SCHEMAS:
                return {}
            self._add_output(f"\n{code.name}: {error.details()}\n".encode(errors="replace"))
            status = code.name
        except DecodeError:
            status = "malformed answer"
        raise self._unanswered(method, status)

    def stop(self) -> None:
        """Ends calls in flight too. The provider's Stop method is never used."""
        with suppress(grpc.RpcError, ValueError):
            if self.alive:
                shutdown: Any = self.channel.unary_unary("/plugin.GRPCController/Shutdown")
                shutdown(b"", timeout=_GRACE_SECONDS)
        self._exited.wait(_GRACE_SECONDS)
        self.kill()
        self.channel.close()

    def kill(self) -> None:
        self._child.kill()
        self._gone.wait(5 * _GRACE_SECONDS)

    def _spawn(
        self, command: Sequence[str], environment: Mapping[str, str], folder: Path | None
    ) -> None:
        self._folder = private_folder()
        # Sessions of their own keep Ctrl-C, and signals to our group, away from both.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "shadowplan-watchdog", self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": child_environment().get("PATH", "") + os.pathsep + os.defpath},
            bufsize=0,
            start_new_session=True,
        )
        assert self._watchdog.stdin
        _lifelines.add(self._watchdog.stdin)
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=with_handshake(environment, self._folder),
                start_new_session=True,
            )
        except OSError as error:
            self._watchdog.communicate()
            raise self._not_started(f"cannot be run: {error.strerror}") from None
        self._watchdog.stdin.write(b"%d\n" % self.pid)
        self._drains = [_start(self._drain_stdout), _start(self._drain_stderr)]
        _start(self._reap)

    def _await_handshake(self) -> tuple[int, str]:
        if not self._announced.wait(START_SECONDS):
            raise self._not_started(f"did not announce itself within {START_SECONDS:.0f} seconds")
        if not self._handshake:
            self._gone.wait(_GRACE_SECONDS)
            raise self._not_started(f"{self._ending()} before it announced itself")
        version, network, address, transport = map(os.fsdecode, self._handshake.groups(b""))
        if int(version) not in wire.PROTOCOLS or transport != "grpc":
            raise self._not_started(f"speaks protocol {version}, but 5 or 6 over gRPC is needed")
        if network == "unix":
            return int(version), f"unix:{self._shelter(address)}"
        if not _LOOPBACK.fullmatch(address):
            raise self._not_started("announced an address that is not on loopback")
        return int(version), address

    def _shelter(self, socket: str) -> str:
        """Old providers ignore the folder that they are given. A bound socket can be moved."""
        if os.path.dirname(socket) == self._folder or not Path(socket).is_socket():
            return socket
        with suppress(OSError):
            os.chmod(socket, 0o600)
            os.rename(socket, moved := f"{self._folder}/plugin")
            return moved
        return socket

    def _drain_stdout(self) -> None:
        pipe = self._child.stdout
        assert pipe
        with pipe:
            for line in iter(lambda: pipe.readline(_TAIL_BYTES), b""):
                if not self._handshake and (found := _HANDSHAKE.fullmatch(line.strip())):
                    self._handshake = found
                    self._announced.set()
                else:
                    self._add_output(line)
        self._announced.set()

    def _drain_stderr(self) -> None:
        pipe = self._child.stderr
        assert pipe
        with pipe:
            self._drain(iter(lambda: os.read(pipe.fileno(), 65536), b""))

    def _drain_stream(self) -> None:
        with suppress(grpc.RpcError, ValueError):
            stream: Any = self.channel.unary_stream("/plugin.GRPCStdio/StreamStdio")
            self._drain(Printed.FromString(printed).data for printed in stream(b""))

    def _drain(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self._add_output(chunk)

    def _add_output(self, chunk: bytes) -> None:
        with self._tail_lock:
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    def _reap(self) -> None:
        self._child.wait()
        self._exited.set()
        self._watchdog.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)
        for drain in self._drains:
            drain.join(_GRACE_SECONDS / 4)
        self._gone.set()
        self._announced.set()

    def _ending(self) -> str:
        code = self._child.returncode
        if code is None:
            return "closed its output"
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def _unanswered(self, method: str, status: str) -> CallFailed:
        self._suspect = True
        if status == "UNAVAILABLE":
            self._gone.wait(_GRACE_SECONDS)  # For the exit status and the crash trace.
        what = "gave no answer to" if self.alive else f"{self._ending()} during"
        then = "Check what it did before trying again" if method == APPLY else "Try again"
        return self._failure(
            f"{what} {method} ({status}). {then}; `shadowplan history` shows its last output."
        )

    def _not_started(self, reason: str) -> CallFailed:
        return self._failure(
            f"{reason}. Run `{shlex.join(self._command)}` to see why; "
            "if the binary is damaged, delete it and run `shadowplan init`.",
            sent=False,
        )

    def _failure(self, what: str, *, sent: bool = True) -> CallFailed:
        return CallFailed(f"Provider {self.name} {what}", output=self.output, sent=sent)


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"provider{work.__name__}", daemon=True)
    thread.start()
    return thread
