"""What retention does to the feeds, and the notes that carry its work from one turn to the next.

Every write here works on a full Redis.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.keys import ALL_PARTITIONS, FLEET, Partition, partition_of
from shadowplan.journal.paging import key_sizes, pages_by_size
from shadowplan.journal.store import Entry, Journal, read_entry
from shadowplan.journal.streams import Fields

LEASE = f"{FLEET}retention:lease"

_NOTES = f"{FLEET}retention"
_LUA = Path(__file__).with_name("lua")
_TRIM_FEED = Script(_LUA / "trim_feed.lua", flags="allow-oom")
_NOTE = Script(_LUA / "note.lua", flags="allow-oom")


class FeedEntry(NamedTuple):
    """An ended job, as a feed announces it. `number` is 0 if the entry is malformed."""

    sequence: int
    milliseconds: int
    instance: str
    number: int


class SweepPosition(NamedTuple):
    """Where a sweep over all instances goes on: a stack, and a cursor among its instances."""

    stack: str = ""
    cursor: int = 0


class Trimming:
    def __init__(self, journal: Journal) -> None:
        self._redis = redis_of(journal)

    def take_turn(self, milliseconds: int) -> bool:
        """Take the fleet's turn at retention for so long. False if another worker has it."""
        return bool(_NOTE(self._redis, LEASE, {"lease": milliseconds}))

    def sweep(self) -> tuple[int, SweepPosition | None]:
        """Return when the last whole sweep ended, and where the one under way stands, if any."""
        swept, place = self._redis.hmget(_NOTES, "swept", "place")
        if not place:
            return int(swept or 0), None
        cursor, _, stack = place.decode().partition(" ")
        return int(swept or 0), SweepPosition(stack, int(cursor))

    def pause_sweep(self, position: SweepPosition) -> None:
        self._note("place", f"{position.cursor} {position.stack}")

    def finish_sweep(self, now: int) -> None:
        self._note("swept", str(now))
        self._note("place", "")

    def runs_expired_until(self) -> int:
        """Return the time up to which all ended runs have been expired."""
        return int(self._redis.hget(_NOTES, "runs") or 0)

    def note_runs_expired(self, until: int) -> None:
        self._note("runs", str(until))

    def scan_addresses(self, position: SweepPosition, count: int) -> tuple[list[str], int]:
        """Return about `count` addresses of a stack, and the next cursor, which is 0 at its end."""
        heads = partition_of(position.stack).heads(position.stack)
        cursor, page = self._redis.hscan(heads, position.cursor, None, count)
        return [address.decode() for address in page], cursor

    def first_entries(
        self, stack: str, addresses: Sequence[str]
    ) -> Iterable[tuple[str, list[Entry], bool]]:
        """Yield each address with its first two entries, and with whether it has state."""
        partition = partition_of(stack)
        sizes = key_sizes(self._redis, [partition.events(stack, name) for name in addresses])
        for page in pages_by_size(zip(addresses, sizes, strict=True)):
            pipeline = self._redis.pipeline(transaction=False)
            for address in page:
                pipeline.xrange(partition.events(stack, address), count=2)
                pipeline.hexists(partition.states(stack), address)
            replies = pipeline.execute()
            for address, first, has_state in zip(page, replies[::2], replies[1::2], strict=True):
                yield address, [read_entry(address, raw) for raw in first], has_state

    def feed_lengths(self) -> dict[Partition, int]:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.xlen(partition.feed)
        return dict(zip(ALL_PARTITIONS, pipeline.execute(), strict=True))

    def feed_entries(self, partition: Partition, count: int, after: int = 0) -> list[FeedEntry]:
        """Return a feed's oldest entries, or those that follow the sequence number `after`."""
        entries = self._redis.xrange(partition.feed, f"0-{after + 1}", count=count)
        return [_feed_entry(entry_id, fields) for entry_id, fields in entries]

    def trim_feed(self, partition: Partition, through: int, jobs: Iterable[FeedEntry]) -> int:
        """Drop a feed's entries up to the sequence number `through`.

        Those of `jobs` that changed nothing are dropped from their journals too. Returns how many.
        """
        events = [
            (f"{partition.journal}events:{job.instance}", f"{job.number}-0", str(job.milliseconds))
            for job in jobs
        ]
        arguments = {"feed": partition.feed, "first_kept": f"0-{through + 1}", "jobs": events}
        return int(_TRIM_FEED(self._redis, partition.feed, arguments))

    def _note(self, field: str, value: str) -> None:
        _NOTE(self._redis, _NOTES, {"field": field, "value": value})


def _feed_entry(entry_id: bytes, fields: Fields) -> FeedEntry:
    return FeedEntry(
        sequence=int(entry_id.partition(b"-")[2]),
        milliseconds=_number(fields.get(b"t", b"")),
        instance=fields.get(b"i", b"").decode(errors="replace"),
        number=_number(fields.get(b"n", b"")),
    )


def _number(written: bytes) -> int:
    return int(written) if written.isdigit() else 0
