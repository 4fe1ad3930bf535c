"""A page of a run's plan. The run's index of changes is in clear, so no-ops are never opened."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Progress, partition_in
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.steps.saved_plans import outputs_view, shown_change
from shadowplan.formats.plan_text import change_lines, drift_lines, plan_lines
from shadowplan.formats.value_text import Line
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan_workers.console.stores import Pager, Query, address_order, matching, pager

_CHANGES_PER_PAGE, _MAX_LINES, _MAX_WIDTH = 25, 400, 2000
_WORST_FIRST = ("replace", "delete", "update", "create", "read", "move", "drift")


class ShownChange(NamedTuple):
    address: str
    action: str
    lines: list[Line]


class ShownPlan(NamedTuple):
    counts: dict[str, int]
    changes: list[ShownChange]
    pager: Pager
    outputs: list[Line]


def shown_plan(runs: Runs, progress: Progress, query: Query) -> ShownPlan | None:
    """For a refresh, the drift that it found. None until there is a plan, and once it expires."""
    if progress.kind == "refresh" and progress.phase:
        plan, run = SavedPlan(), progress.id
    elif progress.plan_id:
        try:
            plan, run = runs.saved_plan(progress.plan_run), progress.plan_run
        except InputError:
            return None
    else:
        return None
    actions = _actions(runs, run, plan)
    counts = Counter(actions.values())
    jobs: list[str] = []
    for action in _WORST_FIRST:
        if counts[action] and query.get("show", "") in ("", action):
            same = [job for job, its in actions.items() if its == action]
            jobs += sorted(matching(same, query), key=address_order)
    paging = pager(query, len(jobs), _CHANGES_PER_PAGE)
    page = paging.of(jobs)
    found: list[Planned | None] = runs.results(run, page, Planned)
    changes = [
        ShownChange(one.address, actions[job], _cut(_lines(runs, one, actions[job])))
        for job, one in zip(page, found, strict=True)
        if one
    ]
    outputs = [line for line in plan_lines(outputs_view(plan)) if line[0] != "heading" and line[1]]
    ordered = {action: counts[action] for action in _WORST_FIRST if counts[action]}
    return ShownPlan(ordered, changes, paging, _cut(outputs))


def _actions(runs: Runs, run: str, plan: SavedPlan) -> dict[str, str]:
    index = runs.journal.redis.hgetall(partition_in(run).run(run, "changes"))
    names = {name.encode(): "replace" for name in REPLACEMENTS}
    actions = {job.decode(): names.get(one) or one.decode() for job, one in index.items()}
    for job in plan.withheld:
        actions.pop(job, None)
    return actions


def _lines(runs: Runs, planned: Planned, action: str) -> Iterator[Line]:
    change, drift = planned.result.change, planned.result.drift
    if drift:
        yield from islice(drift_lines([shown_change(runs, planned, drift)]), 2, None)
    if change and action != "drift":
        yield from change_lines(shown_change(runs, planned, change))


def _cut(lines: Iterable[Line]) -> list[Line]:
    kept = [
        (style, text if len(text) <= _MAX_WIDTH else f"{text[:_MAX_WIDTH]}…")
        for style, text in islice(lines, _MAX_LINES + 1)
    ]
    if len(kept) > _MAX_LINES:
        kept[-1] = ("heading", "  … and more, which `shadowplan plan` prints in full")
    return kept[:-1] if kept and not kept[-1][1] else kept
