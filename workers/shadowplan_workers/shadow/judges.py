"""The two kinds of shadow: one replays each job, the other tries a candidate on each instance."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import msgspec

from shadowplan.journal.feeds import Announcement
from shadowplan.journal.keys import partition_of, split_instance_id
from shadowplan.journal.store import Journal, pages
from shadowplan.replay.engine.jobs import EngineReplay
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.store import Counted, Findings
from shadowplan.replay.findings.verdicts import skipped
from shadowplan.replay.preview.trial import Trial
from shadowplan.replay.records import JournalRecords, all_states
from shadowplan.settings import Settings

DROPPED = "retention dropped its record before the shadow came to it"

_SWEEP_SECONDS = 3600
_FORGET_SECONDS = 60


class Judge(Protocol):
    batch: int  # How many entries to take from each feed at a time.

    def judge(self, entries: Sequence[Announcement]) -> list[Counted]:
        """One item for each entry."""

    def backlog(self) -> list[Counted] | None:
        """Some work that no feed announces. None when there is no more."""

    def start_over(self) -> None:
        """The findings Redis may have lost what it was told."""


class JobJudge:
    batch = 100

    def __init__(self, journal: Journal, replay: EngineReplay, filters: Filters) -> None:
        self._journal = journal
        self._replay = replay
        self._filters = filters

    def judge(self, entries: Sequence[Announcement]) -> list[Counted]:
        counted, wanted = [], []
        for entry in entries:
            if self._filters.has(entry.instance):
                wanted.append(entry)
            else:
                counted.append(Counted(None, entry))
        records = self._journal.entries([(entry.instance, entry.number) for entry in wanted])
        for entry, record in zip(wanted, records, strict=True):
            if record is None:
                counted.append(Counted(skipped(entry.instance, entry.number, DROPPED), entry))
            else:
                counted.append(Counted(self._replay.verdict(record), entry))
        return counted

    def backlog(self) -> None:
        return None

    def start_over(self) -> None:
        pass


class InstanceJudge:
    """A job's end only says that its instance may have changed. An instance is tried again when
    its state or this shadow's settings differ from last time, or it was skipped then."""

    batch = 8

    def __init__(
        self, journal: Journal, findings: Findings, trial: Trial, settings: Settings, group: str
    ) -> None:
        self._journal = journal
        self._findings = findings
        self._trial = trial
        self._group = group
        self._filters = Filters(settings.shadow)
        self._page = settings.concurrency * 4
        self._sweeps = settings.shadow.start == "beginning"
        self._sweep: Iterator[list[str]] = iter(())
        self._next_sweep = self._next_forget = 0.0
        asked = (settings.shadow, settings.customizers, settings.policies, settings.release)
        builds = [build.digest for build in trial.builds]
        self._salt = msgspec.msgpack.encode((builds, journal.keyring.is_main, asked))

    def judge(self, entries: Sequence[Announcement]) -> list[Counted]:
        instances = [one for one in {e.instance: None for e in entries} if self._filters.has(one)]
        return self._try(instances) + [Counted(None, entry) for entry in entries]

    def backlog(self) -> list[Counted] | None:
        """The feeds forget old jobs, and say nothing of a state that was pushed or removed."""
        if self._sweeps and time.monotonic() >= self._next_sweep:
            present = {one for one, _ in all_states(JournalRecords(self._journal), self._filters)}
            self._sweep = pages(sorted(present | self._findings.tried(self._group)), self._page)
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        page = next(self._sweep, None)
        return None if page is None else self._try(page)

    def start_over(self) -> None:
        self._next_sweep = 0.0

    def _try(self, instances: list[str]) -> list[Counted]:
        if time.monotonic() >= self._next_forget:
            self._trial.start_over()
            self._next_forget = time.monotonic() + _FORGET_SECONDS
        counted, changed = [], []
        known = self._findings.marks(self._group, instances)
        for instance, sealed, last in zip(instances, self._states(instances), known, strict=True):
            if not sealed or not self._filters.has(instance):
                counted.append(Counted(None, instance=instance, mark=""))
            elif self._mark(sealed) != last:
                changed.append((instance, sealed))
        for (instance, sealed), verdict in zip(changed, self._trial.verdicts(changed), strict=True):
            settled = verdict is not None and verdict.outcome != "skipped"
            counted.append(Counted(verdict, None, instance, self._mark(sealed) if settled else ""))
        return counted

    def _states(self, instances: list[str]) -> list[bytes | None]:
        pipeline = self._journal.redis.pipeline(transaction=False)
        for stack, address in map(split_instance_id, instances):
            pipeline.hget(partition_of(stack).states(stack), address)
        states: list[bytes | None] = pipeline.execute()
        return states

    def _mark(self, sealed: bytes) -> str:
        return hashlib.sha256(self._salt + sealed).hexdigest()[:16]
