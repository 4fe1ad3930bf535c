"""The first page: what needs a person, then the fleet and the shadows."""

from collections.abc import Iterator
from typing import NamedTuple

from redis import RedisError

from shadowplan.journal.connection import explain
from shadowplan.replay.findings.report import counted
from shadowplan_workers.alerting.links import link, report_link
from shadowplan_workers.console.health import Fleet, GroupHealth, read_fleet, read_groups
from shadowplan_workers.console.stores import Context, Query, Stores
from shadowplan_workers.console.wording import duration, headline_of

_RUNS_SHOWN = 8


class Concern(NamedTuple):
    tone: str
    title: str
    advice: str
    link: str = ""


def overview_page(stores: Stores, query: Query) -> Context:
    unknown = stores.journal.outcome_unknown()
    fleet = None if stores.staging else read_fleet(stores)
    concerns = list(_fleet_concerns(fleet, len(unknown)))
    try:
        groups = read_groups(stores)
    except RedisError as error:
        groups = []
        concerns.append(Concern("bad", "Findings cannot be read", f"Their Redis {explain(error)}"))
    concerns += [concern for group in groups for concern in _group_concerns(group)]
    runs = fleet.open_runs + stores.runs.listed("ended", _RUNS_SHOWN) if fleet else []
    return {
        "concerns": sorted(concerns, key=lambda concern: concern.tone != "bad"),
        "stacks": len(stores.journal.stacks()),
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


def _group_concerns(group: GroupHealth) -> Iterator[Concern]:
    name = group.status.group.name
    page = report_link(name)
    if group.causes:
        severe = any(one.cause.level != "warning" for one in group.causes)
        where = "" if group.status.group.one_off else f" in the group {name}"
        advice = f"{counted(len(group.causes), 'cause')}{where}."
        yield Concern("bad" if severe else "warn", headline_of(group), advice, page)
    elif skipped := group.status.counts["skipped"] - group.status.unfinished:
        coverage = group.status.coverage
        what = f"{skipped:,} of {coverage.total:,}" if coverage.checked else "everything"
        yield Concern("warn", f"{name} skipped {what}", "Its report says why.", page)
    if group.condition == "no shadow":
        advice = f"{counted(group.lag, 'job')} waiting. Start `shadowplan shadow`."
        yield Concern("bad", f"The group {name} has no live shadow", advice, page)
    elif group.condition == "lagging":
        title = f"The group {name} is {duration(group.lag_seconds)} behind"
        yield Concern("warn", title, "Add shadows to it, or sample.", page)
    if group.status.missed:
        title = f"The group {name} missed {counted(group.status.missed, 'job')}"
        yield Concern("warn", title, "Retention dropped them before they were replayed.", page)
