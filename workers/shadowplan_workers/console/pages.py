"""The console's pages. Each asks the service, and returns what its template shows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from shadowplan.errors import InfrastructureError, InputError, NotFoundError, ShadowplanError
from shadowplan.service.approvals import GetApprovals
from shadowplan.service.attention import GetAttention
from shadowplan.service.groups import GetCause, GetGroup, GroupHealth, ListGroups
from shadowplan.service.operation import Service
from shadowplan.service.query import Query as FindInstances
from shadowplan.service.query import QueryPage
from shadowplan.service.rollouts import ListRollouts, RolloutStatus
from shadowplan.service.views.fleet import ViewFleet
from shadowplan.service.views.instances import ViewInstance, ViewJob
from shadowplan.service.views.paging import Pager
from shadowplan.service.views.runs import ViewRun, ViewRuns
from shadowplan.service.views.stacks import SearchInstances, ViewStack, ViewStacks

Query = Mapping[str, str]
Context = dict[str, Any]
Page = Callable[[Service, Query], Context]

_RUNS_SHOWN, _ROLLOUTS_SHOWN, _VERDICTS_PER_PAGE = 8, 3, 10
_FOUND_PER_PAGE = 100


def overview(service: Service, query: Query) -> Context:
    fleet, attention = service.call(ViewFleet()), service.call(GetAttention())
    groups: list[GroupHealth] = []
    if not any(concern.kind == "findings-unreachable" for concern in attention.concerns):
        with suppress(InfrastructureError):
            groups = service.call(ListGroups()).groups
    context = {"fleet": fleet, "concerns": attention.concerns, "groups": groups}
    if fleet.is_staging:
        return context | {"runs": [], "rollouts": []}
    rollouts = service.call(ListRollouts()).rollouts
    latest = rollouts[:_ROLLOUTS_SHOWN]
    latest += [rollout for rollout in rollouts[_ROLLOUTS_SHOWN:] if rollout.needs_attention]
    return context | {"runs": service.call(ViewRuns(size=_RUNS_SHOWN)).runs, "rollouts": latest}


def stacks(service: Service, query: Query) -> Context:
    request = ViewStacks(query.get("q", ""), query.get("show", ""), _number(query, "page"))
    held: dict[str, str] = {}  # By stack: the roll-out that held it.
    if not service.call(ViewFleet()).is_staging:
        for found in service.call(ListRollouts(needing_attention=True)).rollouts:
            held |= dict.fromkeys(found.held.keys() - set(found.mended), found.id)
    return service.call(request)._asdict() | {"held": held}


def stack(service: Service, query: Query) -> Context:
    name = query.get("name", "")
    request = ViewStack(
        name,
        words=query.get("q", ""),
        module=query.get("module", ""),
        resource=query.get("resource", ""),
        gone_too=query.get("show") == "all",
        page=_number(query, "page"),
    )
    view = service.call(request)
    rollouts = _rollouts_that_left(service, name) if view.runs else []
    return view._asdict() | {"stack": name, "rollouts": rollouts}


def search(service: Service, query: Query) -> Context:
    if query.get("type") or query.get("where"):
        return _queried(service, query)
    only_unknown = query.get("show") == "unknown"
    request = SearchInstances(query.get("q", ""), only_unknown, _number(query, "page"))
    return service.call(request)._asdict()


def instance(service: Service, query: Query) -> Context:
    stack_name, _, address = query.get("id", "").partition("/")
    view = service.call(ViewInstance(stack_name, address, _number(query, "page")))
    return view._asdict() | {"stack": stack_name, "address": address}


def job(service: Service, query: Query) -> Context:
    instance_id, _, written = query.get("id", "").rpartition("@")
    stack_name, _, address = instance_id.partition("/")
    view = service.call(ViewJob(stack_name, address, _parsed(written, 0)))
    return view._asdict() | {"stack": stack_name, "address": address, "instance": instance_id}


def runs(service: Service, query: Query) -> Context:
    return service.call(ViewRuns(query.get("stack") or None, _number(query, "page")))._asdict()


def run(service: Service, query: Query) -> Context:
    request = ViewRun(
        query.get("id", "").strip(),
        show=query.get("show", ""),
        words=query.get("q", ""),
        page=_number(query, "page"),
        failures_page=_number(query, "errors"),
    )
    try:
        view = service.call(request)
    except InputError as error:  # It is not the id of a run.
        raise NotFoundError(str(error)) from None
    approvals = None
    if view.run.plan_id:
        with suppress(ShadowplanError):  # Retention may have dropped the plan.
            approvals = service.call(GetApprovals(view.run.plan_id))
    is_wanted = approvals and (approvals.needed or approvals.approved_by)
    return view._asdict() | {
        "approvals": approvals if is_wanted else None,
        "reloads": view.run.is_open,
    }


def rollout(service: Service, query: Query) -> Context:
    for found in service.call(ListRollouts(limit=1000)).rollouts:
        if found.id == query.get("id"):
            return {"rollout": found, "reloads": found.is_open}
    raise NotFoundError("There is no such roll-out. One that has ended is kept for a week.")


def findings(service: Service, query: Query) -> Context:
    groups, words = service.call(ListGroups()).groups, query.get("q", "").lower().split()
    causes = []
    for health in groups:
        for summary in health.causes:
            text = f"{summary.cause.title} {summary.cause.versions}".lower()
            if all(word in text for word in words):
                causes.append((health.group.name, summary))
    causes.sort(key=lambda pair: (pair[1].cause.rank, -pair[1].total, pair[1].cause.title))
    pager = Pager.nearest(_number(query, "page"), len(causes))
    return {"groups": groups, "causes": pager.of(causes), "pager": pager}


def report(service: Service, query: Query) -> Context:
    name = query.get("id", "")
    details = service.call(GetGroup(name))
    pager = Pager.nearest(_number(query, "page"), len(details.health.causes))
    causes = [(name, summary) for summary in pager.of(details.health.causes)]
    concerns = service.call(GetAttention()).concerns
    own = [concern for concern in concerns if concern.group == name and concern.kind != "findings"]
    return {"report": details, "causes": causes, "pager": pager, "concerns": own}


def cause(service: Service, query: Query) -> Context:
    name, cause_id = query.get("report", ""), query.get("id", "")
    start = (max(_number(query, "page"), 1) - 1) * _VERDICTS_PER_PAGE
    details = service.call(GetCause(name, cause_id, start, _VERDICTS_PER_PAGE))
    pager = Pager.nearest(_number(query, "page"), details.kept, _VERDICTS_PER_PAGE)
    if pager.start != start:
        details = service.call(GetCause(name, cause_id, pager.start, _VERDICTS_PER_PAGE))
    return {"details": details, "pager": pager}


# By path: the page, and the part of the navigation that it is under. Its template has its name.
PAGES: dict[str, tuple[Page, str]] = {
    "": (overview, "overview"),
    "rollout": (rollout, "overview"),
    "stacks": (stacks, "stacks"),
    "stack": (stack, "stacks"),
    "search": (search, "stacks"),
    "instance": (instance, "stacks"),
    "job": (job, "stacks"),
    "runs": (runs, "runs"),
    "run": (run, "runs"),
    "findings": (findings, "findings"),
    "report": (report, "findings"),
    "cause": (cause, "findings"),
}


def _queried(service: Service, query: Query) -> Context:
    """Return the first instances of a type for which an expression is true."""
    request = FindInstances(
        query.get("type") or "*",
        where=query.get("where") or None,
        values=False,
        after=query.get("after", ""),
        limit=_FOUND_PER_PAGE,
    )
    found = QueryPage([], [], "")
    try:
        while True:
            page = service.call(request)
            found = QueryPage(
                found.instances + page.instances, found.failed + page.failed, page.cursor
            )
            if not page.cursor or len(found.instances) + len(found.failed) >= _FOUND_PER_PAGE:
                return {"found": found, "problem": ""}
            request = replace(request, after=page.cursor)
    except InputError as error:
        return {"found": found, "problem": str(error)}


def _rollouts_that_left(service: Service, name: str) -> list[RolloutStatus]:
    """Return the roll-outs that held this stack or failed on it, unless that has been mended."""
    rollouts = service.call(ListRollouts(needing_attention=True)).rollouts
    return [
        found
        for found in rollouts
        if name in found.held | found.failed and name not in found.mended
    ]


def _number(query: Query, name: str) -> int:
    return _parsed(query.get(name, ""), 1)


def _parsed(written: str, default: int) -> int:
    return int(written[:12]) if written.isascii() and written.isdigit() else default
