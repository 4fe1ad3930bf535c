"""The outcome of a one-off replay or a preview, as text and as JSON, with the worst first."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict

from shadowplan.formats.value_text import Line
from shadowplan.lifecycle.provider import READ_DATA
from shadowplan.records.events import RUNS
from shadowplan.replay.findings.coverage import Coverage
from shadowplan.replay.findings.store import Group, OpenCause
from shadowplan.replay.findings.verdicts import (
    OUTCOMES,
    PHRASES,
    UNFINISHED,
    Cause,
    Finding,
    Verdict,
)
from shadowplan.replay.findings.wording import (
    NAMES_LISTED,
    Cascade,
    amount_of,
    finding_lines,
    hidden_sentence,
    listed,
    whole_message,
)
from shadowplan.wording import counted

_EXAMPLES = 3
_EXAMPLES_IN_JSON = 20
_STYLES = {"replace": "replace", "update": "update", "differs": "update", "import": "update"}
_BLANK: Line = ("plain", "")


@dataclass
class ReplayReport:
    """The outcome of a replay, built up from its verdicts.

    It keeps only what is not plainly matched, so its size follows the trouble found.
    """

    candidate: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    mismatched: dict[Cause, list[Verdict]] = field(default_factory=dict)
    skipped: dict[str, list[Verdict]] = field(default_factory=dict)  # By reason.
    ignored: dict[str, list[Verdict]] = field(default_factory=dict)  # By rule.
    warnings: set[str] = field(default_factory=set)
    set_aside: set[str] = field(default_factory=set)
    # By outcome: those of `counts` that are in stacks which the caller may not see.
    hidden: Counter[str] = field(default_factory=Counter)
    already: int = 0

    def add(self, verdict: Verdict) -> None:
        self.warnings.update(verdict.warnings)
        self.set_aside.update(verdict.set_aside)
        if verdict.outcome == "already":
            self.already += 1
            return
        if verdict.counted:
            self.counts[verdict.outcome] += 1
        if verdict.outcome == "mismatched":
            self.mismatched.setdefault(verdict.cause, []).append(verdict)
        elif verdict.outcome == "skipped":
            self.skipped.setdefault(verdict.reason, []).append(verdict)
        elif verdict.outcome == "ignored":
            self.ignored.setdefault(verdict.reason, []).append(verdict)

    def add_hidden(self, counts: Mapping[str, int]) -> None:
        self.hidden.update(counts)
        self.counts.update(counts)

    def extend(self, other: "ReplayReport") -> None:
        for verdict in other.kept():
            self.add(verdict)
        self.add_hidden(other.hidden)
        self.counts += Counter(matched=other.counts["matched"] - other.hidden["matched"])
        self.already += other.already
        self.warnings |= other.warnings
        self.set_aside |= other.set_aside

    def kept(self) -> Iterator[Verdict]:
        for verdicts in (*self.mismatched.values(), *self.skipped.values(), *self.ignored.values()):
            yield from verdicts

    @property
    def has_findings(self) -> bool:
        return bool(self.mismatched or self.hidden["mismatched"])

    @property
    def is_empty(self) -> bool:
        return not (self.counts or self.already or self.mismatched)

    @property
    def coverage(self) -> Coverage:
        return Coverage(self.counts, len(self.skipped.get(UNFINISHED, ())), self.already)

    @property
    def causes(self) -> list[OpenCause]:
        found = [open_cause(cause, verdicts) for cause, verdicts in self.mismatched.items()]
        return sorted(found, key=lambda cause: cause.order)

    @property
    def headline(self) -> str:
        return headline(self.coverage, self.causes, self.candidate)

    def document(self) -> dict[str, Any]:
        causes, findings = self.causes, []
        for open_ in causes:
            for verdict in in_order(self.mismatched[open_.cause]):
                findings += [_finding_document(verdict, finding) for finding in verdict.findings]
        document: dict[str, Any] = {outcome: self.counts[outcome] for outcome in OUTCOMES}
        if self.candidate:
            document["already_on_candidate"] = self.already
        document |= {
            "findings": findings,
            "causes": [_cause_document(open_) for open_ in causes],
            "skipped_because": _reasons_document(self.skipped),
            "ignored_because": _reasons_document(self.ignored),
            "warnings": sorted(self.warnings),
        }
        if self.candidate:
            document["set_aside"] = sorted(self.set_aside)
        if self.hidden:
            document["outside_scope"] = {outcome: self.hidden[outcome] for outcome in OUTCOMES}
        return document

    def lines(self) -> Iterator[Line]:
        coverage = self.coverage
        if self.has_findings:
            yield "error", self.headline
        else:
            yield (
                "good" if coverage.checked and not coverage.uncovered else "warning",
                self.headline,
            )
        for open_ in self.causes:
            yield from cause_lines(open_, in_order(self.mismatched[open_.cause]))
        if sentence := hidden_sentence(self.hidden):
            yield from (_BLANK, ("error", sentence))
        for title, by_reason in (("Not covered", self.skipped), ("Ignored", self.ignored)):
            if by_reason:
                yield from (_BLANK, ("heading", title))
            for reason, verdicts in by_reason.items():
                yield from self._reason_lines(reason, in_order(verdicts))
        if self.set_aside:
            yield from (_BLANK, ("heading", "Set aside"))
            yield from (("plain", f"  {sentence}") for sentence in sorted(self.set_aside))
        if self.warnings:
            yield _BLANK
            yield from (("warning", f"Note: {warning}") for warning in sorted(self.warnings))
        yield from (_BLANK, ("plain", tally(self.counts)))

    def _reason_lines(self, reason: str, verdicts: Sequence[Verdict]) -> Iterator[Line]:
        yield "plain", f"  {_amount(len(verdicts), self.candidate)}: {reason}"
        for verdict in verdicts[:_EXAMPLES]:
            yield "plain", "    " + ": ".join(filter(None, (verdict.id, verdict.detail)))
        if len(verdicts) > _EXAMPLES:
            yield "plain", f"    and {len(verdicts) - _EXAMPLES:,} more"


def open_cause(cause: Cause, verdicts: Sequence[Verdict]) -> OpenCause:
    kinds = Counter(verdict.findings[0].kind for verdict in verdicts if verdict.findings)
    return OpenCause(cause, len(verdicts), kinds=tuple(sorted(kinds.items())))


def count_by_kind(causes: Iterable[OpenCause]) -> Counter[str]:
    """Count each change of a cascade as what it is, with the worst kind first."""
    counts = Counter[str]()
    for open_ in causes:
        counts.update(dict(open_.kinds))
        # An earlier release kept no kinds.
        counts[open_.cause.kind] += open_.total - sum(count for _, count in open_.kinds)
    ranked = sorted(+counts, key=lambda kind: Cause(source="", version="", type="", kind=kind).rank)
    return Counter({kind: counts[kind] for kind in ranked})


def headline(coverage: Coverage, causes: Iterable[OpenCause], candidate: str = "") -> str:
    by_kind = count_by_kind(causes)
    if candidate:
        parts = [_outcome_of_preview(coverage, by_kind, candidate.replace(",", " and "))]
    else:
        parts = [_outcome_of_replay(coverage, by_kind)]
    for count, what in (
        (coverage.uncovered, "not covered"),
        (coverage.unfinished, "with no result to compare"),
        (coverage.already, "already on the candidate"),
    ):
        if count:
            parts.append(f"{count:,} {what}")
    return "; ".join(parts) + "."


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts.get(outcome, 0):,} {outcome}" for outcome in OUTCOMES) + "."


def cause_lines(open_: OpenCause, examples: Sequence[Verdict]) -> Iterator[Line]:
    cause = open_.cause
    amount = amount_of(examples)
    if len(examples) < open_.total:
        outputs = dict(open_.kinds).get("output", 0) if cause.candidate else 0
        amount = _amount(open_.total - outputs, cause.candidate)
        if outputs:
            amount += f" and {counted(outputs, 'output')}"
    yield from (_BLANK, (_STYLES.get(cause.kind, "error"), cause.title))
    yield "plain", f"  {amount}, {cause.versions}, cause {cause.id}"
    if cascade := Cascade.of(examples):
        first = f"{cascade.stack}: {cascade.address} {PHRASES[cause.kind]}"
        yield "plain", f"  {first}, and so {cascade.downstream}"
    for verdict in examples[:_EXAMPLES]:
        yield "heading", f"  {verdict.id}"
        if verdict.detail:
            yield "plain", f"      {verdict.detail}"
        for finding in verdict.findings:
            yield from (("plain", f"      {text}") for text in finding_lines(finding))
    if open_.total > _EXAMPLES:
        others = [verdict.id for verdict in examples[_EXAMPLES : _EXAMPLES + NAMES_LISTED]]
        yield "plain", f"  Also {listed(others, open_.total - _EXAMPLES)}"


def reproduce(group: Group, cause: Cause | None, job: str) -> str:
    """Return the command that shows a verdict again, or with no `job` all of the group's."""
    words = ["shadowplan", "replay"]
    if group.candidate:
        for candidate in group.candidate.split(","):
            words += ["--candidate", candidate]
        if not group.refresh:
            words.append("--no-refresh")
        if cause and (cause.kind == "differs" or cause.method == READ_DATA):
            words += ["--read-data", cause.type.removeprefix("data.")]
    if job:
        words += ["--job", job]
    return shlex.join(words)


def in_order(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Sort verdicts so that each cause stands before what follows from it."""

    def place(verdict: Verdict) -> tuple[object, ...]:
        first = verdict.findings[0] if verdict.findings else None
        started_in = first.because_stack if first else ""
        return (
            started_in or verdict.stack,
            bool(started_in),
            verdict.stack,
            bool(first and first.because),
            not verdict.counted,
            verdict.address,
            verdict.number,
        )

    return sorted(verdicts, key=place)


def _outcome_of_preview(coverage: Coverage, by_kind: Counter[str], candidate: str) -> str:
    whole = counted(coverage.total, "instance")
    if not by_kind and not coverage.checked:
        return f"Nothing was tried with {candidate}"
    if not by_kind and coverage.uncovered:
        return f"Only {coverage.checked:,} of {whole} could be tried with {candidate}"
    if not by_kind:
        verb = "change" if " and " in candidate or candidate.endswith("files") else "changes"
        subject = candidate.capitalize() if candidate.startswith("the ") else candidate
        return f"{subject} {verb} nothing in {counted(coverage.checked, 'instance')}"
    parts: list[str] = []
    for kind, count in by_kind.items():
        if kind == "output":
            amount = counted(count, "output")
        elif parts:
            amount = f"{count:,}"
        elif count <= coverage.counts.get("mismatched", 0):
            amount = f"{count:,} of {whole}"
        else:
            amount = counted(count, "place")
        parts.append(f"{amount} {PHRASES.get(kind, kind)}")
    parts[0] += f" with {candidate}"
    return "; ".join(parts)


def _outcome_of_replay(coverage: Coverage, by_kind: Counter[str]) -> str:
    if not by_kind and not coverage.checked:
        return "Nothing was replayed"
    if not by_kind:
        finding = "open finding" if coverage.counts.get("mismatched") else "finding"
        return f"{counted(coverage.checked, 'job')} replayed with no {finding}"
    jobs, parts = min(by_kind.total(), coverage.counts.get("mismatched", 0)), []
    if jobs:
        parts.append(f"{jobs:,} of {counted(coverage.total, 'job')}")
    if by_kind.total() > jobs:
        parts.append(counted(by_kind.total() - jobs, "run"))
    return f"{' and '.join(parts)} did not replay as recorded"


def _finding_document(verdict: Verdict, finding: Finding) -> dict[str, Any]:
    document: dict[str, Any] = {
        "stack": verdict.stack,
        "address": finding.address if verdict.address == RUNS else verdict.address,
        "kind": finding.kind,
        "paths": finding.paths,
        "message": finding.message,
        "job": verdict.id,
        "cause": verdict.cause.id,
        "sides": finding.sides,
    }
    if not finding.cause.candidate:
        return document | {"method": finding.cause.method, "input": finding.input}
    return document | {
        "message": whole_message(finding),
        "candidate": f"{finding.cause.source}@{finding.cause.candidate}",
        "file": finding.file,
        "line": finding.line,
        "because": finding.because,
        "because_stack": finding.because_stack,
        "readers": finding.readers,
        "unconfirmed": finding.unconfirmed,
        "dependents": finding.dependents,
        "more_dependents": finding.more_dependents,
    }


def _cause_document(open_: OpenCause) -> dict[str, Any]:
    cause = open_.cause
    return {"id": cause.id, "count": open_.total, "title": cause.title, **asdict(cause)}


def _reasons_document(by_reason: Mapping[str, Sequence[Verdict]]) -> list[dict[str, Any]]:
    reasons = []
    for reason, verdicts in by_reason.items():
        first = in_order(verdicts)[:_EXAMPLES_IN_JSON]
        examples = [{"job": verdict.id, "detail": verdict.detail} for verdict in first]
        reasons.append({"reason": reason, "count": len(verdicts), "examples": examples})
    return reasons


def _amount(count: int, candidate: str) -> str:
    return counted(count, "instance" if candidate else "job")
