"""Dropping ended runs, and the plans that can no longer be applied.

A run whose plan is dropped keeps its status, its errors and its idempotency key. What goes is its
request, its planned changes and its record for shadows. Its files and large values are released,
and go once no other record names them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from shadowplan.errors import InputError, RecordError, StalePlanError, WrongKeyError
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Progress, WhyDropped
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.stacks import is_standing_failure
from shadowplan.fleet.steps.staleness import require_fresh_plan
from shadowplan.journal import blobs
from shadowplan.journal.keys import instance_id, partition_of
from shadowplan.journal.sealed import run_records
from shadowplan.journal.stacks import read_stack_record
from shadowplan.journal.streams import read_streams
from shadowplan.journal.trimming import Trimming
from shadowplan.records.events import RUNS, RunEvent
from shadowplan.upkeep.pins import Pins

# A blob is stored before the record that names it, and that record may have to wait for Redis.
BLOB_GRACE_MS = 86_400_000


class OldRuns:
    def __init__(self, claims: Claims, pins: Pins, now: int) -> None:
        self._claims, self._journal = claims, claims.journal
        self._runs = Runs(claims.journal)
        self._pins = pins
        self._now = now
        self._finder = blobs.BlobNames(claims.journal)
        self._settled: int | None = None

    def settled(self) -> int:
        """Return a time before which each use of a blob has led to its record, or never will."""
        if self._settled is None:
            running = [run.created for run in self._runs.listed("open") if run.status == "running"]
            self._settled = min([blobs.oldest_upload(self._journal, self._now), *running])
        return self._settled

    def dead_plans(self, stack: str, ended_before: int) -> Iterator[tuple[Progress, WhyDropped]]:
        """Yield the stack's runs whose plans were never applied and never can be, with why not."""
        for run in self._runs.of_stack(stack, limit=0):
            if not run.holds_unapplied_plan or run.ended > ended_before:
                continue
            if run.status == "cancelled":
                yield run, "cancelled"
            elif run.status == "failed" and not run.plan_id:
                yield run, "failed"
            elif run.plan_id and self._is_stale(run):
                yield run, "stale"
            elif run.kind == "plan" and not run.plan_id:
                yield run, "expired"  # A restore brings back the run and its files, but no plan.

    def drop_plan(self, run: Progress, why: WhyDropped) -> bool:
        """Drop a run's plan. Returns False if another run may still need it."""
        if self._holds_written_files(run):
            return False
        names = self._blobs_to_release(run)
        dropped = self._claims.drop_plan(run.id, why)
        if dropped:
            self._release(run, names)
        return dropped

    def drop_run(self, run: Progress) -> bool:
        """Drop a whole run. Returns False if another run may still need it.

        A failure that has yet to be mended keeps its status and its errors, so that its stack goes
        on needing attention.
        """
        if is_standing_failure(self._journal, run):
            return self.drop_plan(run, "expired")
        if self._holds_written_files(run):
            return False
        names = self._blobs_to_release(run)
        dropped = self._claims.prune(run.id)
        if dropped:
            self._release(run, names)
        return dropped

    def empty_records(self, stack: str, runs: Sequence[str]) -> None:
        """Empty these runs' records for shadows, but for any that a group or a finding needs.

        The events themselves stay, since their secrets mask the runs' jobs.
        """
        keyring, instance = self._journal.keyring, instance_id(stack, RUNS)
        pinned, unread_since = self._pins.pinned.get(instance, ()), self._unread_since(stack)
        (stream,) = read_streams(self._journal, stack, [RUNS])
        emptied: dict[bytes, bytes] = {}
        for entry in stream.entries():
            if entry.milliseconds >= unread_since or entry.number in pinned:
                continue
            with suppress(RecordError, WrongKeyError):
                event = entry.open(keyring)
                if isinstance(event, RunEvent) and event.run in runs:
                    emptied[entry.sealed] = keyring.seal(replace(event, record=b""), instance)
        if emptied:
            stream.rewrite(lambda sealed: emptied.get(sealed, sealed))

    def _holds_written_files(self, run: Progress) -> bool:
        """Whether it was cancelled, and its stack has yet to take over what its jobs wrote."""
        if run.status != "cancelled" or run.phase != "apply":
            return False
        try:
            record = read_stack_record(self._journal, run.stack)
        except (RecordError, WrongKeyError):
            return True
        return record is not None and record.writing_run == run.id

    def _is_stale(self, run: Progress) -> bool:
        try:
            require_fresh_plan(self._runs, run.id)
        except StalePlanError:
            return True
        except (InputError, RecordError, WrongKeyError):
            pass  # What cannot be read is not known to be stale.
        return False

    def _blobs_to_release(self, run: Progress) -> set[str]:
        if run.ended < self._now - BLOB_GRACE_MS:
            return set()  # Their grace is over anyway.
        with suppress(WrongKeyError):
            return self._finder.in_records(run_records(self._journal, [run.id]))
        return set()

    def _release(self, run: Progress, names: set[str]) -> None:
        if names:
            blobs.release(self._journal, names, min(run.ended, self.settled() - 1))

    def _unread_since(self, stack: str) -> float:
        """Return the time of the oldest job in the stack's feed that some group has yet to read."""
        partition = partition_of(stack)
        read_through = self._pins.read_through.get(partition.number)
        if read_through is not None:
            for entry in Trimming(self._journal).feed_entries(partition, 1, after=read_through):
                return entry.milliseconds
        return float("inf")
