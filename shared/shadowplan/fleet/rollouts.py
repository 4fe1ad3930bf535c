"""How far each recent roll-out has come, for the console. It holds names and no value."""

import msgspec

from shadowplan.journal.connection import Redis
from shadowplan.journal.keys import FLEET
from shadowplan.journal.server import now_milliseconds
from shadowplan.lifecycle.jobs import Stored

_KEY = f"{FLEET}rollouts"  # Pattern -> its last roll-out.
_KEPT_SECONDS = 7 * 86_400


class RolloutProgress(Stored, frozen=True, kw_only=True):
    pattern: str
    total: int
    done: int
    held: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    ended: bool = False
    updated: int = 0  # Milliseconds, by Redis's clock.


def note_rollout(redis: Redis, progress: RolloutProgress) -> None:
    stamped = msgspec.structs.replace(progress, updated=now_milliseconds(redis))
    redis.hset(_KEY, progress.pattern, msgspec.msgpack.encode(stamped))
    redis.expire(_KEY, _KEPT_SECONDS)


def recent_rollouts(redis: Redis) -> list[RolloutProgress]:
    found = (msgspec.msgpack.decode(one, type=RolloutProgress) for one in redis.hvals(_KEY))
    oldest = now_milliseconds(redis) - _KEPT_SECONDS * 1000
    return sorted((one for one in found if one.updated > oldest), key=lambda one: -one.updated)
