"""A group lives in two places: its position in the feeds, and its findings in their own Redis."""

import re

from redis import RedisError
from redis.exceptions import NoPermissionError

from shadowplan.errors import InfrastructureError, InputError, suggestion
from shadowplan.journal.connection import connect, explain
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.urls import shown_url
from shadowplan.records.keyring import Keyring
from shadowplan.replay.filters import Filters, line_ups
from shadowplan.replay.findings.store import Findings, Group, GroupStatus
from shadowplan.settings import Settings

_NAME = re.compile(r"[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,200}")
_ONE_OFF = "replay"


def reach_findings(settings: Settings, keyring: Keyring) -> Findings:
    """`settings` has its URLs filled in."""
    findings = Findings(connect(settings.findings_url), keyring)
    try:
        findings.group(_ONE_OFF)
    except RedisError as error:
        raise InfrastructureError(findings_problem(settings, error)) from None
    return findings


def findings_problem(settings: Settings, error: RedisError) -> str:
    url = shown_url(settings.findings_url)
    if isinstance(error, NoPermissionError) and settings.findings_url == settings.journal_url:
        return (
            f"Redis at {url} holds the journal, and does not let this user keep findings there. "
            "Set SHADOWPLAN_FINDINGS_URL to the shadow's own Redis."
        )
    return f"Redis at {url} {explain(error)}"


def describe_group(settings: Settings, *, one_off: bool = False) -> Group:
    shadow, scope = settings.shadow, str(Filters(settings.shadow))
    turns = line_ups(shadow.candidates)
    if len(turns) > 1:
        raise InputError(
            f"A group tries one version of each provider. Give {turns[1][0]} a group of its own."
        )
    candidate = ",".join(turns[0]) if turns else ""
    name = shadow.group or candidate or "default"
    if one_off:
        name = " ".join(filter(None, (_ONE_OFF, candidate, scope and f"({scope})")))
    elif not _NAME.fullmatch(name) or name == _ONE_OFF:
        raise InputError(
            f"{name!r} cannot name a group. Use up to 200 characters, with no space. "
            f"The name {_ONE_OFF!r} is kept for one-off replays."
        )
    return Group(
        name=name,
        candidate=candidate,
        one_off=one_off,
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
    # Each job goes to one shadow, so one that filters it out would hide it from the others.
    if known and known.scope != group.scope and findings.status(known).alive:
        raise InputError(
            f"The running shadows of the group {group.name!r} cover {known.scope or 'everything'}, "
            "and share its jobs, so they must all have the same filters. Choose another --group."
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
    if not status.group.one_off:
        feeds.delete_group(name)
    findings.delete(name)
