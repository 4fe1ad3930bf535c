"""A report as a pull request's comment. It keeps within a comment's size, whatever the estate's.

Users' text appears only inside code, where nothing becomes markup, a link or a mention.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from shadowplan.language.problems import printable
from shadowplan.replay.findings.report import ReplayReport, in_order, tally
from shadowplan.replay.findings.verdicts import PHRASES, Cause, Verdict
from shadowplan.replay.findings.wording import (
    Cascade,
    amount_of,
    finding_lines,
    hidden_sentence,
)
from shadowplan.wording import counted

_LIMIT = 60_000  # GitHub takes 65,536 characters.
_EXAMPLES = 5
_LONGEST_LINE = 400
_MOST_REASONS = 10
_MOST_NOTES = 30


def markdown(report: ReplayReport, shortfalls: Sequence[str] = ()) -> str:
    """Return the comment: the worst cause, then what was not seen, then the other causes.

    Sections are cut from the end, so what was not covered or was set aside is never what is cut.
    """
    head = [f"### {_text(report.headline)}"]
    head += [f"**{_text(shortfall)}**" for shortfall in shortfalls[:5]]
    causes = [_cause_section(each.cause, report.mismatched[each.cause]) for each in report.causes]
    sections = [*causes[:1], *_unseen_sections(report), *causes[1:]]
    if report.warnings:
        sections.append(f"#### Warnings\n\n{_block(sorted(report.warnings)[:_MOST_NOTES])}")
    room, kept = _LIMIT - sum(map(len, head)), []
    for section in sections:
        room -= len(section) + 2
        if room > 0:
            kept.append(section)
    if len(kept) < len(sections):
        kept.append(f"{len(sections) - len(kept):,} more sections do not fit. See `--json`.")
    return "\n\n".join([*head, *kept, tally(report.counts)]) + "\n"


def _cause_section(cause: Cause, verdicts: Sequence[Verdict]) -> str:
    ordered = in_order(verdicts)
    stacks = counted(len({verdict.stack for verdict in ordered}), "stack")
    lines = [
        f"#### {_text(cause.title)}",
        f"{amount_of(ordered)} in {stacks}, with {_text(cause.versions)}.",
    ]
    if cascade := Cascade.of(ordered):
        first = f"{_code(cascade.stack)}: {_code(cascade.address)} {PHRASES[cause.kind]}"
        lines.append(f"{first}, and so {cascade.downstream}.")
    return "\n\n".join([*lines, _block(list(_examples(ordered)))])


def _unseen_sections(report: ReplayReport) -> Iterator[str]:
    if sentence := hidden_sentence(report.hidden):
        yield f"**{sentence}**"
    if report.skipped:
        yield f"#### Not covered\n\n{_block(list(_reasons(report.skipped)))}"
    if report.ignored or report.set_aside:
        lines = [*_reasons(report.ignored), *sorted(report.set_aside)[:_MOST_NOTES]]
        yield f"#### Set aside\n\n{_block(lines)}"


def _reasons(by_reason: Mapping[str, Sequence[Verdict]]) -> Iterator[str]:
    for reason, verdicts in list(by_reason.items())[:_MOST_REASONS]:
        yield f"{counted(len(verdicts), 'instance')}: {reason}"
        for verdict in in_order(verdicts)[:3]:
            yield f"    {verdict.id}: {verdict.detail}" if verdict.detail else f"    {verdict.id}"
    if len(by_reason) > _MOST_REASONS:
        yield f"and {len(by_reason) - _MOST_REASONS:,} more reasons"


def _examples(verdicts: Sequence[Verdict]) -> Iterator[str]:
    for verdict in verdicts[:_EXAMPLES]:
        yield verdict.id
        for finding in verdict.findings[:3]:
            yield from (f"    {line}" for line in list(finding_lines(finding))[:8])
    if len(verdicts) > _EXAMPLES:
        yield f"and {len(verdicts) - _EXAMPLES:,} more"


def _block(lines: Sequence[str]) -> str:
    text = "\n".join(printable(line)[:_LONGEST_LINE] for line in lines)
    fence = "`" * max(3, _longest_run_of_backticks(text) + 1)
    return f"{fence}\n{text}\n{fence}"


def _code(raw: str) -> str:
    text = printable(raw)[:_LONGEST_LINE]
    if "`" not in text:
        return f"`{text}`"
    fence = "`" * (_longest_run_of_backticks(text) + 1)
    return f"{fence} {text} {fence}"


def _longest_run_of_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _text(raw: str) -> str:
    """Escape a sentence of ours that may hold a name, such as a pattern or a provider's source.

    GitHub makes links of `www.example.com`, addresses and mentions even when they are escaped, so a
    space of no width breaks each of those.
    """
    escaped = re.sub(r"([\\`*_\[\]<>|~#&!$])", r"\\\1", printable(raw)[:_LONGEST_LINE])
    unlinked = re.sub(r"(?i)(www)(?=\.)|(:)(?=//)|(#|\bGH-)(?=\d)", "\\g<0>\u200b", escaped)
    # A provider's version, as in hashicorp/aws@6.46.0, is neither an address nor a mention.
    return re.sub(r"(?<!\w)@|@(?![\d.]+(?![\w-]))", "@\u200b", unlinked)
