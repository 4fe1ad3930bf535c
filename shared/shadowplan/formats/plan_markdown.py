"""A plan as a pull request's comment. It keeps within a comment's size, whatever the plan's."""

import re
from collections.abc import Sequence

from shadowplan.formats.value_text import Line

_MOST_CHARACTERS = 60_000  # GitHub takes 65,536.
_LONGEST_LINE = 1000
_DIFF_SIGNS = {"create": "+", "delete": "-", "update": "!", "replace": "!"}


def plan_markdown(stack: str, plan_id: str, lines: Sequence[Line]) -> str:
    """Write a plan's lines, of which the last is its summary, as Markdown.

    All that a user wrote stays inside a code span or a fence, so it makes no link or mention.
    """
    *body, (_, summary) = lines
    ticks = _fence(stack, shortest=1)
    parts = [f"### {summary}", f"Stack {ticks} {stack} {ticks}"]
    if plan_id:
        parts[-1] += f", plan `{plan_id}`"
    shown: list[str] = []
    room = _MOST_CHARACTERS
    for style, text in body:
        cut = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"
        room -= len(cut) + 3
        if room < 0:
            break
        shown.append(f"{_DIFF_SIGNS.get(style, ' ')} {cut}".rstrip())
    if block := "\n".join(shown).rstrip():
        fence = _fence(block, shortest=3)
        parts.append(f"{fence}diff\n{block}\n{fence}")
    if len(shown) < len(body):
        parts.append(
            f"**{len(body) - len(shown):,} more lines do not fit.** "
            f"`shadowplan show {plan_id}` prints them all."
        )
    return "\n\n".join(parts) + "\n"


def _fence(text: str, shortest: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)
