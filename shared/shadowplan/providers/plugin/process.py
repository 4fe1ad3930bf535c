"""Calls to one running provider, over gRPC."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from shadowplan.lifecycle.provider import APPLY, CallFailed, Message
from shadowplan.providers import wire
from shadowplan.providers.grants import WORKERS_OWN, Grant
from shadowplan.providers.plugin.launch import GRACE_SECONDS, Launch, in_background
from shadowplan.providers.proto.calls_pb2 import Printed

CALL_SECONDS = 1800.0  # Longer than the 20 minutes after which most providers give up a read.
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.default_authority", "localhost"),
)


class PluginProcess:
    """A provider that is running. `environment` is all that it inherits.

    Starting it, and any call, may raise CallFailed.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        name: str,
        folder: Path | None = None,
        grant: Grant = WORKERS_OWN,
    ) -> None:
        self.name = name
        self.calls = 0
        self.started = time.monotonic()
        self._started_at = time.time()
        self._suspect = False
        self._plugin = plugin = Launch(command, environment, name, folder, grant=grant).start()
        self.pid, self.protocol, self.address = plugin.pid, plugin.protocol, plugin.address
        self.channel = grpc.insecure_channel(self.address, CHANNEL_OPTIONS)
        self._stubs: dict[str, tuple[wire.Method, Callable[..., bytes]]] = {
            name: (method, self.channel.unary_unary(method.path))
            for name, method in wire.methods(self.protocol).items()
        }
        in_background(self._drain_stream)

    @property
    def alive(self) -> bool:
        return not self._plugin.exited.is_set()

    @property
    def age(self) -> float:
        """The age in seconds, by whichever clock says more.

        One clock can be set back, and the other stops while a laptop sleeps.
        """
        return max(time.monotonic() - self.started, time.time() - self._started_at)

    @property
    def healthy(self) -> bool:
        """Whether it is alive, and has never left a call unanswered."""
        return not self._suspect and not self._plugin.exited.is_set()

    @property
    def output(self) -> str:
        return self._plugin.output

    def memory_mb(self) -> float:
        """Return its resident memory less the mapped binary, or zero where there is no /proc."""
        try:
            with open(f"/proc/{self.pid}/statm") as statm:
                _, resident, shared = map(int, statm.read().split()[:3])
        except (OSError, ValueError):
            return 0.0
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20

    def call(self, method: str, request: Message) -> Message:
        known, stub = self._stubs[method]
        encoded = known.request.encode(request)
        if self._plugin.exited.is_set():
            raise self._failure(f"{self._plugin.ending} before {method}. Try again.", sent=False)
        self.calls += 1
        try:
            answer = stub(encoded, timeout=None if method == APPLY else CALL_SECONDS)
            return known.response.decode(answer)
        except grpc.RpcError as error:
            code = error.code()
            if code == grpc.StatusCode.UNIMPLEMENTED and method == wire.GET_IDENTITY_SCHEMAS:
                return {}
            self._plugin.add_output(f"\n{code.name}: {error.details()}\n".encode(errors="replace"))
            status = code.name
        except DecodeError:
            status = "malformed answer"
        raise self._unanswered(method, status)

    def stop(self) -> None:
        """End the process and any calls in flight. The provider's Stop method is never used."""
        self._plugin.stop()
        self.channel.close()

    def _drain_stream(self) -> None:
        """Read what it prints over gRPC, which would block it if nobody did."""
        with suppress(grpc.RpcError, ValueError):
            stream: Any = self.channel.unary_stream("/plugin.GRPCStdio/StreamStdio")
            for printed in stream(b""):
                self._plugin.add_output(Printed.FromString(printed).data)

    def _unanswered(self, method: str, status: str) -> CallFailed:
        self._suspect = True
        if status == "UNAVAILABLE":
            self._plugin.gone.wait(GRACE_SECONDS)  # For the exit status and the crash trace.
        what = "gave no answer to" if self.alive else f"{self._plugin.ending} during"
        then = "Check what it did before trying again" if method == APPLY else "Try again"
        return self._failure(
            f"{what} {method} ({status}). {then}; `shadowplan history` shows its last output."
        )

    def _failure(self, what: str, *, sent: bool = True) -> CallFailed:
        return CallFailed(f"Provider {self.name} {what}", output=self.output, sent=sent)
