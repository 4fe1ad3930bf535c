"""Where roll-outs are kept.

    sp:secret:rollouts          hash    id -> a roll-out that was started, sealed
    sp:secret:rollout:ID        hash    its instructions and whether it is cancelled, until it ends
    sp:fleet:open-rollouts      hash    id -> the version of each that is running
    sp:fleet:rollout-lease:ID   string  the worker that drives it

The lease only spares other workers the effort. What makes two drivers safe is that a roll-out is
stored only over the version that was read, and that each of its runs has an idempotency key.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.fleet.rollouts.model import Instructions, Rollout
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.keys import FLEET, ROLLOUTS
from shadowplan.journal.server import now_milliseconds
from shadowplan.journal.store import Journal

_OPEN = f"{FLEET}open-rollouts"
_PREVIEW_KEPT_SECONDS = 3 * 3600
_SAVE = Script(Path(__file__).with_name("save.lua"))
_CANCEL = Script(
    "if redis.call('EXISTS', input.own) == 1 then redis.call('HSET', input.own, 'cancel', 1) end",
    flags="allow-oom",
)


class RolloutStore:
    def __init__(self, journal: Journal) -> None:
        self._redis = redis_of(journal)
        self._keyring = journal.keyring

    def now(self) -> int:
        """Return the time in milliseconds, by Redis's clock."""
        return now_milliseconds(self._redis)

    def keep_previewed(self, rollout: Rollout, instructions: Instructions) -> None:
        """Keep a roll-out for a few hours, in which it can be started."""
        fields = {
            "previewed": self._keyring.seal(rollout, rollout.id),
            "instructions": self._keyring.seal(instructions, rollout.id),
        }
        key = _own_key(rollout.id)
        pipeline = self._redis.pipeline()
        pipeline.hset(key, mapping=fields).expire(key, _PREVIEW_KEPT_SECONDS).execute()

    def drop_previewed(self, rollout_id: str) -> None:
        if self._redis.hexists(_own_key(rollout_id), "previewed"):
            self._redis.unlink(_own_key(rollout_id))

    def save(self, rollout: Rollout) -> bool:
        """Store the next version. Return False if someone else has stored one since it was read."""
        rollout.version += 1
        rollout.updated = self.now()
        arguments = {
            "id": rollout.id,
            "version": rollout.version,
            "sealed": self._keyring.seal(rollout, rollout.id),
            "is_open": rollout.stage == "running",
            "all": ROLLOUTS,
            "open": _OPEN,
            "own": _own_key(rollout.id),
            "lease": _lease_key(rollout.id),
        }
        return bool(_SAVE(self._redis, ROLLOUTS, arguments))

    def find(self, rollout_id: str) -> Rollout | None:
        pipeline = self._redis.pipeline()
        pipeline.hget(ROLLOUTS, rollout_id).hget(_own_key(rollout_id), "previewed")
        started, previewed, is_open = pipeline.hexists(_OPEN, rollout_id).execute()
        sealed = started or previewed
        return self._opened(rollout_id, sealed, is_open) if sealed else None

    def started(self) -> Iterator[Rollout]:
        """Yield every roll-out that is kept, in no order. One that cannot be opened is left out."""
        open_before = self.open_versions()
        found = dict(self._redis.hscan_iter(ROLLOUTS, count=20))
        open_ids = open_before.keys() | self.open_versions().keys()
        for name, sealed in found.items():
            with suppress(RecordError, WrongKeyError):
                yield self._opened(name.decode(), sealed, name.decode() in open_ids)

    def instructions(self, rollout_id: str) -> Instructions:
        sealed = self._redis.hget(_own_key(rollout_id), "instructions")
        if sealed is None:
            raise RecordError(f"The journal no longer has the instructions of {rollout_id}.")
        return self._keyring.open(sealed, rollout_id, Instructions)

    def open_versions(self) -> dict[str, int]:
        """Return the version of each roll-out that is running, by its id."""
        return {name.decode(): int(version) for name, version in self._redis.hgetall(_OPEN).items()}

    def ask_to_cancel(self, rollout_id: str) -> None:
        _CANCEL(self._redis, ROLLOUTS, {"own": _own_key(rollout_id)})

    def is_cancelling(self, rollout_id: str) -> bool:
        return bool(self._redis.hexists(_own_key(rollout_id), "cancel"))

    def take_lease(self, rollout_id: str, worker: str, seconds: float) -> bool:
        """Take or renew the lease. Return False if another worker has it."""
        key, milliseconds = _lease_key(rollout_id), int(seconds * 1000)
        holder = self._redis.set(key, worker, nx=True, get=True, px=milliseconds)
        if holder == worker.encode():
            self._redis.pexpire(key, milliseconds)
        return holder in (None, worker.encode())

    def release_lease(self, rollout_id: str) -> None:
        self._redis.unlink(_lease_key(rollout_id))

    def forget(self, rollout_id: str) -> None:
        self._redis.hdel(ROLLOUTS, rollout_id)

    def _opened(self, rollout_id: str, sealed: bytes, is_open: bool) -> Rollout:
        rollout: Rollout = self._keyring.open(sealed, rollout_id, Rollout)
        if rollout.stage == "running" and not is_open:  # It came back from a backup.
            rollout.stage = "interrupted"
        return rollout


def _own_key(rollout_id: str) -> str:
    return f"sp:secret:rollout:{rollout_id}"


def _lease_key(rollout_id: str) -> str:
    return f"{FLEET}rollout-lease:{rollout_id}"
