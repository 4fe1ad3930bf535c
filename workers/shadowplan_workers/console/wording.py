"""How templates write numbers, times and states. Whatever they print is escaped."""

import re
import shlex
import time
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from shadowplan.replay.findings.report import headline
from shadowplan.replay.findings.verdicts import PHRASES
from shadowplan.wording import counted
from shadowplan_workers.alerting import links
from shadowplan_workers.cli.terminal import styled
from shadowplan_workers.console.health import GroupHealth
from shadowplan_workers.console.stacks import status_of

_TONES = {
    "good": "succeeded,live,matched,create,done,in state",
    "warn": "update,drift,tainted,lagging,warning,held,held back,"
    "deposed,draining,differs,unconfirmed",
    "bad": "failed,outcome unknown,unknown,no shadow,mismatched,delete,error,fatal,unanswered,"
    "interrupted,unreadable,watch is blind",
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
        "headline": headline_of,
        "status": status_of,
    }
    environment.globals |= {"links": links, "link": links.link, "now": time.time}
    return environment


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{int(0 < seconds < 0.01)}f} ms"
    for limit, size, unit in [(120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h")]:
        if seconds < limit:
            return f"{seconds / size:.{int(seconds < 10)}f} {unit}"
    return f"{seconds / 86_400:.0f} days"


def headline_of(group: GroupHealth) -> str:
    return headline(group.status.coverage, group.causes, group.status.group.candidate)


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
    """Its sign, the rest, and the remark that matters most, if it has that."""
    found = re.fullmatch(r"( *[-+~/<=]{1,3} |)(.*?)(# forces replacement|)", text, re.DOTALL)
    return found.groups() if found else ("", text, "")


def _prose(text: str) -> Markup:
    """One of our messages, with its `commands` set as code."""
    parts = styled(text).split("`")
    if len(parts) % 2 == 0:
        return Markup.escape(styled(text))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(one) if at % 2 else one for at, one in enumerate(parts))


def _visible(value: object) -> object:
    """Control and direction characters could make one name look like another."""
    return styled(value) if type(value) is str else value
