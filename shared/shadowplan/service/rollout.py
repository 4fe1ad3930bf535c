"""Taking one set of files to many stacks: a preview, then a canary, then waves that double.

Nothing of a roll-out is kept but in its stacks. One is done once its record has the new files and
their apply has succeeded, so a second roll-out goes on where the first stopped.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from shadowplan.addresses import parse_address
from shadowplan.config.inputs import unpack_sources
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.fleet.queue.model import Progress, Request
from shadowplan.fleet.rollouts import RolloutProgress, note_rollout
from shadowplan.fleet.stacks import list_stacks
from shadowplan.fleet.steps.partial_files import has_inputs
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import Planned
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files, store_files
from shadowplan.service.operation import Caller
from shadowplan.service.previews import PreviewReport, previewing
from shadowplan.wording import counted, some_of

_GUARDED = {"replace": "replaced", "delete": "destroyed", "forget": "forgotten"}
_LARGEST_WAVE = 128


@dataclass
class RolloutReport:
    """`held` and `failed` give each stack's causes. `waiting` are those not reached."""

    applied: list[str] = field(default_factory=list)
    already: list[str] = field(default_factory=list)
    held: dict[str, list[str]] = field(default_factory=dict)
    failed: dict[str, list[str]] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[tuple[str, str]]:
        for title, style, stacks in (
            ("Failed", "error", self.failed),
            ("Held", "warning", self.held),
        ):
            by_cause: dict[str, list[str]] = {}
            for stack, causes in sorted(stacks.items()):
                for cause in causes:
                    by_cause.setdefault(cause, []).append(stack)
            for cause, names in sorted(by_cause.items(), key=lambda pair: -len(pair[1])):
                yield style, f"{title}: {cause}"
                yield "plain", f"  {counted(len(names), 'stack')}: {some_of(names)}"
        yield (
            "error" if self.failed else "warning" if self.held else "good",
            f"Roll-out {'stopped' if self.failed or self.waiting else 'ended'}: "
            f"{len(self.applied):,} applied, {len(self.already):,} already done, "
            f"{len(self.held):,} held, {len(self.failed):,} failed, "
            f"{len(self.waiting):,} not reached.",
        )

    def __str__(self) -> str:
        return "\n".join(text for _, text in self.lines())


class Rollout:
    """Making one previews it, and changes nothing."""

    def __init__(
        self, backend: Backend, files: Files, pattern: str, canary: int, allow: Iterable[str]
    ) -> None:
        self._allowed = set([allow] if isinstance(allow, str) else allow)
        if canary < 1 or not self._allowed <= {"replace", "delete"}:
            raise InputError('A canary is 1 or more, and only "replace" and "delete" are allowed.')
        self._allowed |= {"forget"} if "delete" in self._allowed else set()
        self.report = RolloutReport()
        self._submitted: list[str] = []  # The runs of the current step.
        self._backend = backend
        self._pattern = pattern
        self._canary = canary
        self._files = files
        self._caller = Caller.key_holder()
        self._shown: dict[str, dict[str, tuple[str, ...]]] = {}  # By stack and address.
        self._unseen: dict[str, str] = {}  # Stack -> why the preview did not cover all of it.
        with backend.reaching():
            self.preview = self._previewed()

    def steps(self) -> Generator[list[str], None, None]:
        """Each is the runs that must have ended before the next is asked for."""
        try:
            with self._backend.reaching():
                yield from self._waves()
        finally:
            with suppress(ShadowplanError), self._backend.reaching():
                self._note(ended=True)

    def cancel(self) -> list[str]:
        """Have the runs of the current step start nothing new, and return their ids."""
        with self._backend.reaching():
            for run in self._submitted:
                self._backend.claims.cancel(run)
        return self._submitted

    def _waves(self) -> Iterator[list[str]]:
        report = self.report
        while report.waiting and not report.failed:
            self._note()
            done = len(report.applied)
            size = self._canary - done if done < self._canary else min(done + 1, _LARGEST_WAVE)
            wave = report.waiting[:size]
            # A roll-out that was killed has left some.
            earlier = [run for run in map(self._backend.runs.lock_holder, wave) if run]
            self._submitted = []
            yield earlier
            # Retention drops what has long lain unused.
            store_files(self._backend, self._caller, self._files)
            plans = {stack: run for stack in wave if (run := self._plan(stack))}
            yield list(plans.values())
            cleared = {s: one for s, run in plans.items() if (one := self._cleared(s, run))}
            if report.failed:
                break
            applies = {
                stack: self._submit(Request(kind="apply", stack=stack, plan_id=plan))
                for stack, plan in cleared.items()
            }
            yield list(applies.values())
            for stack, run in applies.items():
                if self._succeeded(stack, run):
                    report.waiting.remove(stack)
                    report.applied.append(stack)

    def _submit(self, request: Request) -> str:
        self._submitted.append(self._backend.submit(request))
        return self._submitted[-1]

    def _previewed(self) -> PreviewReport:
        from shadowplan.replay.findings.report import ReplayReport
        from shadowplan.replay.preview.proposals import PROPOSED, proposal_of, verdicts_on
        from shadowplan.replay.records import JournalRecords

        backend, report, shown = self._backend, self.report, ReplayReport(PROPOSED)
        settings = previewing(backend.settings, [self._pattern])
        self._sources = store_files(backend, self._caller, self._files)
        runs = self._backend.runs
        records = JournalRecords(runs.journal)
        proposal = proposal_of(records, self._files.parsed())
        self._shared = proposal.shared
        stacks = [one for one in list_stacks(runs.journal, self._pattern) if not one.destroyed]
        if not stacks:
            raise InputError(f"No stack matches {self._pattern}. See `shadowplan stacks`.")
        for stack in stacks:
            if stack.recorded:
                report.held[stack.name] = ["it is recorded, and belongs to terraform or tofu"]
            else:
                is_done = self._sources_for(stack.name) is None
                (report.already if is_done else report.waiting).append(stack.name)
        for verdict in verdicts_on(records, settings, proposal, report.waiting):
            shown.add(verdict)
            seen = self._shown.setdefault(verdict.stack, {})
            if verdict.outcome == "skipped":
                self._unseen.setdefault(verdict.stack, verdict.reason)
            elif verdict.shown or verdict.findings:
                seen[verdict.address] = verdict.shown
            for finding in verdict.findings:
                if finding.kind == "error":
                    report.failed.setdefault(verdict.stack, []).append(finding.message)
        # A stack that changes is the better canary, and one that failed last time the best.
        failed = {one.name for one in stacks if one.last_run and one.last_run.status == "failed"}
        report.waiting = [one for one in report.waiting if one not in report.failed]
        report.waiting.sort(key=lambda one: (one not in failed, not self._shown.get(one)))
        return PreviewReport.of(shown)

    def _sources_for(self, stack: str) -> bytes | None:
        """None if it has them, and their apply has succeeded."""
        record = self._backend.record(stack) or StackRecord()
        sources = unpack_sources(record.sources).under(self._sources, self._shared).pack()
        whole = record.applied_only_to is None and not record.unfinished
        return None if whole and has_inputs(record, sources) else sources

    def _plan(self, stack: str) -> str:
        if sources := self._sources_for(stack):
            return self._submit(Request(kind="plan", stack=stack, sources=sources))
        self.report.waiting.remove(stack)
        self.report.already.append(stack)
        return ""

    def _cleared(self, stack: str, run: str) -> str:
        """The plan's id, unless it failed or is held."""
        if not (progress := self._succeeded(stack, run)):
            return ""
        runs = self._backend.runs
        causes = {self._cause(stack, one, runs.journal) for _, one in runs.planned(run)} - {""}
        if not causes:
            return progress.plan_id
        self.report.waiting.remove(stack)
        self.report.held[stack] = sorted(causes)
        return ""

    def _cause(self, stack: str, planned: Planned, journal: Journal) -> str:
        kind = "replace" if planned.action in REPLACEMENTS else planned.action
        address = parse_address(planned.address)
        if kind == "no-op" or address.mode == "data":
            return ""
        if kind in _GUARDED and kind not in self._allowed:
            return f"{address.config} would be {_GUARDED[kind]}, and that is not allowed"
        shown, what = self._shown.get(stack, {}).get(planned.address, ()), str(address.config)
        if shown[:1] == (kind,):
            unseen = sorted(_updated(planned, journal).difference(shown[1:]))
            if not unseen:
                return ""
            what += f".{unseen[0]}"
        why = f", as {self._unseen[stack]}" if stack in self._unseen else ""
        return f"the preview did not show the {kind} of {what}{why}"

    def _succeeded(self, stack: str, run: str) -> Progress | None:
        runs = self._backend.runs
        if (progress := runs.progress(run)).status == "succeeded":
            return progress
        messages = dict.fromkeys(report.message for report in runs.errors(run))
        self.report.waiting.remove(stack)
        self.report.failed[stack] = list(messages) or [f"its {progress.kind} was cancelled"]
        return None

    def _note(self, *, ended: bool = False) -> None:
        report = self.report
        done = len(report.applied) + len(report.already)
        progress = RolloutProgress(
            pattern=self._pattern,
            total=done + len(report.held) + len(report.failed) + len(report.waiting),
            done=done,
            held=tuple(report.held),
            failed=tuple(report.failed),
            ended=ended,
        )
        runs = self._backend.runs
        note_rollout(runs.journal.redis, progress)


def _updated(planned: Planned, journal: Journal) -> set[str]:
    """The attributes behind an update."""
    from shadowplan.replay.preview.impacts import updated

    if planned.action != "update" or (change := planned.result.change) is None:
        return set()
    decode = journal.schema(planned.schema).codec.decode
    paths = updated(change, decode(change.before.value), decode(change.after.value))
    return {str(path[0]) for path in paths if path}
