"""Shadow groups and one-off replays: how each is doing, and what it has found.

A token sees only the verdicts on its own stacks. Its counts are made from those, and it is not
told a group's filters or notes, which may name other stacks.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from shadowplan.errors import InputError, NotFoundError, suggestion
from shadowplan.journal.feeds import Feeds, Position
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.store import Journal
from shadowplan.journal.versions import deleted_at
from shadowplan.replay.findings import report as reports
from shadowplan.replay.findings.groups import create_group, describe_group, start_command
from shadowplan.replay.findings.store import (
    ALIVE_SECONDS,
    Findings,
    Group,
    GroupReport,
    GroupStatus,
    OpenCause,
    split_job_id,
)
from shadowplan.replay.findings.verdicts import OUTCOMES, PHRASES, Cause, Finding, Verdict
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.shadow_settings import ShadowSettings

__all__ = ["PHRASES"]

Condition = Literal["one-off", "live", "lagging", "no shadow"]


class CauseSummary(msgspec.Struct, kw_only=True):
    id: str
    cause: Cause
    total: int
    kinds: dict[str, int]  # Its followers may be of other kinds than its own.
    first_seen: int  # Milliseconds.
    last_seen: int


class GroupHealth(msgspec.Struct, kw_only=True):
    """A group, or a one-off replay. `headline` is what `replay` would say of it."""

    group: Group
    condition: Condition
    is_elsewhere: (
        bool  # Its findings are in another Redis, so only its place in the feeds is known.
    )
    headline: str
    counts: dict[str, int]  # By outcome.
    checked: int
    uncovered: int
    is_blind: bool  # More is not covered than it allows.
    missed: int
    already: int
    causes: list[CauseSummary]
    shadows: list[str]
    live_shadows: int
    lag: int  # In jobs. It comes from the feeds, so it is true when every shadow is dead.
    lag_seconds: float
    has_caught_up: bool
    stacks_tried: tuple[int, int] | None  # In its first sweep: how many, and of how many.
    updated: int
    start_command: str


class GroupList(msgspec.Struct):
    groups: list[GroupHealth]


class ListGroups(Operation[GroupList]):
    """List the shadow groups, and then the reports of one-off replays."""

    right = "read"
    route = "GET groups"

    def perform(self, backend: Backend, caller: Caller) -> GroupList:
        return GroupList(read_groups(backend, caller))


class GroupDetails(msgspec.Struct):
    health: GroupHealth
    skipped: dict[str, int]  # By reason.
    gaps: dict[str, list[str]]  # By reason: the first instances or jobs that are not covered.
    ignored: dict[str, int]  # By rule.
    warnings: list[str]
    set_aside: dict[str, str]  # Job id -> why its record cannot be read.
    lines: list[Line]  # Its causes, as `replay` prints them.


class GetGroup(Operation[GroupDetails]):
    """Return a group's report: its causes, and what it ignored or did not cover."""

    right = "read"
    route = "GET group"

    name: str
    with_lines: bool = False

    def perform(self, backend: Backend, caller: Caller) -> GroupDetails:
        stored_name, health = _find(backend, caller, self.name)
        with backend.findings() as findings:
            report = _report(backend.journal, findings, stored_name, caller)
            if report is None:
                return GroupDetails(health, {}, {}, {}, [], {}, [])
            lines: list[Line] = []
            if self.with_lines:
                for cause in report.causes:
                    examples = _examples(
                        backend.journal, findings, stored_name, _summary(cause), caller
                    )
                    lines += reports.cause_lines(cause, examples)
        gaps: dict[str, list[str]] = {}
        for verdict_id, reason in sorted(report.gaps.items()):
            gaps.setdefault(reason, []).append(verdict_id)
        return GroupDetails(
            health, report.skipped, gaps, report.ignored, report.warnings, report.set_aside, lines
        )


class CauseDetails(msgspec.Struct, kw_only=True):
    group: Group
    summary: CauseSummary
    kept: int  # How many of its verdicts are kept.
    verdicts: list[Verdict]  # In each stack, the cause comes before its followers.
    followers: dict[str, list[str]]  # By the instance that they follow from.
    command: str  # It shows the cause again.


class GetCause(Operation[CauseDetails]):
    """Return one cause of a group, with a page of its verdicts."""

    right = "read"
    route = "GET group/cause"

    name: str
    cause: str
    start: Annotated[int, msgspec.Meta(ge=0)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=100)] = 10

    def perform(self, backend: Backend, caller: Caller) -> CauseDetails:
        stored_name, health = _find(backend, caller, self.name)
        summary = next((cause for cause in health.causes if cause.id == self.cause), None)
        if summary is None:
            raise NotFoundError(
                f"This cause is no longer open in {self.name!r}: it was closed, or a later replay "
                "did not meet it. See the findings."
            )
        with backend.findings() as findings:
            verdicts = _examples(backend.journal, findings, stored_name, summary, caller)
        followers: dict[str, list[str]] = {}
        origins = []
        for verdict in verdicts:
            if because := next((found.because for found in verdict.findings if found.because), ""):
                followers.setdefault(f"{verdict.stack}/{because}", []).append(verdict.instance)
            else:
                origins.append(verdict.id)
        example = next(iter([*origins, *followers]), "")
        return CauseDetails(
            group=health.group,
            summary=summary,
            kept=len(verdicts),
            verdicts=verdicts[self.start : self.start + self.limit],
            followers=followers,
            command=reports.reproduce(health.group, summary.cause, example),
        )


class CreateGroup(Operation[str]):
    """Make a group ahead of its shadows, so that the feeds keep its place. Return its name."""

    shadow: ShadowSettings

    def perform(self, backend: Backend, caller: Caller) -> str:
        group = describe_group(replace(backend.settings, shadow=self.shadow))
        with backend.findings() as findings:
            create_group(backend.feeds, findings, group, from_now=self.shadow.start == "now")
        return group.name


class CloseCause(Operation[None]):
    """Forget a cause that has been dealt with, so that retention may drop its records."""

    name: str
    cause: str

    def perform(self, backend: Backend, caller: Caller) -> None:
        _find(backend, caller, self.name)
        with backend.findings() as findings:
            findings.close(self.name, self.cause)


class DeleteGroup(Operation[None]):
    """Delete a group, with its place in the feeds and its findings."""

    name: str
    force: bool = False

    def perform(self, backend: Backend, caller: Caller) -> None:
        _, health = _find(backend, caller, self.name)
        if health.shadows and not self.force:
            raise InputError(
                f"The group {self.name!r} has running shadows ({', '.join(health.shadows)}), which "
                "would make it again. Stop them first; if they are dead, pass --force."
            )
        if not health.group.one_off:
            backend.feeds.delete_group(self.name)
        with backend.findings() as findings:
            findings.delete(self.name)


def read_groups(backend: Backend, caller: Caller) -> list[GroupHealth]:
    return list(_by_stored_name(backend, caller).values())


def _find(backend: Backend, caller: Caller, name: str) -> tuple[str, GroupHealth]:
    groups = _by_stored_name(backend, caller)
    for stored_name, health in groups.items():
        if health.group.name == name:
            return stored_name, health
    advice = suggestion(name, [health.group.name for health in groups.values()])
    advice = advice or " See `shadowplan groups`, and check findings_url."
    raise NotFoundError(f"There is no group {name!r}.{advice}")


def _by_stored_name(backend: Backend, caller: Caller) -> dict[str, GroupHealth]:
    feeds = backend.feeds
    positions = feeds.positions()
    with backend.findings() as findings:
        names = [status.group.name for status in findings.groups()]
        found = {name: _report(backend.journal, findings, name, caller) for name in names}
    groups = {}
    for name in sorted(found.keys() | positions.keys()):
        report = found.get(name)
        is_one_off = report is not None and report.status.group.one_off
        if report and is_one_off and not (caller.sees_all or any(report.status.counts.values())):
            continue
        own = {} if is_one_off else positions.get(name, {})
        health = _health(name, report, own, feeds, backend.settings.shadow.max_lag_seconds)
        if not (caller.sees_all or health.checked or health.causes or health.uncovered):
            # The jobs that matched are not kept by stack, so "nothing was replayed" may be untrue.
            health.headline = "There is no finding in this token's stacks."
        groups[name] = health
    return dict(sorted(groups.items(), key=lambda pair: pair[1].group.one_off))


def _health(
    name: str,
    report: GroupReport | None,
    positions: Mapping[int, Position],
    feeds: Feeds,
    max_lag_seconds: float,
) -> GroupHealth:
    status = report.status if report else GroupStatus(Group(name=name), {}, 0, {}, 0)
    group, coverage, causes = status.group, status.coverage, report.causes if report else []
    oldest = feeds.oldest_waiting(dict(positions))
    lag_seconds = max(0.0, time.time() - oldest / 1000) if oldest else 0.0
    live = len(status.alive) if report else feeds.live_shadows(name, ALIVE_SECONDS * 1000)
    condition: Condition = "live"
    if group.one_off:
        condition = "one-off"
    elif not live:
        condition = "no shadow"
    elif lag_seconds > max_lag_seconds:
        condition = "lagging"
    return GroupHealth(
        group=group,
        condition=condition,
        is_elsewhere=report is None,
        headline=reports.headline(coverage, causes, group.candidate),
        counts=status.counts,
        checked=coverage.checked,
        uncovered=coverage.uncovered,
        is_blind=coverage.exceeds(group.max_skipped),
        missed=status.missed,
        already=status.already,
        causes=list(map(_summary, causes)),
        shadows=status.alive,
        live_shadows=live,
        lag=sum(position.lag for position in positions.values()),
        lag_seconds=lag_seconds,
        has_caught_up=status.has_caught_up,
        stacks_tried=None if status.has_caught_up else status.sweep,
        updated=status.updated,
        start_command=start_command(group),
    )


def _summary(found: OpenCause) -> CauseSummary:
    return CauseSummary(
        id=found.cause.id,
        cause=found.cause,
        total=found.total,
        kinds=dict(reports.count_by_kind([found])),
        first_seen=found.first_seen,
        last_seen=found.last_seen,
    )


def _report(journal: Journal, findings: Findings, name: str, caller: Caller) -> GroupReport | None:
    """Return a group's report, or for a token that part of it which is about its stacks."""
    report = findings.report(name)
    if report is None or caller.has_key:
        return report
    outcomes = {} if caller.sees_all else findings.outcomes(name)
    seen = _seen(journal, findings, name, caller, {*report.gaps, *report.set_aside, *outcomes})
    gaps = {verdict_id: why for verdict_id, why in report.gaps.items() if verdict_id in seen}
    set_aside = {job: why for job, why in report.set_aside.items() if job in seen}
    if caller.sees_all:
        return report._replace(gaps=gaps, set_aside=set_aside)
    causes = []
    for found in report.causes:
        if verdicts := _examples(journal, findings, name, _summary(found), caller):
            own = reports.open_cause(found.cause, verdicts)
            causes.append(found._replace(total=own.total, kinds=own.kinds))
    counts = Counter(outcome for verdict_id, outcome in outcomes.items() if verdict_id in seen)
    counts["mismatched"] = sum(found.total for found in causes)
    counts["skipped"] = len(gaps)
    status = report.status._replace(
        group=_without_filters(report.status.group),
        counts={outcome: counts[outcome] for outcome in OUTCOMES},
        unfinished=0,
        already=0,
        sweep=None,
    )
    return GroupReport(status, causes, dict(Counter(gaps.values())), {}, [], set_aside, gaps)


def _without_filters(group: Group) -> Group:
    if not group.stacks and "stacks" not in group.scope:
        return group
    name = group.name
    if group.one_off:  # Its name holds its filters.
        name = f"replay {hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return replace(group, name=name, scope="some stacks", stacks=())


def _examples(
    journal: Journal, findings: Findings, name: str, cause: CauseSummary, caller: Caller
) -> list[Verdict]:
    kept = findings.examples(name, cause.id, caller.sees)
    if not caller.has_key:
        seen = _seen(journal, findings, name, caller, [verdict.id for verdict in kept])
        kept = [verdict for verdict in kept if verdict.id in seen]
    verdicts = []
    for verdict in reports.in_order(kept):
        shown = tuple(_as_seen_by(caller, finding) for finding in verdict.findings)
        verdicts.append(replace(verdict, findings=shown))
    return verdicts


def _seen(
    journal: Journal, findings: Findings, name: str, caller: Caller, verdict_ids: Iterable[str]
) -> set[str]:
    """Return those of a group's verdicts that a token may see.

    They are on its own stacks, and not on a deleted stack, whose name may now be another's.
    """
    stack_of = {verdict_id: split_instance_id(verdict_id)[0] for verdict_id in verdict_ids}
    stacks = sorted(filter(caller.sees, set(stack_of.values())))
    deleted = dict(zip(stacks, deleted_at(journal, stacks), strict=True))
    seen = {verdict_id for verdict_id, stack in stack_of.items() if stack in deleted}
    in_doubt = [verdict_id for verdict_id in seen if deleted[stack_of[verdict_id]]]
    for verdict_id, made in zip(in_doubt, findings.times(name, in_doubt), strict=True):
        instance, number = split_job_id(verdict_id)
        if number:  # A job may be replayed long after its stack has gone.
            (entry,) = journal.entries([(instance, number)])
            made = entry.milliseconds if entry else 0
        if made <= deleted[stack_of[verdict_id]]:
            seen.remove(verdict_id)
    return seen


def _as_seen_by(caller: Caller, finding: Finding) -> Finding:
    if finding.because_stack and not caller.sees(finding.because_stack):
        finding = replace(finding, because="", because_stack="")
    return replace(finding, readers=tuple(filter(caller.sees, finding.readers)))
