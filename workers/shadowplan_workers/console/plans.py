"""A page of a run's plan. The run's index of changes is in clear, so no-ops are never opened."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from shadowplan.errors import InputError
from shadowplan.fleet.jobs.messages import RAW_OUTPUT
from shadowplan.fleet.queue.model import JobReport, Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.steps.saved_plans import outputs_view, shown_change
from shadowplan.formats.plan_text import change_lines, drift_lines, plan_lines
from shadowplan.formats.value_text import Line
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import JobId, Planned, SavedPlan
from shadowplan.wording import some_of
from shadowplan_workers.console.calls import is_provisioners
from shadowplan_workers.console.stores import Pager, Query, Stores, address_order, matching, pager

_CHANGES_PER_PAGE, _MAX_LINES, _MAX_WIDTH = 25, 400, 2000
_MAX_MESSAGE = 4000
_STEPS = {step: {step} for step in ("create", "update", "delete", "read")}
_STEPS["replace"] = {"create", "delete"}
_WORST_FIRST = (
    "replace",
    "delete",
    "update",
    "create",
    "import",
    "forget",
    "read",
    "move",
    "drift",
)


class ShownChange(NamedTuple):
    address: str
    action: str
    lines: list[Line]
    outcome: str  # In an apply.
    reason: str


class ShownPlan(NamedTuple):
    counts: dict[str, int]
    changes: list[ShownChange]
    pager: Pager
    outputs: list[Line]


def shown_plan(stores: Stores, progress: Progress, query: Query) -> ShownPlan | None:
    """For a refresh, the drift that it found. None until there is a plan, and once it expires."""
    runs = stores.runs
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
    secrets = stores.secrets.of(progress.stack)
    secrets.add((*runs.context(run).secrets, *plan.secrets))
    hidden = secrets.hidden
    outcomes = _outcomes(runs, progress, {job: actions[job] for job in page})
    changes = [
        ShownChange(
            one.address, actions[job], _cut(_lines(runs, one, actions[job], hidden)), *outcomes[job]
        )
        for job, one in zip(page, found, strict=True)
        if one
    ]
    shown = plan_lines(dataclasses.replace(outputs_view(plan), hidden=hidden))
    outputs = [line for line in shown if line[0] != "heading" and line[1]]
    ordered = {action: counts[action] for action in _WORST_FIRST if counts[action]}
    return ShownPlan(ordered, changes, paging, _cut(outputs))


def reason_of(report: JobReport) -> str:
    """Without a provisioner's command and output, and what a provider's process wrote."""
    private = "  " if is_provisioners(report.message) else RAW_OUTPUT
    lines = (line for line in report.message.splitlines() if not line.startswith(private))
    return "\n".join(lines)[:_MAX_MESSAGE]


def _outcomes(runs: Runs, run: Progress, actions: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """By diff job: what has become of its change, and why."""
    if run.phase != "apply":
        return dict.fromkeys(actions, ("", ""))
    failed = {JobId.parse(one.job).address: one for one in runs.errors(run.id)}
    steps: dict[str, dict[str, str]] = {}
    for status, written in runs.events(run.id, 0):
        job = JobId.parse(written)
        steps.setdefault(job.address, {})[job.operation] = status

    def outcome(address: str, action: str) -> tuple[str, str]:
        own = steps.get(address, {})
        done = {step for step, status in own.items() if status == "succeeded"}
        if report := failed.get(address):
            return "outcome unknown" if report.status == "unknown" else "failed", reason_of(report)
        if run.status == "succeeded" or done >= _STEPS.get(action, set()):
            return "done", ""
        if run.is_open:
            return "running" if own else "waiting", ""
        if not run.events:  # A release that kept none ran it.
            return "", ""
        half = f"Its {min(done)} is done. " if done else ""
        if run.status == "cancelled":
            return "held back", f"{half}The run was cancelled first."
        return "held back", f"{half}It waits for what failed: {some_of(filter(None, failed))}."

    return {job: outcome(JobId.parse(job).address, action) for job, action in actions.items()}


def _actions(runs: Runs, run: str, plan: SavedPlan) -> dict[str, str]:
    actions = {
        job: "replace" if one in REPLACEMENTS else one for job, one in runs.changes(run).items()
    }
    for job in plan.withheld:
        actions.pop(job, None)
    return actions


def _lines(
    runs: Runs, planned: Planned, action: str, hidden: Callable[[str], str]
) -> Iterator[Line]:
    change, drift = planned.result.change, planned.result.drift
    if drift:
        yield from islice(drift_lines([shown_change(runs, planned, drift, hidden)]), 2, None)
    if change and action != "drift":
        yield from change_lines(shown_change(runs, planned, change, hidden))


def _cut(lines: Iterable[Line]) -> list[Line]:
    kept = [
        (style, text if len(text) <= _MAX_WIDTH else f"{text[:_MAX_WIDTH]}…")
        for style, text in islice(lines, _MAX_LINES + 1)
    ]
    if len(kept) > _MAX_LINES:
        kept[-1] = ("heading", "  … and more, which `shadowplan plan` prints in full")
    return kept[:-1] if kept and not kept[-1][1] else kept
