"""The intents of one attempt. No call with a side effect is made until its intent is durable."""

import threading
import time

from msgspec.structs import replace

from shadowplan.fleet.jobs.running import Refused, Running
from shadowplan.fleet.queue.claims import Claims, Unconfirmed
from shadowplan.fleet.queue.rate_limits import Draining
from shadowplan.journal.store import Append, Head
from shadowplan.records.events import CURRENT, Call, Effect, Intent, IntentEvent

_PAUSE_SECONDS, _PATIENCE_SECONDS = 0.1, 15


class Intents:
    def __init__(
        self, claims: Claims, running: Running, head: Head, draining: threading.Event
    ) -> None:
        self._draining = draining
        self.head = head  # The instance's, after the last intent.
        self.open: dict[str, Intent] = {}  # By token: those that may be in the journal.
        self.sent = False  # Whether a call has been let through.
        self._claims = claims
        self._running = running
        self._claim = running.claim

    def write(self, intent: Intent, call: Call, effect: Effect) -> None:
        """Write an intent, and return only once it is durable and the claim is still ours."""
        self._await_durability()
        if not self._running.move("intend"):
            raise Refused("the job was abandoned")
        lease, earlier = self._claim.lease, self.open
        self.open = {lease.token: intent}  # Before it is sent, since the reply may be lost.
        event = IntentEvent(run=lease.run, effect=replace(effect, intents={**self.open}), call=call)
        asked, verdict = self._append_durably(event)
        # "lost" can answer a repeat whose first sending landed, so that intent stays open.
        if verdict in ("cancelled", "moved"):
            self.open = earlier
        if verdict not in ("ok", "duplicate"):
            raise Refused(f"the job {verdict}", cancelled=verdict == "cancelled")
        if time.monotonic() - asked > self._claims.lease_seconds:
            raise Refused("the worker stalled past its lease")
        self.sent = True

    def _await_durability(self) -> None:
        """Wait until the journal can keep a write.

        A cancel or a drain can still end the job here.
        """
        while self._claims.journal.durability.obstacle:
            if self._draining.is_set():
                raise Draining
            if self._running.abandoned.wait(_PAUSE_SECONDS):
                return

    def _append_durably(self, event: IntentEvent) -> tuple[float, str]:
        """Append an intent, sending it again to a new primary if need be.

        Return when it was last sent, and Redis's verdict.
        """
        lease, job, began = self._claim.lease, self._claim.job, time.monotonic()
        append = Append(stack=lease.stack, address=job.address, event=event, since=self.head.number)
        while True:
            try:
                return time.monotonic(), self._append(append)
            except Unconfirmed:
                if time.monotonic() - began > _PATIENCE_SECONDS:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def _append(self, append: Append) -> str:
        lease, job = self._claim.lease, self._claim.job
        while True:
            verdict, after = self._claims.intend(lease, append, self.head)
            if verdict == "ok":
                self.head = after
            if verdict != "conflict":
                return verdict
            # Usually a deposed object's job, which does not concern this one.
            before, self.head = self.head.state, self._claims.journal.head(lease.stack, job.address)
            now = self.head.state
            if now.objects.get(job.slot) != before.objects.get(job.slot) or (
                job.slot == CURRENT and now.open_creates
            ):
                return "moved"
