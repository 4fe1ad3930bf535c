"""How templates write numbers, times and states. Whatever they print is escaped."""

import re
import shlex
import time
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shadowplan.service.attention import Concern
from shadowplan.service.groups import PHRASES
from shadowplan.wording import counted, duration
from shadowplan_workers.alerting import links
from shadowplan_workers.terminal import styled

_TONES = {
    "good": "succeeded,live,matched,create,done,in state",
    "warn": "update,drift,tainted,lagging,warning,held,held back,"
    "deposed,draining,differs,unconfirmed,cancelled,behind",
    "bad": "failed,outcome unknown,unknown,no shadow,mismatched,delete,error,fatal,unanswered,"
    "interrupted,unreadable,watch is blind,stalled",
    "swap": "replace",
    "info": "running,changing,read,recorded,cancelling",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split(",")}


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": lambda number: f"{number:,}",
        "counted": counted,
        "duration": duration,
        "when": _when,
        "prose": _prose,
        "plan_line": _plan_line,
        "quoted": shlex.quote,
        "tone": lambda word: _TONE_OF.get(word, "plain"),
        "phrase": lambda kind: PHRASES.get(kind, kind),
        "page": _concern_link,
    }
    environment.globals |= {"links": links, "link": links.link, "now": time.time}
    return environment


def _concern_link(concern: Concern) -> str:
    """Return the page that says more of a concern, if one does."""
    if concern.run:
        return links.run_link(concern.run)
    if concern.stack:
        return links.link("stack", name=concern.stack)
    if concern.rollout:
        return links.link("rollout", id=concern.rollout)
    if concern.group:
        return links.report_link(concern.group)
    if concern.kind == "outcome-unknown":
        return links.link("search", show="unknown")
    if concern.kind in ("failed", "blind", "drifted", "behind"):
        return links.link("stacks", show=concern.kind)
    return ""


def _when(milliseconds: int) -> Markup:
    if not milliseconds:
        return Markup("never")
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    age = time.time() - milliseconds / 1000
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        moment.isoformat(timespec="seconds"),
        f"{moment:%Y-%m-%d %H:%M:%S} UTC",
        "just now" if age < 10 else f"{duration(age)} ago",
    )


def _plan_line(text: str) -> tuple[str, ...]:
    """Split a plan's line into its sign, its text, and the remark that it forces a replacement."""
    found = re.fullmatch(r"( *[-+~/<=]{1,3} |)(.*?)(# forces replacement|)", text, re.DOTALL)
    return found.groups() if found else ("", text, "")


def _prose(text: str) -> Markup:
    """Return one of our messages with its `commands` set as code."""
    parts = styled(text).split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(styled(text))
    marked = Markup()
    for position, part in enumerate(parts):
        marked += Markup("<code>{}</code>").format(part) if position % 2 else part
    return marked


def _visible(value: object) -> object:
    """Escape control and direction characters, which could make one name look like another."""
    return styled(value) if type(value) is str else value
