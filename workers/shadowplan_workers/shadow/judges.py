"""The two kinds of shadow: one replays each job, the other previews each stack with candidates."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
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
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.estate import StackRunner, preview_each
from shadowplan.replay.preview.model import StackTask
from shadowplan.replay.records import Records

DROPPED = "retention dropped its record before the shadow came to it"

_SWEEP_SECONDS = 3600
_FORGET_SECONDS = 60
_WATCH_SECONDS = 1.0
_WATCH_SHARE = 0.05  # Of the shadow's time, at most.
_STACKS_AT_ONCE = 8
_SKIPPED = "?"  # After a mark, it says that the instance was not covered.


class Judge(Protocol):
    batch: int  # How many entries to take from each feed at a time.

    def judge(self, entries: Sequence[Announcement]) -> list[Counted]:
        """Return at least one item for each entry."""

    def backlog(self) -> list[Counted] | None:
        """Do some work that no feed announces. Return None when there is no more."""

    def start_over(self) -> None:
        """Begin again, since the findings Redis may have lost what it was told."""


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
    """Keeps each stack's latest preview with the group's candidates.

    A job's end only says that its stack may have changed. A stack is previewed again when its
    state, its files or this shadow's settings differ from last time. If some of it was skipped, it
    is tried again in each sweep.
    """

    batch = 500

    def __init__(
        self, context: PreviewContext, runner: StackRunner, findings: Findings, group: str
    ) -> None:
        settings = context.settings
        self._context = context
        self._records = context.records
        self._runner = runner
        self._findings = findings
        self._group = group
        self._filters = Filters(settings.shadow)
        self._sweeps = settings.shadow.start == "beginning"
        self._sweep: Iterator[list[str]] = iter(())
        self._swept = Sweep(0, 0)
        self._next_sweep = self._next_forget = 0.0
        self._watch = _FilesWatch(context.records, self._filters)
        asked = (settings.shadow, settings.customizers, settings.policies, settings.release)
        builds = context.candidates(settings.shadow.candidates).values()
        self._salt = msgspec.msgpack.encode(([build.digest for build in builds], asked))

    def judge(self, entries: Sequence[Announcement]) -> list[Counted]:
        stacks = {split_instance_id(entry.instance)[0] for entry in entries}
        counted = self._try(sorted(stacks), retrying=False)
        return counted + [Counted(None, entry) for entry in entries]

    def backlog(self) -> list[Counted] | None:
        """Try the stacks that changed with no job, or else the next page of a sweep."""
        if changed := self._watch.changed(_STACKS_AT_ONCE):
            return self._try(changed, retrying=False)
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
        """Return the instances that have a verdict, by stack."""
        found: dict[str, list[str]] = {}
        for instance in self._findings.tried(self._group):
            found.setdefault(split_instance_id(instance)[0], []).append(instance)
        return found

    def _try(self, stacks: list[str], *, retrying: bool) -> list[Counted]:
        if time.monotonic() >= self._next_forget:
            self._context.forget()
            self._next_forget = time.monotonic() + _FORGET_SECONDS
        tried, counted, marks = self._tried(), [], {}
        for stack in stacks:
            if not self._filters.has_stack(stack):
                counted += _retractions(tried.get(stack, ()))
                continue
            mark = self._mark(stack)
            standing = {mark} if retrying else {mark, mark + _SKIPPED}
            last = set(self._findings.marks(self._group, tried.get(stack, [])))
            if not last or last - standing:
                marks[stack] = mark
        options = self._context.settings.shadow
        tasks = [StackTask(stack=stack, options=options) for stack in marks]
        for result in preview_each(self._runner, tasks):
            has_gaps = any(verdict.outcome == "skipped" for verdict in result.verdicts)
            if has_gaps and self._mark(result.stack) != marks[result.stack]:
                continue  # A run changed it meanwhile, perhaps by deleting what was not found.
            present = {verdict.instance for verdict in result.verdicts}
            counted += _retractions(set(tried.get(result.stack, ())) - present)
            for verdict in result.verdicts:
                mark = marks[result.stack] + (_SKIPPED if verdict.outcome == "skipped" else "")
                counted.append(Counted(verdict, None, verdict.instance, mark))
        return counted

    def _mark(self, stack: str) -> str:
        """Return a digest of all that the stack's preview depends on."""
        digest = hashlib.sha256(self._salt + (self._records.sealed_files(stack) or b""))
        for _, sealed in sorted(self._records.sealed_states(stack)):
            digest.update(sealed)
        return digest.hexdigest()[:16]


class _FilesWatch:
    """Notices the stacks that change with no job, which no feed announces.

    A recording, an edit of state and a take-over each seal the stack's files anew, so it is enough
    to watch those. The more stacks there are, the less often it looks.
    """

    def __init__(self, records: Records, filters: Filters) -> None:
        self._records = records
        self._filters = filters
        self._seen: dict[str, int] | None = None
        self._changed: list[str] = []
        self._next_look = 0.0

    def changed(self, most: int) -> list[str]:
        """Return some of the stacks that have changed, come or gone since the last look."""
        if not self._changed and time.monotonic() >= self._next_look:
            self._look()
        page, self._changed = self._changed[:most], self._changed[most:]
        return page

    def _look(self) -> None:
        began = time.monotonic()
        stacks = filter(self._filters.has_stack, self._records.stacks())
        now = {stack: hash(self._records.sealed_files(stack)) for stack in stacks}
        if self._seen is not None:
            self._changed = sorted({stack for stack, _ in now.items() ^ self._seen.items()})
        self._seen = now
        spent = time.monotonic() - began
        self._next_look = time.monotonic() + max(_WATCH_SECONDS, spent / _WATCH_SHARE)


def _retractions(instances: Iterable[str]) -> list[Counted]:
    return [Counted(None, instance=instance, mark="") for instance in instances]
