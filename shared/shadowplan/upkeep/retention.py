"""Keeping Redis from growing.

    a feed entry     goes once every group has read it and `quiet_minutes` have passed; or, read
                     or not, after `days` or beyond `max_feed_entries`, and the group hears of it
    a look           (a job that changed nothing) goes with its feed entry
    any other event  goes after `days`, behind a snapshot
    a run            goes after `run_retention_days`, with its results
    a bundle         goes once no stack has it, and all that may have used it has gone
    a large value    goes when it has not been cited for as long as events and runs are kept

No event goes while a finding pins it or a feed announces it. Every step is safe beside live workers
and beside itself, and works on a full Redis; the lease only saves effort.
"""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile

from shadowplan.access import Access
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.store import list_runs
from shadowplan.journal import bundles
from shadowplan.journal.keys import (
    ALL_PARTITIONS,
    FLEET,
    Partition,
    partition_of,
    split_instance_id,
)
from shadowplan.journal.large_values import cited_by
from shadowplan.journal.server import now_milliseconds
from shadowplan.journal.store import pages
from shadowplan.journal.unused import drop_unused
from shadowplan.records import citations
from shadowplan.upkeep.bundles import cited_bundles
from shadowplan.upkeep.compaction import Compactor, Cutoffs
from shadowplan.upkeep.pins import read_pins
from shadowplan.upkeep.streams import Fields, upkeep_script

LEASE = f"{FLEET}retention:lease"
NOTES = f"{FLEET}retention"

_TRIM_FEED = upkeep_script("trim_feed", flags="allow-oom")
_NOTE = upkeep_script("note", flags="allow-oom")
_LEASE_MS, _BUDGET_SECONDS = 45_000, 20
_MINUTE_MS, _DAY_MS = 60_000, 86_400_000
_LONGEST_SWEEP_GAP_MS = _DAY_MS // 4
_PAGE = 500


def maintain(access: Access, budget_seconds: float = _BUDGET_SECONDS) -> Counter[str]:
    """One worker's turn, about once a minute. The next turn goes on where this one stopped."""
    if not _NOTE(access.journal.redis, LEASE, {"lease": _LEASE_MS}):
        return Counter()
    retention = Retention(access)
    # Each has its own share, so that a backlog in one does not starve the others.
    for step, share in (
        (retention.trim_feeds, 0.6),
        (retention.prune_runs, 0.15),
        (retention.continue_sweep, 0.25),
    ):
        step(_for(budget_seconds * share))
    return retention.tally


class Retention:
    """`everything` disregards age. `tally` counts "feed entries", "events", "instances" and "runs"
    that went, and instances that were "unreadable".

    Each step does a page of work, and then more while `goes_on()`.
    """

    def __init__(self, access: Access, *, everything: bool = False) -> None:
        settings, journal = access.settings, access.journal
        self.tally: Counter[str] = Counter()
        self._journal, self._redis = journal, journal.redis
        self._max_entries = settings.retention.max_feed_entries
        self._claims = Claims(journal, Broker(journal.redis), settings.lease_seconds)
        now = self._now = now_milliseconds(journal.redis)
        self._expired = now - int(settings.retention.days * _DAY_MS)
        runs_expired = now - int(settings.run_retention_days * _DAY_MS)
        # A saved plan cites event numbers, so those are not used again while it is kept.
        self._gone = min(self._expired, runs_expired)
        quiet = now - int(settings.retention.quiet_minutes * _MINUTE_MS)
        self._old, self._quiet, self._old_runs = (
            (now, now, now) if everything else (self._expired, quiet, runs_expired)
        )
        self.pins = read_pins(access)
        if self.pins.unseen:
            # Their findings may be older than the feeds. A Redis that is away can be waited for.
            self._old = 0 if self.pins.interrupted else self._expired
        self._compactor = Compactor(journal, self.pins.pinned, self.tally)

    def run(self) -> None:
        self.trim_feeds(lambda: True)
        self.prune_runs(lambda: True)
        for stack in self._journal.stacks():
            for page in pages(self._journal.addresses(stack), _PAGE):
                self._compact(stack, page)
        self._drop_blobs()

    def trim_feeds(self, goes_on: Callable[[], bool]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.xlen(partition.feed)
        lengths = pipeline.execute()
        cap = fair_cap(lengths, self._max_entries)
        excess = {
            one: size - cap for one, size in zip(ALL_PARTITIONS, lengths, strict=True) if size
        }
        while excess:
            trimmed = {one: self._trim_page(one, over) for one, over in excess.items()}
            excess = {one: excess[one] - _PAGE for one in excess if trimmed[one] == _PAGE}
            if not goes_on():
                return

    def prune_runs(self, goes_on: Callable[[], bool]) -> None:
        for partition in ALL_PARTITIONS:
            ended = f"{partition.runs}ended"
            for run in self._redis.zrangebyscore(ended, 0, self._old_runs):
                self.tally["runs"] += self._claims.prune(run.decode())
                if not goes_on():
                    return

    def continue_sweep(self, goes_on: Callable[[], bool]) -> None:
        """Visit every instance, a few times a day."""
        swept, place = self._redis.hmget(NOTES, "swept", "place")
        gap = min(_LONGEST_SWEEP_GAP_MS, self._now - self._expired)
        if self.pins.interrupted or (not place and self._now - int(swept or 0) < gap):
            return
        written, _, start = (place or b"0 ").decode().partition(" ")
        stacks = self._journal.stacks()
        for stack in stacks[bisect_left(stacks, start) :]:
            cursor = int(written) if stack == start else 0
            while True:
                cursor, page = self._redis.hscan(
                    partition_of(stack).heads(stack), cursor, None, _PAGE
                )
                self._compact(stack, [address.decode() for address in page])
                if not goes_on():
                    # A name with NUL appended sorts between this stack and the next.
                    self._note("place", f"{cursor} {stack}" if cursor else f"0 {stack}\0")
                    return
                if not cursor:
                    break
        self._drop_blobs()
        self._note("swept", self._now)
        self._note("place", "")

    def _drop_blobs(self) -> None:
        # A run that is past its time is kept while its stack is busy: its plan may be in use.
        kept = [
            *list_runs(self._redis, "open"),
            *list_runs(self._redis, "ended", until=self._old_runs + _DAY_MS),
        ]
        before = min(self._old, self._old_runs, *(run.created - _MINUTE_MS for run in kept))
        cited = cited_bundles(self._journal)
        if cited is not None and (
            dropped := drop_unused(self._redis, bundles.PREFIX, cited | self.pins.bundles, before)
        ):
            self.tally["bundles"] += dropped
        firsts = (self._redis.xrange(one.feed, count=1) for one in ALL_PARTITIONS)
        # A value is stored before its record is, which may have to wait for Redis.
        announced = [_time(first[0][1]) - _DAY_MS for first in firsts if first]
        pinned = (
            (entry.sealed, instance)
            for instance in self.pins.pinned
            for entry in self._journal.history(*split_instance_id(instance))
        )
        cited = cited_by(self._journal.keyring, pinned)
        drop_unused(self._redis, citations.PREFIX, cited, min([before, *announced]))

    def _trim_page(self, partition: Partition, excess: int) -> int:
        first = self._redis.xrange(partition.feed, count=1)
        over = _sequence(first[0][0]) + excess if first else 0
        read = self.pins.read_through.get(partition.number, float("inf"))

        def may_go(entry: tuple[bytes, Fields]) -> bool:
            number, ended = _sequence(entry[0]), _time(entry[1])
            return (
                number < over or ended < self._expired or (number <= read and ended < self._quiet)
            )

        if not first or not may_go(first[0]):
            return 0
        going = list(takewhile(may_go, self._redis.xrange(partition.feed, count=_PAGE)))
        if going:
            arguments = {
                "feed": partition.feed,
                "first_kept": f"0-{_sequence(going[-1][0]) + 1}",
                "jobs": [job for _, fields in going if (job := self._unpinned(partition, fields))],
            }
            self.tally["events"] += _TRIM_FEED(self._redis, partition.feed, arguments)
            self.tally["feed entries"] += len(going)
        return len(going)

    def _unpinned(self, partition: Partition, fields: Fields) -> tuple[str, str, bytes] | None:
        instance, number = fields.get(b"i", b"").decode(errors="replace"), fields.get(b"n", b"")
        if not number.isdigit() or int(number) in self.pins.pinned.get(instance, ()):
            return None
        return f"{partition.journal}events:{instance}", f"{int(number)}-0", fields.get(b"t", b"")

    def _compact(self, stack: str, addresses: Sequence[str]) -> None:
        # A job and its feed entry have one time, so no earlier event is still announced.
        first = self._redis.xrange(partition_of(stack).feed, count=1)
        before = min(self._old, _time(first[0][1])) if first else self._old
        self._compactor.compact(stack, addresses, Cutoffs(self._now, before, self._gone))

    def _note(self, field: str, value: str | int) -> None:
        _NOTE(self._redis, NOTES, {"field": field, "value": str(value)})


def fair_cap(lengths: Sequence[int], total: int) -> int:
    """The length to cut the longest feeds to, so that all together hold at most `total`."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - done)):
            return share
        total -= length
    return max(lengths)


def _for(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


def _sequence(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[2])


def _time(fields: Fields) -> int:
    written = fields.get(b"t", b"")
    return int(written) if written.isdigit() else 0
