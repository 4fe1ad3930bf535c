"""Previews that wait for a shadow, in the findings Redis. Everything in it is sealed.

  sp:shadow:previewers            zset  shadow -> when it last said that it serves previews
  sp:shadow:preview:ID:data       hash  "task N" or "proposal N" -> sealed; "tries N" -> how many
  sp:shadow:preview:ID:open       zset  N -> when its lease ends, or 0 if no shadow has claimed it
  sp:shadow:preview:ID:results    list  sealed results

A preview changes nothing, so a task may run twice, and its first result counts. The keys expire
unless whoever waits for the preview keeps them.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from shadowplan.journal import keys
from shadowplan.journal.connection import RedisHolder, Script, redis_of
from shadowplan.records.keyring import Keyring
from shadowplan.replay.preview.model import Proposal, StackResult, StackTask

QUEUE = "preview"  # Celery's. Its messages hold a preview's id, and only wake a shadow.
LEASE_SECONDS = 6.0

_KEPT_SECONDS = 120
_PREVIEWERS = f"{keys.SHADOW}previewers"
_SCRIPT = Script(Path(__file__).with_name("store.lua"))


class QueuedTask(msgspec.Struct, frozen=True):
    """Stacks of one template share a proposal, so it is stored apart and cited by its number."""

    task: StackTask
    proposal: int | None = None


class TaskOutcome(msgspec.Struct, frozen=True):
    """A task's result, or the class and the message of the error that it raised."""

    number: int
    result: StackResult | None = None
    error: str = ""
    message: str = ""


class Claimed(NamedTuple):
    number: int
    tries: int  # This one included.
    queued: QueuedTask


class PreviewStatus(NamedTuple):
    unclaimed: int  # Tasks that no shadow has, or whose shadow has gone silent.
    shadows: int  # Those that serve previews now.
    is_known: bool  # Redis has not lost it.


class PreviewStore:
    def __init__(self, findings: RedisHolder, keyring: Keyring) -> None:
        self._redis = redis_of(findings)
        self._keyring = keyring

    def put_proposal(self, preview: str, number: int, proposal: Proposal) -> None:
        self._put(preview, f"proposal {number}", proposal)

    def put_task(self, preview: str, number: int, queued: QueuedTask) -> None:
        self._put(preview, f"task {number}", queued, opens=number)

    def status(self, preview: str) -> PreviewStatus:
        """Return how a preview stands, and keep its keys for a while longer."""
        unclaimed, shadows, found_keys = self._run("status", preview)
        return PreviewStatus(unclaimed, shadows, found_keys > 0)

    def wait_for_outcome(self, preview: str, seconds: float) -> TaskOutcome | None:
        popped = self._redis.brpop([_key(preview, "results")], seconds)
        return self._keyring.open(popped[1], preview, TaskOutcome) if popped else None

    def drop(self, preview: str) -> None:
        self._redis.delete(*(_key(preview, part) for part in ("open", "data", "results")))

    def claim(self, preview: str) -> Claimed | None:
        """Lease the next task that no shadow has. Return None if there is none."""
        claimed = self._run("claim", preview)
        if not claimed:
            return None
        number, tries, sealed = claimed
        queued: QueuedTask = self._keyring.open(sealed, f"{preview} task {int(number)}", QueuedTask)
        return Claimed(int(number), tries, queued)

    def proposal(self, preview: str, number: int) -> Proposal | None:
        """Return a proposal, or None if its preview has ended."""
        field = f"proposal {number}"
        sealed = self._redis.hget(_key(preview, "data"), field)
        return self._keyring.open(sealed, f"{preview} {field}", Proposal) if sealed else None

    def finish(self, preview: str, outcome: TaskOutcome) -> None:
        sealed = self._keyring.seal(outcome, preview)
        self._run("finish", preview, number=str(outcome.number), sealed=sealed)

    def beat(self, shadow: str, held: Iterable[tuple[str, int]]) -> None:
        """Say that a shadow serves previews, and renew its leases on these previews' tasks."""
        leases = [[_key(name, "open"), str(number)] for name, number in held]
        self._run("beat", "", shadow=shadow, leases=leases)

    def leave(self, shadow: str) -> None:
        self._redis.zrem(_PREVIEWERS, shadow)

    def _put(self, preview: str, field: str, value: object, opens: int | None = None) -> None:
        sealed = self._keyring.seal(value, f"{preview} {field}")
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hset(_key(preview, "data"), field, sealed)
        pipeline.expire(_key(preview, "data"), _KEPT_SECONDS)
        if opens is not None:
            pipeline.zadd(_key(preview, "open"), {str(opens): 0})
            pipeline.expire(_key(preview, "open"), _KEPT_SECONDS)
        pipeline.execute()

    def _run(self, step: str, preview: str, **arguments: object) -> list[Any]:
        given = {
            "step": step,
            "prefix": _key(preview, ""),
            "previewers": _PREVIEWERS,
            "lease": int(LEASE_SECONDS * 1000),
            "kept": _KEPT_SECONDS,
        }
        return _SCRIPT(self._redis, _PREVIEWERS, given | arguments) or []


def _key(preview: str, part: str) -> str:
    return f"{keys.SHADOW}preview:{preview}:{part}"
