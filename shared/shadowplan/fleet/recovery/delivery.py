"""Getting a provider's answer into the journal, whatever has happened meanwhile.

If the claim is still held, the job simply ends. If Redis is away, the ending waits in the spool.
If the claim was lost, the answer is late:

    its intent is still open                   it takes effect, which settles any doubt
    a create, and a person has resolved it     its object is kept as deposed, and alerts
    anything else                              it takes effect only if state has not moved on
"""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from shadowplan.errors import ShadowplanError, raised_at
from shadowplan.fleet.queue.claims import Claim, Claims, Ending, Lease, Unconfirmed
from shadowplan.fleet.recovery.bare_endings import only_effects
from shadowplan.fleet.recovery.spool import Spool
from shadowplan.journal.alerts import Alert
from shadowplan.journal.failures import REDIS_AWAY, OutOfMemoryError, RedisError, explain
from shadowplan.journal.store import Append, Head
from shadowplan.lifecycle.jobs import ApplyJob, StoredObject
from shadowplan.planning.jobs import is_same_remote_object
from shadowplan.planning.model import JobId
from shadowplan.records.events import CURRENT, Effect, InstanceState, JobEvent

log = logging.getLogger(__name__)


class ResultWriter:
    """Stores how each job ended, at once or as soon as Redis is back."""

    def __init__(self, claims: Claims, spool: Spool) -> None:
        self.spool = spool
        self.waiting: dict[str, Lease] = {}  # Their leases are kept alive.
        self._claims = claims
        self._journal = claims.journal
        self._in_memory: list[tuple[Lease, Ending]] = []
        self._expendable: list[tuple[Lease, Ending]] = []  # Their jobs could simply run again.
        self._delivering = threading.Lock()

    @property
    def holds_only_copy(self) -> bool:
        """Whether an answer is only in memory, so that the worker must not exit."""
        return bool(self._in_memory)

    def deliver(
        self,
        lease: Lease,
        ending: Ending,
        head: Head | None,
        then: str | None,
        on_fault: Callable[[Exception, Lease], None],
    ) -> Claim | None:
        """Store a job's ending, or keep it for later, and return the next claim if there is one.

        `then` is the queue from which to claim the run's next job. `on_fault` is told if a bug
        of ours keeps the whole ending from being stored.
        """
        try:
            try:
                return self._end(lease, ending, head, then)
            except Exception as error:
                if isinstance(error, RedisError | ShadowplanError) or not ending.intended:
                    raise
                ending = only_effects(ending, lease, error)
                on_fault(error, lease)
                return self._end(lease, ending, None, then)
        except Exception as error:
            if ending.intended:
                self._keep(lease, ending, error)
            elif isinstance(error, REDIS_AWAY):
                self._expendable.append((lease, ending))
                self.waiting[lease.token] = lease
            else:
                raise  # Nothing is at stake: the lease runs out, and the job runs again.
            if not isinstance(error, RedisError):
                raise
            return error.claim if isinstance(error, Unconfirmed) else None

    def deliver_waiting(self) -> None:
        """Try every waiting answer, even after one fails, and then raise the first failure."""
        failures: list[Exception] = []

        def delivered(entry: tuple[Lease, Ending]) -> bool:
            lease = entry[0]
            try:
                self._end(*entry)
            except Exception as error:
                self._journal.ping()  # Or there is no use in going on.
                failures.append(error)
                if not isinstance(error, RedisError):
                    self.waiting.pop(lease.token, None)  # So that its run can end without it.
                return False
            log.info("Delivered a spooled answer.", extra={"run": lease.run, "job": lease.job})
            return True

        with self._delivering:
            waiting = set(self.waiting.copy())
            self._move_to_disk()
            for entry in [entry for entry in self._in_memory.copy() if delivered(entry)]:
                self._in_memory.remove(entry)
            self.spool.drain(delivered)
            self._deliver_expendable()
            if failures:
                raise failures[0]
            for token in waiting:  # Also those that another worker found in the folder.
                self.waiting.pop(token, None)

    def _deliver_expendable(self) -> None:
        while self._expendable:
            lease, ending = self._expendable[0]
            try:
                self._end(lease, ending)
            except OutOfMemoryError:
                raise
            except Exception:
                self._journal.ping()
                log.warning("Redis refused a job's end, so it will run again.", exc_info=True)
            self.waiting.pop(lease.token, None)
            del self._expendable[0]

    def _move_to_disk(self) -> None:
        with suppress(OSError):
            while self._in_memory:
                self.spool.put(*self._in_memory[0])
                del self._in_memory[0]

    def _keep(self, lease: Lease, ending: Ending, cause: Exception) -> None:
        ids = {"run": lease.run, "job": lease.job}
        if isinstance(cause, REDIS_AWAY):
            why = "Redis is away"
        elif isinstance(cause, RedisError):
            why = f"Redis {explain(cause).removesuffix('.')}"
        elif isinstance(cause, ShadowplanError):
            why = str(cause).removesuffix(".")
        else:
            why = f"A fault in shadowplan kept an answer from being stored: {raised_at(cause)}"
        try:
            self.spool.put(lease, ending)
            log.warning("%s. The answer waits in %s.", why, self.spool.folder, extra=ids)
        except Exception as error:
            self._in_memory.append((lease, ending))
            failure = error.strerror if isinstance(error, OSError) else raised_at(error)
            log.error("%s, and the spool failed: %s.", why, failure, extra=ids)
        self.waiting[lease.token] = lease

    def _end(
        self, lease: Lease, ending: Ending, head: Head | None = None, then: str | None = None
    ) -> Claim | None:
        held, following = self._claims.end(lease, ending, head, then)
        # A claim comes with "lost" only when the ending had landed and its reply was lost.
        if not held and not following and ending.intended:
            (append,) = ending.appends
            while True:
                head = self._journal.head(append.stack, append.address)
                if self._journal.append_after(head, _late(append, lease, head.state)):
                    break
            if not self._journal.durability.confirm():
                raise Unconfirmed
        return following


def _late(append: Append, lease: Lease, state: InstanceState) -> Append:
    """Rewrite the event of an answer whose claim was lost, by the rules at the top of
    this module.
    """
    event = append.event
    assert isinstance(event, JobEvent) and event.effect
    effect: Effect | None = event.effect
    alert = append.alert
    if lease.token not in state.intents:
        made = event.effect.objects.get(CURRENT)
        effect, alert = None, None
        if JobId.parse(lease.job).operation == "create":
            if made and not any(
                is_same_remote_object(made, stored) for stored in state.objects.values()
            ):
                effect = _deposing(event, made)
                alert = _late_alert(event.job, lease) if isinstance(event.job, ApplyJob) else None
        elif state.objects and state.version <= append.since and not state.intents:
            effect = replace(event.effect, intents={})
    elif state.intents[lease.token].unknown and alert and alert.kind == "outcome-unknown":
        alert = None
    return replace(append, event=replace(event, effect=effect, late=True), alert=alert)


def _deposing(event: JobEvent, made: StoredObject) -> Effect:
    assert event.effect
    objects: dict[str, StoredObject | None] = {os.urandom(4).hex(): made}
    return Effect(objects=objects, provider=event.effect.provider)


def _late_alert(job: ApplyJob, lease: Lease) -> Alert:
    subject = job.subject
    return Alert(
        kind="late-answer",
        stack=subject.stack,
        address=subject.address,
        run=lease.run,
        type=subject.type,
        source=subject.source,
        version=subject.version,
        action="create",
    )
