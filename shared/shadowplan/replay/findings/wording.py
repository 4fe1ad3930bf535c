"""The sentences that a report's text, its JSON and its comment have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shadowplan.replay.findings.verdicts import PHRASES, Finding, Verdict
from shadowplan.wording import counted

NAMES_LISTED = 8


class Cascade(NamedTuple):
    """A change that reaches other stacks."""

    stack: str
    address: str
    downstream: str  # Such as "14 instances in 3 other stacks".

    @classmethod
    def of(cls, verdicts: Sequence[Verdict]) -> "Cascade | None":
        """Return the widest cascade among the verdicts of one cause, if there is any."""
        by_start: dict[tuple[str, str], list[Verdict]] = {}
        for verdict in verdicts:
            for finding in verdict.findings[:1]:
                if finding.because_stack:
                    by_start.setdefault((finding.because_stack, finding.because), []).append(
                        verdict
                    )
        if not by_start:
            return None
        start = max(by_start, key=lambda key: len(by_start[key]))
        followers = by_start[start]
        stacks = counted(len({verdict.stack for verdict in followers}), "other stack")
        return cls(*start, f"{amount_of(followers)} in {stacks}")


def amount_of(verdicts: Sequence[Verdict]) -> str:
    """Count verdicts as what they are about, as in "3 instances and 1 output"."""
    nouns: dict[str, int] = {}
    for verdict in verdicts:
        nouns[_noun(verdict)] = nouns.get(_noun(verdict), 0) + 1
    return " and ".join(counted(nouns[noun], noun) for noun in sorted(nouns))


def finding_lines(finding: Finding) -> Iterator[str]:
    cause = finding.cause
    place = f"{finding.file}:{finding.line}" if finding.file else ""
    if finding.because:
        at = f", at {place}" if place else ""
        yield f"{PHRASES[finding.kind].capitalize()}, following {_first_change(finding)}{at}"
    elif place and place not in finding.message:
        yield f"At {place}"
    if not finding.sides or finding.address:
        yield finding.message
    elif cause.candidate:
        yield from (f"{sides.path}: {sides.real} -> {sides.shadow}" for sides in finding.sides)
        if finding.unconfirmed:
            yield "Unconfirmed: a refresh might clear it."
        if finding.readers:
            yield f"Read by {listed(finding.readers[:NAMES_LISTED], len(finding.readers))}"
    else:
        yield f"{cause.kind}: {' '.join(filter(None, (cause.method, finding.input)))}"
        for sides in finding.sides:
            yield f"  {sides.path}: {sides.real} in production, {sides.shadow} here"
    if finding.dependents:
        yield _depended_on(finding)


def whole_message(finding: Finding) -> str:
    """Return a preview's finding as one paragraph, with its cause and what it reaches."""
    sentences = [finding.message]
    if finding.because:
        sentences.append(f"It follows from {_first_change(finding)}.")
    if finding.readers:
        readers = listed(finding.readers[:NAMES_LISTED], len(finding.readers))
        sentences.append(f"It is read by {readers}.")
    if finding.dependents:
        sentences.append(f"{_depended_on(finding)}.")
    return " ".join(sentences)


def hidden_sentence(hidden: Mapping[str, int]) -> str:
    """Say what happens in the stacks downstream that the caller may not see, if anything does."""
    parts = []
    if hidden.get("mismatched"):
        parts.append(counted(hidden["mismatched"], "finding"))
    if hidden.get("skipped"):
        parts.append(f"{hidden['skipped']:,} not covered")
    if not parts:
        return ""
    return f"In stacks that read these, and that this token may not see: {' and '.join(parts)}."


def listed(names: Sequence[str], total: int) -> str:
    """Join some names, and count those of `total` that are not among them."""
    parts = [", ".join(names)] if names else []
    if total > len(names):
        parts.append(f"{total - len(names):,} more")
    return " and ".join(parts)


def _first_change(finding: Finding) -> str:
    if finding.because_stack:
        return f"{finding.because} in {finding.because_stack}"
    return finding.because


def _depended_on(finding: Finding) -> str:
    total = len(finding.dependents) + finding.more_dependents
    return f"Depended on by {listed(finding.dependents[:NAMES_LISTED], total)}"


def _noun(verdict: Verdict) -> str:
    if not (verdict.findings and verdict.cause.candidate):
        return "job" if verdict.counted else "run"
    if verdict.counted:
        return "instance"
    return "output" if verdict.findings[0].kind == "output" else "place"
