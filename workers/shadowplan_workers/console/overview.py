"""The first page: what needs a person, then the fleet and the shadows."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shadowplan.fleet.rollouts.reports import rollout_statuses
from shadowplan.fleet.stacks import Trouble, troubles
from shadowplan.journal.failures import RedisError, explain
from shadowplan.journal.feeds import Feeds
from shadowplan.wording import counted
from shadowplan_workers.alerting.links import link, report_link, run_link
from shadowplan_workers.console.health import Fleet, GroupHealth, read_fleet, read_groups
from shadowplan_workers.console.stores import Context, Query, Stores
from shadowplan_workers.console.wording import duration, headline_of

_RUNS_SHOWN = 8
_NAMED = 3


class Concern(NamedTuple):
    tone: str
    title: str
    advice: str
    link: str = ""


def overview_page(stores: Stores, query: Query) -> Context:
    unknown = stores.journal.outcome_unknown()
    fleet = None if stores.staging else read_fleet(stores)
    names = stores.stack_names()
    concerns = list(_fleet_concerns(fleet, len(unknown)))
    concerns += _stack_concerns(troubles(stores.journal, names)) if fleet else ()
    try:
        groups = read_groups(stores)
    except RedisError as error:
        groups = []
        concerns.append(Concern("bad", "Findings cannot be read", f"Their Redis {explain(error)}"))
    concerns += [concern for group in _current(groups) for concern in _group_concerns(group)]
    here = {group.status.group.name for group in groups}
    elsewhere = {n: lag for n, lag in Feeds(stores.journal).lags().items() if n not in here}
    runs = fleet.open_runs + stores.runs.listed("ended", _RUNS_SHOWN) if fleet else []
    return {
        "concerns": sorted(concerns, key=lambda concern: concern.tone != "bad"),
        "stacks": len(names),
        "rollouts": rollout_statuses(stores.journal)[:_NAMED] if fleet else [],
        "elsewhere": elsewhere,
        "unknown": len(unknown),
        "fleet": fleet,
        "groups": groups,
        "causes": sum(len(group.causes) for group in groups),
        "lag": max((group.lag for group in groups), default=0),
        "runs": runs[:_RUNS_SHOWN],
    }


def _fleet_concerns(fleet: Fleet | None, unknown: int) -> Iterator[Concern]:
    if unknown:
        title = f"The outcome of {counted(unknown, 'create')} is unknown"
        advice = "Look for each object, then run `shadowplan resolve`."
        yield Concern("bad", title, advice, link("search", show="unknown"))
    for queue in fleet.queues if fleet else ():
        if queue.waiting and not queue.workers:
            title = f"No worker serves the {queue.name} queue"
            advice = f"{counted(queue.waiting, 'job')} waiting. Start `shadowplan worker`."
            yield Concern("bad", title, advice, link("runs"))
    if fleet and (spooled := sum(worker.spooled for worker in fleet.workers)):
        title = f"Workers hold {counted(spooled, 'result')} on disk"
        yield Concern("warn", title, "Check that Redis has room, and keep the workers' disks.")


def _stack_concerns(troubled: Mapping[str, Trouble]) -> Iterator[Concern]:
    kinds = (
        ("failed", "bad", "The last change or refresh of {} failed", "The run says why."),
        ("blind", "bad", "The drift watch cannot read {}", "Drift there goes unseen."),
        ("drifted", "warn", "Objects of {} have drifted", "Apply to mend them."),
    )
    for kind, tone, title, advice in kinds:
        found = {name: what for name, one in troubled.items() if (what := getattr(one, kind))}
        if len(found) > _NAMED:
            many = counted(len(found), "stack")
            yield Concern(tone, title.format(many), advice, link("stacks", show=kind))
            continue
        for name, what in found.items():
            page = link("stack", name=name) if kind == "drifted" else run_link(what)
            yield Concern(tone, title.format(name), advice, page)


def _current(groups: list[GroupHealth]) -> list[GroupHealth]:
    """A one-off replay gives way to a later one of the same candidate."""
    ordered = sorted(groups, key=lambda one: one.status.updated)
    latest = {one.status.group.candidate: one for one in ordered if one.status.group.one_off}
    return [one for one in groups if not one.status.group.one_off] + list(latest.values())


def _group_concerns(group: GroupHealth) -> Iterator[Concern]:
    about, name = group.status.group, group.status.group.name
    page, where = report_link(name), f"In the group {name}."
    if about.one_off:
        age = duration(max(1, time.time() - group.status.updated / 1000))
        where = f"Replayed {age} ago, on {about.scope or 'every stack'}."
    if group.causes:
        severe = any(one.cause.level != "warning" for one in group.causes)
        named = [f"{one.cause.title}." for one in group.causes[:_NAMED]]
        named += [f"And {more:,} more."] if (more := len(group.causes) - len(named)) else []
        yield Concern(
            "bad" if severe else "warn", headline_of(group), " ".join([*named, where]), page
        )
    if skipped := group.status.counts["skipped"] - group.status.unfinished:
        coverage = group.status.coverage
        what = f"{skipped:,} of {coverage.total:,}" if coverage.checked else "everything"
        yield Concern("warn", f"{name} skipped {what}", f"That is not covered. {where}", page)
    if group.condition == "no shadow":
        advice = f"{counted(group.lag, 'job')} waiting. Start `shadowplan shadow`."
        yield Concern("bad", f"The group {name} has no live shadow", advice, page)
    elif group.condition == "lagging":
        title = f"The group {name} is {duration(group.lag_seconds)} behind"
        yield Concern("warn", title, "Add shadows to it, or sample.", page)
    if group.status.missed:
        title = f"The group {name} missed {counted(group.status.missed, 'job')}"
        yield Concern("warn", title, "Retention dropped them before they were replayed.", page)
