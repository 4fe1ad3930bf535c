"""A report as a pull request's comment. It keeps within a comment's size, whatever the estate's."""

import re
from collections.abc import Iterator, Sequence

from shadowplan.language.problems import printable
from shadowplan.replay.findings.report import ReplayReport, finding_lines, in_order, tally
from shadowplan.replay.findings.verdicts import Verdict
from shadowplan.wording import counted

_LIMIT = 60_000  # GitHub takes 65,536 characters.
_EXAMPLES, _LINE = 5, 400


def markdown(report: ReplayReport, shortfalls: Sequence[str] = ()) -> str:
    causes = report.causes
    head = [f"### {_text(report.headline)}"]
    head += [f"**{_text(one)}**" for one in shortfalls[:5]]
    # What is not covered comes before any cause, so that it is never what is cut.
    sections = [
        f"**Not covered:** {counted(len(verdicts), 'instance')}: {_text(reason)}"
        for reason, verdicts in list(report.skipped.items())[:10]
    ]
    for one in causes:
        verdicts = in_order(report.mismatched[one.cause])
        stacks = counted(len({verdict.stack for verdict in verdicts}), "stack")
        title = f"#### {_text(one.cause.title)}\n\n{one.total:,} in {stacks}. "
        title += _text(one.cause.versions)
        sections.append(f"{title}\n\n{_block(list(_examples(verdicts)))}")
    if report.warnings:
        sections.append(f"#### Warnings\n\n{_block(sorted(report.warnings)[:30])}")
    room = _LIMIT - sum(map(len, head))
    kept = [section for section in sections if (room := room - len(section) - 2) > 0]
    more = [f"{len(sections) - len(kept):,} more sections do not fit. See `--json`."]
    return (
        "\n\n".join([*head, *kept, *more[: len(sections) - len(kept)], tally(report.counts)]) + "\n"
    )


def _examples(verdicts: Sequence[Verdict]) -> Iterator[str]:
    for verdict in verdicts[:_EXAMPLES]:
        yield verdict.id
        for finding in verdict.findings[:3]:
            yield from (f"    {line}" for line in list(finding_lines(finding))[:8])
    if len(verdicts) > _EXAMPLES:
        yield f"and {len(verdicts) - _EXAMPLES:,} more"


def _block(lines: Sequence[str]) -> str:
    """Its fence is longer than any run of backticks in it."""
    text = "\n".join(printable(line)[:_LINE] for line in lines)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def _text(raw: str) -> str:
    """No markup, link or mention comes of it."""
    escaped = re.sub(r"([\\`*_\[\]<>|~#&!])", r"\\\1", printable(raw)[:_LINE])
    return re.sub(r"(?<![\w])@", "@\u200b", escaped).replace("://", ":\u200b//")
