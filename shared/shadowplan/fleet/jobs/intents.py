"""The intents of one attempt. No call with a side effect is made until its intent is durable."""

import time

from msgspec.structs import replace

from shadowplan.fleet.jobs.running import Refused, Running
from shadowplan.fleet.queue.claims import Claims
from shadowplan.journal.events import CURRENT, Call, Effect, Intent, IntentEvent
from shadowplan.journal.store import Append, Head


class Intents:
    def __init__(self, claims: Claims, running: Running, head: Head) -> None:
        self.head = head  # The instance's, after the last intent.
        self.open: dict[str, Intent] = {}  # By token: those that may be in the journal.
        self.sent = False  # Whether a call has been let through.
        self._claims = claims
        self._running = running
        self._claim = running.claim

    def write(self, intent: Intent, call: Call, effect: Effect) -> None:
        """Returns only once the intent is durable and the claim is still ours."""
        if not self._running.move("intend"):
            raise Refused("the job was abandoned")
        lease, earlier = self._claim.lease, self.open
        self.open = {lease.token: intent}  # Before it is sent, since the reply may be lost.
        event = IntentEvent(run=lease.run, effect=replace(effect, intents={**self.open}), call=call)
        asked = time.monotonic()
        verdict = self._append(event)
        # "lost" can answer a repeat whose first sending landed, so that intent stays open.
        if verdict in ("cancelled", "moved"):
            self.open = earlier
        if verdict not in ("ok", "duplicate"):
            raise Refused(f"the job {verdict}", cancelled=verdict == "cancelled")
        if time.monotonic() - asked > self._claims.lease_seconds:
            raise Refused("the worker stalled past its lease")
        self.sent = True

    def _append(self, event: IntentEvent) -> str:
        lease, job = self._claim.lease, self._claim.job
        append = Append(stack=lease.stack, address=job.address, event=event, since=self.head.number)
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
