"""Sending the scripts of several threads in one round trip, which Redis follows with one sync.

While one thread's round trip is under way, the scripts of others gather, and the next thread sends
them all. Nothing waits in order to fill a batch, and each script runs and fails by itself, as if it
had been sent alone.
"""

import threading
from concurrent.futures import Future
from typing import Any

from shadowplan.journal.connection import Redis, ScriptCall, run_scripts

# A larger script, or a connection that has fallen silent, must not hold the others up.
_LARGEST_SHARED_BYTES = 256 << 10
_PATIENCE_SECONDS = 0.1


class SharedTrips:
    def __init__(self, client: Redis) -> None:
        self._redis = client
        self._waiting: list[tuple[ScriptCall, Future[Any]]] = []
        self._listing = threading.Lock()
        self._turn = threading.Lock()

    def run(self, call: ScriptCall) -> Any:
        """Run a script, and return its reply or raise its error."""
        if len(call.packed) > _LARGEST_SHARED_BYTES:
            return call.run(self._redis)
        reply: Future[Any] = Future()
        with self._listing:
            self._waiting.append((call, reply))
        has_turn = self._turn.acquire(timeout=_PATIENCE_SECONDS)
        try:
            if not reply.done():
                self._send_waiting()
        finally:
            if has_turn:
                self._turn.release()
        return reply.result()

    def _send_waiting(self) -> None:
        with self._listing:
            batch, self._waiting = self._waiting, []
        try:
            replies = run_scripts(self._redis, [call for call, _ in batch])
        except BaseException as error:  # Whatever it is, the other threads must hear of it.
            replies = [error] * len(batch)
        for (_, future), reply in zip(batch, replies, strict=True):
            if isinstance(reply, BaseException):
                future.set_exception(reply)
            else:
                future.set_result(reply)
