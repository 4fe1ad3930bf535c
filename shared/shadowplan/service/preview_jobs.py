"""Running a token's preview on the staging fleet, where the providers' credentials can only read.

Each stack is one Celery task over the findings Redis, which any running shadow serves. As in
production, a message only wakes a shadow, and the claim in Redis decides who does what. A task
whose shadow goes silent is announced again.
"""

import time
from collections import deque
from contextlib import suppress
from secrets import token_hex
from typing import Self

from msgspec.structs import replace

from shadowplan.errors import NoWorkerError, error_named
from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.journal.failures import RedisError
from shadowplan.records.keyring import Keyring
from shadowplan.replay.findings.store import Findings
from shadowplan.replay.preview.model import Proposal, StackResult, StackTask
from shadowplan.replay.preview.store import QUEUE, PreviewStore, QueuedTask
from shadowplan.service.operation import Caller

PATIENCE_SECONDS = 10.0

_LOOK_SECONDS = 1.0
# Only so many of one preview's tasks are queued at a time, so that a large one starves no other.
_QUEUED_FOR_EACH_SHADOW = 16


class ShadowRunner:
    """A `StackRunner` whose stacks are previewed by the shadows."""

    def __init__(self, findings: Findings, keyring: Keyring, caller: Caller) -> None:
        self._caller = caller
        self._id = token_hex(12)
        self._store = PreviewStore(findings, keyring)
        self._broker = Broker.beside(findings)
        self._backlog: deque[StackTask] = deque()
        self._queued: dict[int, QueuedTask] = {}
        self._proposals: dict[int, tuple[int, Proposal]] = {}  # By the id of the object.
        self._submitted = 0
        self._shadows = 1
        self._next_look = 0.0
        self._last_served = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(RedisError):  # The keys expire by themselves.
            self._store.drop(self._id)

    def submit(self, task: StackTask) -> None:
        if self._caller.can("preview") and self._caller.sees(task.stack):
            task = replace(task, trusted_token=self._caller.name)
        self._backlog.append(task)

    def next_result(self) -> StackResult:
        while True:
            self._queue_some()
            outcome = self._store.wait_for_outcome(self._id, _LOOK_SECONDS)
            if time.monotonic() >= self._next_look:
                self._look(has_result=outcome is not None)
            if outcome is None or self._queued.pop(outcome.number, None) is None:
                continue
            self._last_served = time.monotonic()
            if outcome.result is None:
                raise error_named(outcome.error)(outcome.message)
            return outcome.result

    def _queue_some(self) -> None:
        added = 0
        while self._backlog and len(self._queued) < _QUEUED_FOR_EACH_SHADOW * self._shadows:
            task, number = self._backlog.popleft(), self._submitted
            self._submitted += 1
            proposal = self._number_of(task.proposal) if task.proposal else None
            self._queued[number] = QueuedTask(replace(task, proposal=None), proposal)
            self._store.put_task(self._id, number, self._queued[number])
            added += 1
        self._wake(added)

    def _number_of(self, proposal: Proposal) -> int:
        if id(proposal) not in self._proposals:
            number = len(self._proposals)
            self._store.put_proposal(self._id, number, proposal)
            self._proposals[id(proposal)] = number, proposal
        return self._proposals[id(proposal)][0]

    def _look(self, *, has_result: bool) -> None:
        """Announce again what nobody has claimed, and give up if no shadow serves previews."""
        now = time.monotonic()
        self._next_look = now + _LOOK_SECONDS / 2
        status = self._store.status(self._id)
        self._shadows = max(1, status.shadows)
        if status.shadows:
            self._last_served = now
        elif now - self._last_served > PATIENCE_SECONDS and not has_result:
            raise NoWorkerError(
                f"No shadow has served this preview for {PATIENCE_SECONDS:g} s. A token's preview "
                "runs on the staging fleet: start `shadowplan shadow`, with the same "
                "SHADOWPLAN_FINDINGS_URL as `shadowplan web`."
            )
        if status.unclaimed and not has_result and not self._broker.depth(QUEUE):
            self._wake(status.unclaimed)
        elif not status.is_known and not has_result:
            self._queue_again()

    def _queue_again(self) -> None:
        """Store all open tasks anew, since the findings Redis has lost them."""
        for number, proposal in self._proposals.values():
            self._store.put_proposal(self._id, number, proposal)
        for number, queued in self._queued.items():
            self._store.put_task(self._id, number, queued)
        self._wake(len(self._queued))

    def _wake(self, tasks: int) -> None:
        if tasks:
            self._broker.publish([Wake(self._id, QUEUE, copies=tasks)])
