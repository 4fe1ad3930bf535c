"""Keeping Redis from growing.

    a feed entry     goes once every group has read it and `quiet_minutes` have passed; or, read
                     or not, after `days` or beyond `max_feed_entries`, and the group hears of it
    a look           (a job that changed nothing) goes with its feed entry
    any other event  goes after `days`, behind a snapshot
    a run            goes after `run_retention_days`. One that changed its stack loses its plan
                     then, and stays for `days`, as do its events. A failed one stays until
                     its stack is mended
    a version        (a stack's files, variables and outputs) goes `days` after a newer one came
    a dead plan      (one that is stale, was cancelled or failed) goes after `quiet_minutes`
    a blob           (a bundle, a file's content or a large value) goes once no record names it

No event goes while a finding pins it or a feed announces it. Every step is safe beside live workers
and beside itself, and works on a full Redis; the lease only saves effort.
"""

import logging
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, takewhile

from shadowplan.access import Access
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.stacks import is_standing_failure
from shadowplan.journal.blobs import drop_unnamed
from shadowplan.journal.keys import Partition, partition_of
from shadowplan.journal.store import pages
from shadowplan.journal.trimming import FeedEntry, SweepPosition, Trimming
from shadowplan.journal.versions import drop_files_of_version, drop_versions
from shadowplan.upkeep.compaction import Compactor, Cutoffs
from shadowplan.upkeep.old_runs import BLOB_GRACE_MS, OldRuns
from shadowplan.upkeep.pins import read_pins

_LEASE_MS, _BUDGET_SECONDS = 45_000, 20
_MINUTE_MS, _DAY_MS = 60_000, 86_400_000
_LONGEST_SWEEP_GAP_MS = _DAY_MS // 4
_PAGE = 500

log = logging.getLogger(__name__)


def maintain(access: Access, budget_seconds: float = _BUDGET_SECONDS) -> Counter[str]:
    """Take one worker's turn at retention. The next turn goes on where this one stopped."""
    if not Trimming(access.journal).take_turn(_LEASE_MS):
        return Counter()
    retention = Retention(access)
    # Each has its own share, so that a backlog in one does not starve the others.
    retention.trim_feeds(_for(budget_seconds * 0.6))
    retention.prune_runs(_for(budget_seconds * 0.15))
    retention.continue_sweep(_for(budget_seconds * 0.25))
    return retention.tally


class Retention:
    """Applies the rules above as of one moment. With `everything`, age is disregarded.

    `tally` counts the "feed entries", "events", "instances", "runs" and "plans" that went, the
    "bytes" of blobs that went, and the records that were "unreadable".

    A step that takes `goes_on` does a page of work, and then more while `goes_on()` is true.
    """

    def __init__(self, access: Access, *, everything: bool = False) -> None:
        settings, journal = access.settings, access.journal
        self.tally: Counter[str] = Counter()
        self.pins = read_pins(access)
        self._journal, self._runs, self._trimming = journal, Runs(journal), Trimming(journal)
        self._everything = everything
        self._max_entries = settings.retention.max_feed_entries
        now = self._now = journal.now()
        self._expired = now - int(settings.retention.days * _DAY_MS)
        self._old_events = self._expired
        self._old_runs = now - int(settings.run_retention_days * _DAY_MS)
        self._quiet = now - int(settings.retention.quiet_minutes * _MINUTE_MS)
        # A saved plan cites event numbers, so those are not used again while it is kept.
        self._gone = min(self._expired, self._old_runs)
        if everything:
            self._old_events = self._old_runs = self._quiet = now
        if self.pins.interrupted:
            self._old_events = 0  # A findings Redis that is away can be waited for.
        elif self.pins.unseen:
            self._old_events = self._expired  # Their findings may be older than the feeds.
        claims = Claims(journal, Broker.beside(journal), settings.lease_seconds)
        self._old = OldRuns(claims, self.pins, now)
        self._compactor = Compactor(journal, self.pins.pinned, self.tally)

    def run(self) -> None:
        """Apply all of retention now. Dead plans go however new they are."""
        self.trim_feeds(lambda: True)
        self.prune_runs(lambda: True, resume=False)
        for stack in self._journal.stacks():
            for page in pages(self._journal.addresses(stack), _PAGE):
                self._compact(stack, page)
            drop_versions(self._journal, stack, self._old_events)
        for stack in self._runs.stacks():
            self._drop_dead_plans(stack, ended_before=self._now)
        self._drop_blobs()

    def drop_run(self, run_id: str) -> None:
        """Drop one ended run, with its plan and whatever only it holds. State is not touched."""
        run = self._runs.progress(run_id)
        if run.is_open:
            raise InputError(f"The run {run.id} has not ended. Wait for it, or cancel it.")
        if not self._old.drop_run(run):
            raise InputError(
                f"The run {run.id} is still needed by an open run of {run.stack}, or by the next "
                "one. Wait for that run, or cancel it."
            )
        self._count_dropped(run)
        self._old.empty_records(run.stack, [run.id])
        drop_files_of_version(self._journal, run.stack, run.id)
        self._drop_blobs()

    def trim_feeds(self, goes_on: Callable[[], bool]) -> None:
        """Drop the feed entries that may go, and the looks that they announce."""
        lengths = self._trimming.feed_lengths()
        cap = fair_cap(list(lengths.values()), self._max_entries)
        excess = {partition: length - cap for partition, length in lengths.items() if length}
        while excess:
            for partition in list(excess):
                if self._trim_page(partition, excess[partition]) == _PAGE:
                    excess[partition] -= _PAGE
                else:
                    del excess[partition]
            if not goes_on():
                return

    def prune_runs(self, goes_on: Callable[[], bool], *, resume: bool = True) -> None:
        """Drop the runs that are past their time, or the plans of those that history still needs.

        With `resume`, the runs that an earlier turn has left in place are not looked at again.
        """
        outlived = min(self._old_runs, self._old_events)
        resume_at = max(outlived, self._trimming.runs_expired_until() if resume else 0)
        past_history = self._runs.ended_between(0, outlived)
        for run in chain(past_history, self._runs.ended_between(resume_at + 1, self._old_runs)):
            if run.changed and run.ended > outlived:
                self._old.drop_plan(run, "expired")
            elif self._old.drop_run(run):
                self._count_dropped(run)
                # An older run's record has gone with its feed entry.
                if run.holds_unapplied_plan and run.ended > self._quiet:
                    self._old.empty_records(run.stack, [run.id])
            if not goes_on():
                return
        if resume:
            self._trimming.note_runs_expired(self._old_runs)

    def continue_sweep(self, goes_on: Callable[[], bool]) -> None:
        """Go on with the sweep that visits every instance and plan, a few times a day."""
        swept, position = self._trimming.sweep()
        gap = min(_LONGEST_SWEEP_GAP_MS, self._now - self._expired)
        if self.pins.interrupted or (position is None and self._now - swept < gap):
            return
        start = position or SweepPosition()
        stacks = sorted({*self._journal.stacks(), *self._runs.stacks()})
        for stack in stacks[bisect_left(stacks, start.stack) :]:
            position = start if stack == start.stack else SweepPosition(stack)
            while position.stack == stack:
                position = self._sweep_page(position)
                if not goes_on():
                    self._trimming.pause_sweep(position)
                    return
        # First, so that no other worker starts on the blobs if they take longer than a turn.
        self._trimming.finish_sweep(self._now)
        self._drop_blobs()

    def _count_dropped(self, run: Progress) -> None:
        if not is_standing_failure(self._journal, run):
            self.tally["runs"] += 1

    def _sweep_page(self, position: SweepPosition) -> SweepPosition:
        """Sweep some of a stack's instances, and return where to go on."""
        addresses, cursor = self._trimming.scan_addresses(position, _PAGE)
        self._compact(position.stack, addresses)
        if cursor:
            return SweepPosition(position.stack, cursor)
        drop_versions(self._journal, position.stack, self._old_events)
        self._drop_dead_plans(position.stack, ended_before=self._quiet)
        # A name with NUL appended sorts between this stack and the next.
        return SweepPosition(f"{position.stack}\0")

    def _drop_dead_plans(self, stack: str, ended_before: int) -> None:
        dropped = []
        for run, why in self._old.dead_plans(stack, ended_before):
            if self._old.drop_plan(run, why):
                dropped.append(run.id)
        if dropped:
            self.tally["plans"] += len(dropped)
            self._old.empty_records(stack, dropped)

    def _drop_blobs(self) -> None:
        used_before = self._old.settled()
        if not self._everything:
            used_before = min(used_before, self._now - BLOB_GRACE_MS)
        try:
            self.tally["bytes"] += drop_unnamed(self._journal, used_before)
        except (RecordError, WrongKeyError) as error:
            log.warning("%s No files are dropped, since that record may need any.", error)
            self.tally["unreadable"] += 1

    def _trim_page(self, partition: Partition, excess: int) -> int:
        """Trim up to a page from a feed that is `excess` entries too long, and return how many."""
        first = self._trimming.feed_entries(partition, 1)
        if not first:
            return 0
        first_that_fits = first[0].sequence + excess
        read_through = self.pins.read_through.get(partition.number, float("inf"))

        def may_go(entry: FeedEntry) -> bool:
            if entry.sequence < first_that_fits or entry.milliseconds < self._expired:
                return True
            return entry.sequence <= read_through and entry.milliseconds < self._quiet

        if not may_go(first[0]):
            return 0
        going = list(takewhile(may_go, self._trimming.feed_entries(partition, _PAGE)))
        if going:
            unpinned = filter(self._is_unpinned, going)
            looks = self._trimming.trim_feed(partition, going[-1].sequence, unpinned)
            self.tally["events"] += looks
            self.tally["feed entries"] += len(going)
        return len(going)

    def _is_unpinned(self, job: FeedEntry) -> bool:
        return job.number > 0 and job.number not in self.pins.pinned.get(job.instance, ())

    def _compact(self, stack: str, addresses: Sequence[str]) -> None:
        before = self._old_events
        # A job and its feed entry have one time, so no earlier event is still announced.
        for first in self._trimming.feed_entries(partition_of(stack), 1):
            before = min(before, first.milliseconds)
        self._compactor.compact(stack, addresses, Cutoffs(self._now, before, self._gone))


def fair_cap(lengths: Sequence[int], total: int) -> int:
    """Return the length to cut the longest feeds to, so that all together hold at most `total`."""
    for done, length in enumerate(sorted(lengths)):
        share = total // (len(lengths) - done)
        if length > share:
            return share
        total -= length
    return max(lengths)


def _for(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline
