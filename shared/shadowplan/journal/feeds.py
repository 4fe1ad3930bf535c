"""Reading the feeds as a consumer group.

Entry N of a feed has the id 0-N, so lag and gaps are differences of numbers; Redis's own `lag` is
wrong after a trim. No command here adds, changes or removes an entry. XGROUP CREATE with MKSTREAM
may make a feed that does not exist yet, empty, and its first entry is still 0-1.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import redis

from shadowplan.journal.connection import RedisHolder, redis_of
from shadowplan.journal.keys import ALL_PARTITIONS

_PARTITION_OF_FEED = {partition.feed.encode(): partition.number for partition in ALL_PARTITIONS}


class Announcement(NamedTuple):
    """One ended job. An entry that is malformed, or was trimmed while pending, has no instance."""

    partition: int
    sequence: int
    instance: str = ""
    number: int = 0


class Position(NamedTuple):
    """Where a group stands in one feed, in entry numbers."""

    consumed: int  # Every entry up to this one has been acknowledged, or came before the group.
    trimmed: int  # Every entry up to this one is gone.
    lag: int  # How many are unread or pending.


class Feeds:
    def __init__(self, journal: RedisHolder) -> None:
        self._redis = redis_of(journal)

    def create_group(self, group: str, *, from_now: bool = False) -> bool:
        """Add a group to every feed, and return whether it is new to any. It has missed nothing."""
        starts = ["$" if from_now else f"0-{_trimmed(stream)}" for stream in self._streams()]
        pipeline = self._redis.pipeline(transaction=False)
        for partition, start in zip(ALL_PARTITIONS, starts, strict=True):
            pipeline.xgroup_create(partition.feed, group, start, mkstream=True)
        return any(_replies(pipeline, tolerate="BUSYGROUP"))

    def delete_group(self, group: str) -> bool:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.xgroup_destroy(partition.feed, group)
        return any(_replies(pipeline, tolerate="requires the key to exist"))

    def positions(self) -> dict[str, dict[int, Position]]:
        """Return where each group stands in each partition's feed."""
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.xinfo_groups(partition.feed)
        places = [
            (partition, group["name"].decode(), _sequence(group["last-delivered-id"]))
            for partition, groups in zip(
                ALL_PARTITIONS, _replies(pipeline, tolerate="no such key"), strict=True
            )
            for group in groups or ()
        ]
        # In this order, an entry that was delivered and is not pending has been acknowledged.
        for partition, group, _ in places:
            pipeline.xpending(partition.feed, group)
        summaries, streams = _replies(pipeline, tolerate="NOGROUP"), self._streams()
        found: dict[str, dict[int, Position]] = {}
        for (partition, group, delivered), pending in zip(places, summaries, strict=True):
            if pending is not None and (stream := streams[partition.number]):
                oldest = _sequence(pending["min"]) if pending["pending"] else delivered + 1
                trimmed = _trimmed(stream)
                unread = max(0, _sequence(stream["last-generated-id"]) - max(delivered, trimmed))
                found.setdefault(group, {})[partition.number] = Position(
                    min(delivered, oldest - 1), trimmed, unread + pending["pending"]
                )
        return found

    def lags(self) -> dict[str, int]:
        """Return how many jobs each group has yet to replay."""
        return {
            group: sum(position.lag for position in positions.values())
            for group, positions in self.positions().items()
        }

    def oldest_waiting(self, positions: dict[int, Position]) -> int | None:
        """Return when the oldest job that a group has yet to replay ended, in milliseconds."""
        pipeline = self._redis.pipeline(transaction=False)
        for number, position in positions.items():
            if position.lag:
                pipeline.xrange(ALL_PARTITIONS[number].feed, f"0-{position.consumed + 1}", "+", 1)
        times = [fields.get(b"t", b"") for found in pipeline.execute() for _, fields in found]
        return min((int(time) for time in times if time.isdigit()), default=None)

    def live_shadows(self, group: str, idle_ms: int) -> int:
        """Count the group's shadows that have read a feed within this time."""
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.xinfo_consumers(ALL_PARTITIONS[0].feed, group)
        (shadows,) = _replies(pipeline, tolerate="NOGROUP")
        return sum(shadow["idle"] < idle_ms for shadow in shadows or ())

    def read(self, group: str, shadow: str, count: int, wait_ms: int = 0) -> list[Announcement]:
        """Return up to `count` new entries from each feed, waiting `wait_ms` for the first."""
        return self._read(group, shadow, ">", count, wait_ms or None)

    def read_again(self, group: str, shadow: str, count: int) -> list[Announcement]:
        """Return the entries that this shadow was given and has not acknowledged."""
        return self._read(group, shadow, "0", count, None)

    def reclaim(self, group: str, shadow: str, count: int, idle_ms: int) -> list[Announcement]:
        """Take over entries that another shadow has held for too long."""
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.xautoclaim(partition.feed, group, shadow, idle_ms, count=count)
        return [
            _announcement(number, *entry)
            for number, reply in enumerate(pipeline.execute())
            for entry in reply[1]
            if entry[0]
        ]

    def acknowledge(self, group: str, entries: Iterable[Announcement]) -> None:
        by_partition: dict[int, list[str]] = {}
        for entry in entries:
            by_partition.setdefault(entry.partition, []).append(f"0-{entry.sequence}")
        pipeline = self._redis.pipeline(transaction=False)
        for number, ids in by_partition.items():
            pipeline.xack(ALL_PARTITIONS[number].feed, group, *ids)
        pipeline.execute()

    def forget_shadows(self, group: str, idle_ms: int) -> None:
        """Drop the names of shadows that are long gone and hold nothing."""
        for partition in ALL_PARTITIONS:
            for shadow in self._redis.xinfo_consumers(partition.feed, group):
                if shadow["idle"] > idle_ms and not shadow["pending"]:
                    self._redis.xgroup_delconsumer(partition.feed, group, shadow["name"])

    def _read(
        self, group: str, shadow: str, after: str, count: int, wait_ms: int | None
    ) -> list[Announcement]:
        streams = dict.fromkeys(_PARTITION_OF_FEED, after)
        return [
            _announcement(_PARTITION_OF_FEED[feed], *entry)
            for feed, entries in self._redis.xreadgroup(group, shadow, streams, count, wait_ms)
            or ()
            for entry in entries
        ]

    def _streams(self) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.xinfo_stream(partition.feed)
        return _replies(pipeline, tolerate="no such key")


def is_missing_group(error: redis.RedisError) -> bool:
    return isinstance(error, redis.ResponseError) and any(
        code in str(error) for code in ("NOGROUP", "UNBLOCKED")
    )


def _replies(pipeline: Any, *, tolerate: str) -> list[Any]:
    """Run a pipeline and return its replies, with None for each tolerated error."""
    replies: Sequence[Any] = pipeline.execute(raise_on_error=False)
    for reply in replies:
        if isinstance(reply, Exception) and tolerate not in str(reply):
            raise reply
    return [None if isinstance(reply, Exception) else reply for reply in replies]


def _trimmed(stream: dict[str, Any] | None) -> int:
    if not stream:
        return 0
    first = stream["first-entry"]
    return _sequence(first[0]) - 1 if first else _sequence(stream["last-generated-id"])


def _sequence(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[2])


def _announcement(
    partition: int, entry_id: bytes, fields: dict[bytes, bytes] | None
) -> Announcement:
    try:
        instance, number = (fields or {})[b"i"].decode(), int((fields or {})[b"n"])
    except (KeyError, ValueError):
        return Announcement(partition, _sequence(entry_id))
    return Announcement(partition, _sequence(entry_id), instance if number > 0 else "", number)
