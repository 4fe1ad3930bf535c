"""What a shadow tells Sentry: causes, counts and instance ids. Never a value or a message."""

import os
from collections.abc import Iterable, Iterator

from shadowplan.replay.findings.report import reproduce
from shadowplan.replay.findings.store import Group
from shadowplan.replay.findings.verdicts import (
    SHADOW_FAILED,
    UNREADABLE,
    Cause,
    Level,
    Verdict,
)
from shadowplan_workers.alerting.causes import Issue, Occurrence
from shadowplan_workers.alerting.links import cause_link, report_link

_FAULTS: dict[str, tuple[str, Level]] = {
    UNREADABLE: ("unreadable", "error"),
    SHADOW_FAILED: ("shadow-failed", "error"),
}


def occurrences(verdicts: Iterable[Verdict], group: Group, scope: str) -> Iterator[Occurrence]:
    """Yield an alert for each mismatch, each fault, and each job that a group could not cover.

    A one-off replay that covers too little fails for whoever ran it, so that is no alert.
    """
    known: dict[Cause, Issue] = {}
    for verdict in verdicts:
        if verdict.outcome == "mismatched":
            if verdict.cause not in known:
                known[verdict.cause] = _mismatch(verdict, group)
            yield Occurrence(verdict.id, known[verdict.cause], verdict.instance, scope)
        elif verdict.reason in _FAULTS or (verdict.uncovered and not group.one_off):
            yield Occurrence(verdict.id, _skip(verdict, group), verdict.instance, scope)


def gap(group: Group, missed: int, scope: str) -> Occurrence:
    cause = Issue(
        kind="gap",
        detail=group.name,
        title=f"Shadow group {group.name} fell behind retention and missed {missed:,} jobs",
        group=group.name,
        command="shadowplan replay",
        link=report_link(group.name),
    )
    return Occurrence(os.urandom(8).hex(), cause, scope=scope)


def _mismatch(verdict: Verdict, group: Group) -> Issue:
    cause = verdict.cause
    return Issue(
        kind=cause.kind,
        provider=cause.source,
        control=cause.version,
        candidate=cause.candidate,
        type=cause.type,
        path=", ".join(cause.paths),
        detail=cause.method,
        title=f"{cause.title} ({cause.versions})",
        level=cause.level,
        group=group.name,
        command=reproduce(group, cause, verdict.id),
        link=cause_link(group.name, cause.id),
    )


def _skip(verdict: Verdict, group: Group) -> Issue:
    kind, level = _FAULTS.get(verdict.reason, ("not-covered", "warning"))
    return Issue(
        kind=kind,
        detail=group.candidate if verdict.reason in _FAULTS else f"{group.name}: {verdict.reason}",
        title=f"Not covered by the shadow: {verdict.reason}",
        level=level,
        group=group.name,
        command=reproduce(group, None, verdict.id),
        link=report_link(group.name),
    )
