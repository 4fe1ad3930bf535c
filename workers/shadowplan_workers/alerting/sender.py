"""Emptying the outbox. Any number of senders may work on one at once."""

import logging
import threading
import time
import uuid
from typing import TYPE_CHECKING, Any, Self

from shadowplan.journal.failures import RedisError
from shadowplan_workers.alerting.events import check_in_event, monitor_slug, tally_event
from shadowplan_workers.alerting.outbox import Outbox

if TYPE_CHECKING:
    from shadowplan_workers.alerting.transport import Answer, SentryClient

CHECK_IN_SECONDS = 30.0

_POLL_SECONDS = 0.5
_REQUEST_SECONDS = 10.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 30.0
# Sentry refuses this one event. Others may pass, so they are not held back.
_BAD_EVENT = (400, 413)

log = logging.getLogger(__name__)


class Sender:
    """Sends the outbox to Sentry. Inside `with` it uses its own thread, so nothing waits for it."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._client: SentryClient | None = None
        self._failures = 0
        self._limited = 0.0  # Until when Sentry takes no check-in.
        self._problem = ""
        self._health: dict[str, bool] = {}
        self._sending = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sentry-sender", daemon=True)

    def __enter__(self) -> Self:
        if self._outbox.enabled:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(_REQUEST_SECONDS)

    def check_in(self, group: str, *, healthy: bool) -> None:
        """Report a group's health.

        Call this from the loop that does its work, so that a hang shows.
        """
        self._health[group] = healthy

    def send_due(self) -> int:
        """Send what the throttle allows now, and return how many events Sentry accepted."""
        sent = 0
        while self._outbox.enabled and not self._stop.is_set() and self._send_one():
            sent += 1
        return sent

    def drain(self, scope: str = "", patience: float = 20) -> str:
        """Send a scope's final counts now, then whatever else is due.

        It gives up after `patience` seconds in which nothing was accepted, and then returns a
        warning for the user. Otherwise it returns "".
        """
        if not self._outbox.enabled:
            return ""
        deadline = time.monotonic() + patience
        # Others may go on adding, so each tally is owed one event and no more.
        owed = set(self._outbox.waiting(scope)[0])
        while True:
            unsent, paused = self._outbox.waiting(scope)
            waiting = [tally_id for tally_id in unsent if tally_id in owed]
            if not waiting:
                while time.monotonic() < deadline and self._send_one():
                    pass
                return ""
            if time.monotonic() + paused >= deadline:
                return self._warning(len(waiting), paused)
            time.sleep(paused)
            for tally_id in waiting:
                left = deadline - time.monotonic()
                if left > 0 and self._send_one(tally_id, min(max(left, 1), _REQUEST_SECONDS)):
                    owed.remove(tally_id)
                    deadline = time.monotonic() + patience
                elif self._failures:
                    break
            time.sleep(0.02)

    def _warning(self, unsent: int, paused: float) -> str:
        problem = self._problem or (
            f"it is not to be tried for another {paused:.0f} s"
            if paused
            else "another process is sending"
        )
        alerts = "1 alert has" if unsent == 1 else f"{unsent:,} alerts have"
        return (
            f"{alerts} not reached Sentry: {problem}. Unsent alerts stay in Redis, and go with "
            "the next ones."
        )

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._send_check_ins()
                self.send_due()
            except RedisError:
                pass  # The process's own loop reports it, and the outbox keeps what is unsent.
            except Exception as error:
                log.error("Sending to Sentry raised %s.", type(error).__name__)
            self._stop.wait(_POLL_SECONDS)

    def _send_one(self, tally_id: str | None = None, timeout: float = _REQUEST_SECONDS) -> bool:
        taken = self._outbox.take(tally_id)
        if taken is None:
            return False
        answer = self._post(tally_event(taken[0]), timeout)
        if answer.accepted:
            self._outbox.sent(*taken)
            self._failures, self._problem = 0, ""
            return True
        problem = _explain(answer.status)
        if problem != self._problem and self._thread.is_alive():
            log.warning("Alerts are waiting for Sentry: %s.", problem)
        self._problem = problem
        if answer.status in _BAD_EVENT:
            self._outbox.failed(*taken, _LAST_RETRY_SECONDS, pause=False)
        else:
            backoff = min(_FIRST_RETRY_SECONDS * 2 ** min(self._failures, 16), _LAST_RETRY_SECONDS)
            self._failures += 1
            self._outbox.failed(*taken, max(answer.retry_after, backoff), pause=True)
        return False

    def _send_check_ins(self) -> None:
        """Send the latest health of each group.

        A failed check-in is dropped, as it would be stale.
        """
        while self._health:
            group, healthy = self._health.popitem()
            turn = f"{monitor_slug(group)}:{healthy:d}"
            if time.monotonic() >= self._limited and self._outbox.take_turn(turn, CHECK_IN_SECONDS):
                event = check_in_event(uuid.uuid4().hex, group, healthy, self._outbox.settings)
                self._limited = time.monotonic() + self._post(event, _REQUEST_SECONDS).retry_after

    def _post(self, event: dict[str, Any], timeout: float) -> "Answer":
        from shadowplan_workers.alerting.transport import SentryClient

        with self._sending:
            self._client = self._client or SentryClient(self._outbox.settings.sentry_dsn)
            return self._client.send(event, timeout)


def _explain(status: int) -> str:
    if status == 0:
        return "it cannot be reached; check SENTRY_DSN and the network"
    if status == 429 or status < 300:
        return f"it is rate limiting (HTTP {status}); check the project's quota"
    return f"it answered HTTP {status}" + ("; check SENTRY_DSN" if status < 500 else "")
