"""Findings by cause, a group's report, and one cause with both sides of each finding."""

from shadowplan.replay.findings.report import reproduce
from shadowplan.replay.findings.store import KEPT, GroupReport
from shadowplan_workers.console.health import read_groups
from shadowplan_workers.console.stores import Context, NotFoundError, Query, Stores, pager

_EXAMPLES_PER_PAGE = 10


def findings_page(stores: Stores, query: Query) -> Context:
    groups = read_groups(stores)
    words = query.get("q", "").lower().split()
    causes = [
        (group.status.group.name, one)
        for group in groups
        for one in group.causes
        if all(word in f"{one.cause.title} {one.cause.versions}".lower() for word in words)
    ]
    causes.sort(key=lambda pair: pair[1].order)
    paging = pager(query, len(causes))
    return {"groups": groups, "causes": paging.of(causes), "pager": paging}


def report_page(stores: Stores, query: Query) -> Context:
    name = query.get("id", "")
    report = _report(stores, name)
    paging = pager(query, len(report.causes))
    return {
        "report": report,
        "health": read_groups(stores, report.status)[0],
        "causes": [(name, one) for one in paging.of(report.causes)],
        "pager": paging,
    }


def cause_page(stores: Stores, query: Query) -> Context:
    name, cause_id = query.get("report", ""), query.get("id", "")
    report = _report(stores, name)
    found = next((one for one in report.causes if one.cause.id == cause_id), None)
    if found is None:
        raise NotFoundError(
            f"This cause is no longer open in {name!r}: it was closed, or a later replay did not "
            "meet it. See the findings."
        )
    paging = pager(query, min(found.total, KEPT), _EXAMPLES_PER_PAGE)
    verdicts = stores.findings.examples(name, cause_id, paging.start, paging.size)
    group = report.status.group
    return {
        "group": group,
        "open": found,
        "verdicts": verdicts,
        "command": reproduce(group, found.cause, verdicts[0].id if verdicts else ""),
        "pager": paging,
    }


def _report(stores: Stores, name: str) -> GroupReport:
    report = stores.findings.report(name)
    if report is None:
        raise NotFoundError(
            f"There is no group or replay named {name!r} here. It was deleted, or its findings "
            "are in another Redis; check findings_url."
        )
    return report
