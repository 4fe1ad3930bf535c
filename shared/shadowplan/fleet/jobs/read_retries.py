"""Calls wait their turn under the rate limits, and reads that fail in passing are tried again."""

import random
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from shadowplan.journal.recording import RecordingProvider
from shadowplan.lifecycle.provider import IMPORT, READ, READ_DATA, Message

Turn = Callable[[str], AbstractContextManager[None]]

_READS = (READ, READ_DATA, IMPORT)
_BACKOFF_SECONDS = (0.25, 1.0, 3.0)
# The protocol has no flag for it, so a passing failure is told by the words that SDKs use.
_PASSING = re.compile(
    r"\b(408|429|500|502|503|504|EOF)\b|time(d)? ?out|deadline exceeded|throttl|temporar"
    r"|rate ?(limit|exceed)|too many requests|unavailable|try again"
    r"|connection (reset|refused)|broken pipe|giving up after",
    re.IGNORECASE,
)


class PacedProvider:
    """It stands before the recording, so that no intent is written while a call waits."""

    def __init__(self, recording: RecordingProvider, turn: Turn | None) -> None:
        self.retries = 0
        self._recording = recording
        self._turn = turn

    def call(self, method: str, request: Message) -> Message:
        for seconds in _BACKOFF_SECONDS if method in _READS else ():
            response = self._once(method, request)
            if not _failed_in_passing(response):
                return response
            self._recording.calls.pop()  # The engine made one call, and so will its replay.
            self.retries += 1
            time.sleep(seconds * random.uniform(0.75, 1.25))
        return self._once(method, request)

    def _once(self, method: str, request: Message) -> Message:
        if self._turn is None:
            return self._recording.call(method, request)
        with self._turn(method):
            return self._recording.call(method, request)


def _failed_in_passing(response: Message) -> bool:
    errors = [one for one in response.get("diagnostics", ()) if one["severity"] == "error"]
    texts = [f"{one.get('summary', '')} {one.get('detail', '')}" for one in errors]
    return bool(texts) and all(map(_PASSING.search, texts))
