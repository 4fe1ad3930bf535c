"""Every write to a run: submitting it, claiming its jobs, intents, endings and cancelling.

A claim has a lease and a fencing token. Only its holder may write an intent or end the job; a
worker that has lost it can still hand in a provider's answer, through `delivery`.
"""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shadowplan.config.inputs import unpack_sources
from shadowplan.fleet.queue.broker import Broker, Wake
from shadowplan.fleet.queue.model import (
    JobReport,
    Progress,
    Request,
    Status,
    WhyDropped,
    make_id,
    partition_in,
)
from shadowplan.fleet.queue.snapshot import ReadAhead
from shadowplan.fleet.queue.states import JobStatus, as_lua
from shadowplan.fleet.queue.store import progress_of
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.durability import guarded
from shadowplan.journal.failures import ExplainedError, RedisError
from shadowplan.journal.keys import Partition, instance_id, partition_of
from shadowplan.journal.store import APPEND_LUA, Append, Head, Journal, script_keys
from shadowplan.lifecycle.jobs import Stored
from shadowplan.planning.model import JobId, Phase
from shadowplan.records.events import RUNS
from shadowplan.records.keyring import random_bytes

UNLIMITED = 1_000_000

log = logging.getLogger(__name__)


def _parts(name: str) -> list[Path | str]:
    folder = Path(__file__).with_name("lua")
    return [APPEND_LUA, as_lua(), folder / "progress.lua", folder / f"{name}.lua"]


_SUBMIT, _CLAIM, _INTEND, _END = (
    guarded(*_parts(name)) for name in ("submit", "claim", "intend", "end")
)
_TAKE_OVER, _REWAKE, _UNPIN = (guarded(*_parts(name)) for name in ("take_over", "rewake", "unpin"))
_RECORDED = guarded(*_parts("recorded"))
# These must work on a full Redis: they keep work alive, stop it, or free memory.
_CANCEL, _PRUNE = (guarded(*_parts(name), flags="allow-oom") for name in ("cancel", "prune"))
_RENEW = Script(*_parts("renew"), flags="allow-oom")


class Lease(Stored, frozen=True, kw_only=True):
    """Names a claim. `ticket` is "GATE:JOB", and `token` fences off any earlier holder."""

    run: str
    ticket: str
    token: str
    stack: str

    @property
    def job(self) -> str:
        return self.ticket.partition(":")[2]

    @property
    def log_ids(self) -> dict[str, str]:
        if address := JobId.parse(self.job).address:
            return {"run": self.run, "instance": instance_id(self.stack, address)}
        return {"run": self.run, "stack": self.stack}


class Claim(NamedTuple):
    """The right to run one job, with what that job reads first.

    `given` is sealed. It is the request for a run's first step, the object's plan for an apply job,
    and the saved plan for the step that follows those.
    """

    lease: Lease
    job: JobId
    epoch: str
    rules: str  # The digest of those of the worker that started the run.
    interruptions: int
    background: bool
    head: int
    state: bytes
    given: bytes
    # The rest is for a run's own steps.
    stack_record: bytes = b""  # Sealed.
    errors: int = 0
    read_ahead: ReadAhead = ()


class Ending(Stored, frozen=True, kw_only=True):
    """All that a job writes when it ends. One script stores it, whole or not at all."""

    status: JobStatus = "done"
    interrupted: bool = False
    intended: bool = False  # An intent may have been written, so this must reach Redis somehow.
    appends: tuple[Append, ...] = ()
    guarded: bool = False  # Run the job again if any instance has moved past its append's `since`.
    report: JobReport | None = None
    writes: tuple[tuple[str, str, bytes], ...] = ()  # Key, field and value, for hashes.
    added: tuple[str, ...] = ()  # More jobs for this job's gate.
    phase: Phase | None = None
    close: Status | None = None
    pin: bool = False  # The run's jobs stay on one worker from now on: this one, while it serves.
    reason: str = ""  # Why it is declined.
    awaits: str = ""  # A postponed first step is not offered again until this run has ended.


class Unconfirmed(ExplainedError):
    """A write has landed, and a crash or a failover could still lose it."""

    def __init__(self, claim: Claim | None = None) -> None:
        super().__init__("has not made a write durable. Check its replicas and its disk.")
        self.claim = claim


class Claims:
    def __init__(
        self,
        journal: Journal,
        broker: Broker,
        lease_seconds: float,
        worker: str = "",
        queues: Sequence[str] = (),
    ) -> None:
        self.worker = worker
        self._queues = dict.fromkeys(queues, True)
        self.journal = journal
        self.broker = broker
        self.lease_seconds = lease_seconds

    def submit(
        self,
        request: Request,
        *,
        fleet: str = "",
        idempotency_key: str | None = None,
        parallelism: int = 0,
    ) -> Progress | None:
        """Queue a run behind the others of its stack, and return it.

        A repeated idempotency key returns the first run. A background run is not queued if its
        stack is busy, and None is then returned.
        """
        run = make_id("run", request.stack, random_bytes(9).hex())
        keyring, sources = self.journal.keyring, unpack_sources(request.sources)
        arguments = {
            "stack": request.stack,
            "kind": request.kind,
            "by": request.by,
            "message": request.message,
            "commit": sources.commit,
            "clean": int(sources.clean),
            # The request goes when the run ends, and retention must still find the run's files.
            "files": keyring.seal(sources.bundle, run) if sources.bundle else None,
            "queue": request.first_queue,
            "fleet": fleet,
            "background": request.background,
            "parallelism": parallelism or UNLIMITED,
            "request": keyring.seal(request, run),
            "idempotency": None if idempotency_key is None else _digest(request, idempotency_key),
        }
        fields, _ = self._send(_SUBMIT, run, arguments)
        if self.journal.durability.needs_replicas:  # So that a failover seldom loses the run.
            self.journal.durability.confirm()
        return progress_of(dict(zip(fields[::2], fields[1::2], strict=True)))

    def list_recorded(self, run: Progress) -> None:
        """Add a run of terraform or tofu, which has just been recorded, to its stack's runs."""
        fields = {
            "kind": run.kind,
            "status": run.status,
            "by": run.by,
            "message": run.message,
            "commit": run.commit,
            "clean": int(run.clean),
        }
        flat = [part for pair in fields.items() for part in pair]
        self._call(_RECORDED, run.id, {"stack": run.stack, "fields": flat})

    def cancel(self, run: str) -> None:
        """Have a run start nothing new. It ends once its calls with side effects have answered."""
        self._call(_CANCEL, run, {})

    def claim(self, run: str, queue: str) -> Claim | None:
        """Claim the run's next ready job for this worker, under a new lease.

        Returns None if the run has moved to another queue, has no job ready, is at its limit of
        parallelism, or is pinned to another worker.
        """
        return self._call(_CLAIM, run, {"queue": queue})[1]

    def take_over(self, run: str, ticket: str, *, dead: bool = False) -> Claim | None:
        """Claim a job whose lease has run out, or whose worker is known to be `dead`."""
        return self._call(_TAKE_OVER, run, {"ticket": ticket, "dead": dead})[1]

    def rewake(self, run: str, woken: bytes) -> None:
        """Send a run's messages again, unless some were sent after the time `woken`."""
        self._call(_REWAKE, run, {"woken": woken})

    def unpin(self, run: str, gone: str) -> None:
        """Free a run from the worker that it was pinned to, which is `gone`."""
        self._call(_UNPIN, run, {"gone": gone})

    def prune(self, run: str) -> bool:
        """Drop an ended run. Returns False if an open run may be applying its plan."""
        return self._call(_PRUNE, run, {})[0] == "ok"

    def drop_plan(self, run: str, why: WhyDropped) -> bool:
        """Drop what an ended run planned, unless another run has begun to apply it."""
        return self._call(_PRUNE, run, {"why": why})[0] == "ok"

    def renew(self, leases: Iterable[Lease], through: Journal) -> list[str]:
        """Extend these leases, and return the fencing tokens of those that have been lost.

        `through` must give up on a silent connection well within a lease.
        """
        held: dict[Partition, list[tuple[str, str]]] = {}
        for lease in leases:
            member = (f"{lease.run} {lease.ticket}", lease.token)
            held.setdefault(partition_of(lease.stack), []).append(member)
        return [
            token.decode()
            for partition, members in held.items()
            for token in _RENEW(
                redis_of(through), partition.feed, self._input(partition, {"held": members})
            )
        ]

    def intend(self, lease: Lease, append: Append, head: Head) -> tuple[str, Head]:
        """Write the intent to make a call with a side effect, if the claim is still held.

        Returns the verdict (ok, duplicate, conflict, lost or cancelled) and the head after it.
        Raises `Unconfirmed`, after which it may be sent again.
        """
        prepared, after = self.journal.prepare(append, head)
        arguments = {"ticket": lease.ticket, "token": lease.token, "appends": [prepared]}
        return self._call(_INTEND, lease.run, arguments, durably=True)[0], after

    def end(
        self, lease: Lease, ending: Ending, head: Head | None = None, then: str | None = None
    ) -> tuple[bool, Claim | None]:
        """Store a job's ending, and claim the run's next job if that is on the queue `then`.

        Returns whether the claim was still held, and the next claim.
        `head` spares a read, if the ending's only append is known to follow it.
        """
        arguments = self._ending_input(lease, ending) | {"queue": then}
        if [append.address for append in ending.appends] == [RUNS]:
            head = Head(ending.appends[0].since)  # The records of runs fold into no state.
        while True:
            arguments["appends"] = prepared = self._prepare(lease.stack, ending.appends, head)
            firsts = (append for append in prepared if not append.get("follows"))
            if ending.guarded and any(first["head"] != first["since"] for first in firsts):
                return self.end(lease, Ending(status="retry", interrupted=True), then=then)
            verdict, claim = self._call(_END, lease.run, arguments, durably=ending.intended)
            if verdict != "conflict":
                return verdict == "ok", claim
            head = None

    def end_after(self, head: Head, lease: Lease, ending: Ending) -> bool:
        """End a job, unless its instance has moved past `head`. Returns whether it was ended."""
        appends = [self.journal.prepare(append, head)[0] for append in ending.appends]
        arguments = self._ending_input(lease, ending) | {"appends": appends}
        return self._call(_END, lease.run, arguments)[0] != "conflict"

    def _ending_input(self, lease: Lease, ending: Ending) -> dict[str, Any]:
        report = ending.report
        return {
            "ticket": lease.ticket,
            "token": lease.token,
            "status": ending.status,
            "interrupted": ending.interrupted,
            "writes": ending.writes,
            "added": ending.added,
            "report": report and self.journal.keyring.seal(report, lease.run),
            "is_error": bool(report and report.error),
            "phase": ending.phase and _phase_input(ending.phase),
            "close": ending.close,
            "pin": ending.pin,
            "reason": ending.reason,
            "awaits": ending.awaits,
            "queues": self._queues,
        }

    def _prepare(self, stack: str, appends: Sequence[Append], head: Head | None) -> list[Any]:
        if head is not None and len(appends) == 1:
            return [self.journal.prepare(appends[0], head)[0]]
        return self.journal.prepare_all(stack, appends)

    def _input(self, partition: Partition, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            **script_keys(partition),
            "runs": partition.runs,
            "secrets": partition.run_secrets(""),
            "stacks": partition.stack_records,
            "versions": partition.versions(""),
            "lease": int(self.lease_seconds * 1000),
            "worker": self.worker,
            **arguments,
        }

    def _call(
        self, script: Script, run: str, given: dict[str, Any], *, durably: bool = False
    ) -> tuple[str, Claim | None]:
        verdict, claim = self._send(script, run, given, durably=durably)
        return verdict.decode(), claim

    def _send(
        self, script: Script, run: str, given: dict[str, Any], *, durably: bool = False
    ) -> tuple[Any, Claim | None]:
        """Run a script, publish the messages that it asks for, and return its answer and claim."""
        partition, token = partition_in(run), random_bytes(8).hex()
        arguments = self._input(partition, {"run": run, "new_token": token, **given})
        durability, confirmed = self.journal.durability, True
        if durably:
            reply, confirmed = durability.run_durably(script, partition.feed, arguments)
        else:
            reply = durability.run(script, partition.feed, arguments)
        answer, wakes, *granted = reply
        if wakes:
            self._publish(wakes)
        claim = _claim(granted[0], token) if granted else None
        if not confirmed:
            raise Unconfirmed(claim)
        return answer, claim

    def _publish(self, wakes: list[list[Any]]) -> None:
        try:
            self.broker.publish(
                Wake(run.decode(), queue.decode(), fleet.decode(), copies, worker.decode())
                for run, queue, fleet, copies, worker in wakes
            )
        except RedisError:
            log.warning("The broker took no message. The sweeper will publish it again.")


def _digest(request: Request, key: str) -> str:
    # Not keyed, so that it outlasts a rotation.
    written = f"{request.stack}/{request.kind}/{key}"
    return hashlib.sha256(written.encode(errors="surrogatepass")).hexdigest()[:32]


def _claim(reply: list[Any], token: str) -> Claim:
    run, ticket, stack, epoch, rules = (part.decode() for part in reply[:5])
    lease = Lease(run=run, ticket=ticket, token=token, stack=stack)
    return Claim(
        lease, JobId.parse(lease.job), epoch, rules, int(reply[5]), reply[6] == b"1", *reply[7:]
    )


def _phase_input(phase: Phase) -> dict[str, Any]:
    followers: list[list[int]] = [[] for _ in phase.gates]
    for number, gate in enumerate(phase.gates, start=1):
        for earlier in gate.after:
            followers[earlier].append(number)
    gates = [
        (gate.jobs, following, len(gate.after))
        for gate, following in zip(phase.gates, followers, strict=True)
    ]
    return {"name": phase.name, "queue": phase.queue, "closer": phase.closer, "gates": gates}
