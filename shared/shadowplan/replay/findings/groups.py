"""A group lives in two places: its position in the feeds, and its findings in their own Redis."""

import re
import shlex

from shadowplan.errors import InputError
from shadowplan.journal.feeds import Feeds
from shadowplan.replay.filters import Filters, line_ups
from shadowplan.replay.findings.report import ReplayReport
from shadowplan.replay.findings.store import Findings, Group, split_job_id
from shadowplan.settings import Settings
from shadowplan.shadow_settings import ShadowSettings

_NAME = re.compile(r"[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,200}")
_ONE_OFF = "replay"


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
        stacks=shadow.stacks,
        types=shadow.types,
        sample=shadow.sample,
        max_skipped=shadow.max_skipped,
    )


def create_group(feeds: Feeds, findings: Findings, group: Group, *, from_now: bool) -> int:
    """Make the group, or find it as it is. Return when it was made, in milliseconds."""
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


def start_command(group: Group) -> str:
    """Return the command that starts a shadow of this group."""
    words = ["shadowplan", "shadow", "--group", group.name]
    for candidate in filter(None, group.candidate.split(",")):
        words += ["--candidate", candidate]
    for option, patterns in (("--stack", group.stacks), ("--type", group.types)):
        for pattern in patterns:
            words += [option, pattern]
    if group.sample < 1:
        words += ["--sample", f"{group.sample:g}"]
    if group.candidate and not group.refresh:
        words.append("--no-refresh")
    return shlex.join(words)


def keep_replay(findings: Findings, group: Group, report: ReplayReport) -> None:
    """Store a one-off replay's report, and retract what it has judged anew from earlier ones.

    So a narrow replay leaves a wider one's other findings open, and a wide one closes what a narrow
    one found. What this replay could not cover stays as the earlier one saw it.
    """
    verdicts = list(report.kept())
    if report.counts.total() + report.already + len(verdicts):
        findings.replace(group, verdicts, report.coverage, report.warnings)
    else:
        findings.delete(group.name)
    filters = Filters(ShadowSettings(stacks=group.stacks, types=group.types, sample=group.sample))
    uncovered = {verdict.id for verdict in verdicts if verdict.uncovered}
    for status in findings.groups():
        earlier = status.group
        if (
            not earlier.one_off
            or earlier.candidate != group.candidate
            or earlier.name == group.name
        ):
            continue
        outcomes = findings.outcomes(earlier.name)
        judged = [
            verdict_id
            for verdict_id, outcome in outcomes.items()
            if filters.has(split_job_id(verdict_id)[0])
            and not (verdict_id in uncovered and outcome == "mismatched")
        ]
        if len(judged) == len(outcomes) and (judged or not group.scope):
            findings.delete(earlier.name)
        else:
            findings.retract(earlier.name, judged)
