"""A group lives in two places: its position in the feeds, and its findings in their own Redis."""

import re

from shadowplan.errors import InputError, suggestion
from shadowplan.journal.feeds import Feeds
from shadowplan.replay.findings import Findings, Group, GroupStatus
from shadowplan.replay.scope import Scope, parse_candidate
from shadowplan.settings import Settings

_NAME = re.compile(r"[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,200}")
_ONCE = "replay"


def describe_group(settings: Settings, *, once: bool = False) -> Group:
    shadow, scope = settings.shadow, str(Scope(settings.shadow))
    candidate = "@".join(parse_candidate(shadow.candidate)) if shadow.candidate else ""
    name = shadow.group or candidate or "default"
    if once:
        name = " ".join(filter(None, (_ONCE, candidate, scope and f"({scope})")))
    elif not _NAME.fullmatch(name) or name == _ONCE:
        raise InputError(
            f"{name!r} cannot name a group. Use up to 200 characters, with no space. "
            f"The name {_ONCE!r} is kept for one-off replays."
        )
    return Group(
        name=name,
        candidate=candidate,
        once=once,
        scope=scope,
        refresh=shadow.refresh,
        release=settings.release,
    )


def create_group(feeds: Feeds, findings: Findings, group: Group, *, from_now: bool) -> int:
    """Or find it as it is. Returns when it was made, in milliseconds."""
    known = findings.group(group.name)
    if known and known.candidate != group.candidate:
        does = f"tries {known.candidate}" if known.candidate else "replays the engine"
        raise InputError(
            f"The group {group.name!r} {does}, and its shadows share its jobs. Choose another "
            "--group, or delete this one with `shadowplan groups delete`."
        )
    # A restored journal has new feeds, whose entries are numbered afresh.
    if findings.has_positions(group.name) and group.name not in feeds.positions():
        findings.forget_positions(group.name)
    feeds.create_group(group.name, from_now=from_now)
    return findings.register(group)


def list_groups(feeds: Feeds, findings: Findings) -> list[tuple[GroupStatus, int | None]]:
    """Each with its lag. Groups whose findings are kept elsewhere are in the feeds all the same."""
    lags, here = feeds.lags(), {status.group.name: status for status in findings.groups()}
    return [
        (here.get(name) or GroupStatus(Group(name=name), {}, 0, {}, 0), lags.get(name))
        for name in sorted(here.keys() | lags.keys())
    ]


def find_group(feeds: Feeds, findings: Findings, name: str) -> GroupStatus:
    known = {status.group.name: status for status, _ in list_groups(feeds, findings)}
    if name not in known:
        advice = suggestion(name, known) or " See `shadowplan groups`."
        raise InputError(f"There is no group {name!r}.{advice}")
    return known[name]


def delete_group(feeds: Feeds, findings: Findings, name: str, *, force: bool) -> None:
    status = find_group(feeds, findings, name)
    if status.alive and not force:
        raise InputError(
            f"The group {name!r} has running shadows ({', '.join(status.alive)}), which would "
            "make it again. Stop them first; if they are dead, pass --force."
        )
    if not status.group.once:
        feeds.delete_group(name)
    findings.delete(name)
