"""The outcome of a one-off replay, as text and as JSON. What matters most comes first."""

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
from shadowplan.wording import counted

_EXAMPLES = 3
_NAMES = 8
_STYLES = {"replace": "replace", "update": "update", "differs": "update"}


@dataclass
class ReplayReport:
    """It keeps what is not plainly matched, so its size follows the trouble, not the journal."""

    candidate: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    mismatched: dict[Cause, list[Verdict]] = field(default_factory=dict)
    skipped: dict[str, list[Verdict]] = field(default_factory=dict)
    ignored: dict[str, list[Verdict]] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)
    already: int = 0

    def add(self, verdict: Verdict) -> None:
        if verdict.outcome == "already":
            self.already += 1
            return
        self.counts += Counter({verdict.outcome: int(verdict.counted)})
        self.warnings.update(verdict.warnings)
        if verdict.outcome == "mismatched":
            self.mismatched.setdefault(verdict.cause, []).append(verdict)
        elif verdict.outcome != "matched":
            by_reason = self.skipped if verdict.outcome == "skipped" else self.ignored
            by_reason.setdefault(verdict.reason, []).append(verdict)

    def extend(self, other: "ReplayReport") -> None:
        for verdict in other.kept():
            self.add(verdict)
        self.counts += Counter(matched=other.counts["matched"])
        self.already += other.already
        self.warnings |= other.warnings

    def kept(self) -> Iterator[Verdict]:
        for verdicts in (*self.mismatched.values(), *self.skipped.values(), *self.ignored.values()):
            yield from verdicts

    @property
    def coverage(self) -> Coverage:
        return Coverage(self.counts, len(self.skipped.get(UNFINISHED, ())), self.already)

    @property
    def causes(self) -> list[OpenCause]:
        found = [open_cause(cause, verdicts) for cause, verdicts in self.mismatched.items()]
        return sorted(found, key=lambda one: one.order)

    @property
    def headline(self) -> str:
        return headline(self.coverage, self.causes, self.candidate)

    def document(self) -> dict[str, Any]:
        causes = self.causes
        return {
            **{outcome: self.counts[outcome] for outcome in OUTCOMES},
            **({"already_on_candidate": self.already} if self.candidate else {}),
            "findings": [
                _finding_document(verdict, finding)
                for one in causes
                for verdict in in_order(self.mismatched[one.cause])
                for finding in verdict.findings
            ],
            "causes": [_cause_document(one) for one in causes],
            "skipped_because": _reasons_document(self.skipped),
            "ignored_because": _reasons_document(self.ignored),
            "warnings": sorted(self.warnings),
        }

    def lines(self) -> Iterator[Line]:
        causes = self.causes
        coverage = self.coverage
        clear = coverage.checked and not coverage.uncovered
        style = "error" if causes else "good" if clear else "warning"
        yield style, self.headline
        for one in causes:
            yield from cause_lines(one, in_order(self.mismatched[one.cause]))
        for title, by_reason in (("Not covered", self.skipped), ("Ignored", self.ignored)):
            yield from [("plain", ""), ("heading", title)] if by_reason else ()
            for reason, verdicts in by_reason.items():
                yield from self._reason_lines(reason, in_order(verdicts))
        yield from [("plain", "")] if self.warnings else ()
        yield from (("warning", f"Note: {warning}") for warning in sorted(self.warnings))
        yield "plain", ""
        yield "plain", tally(self.counts)

    def _reason_lines(self, reason: str, verdicts: Sequence[Verdict]) -> Iterator[Line]:
        yield "plain", f"  {_amount(len(verdicts), bool(self.candidate))}: {reason}"
        for verdict in verdicts[:_EXAMPLES]:
            yield "plain", f"    {verdict.id}{': ' if verdict.detail else ''}{verdict.detail}"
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
    parts = [_outcome(coverage, causes, candidate.replace(",", " and "))]
    for count, what in (
        (coverage.uncovered, "not covered"),
        (coverage.unfinished, "with no result to compare"),
        (coverage.already, "already on the candidate"),
    ):
        parts += [f"{count:,} {what}"] if count else []
    return "; ".join(parts) + "."


def _outcome(coverage: Coverage, causes: Iterable[OpenCause], candidate: str) -> str:
    whole, checked = (_amount(n, bool(candidate)) for n in (coverage.total, coverage.checked))
    by_kind = count_by_kind(causes)
    if by_kind and candidate:
        (kind, count), *rest = by_kind.items()
        some = (
            f"{count:,} of {whole}"
            if count <= coverage.counts.get("mismatched", 0)
            else counted(count, "part")
        )
        parts = [f"{some} {PHRASES.get(kind, kind)} with {candidate}"]
        parts += [
            f"{counted(n, 'output') if k == 'output' else f'{n:,}'} {PHRASES[k]}" for k, n in rest
        ]
        return "; ".join(parts)
    if by_kind:
        jobs = min(by_kind.total(), coverage.counts.get("mismatched", 0))
        runs = [counted(by_kind.total() - jobs, "run")] if by_kind.total() > jobs else []
        parts = [f"{jobs:,} of {whole}"] if jobs else []
        return f"{' and '.join(parts + runs)} did not replay as recorded"
    if not coverage.checked:
        return f"Nothing was tried with {candidate}" if candidate else "Nothing was replayed"
    if not candidate:
        closed = "open " * bool(coverage.counts.get("mismatched"))
        return f"{checked} replayed with no {closed}finding"
    if coverage.uncovered:
        return f"Only {coverage.checked:,} of {whole} could be tried with {candidate}"
    several = " and " in candidate or candidate.endswith("files")
    candidate = candidate.replace("the ", "The ", candidate.startswith("the "))
    return f"{candidate} {'change' if several else 'changes'} nothing in {checked}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts.get(outcome, 0):,} {outcome}" for outcome in OUTCOMES) + "."


def cause_lines(one: OpenCause, examples: Sequence[Verdict]) -> Iterator[Line]:
    cause = one.cause
    yield "plain", ""
    yield _STYLES.get(cause.kind, "error"), cause.title
    yield (
        "plain",
        f"  {_amount(one.total, bool(cause.candidate))}, {cause.versions}, cause {cause.id}",
    )
    for verdict in examples[:_EXAMPLES]:
        yield "heading", f"  {verdict.id}"
        yield from [("plain", f"      {verdict.detail}")] if verdict.detail else ()
        for finding in verdict.findings:
            yield from (("plain", f"      {text}") for text in finding_lines(finding))
    if one.total > _EXAMPLES:
        others = [verdict.id for verdict in examples[_EXAMPLES : _EXAMPLES + _NAMES]]
        yield "plain", f"  Also {_listed(others, one.total - _EXAMPLES)}"


def reproduce(group: Group, cause: Cause | None, job: str) -> str:
    """The command that shows a verdict again. With no `job`, all of them."""
    words = ["shadowplan", "replay"]
    if group.candidate:
        for candidate in group.candidate.split(","):
            words += ["--candidate", candidate]
        words += ["--no-refresh"] * (not group.refresh)
        if cause and (cause.kind == "differs" or cause.method == READ_DATA):
            words += ["--read-data", cause.type.removeprefix("data.")]
    return shlex.join([*words, "--job", job] if job else words)


def finding_lines(finding: Finding) -> Iterator[str]:
    cause = finding.cause
    place = f"{finding.file}:{finding.line}" if finding.file else ""
    if finding.because:
        at = f", at {place}" if place else ""
        yield f"{PHRASES[finding.kind].capitalize()}, following {finding.because}{at}"
    elif place and place not in finding.message:
        yield f"At {place}"
    if not finding.sides or finding.address:
        yield finding.message
    elif cause.candidate:
        yield from (f"{one.path}: {one.real} -> {one.shadow}" for one in finding.sides)
        yield from ["Unconfirmed: a refresh might clear it."] * finding.unconfirmed
        yield from [f"Read by {', '.join(finding.readers)}"] * bool(finding.readers)
    else:
        where = " ".join(filter(None, (cause.method, finding.input)))
        yield f"{cause.kind}: {where}"
        for one in finding.sides:
            yield f"  {one.path}: {one.real} in production, {one.shadow} here"
    yield from _dependents(finding)


def _dependents(finding: Finding) -> Iterator[str]:
    if finding.dependents:
        total = len(finding.dependents) + finding.more_dependents
        yield f"Depended on by {_listed(finding.dependents[:_NAMES], total)}"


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
        "message": " ".join([finding.message, *(f"{one}." for one in _dependents(finding))]),
        "candidate": f"{finding.cause.source}@{finding.cause.candidate}",
        "file": finding.file,
        "line": finding.line,
        "because": finding.because,
        "readers": finding.readers,
        "unconfirmed": finding.unconfirmed,
        "dependents": finding.dependents,
        "more_dependents": finding.more_dependents,
    }


def _cause_document(one: OpenCause) -> dict[str, Any]:
    return {"id": one.cause.id, "count": one.total, "title": one.cause.title, **asdict(one.cause)}


def _reasons_document(by_reason: Mapping[str, Sequence[Verdict]]) -> list[dict[str, Any]]:
    return [
        {
            "reason": reason,
            "count": len(verdicts),
            "examples": [{"job": one.id, "detail": one.detail} for one in in_order(verdicts)[:20]],
        }
        for reason, verdicts in by_reason.items()
    ]


def in_order(verdicts: Iterable[Verdict]) -> list[Verdict]:
    return sorted(
        verdicts,
        key=lambda one: (
            one.stack,
            any(f.because for f in one.findings),
            not one.counted,
            one.address,
            one.number,
        ),
    )


def _listed(names: Sequence[str], total: int) -> str:
    more = [f"{total - len(names):,} more"] if total > len(names) else []
    return " and ".join(filter(None, (", ".join(names), *more)))


def _amount(count: int, instances: bool) -> str:
    return counted(count, "instance" if instances else "job")
