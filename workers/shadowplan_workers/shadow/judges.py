"""The two kinds of shadow: one replays each job, the other previews each stack with candidates."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import msgspec

from shadowplan.journal.feeds import Announcement
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.store import Journal, pages
from shadowplan.records.events import RUNS
from shadowplan.replay.engine.jobs import EngineReplay
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.store import Counted, Findings, Sweep
from shadowplan.replay.findings.verdicts import skipped
from shadowplan.replay.preview.trial import Trial
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings

DROPPED = "retention dropped its record before the shadow came to it"

_SWEEP_SECONDS = 3600
_FORGET_SECONDS = 60
_STACKS_AT_ONCE = 8
_SKIPPED = "?"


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
            if record is None and entry.instance.endswith(f"/{RUNS}"):
                counted.append(Counted(None, entry))
            elif record is None:
                counted.append(Counted(skipped(entry.instance, entry.number, DROPPED), entry))
            else:
                verdict = self._replay.verdict(record)
                kept = verdict and (verdict.counted or verdict.findings)
                counted.append(Counted(verdict if kept else None, entry))
        return counted

    def backlog(self) -> None:
        return None

    def start_over(self) -> None:
        pass


class StackJudge:
    """A job's end only says that its stack may have changed. A stack is previewed again when its
    state, its files or this shadow's settings differ from last time. If some of it was skipped, it
    is tried again in each sweep."""

    batch = 500

    def __init__(
        self, journal: Journal, findings: Findings, trial: Trial, settings: Settings, group: str
    ) -> None:
        self._records = JournalRecords(journal)
        self._findings = findings
        self._trial = trial
        self._group = group
        self._filters = Filters(settings.shadow)
        self._sweeps = settings.shadow.start == "beginning"
        self._sweep: Iterator[list[str]] = iter(())
        self._swept = Sweep(0, 0)
        self._next_sweep = self._next_forget = 0.0
        asked = (settings.shadow, settings.customizers, settings.policies, settings.release)
        builds = [build.digest for build in trial.builds]
        self._salt = msgspec.msgpack.encode((builds, asked))

    def judge(self, entries: Sequence[Announcement]) -> list[Counted]:
        stacks = {split_instance_id(entry.instance)[0] for entry in entries}
        return self._try(sorted(stacks), retrying=False) + [
            Counted(None, entry) for entry in entries
        ]

    def backlog(self) -> list[Counted] | None:
        """The feeds forget old jobs, and say nothing of a state that was pushed or removed."""
        if self._sweeps and time.monotonic() >= self._next_sweep:
            stacks = sorted({*self._records.stacks(), *self._tried()})
            self._sweep = pages(stacks, _STACKS_AT_ONCE)
            self._swept = Sweep(0, sum(map(self._filters.has_stack, stacks)))
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        page = next(self._sweep, None)
        if page is None:
            return None
        self._findings.note_sweep(self._group, self._swept)
        tried = self._swept.tried + sum(map(self._filters.has_stack, page))
        self._swept = self._swept._replace(tried=tried)
        return self._try(page, retrying=True)

    def start_over(self) -> None:
        self._next_sweep = 0.0

    def _tried(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for instance in self._findings.tried(self._group):
            found.setdefault(split_instance_id(instance)[0], []).append(instance)
        return found

    def _try(self, stacks: list[str], *, retrying: bool) -> list[Counted]:
        if time.monotonic() >= self._next_forget:
            self._trial.start_over()
            self._next_forget = time.monotonic() + _FORGET_SECONDS
        tried, counted, marks = self._tried(), [], {}
        for stack in stacks:
            mark = self._mark(stack) if self._filters.has_stack(stack) else ""
            if not mark:
                counted += [Counted(None, instance=one, mark="") for one in tried.get(stack, ())]
                continue
            last = set(self._findings.marks(self._group, tried.get(stack, [])))
            if not last or last - ({mark} if retrying else {mark, mark + _SKIPPED}):
                marks[stack] = mark
        for (stack, mark), verdicts in zip(marks.items(), self._trial.verdicts(marks), strict=True):
            gone = set(tried.get(stack, ())) - {one.instance for one in verdicts}
            counted += [Counted(None, instance=one, mark="") for one in gone]
            counted += [
                Counted(one, None, one.instance, mark + _SKIPPED * (one.outcome == "skipped"))
                for one in verdicts
            ]
        return counted

    def _mark(self, stack: str) -> str:
        digest = hashlib.sha256(self._salt + (self._records.sealed_files(stack) or b""))
        for _, sealed in sorted(self._records.sealed_states(stack)):
            digest.update(sealed)
        return digest.hexdigest()[:16]
