"""A page of a run's plan. The run's index of changes is in clear, so no-ops are never opened."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from shadowplan.errors import ShadowplanError
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.steps.leftovers import read_leftovers
from shadowplan.fleet.steps.saved_plans import changing_outputs, outputs_view, shown_change
from shadowplan.formats.plan_text import change_lines, drift_lines, plan_lines
from shadowplan.formats.value_text import Line
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan.service.backend import Backend
from shadowplan.service.views.outcomes import HELD_BACK, ChangeOutcome, outcomes_of
from shadowplan.service.views.paging import Pager, address_order, matching

_CHANGES_PER_PAGE, _MAX_LINES, _MAX_WIDTH = 25, 400, 2000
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
    outcome: ChangeOutcome


class PlanPage(NamedTuple):
    counts: dict[str, int]  # By action.
    held_back: int
    changes: list[ShownChange]
    pager: Pager
    outputs: list[Line]
    unsaved_outputs: tuple[str, ...]  # They were to change, and the apply did not get that far.


def shown_plan(
    backend: Backend, progress: Progress, show: str, words: str, page: int
) -> PlanPage | None:
    """Return the run's plan, or the drift that its refresh found. None if there is none.

    `show` narrows it to one action, or to the changes that were held back.
    """
    runs = backend.runs
    if progress.kind == "refresh" and progress.phase:
        plan, run = SavedPlan(), progress.id
    elif progress.plan_id:
        try:
            plan, run = runs.saved_plan(progress.plan_run), progress.plan_run
        except ShadowplanError:
            return None
    else:
        return None
    is_cut_short = progress.phase == "apply" and progress.status in ("failed", "cancelled")
    leftovers = read_leftovers(runs, progress.id) if is_cut_short else None
    actions = _actions(runs, run, plan)
    outcomes = outcomes_of(runs, progress, actions, leftovers)
    held_back = {job for job, outcome in outcomes.items() if outcome.word == HELD_BACK}
    wanted = held_back if show == HELD_BACK else _with_action(actions, show)
    jobs = sorted(
        matching(wanted, words),
        key=lambda job: (_WORST_FIRST.index(actions[job]), address_order(job)),
    )
    pager = Pager.nearest(page, len(jobs), _CHANGES_PER_PAGE)
    secrets = backend.secrets.of(progress.stack)
    secrets.add((*runs.context(run).secrets, *plan.secrets))
    found: list[Planned | None] = runs.results(run, pager.of(jobs), Planned)
    changes = []
    for job, planned in zip(pager.of(jobs), found, strict=True):
        if planned:
            lines = _cut(_lines(runs, planned, actions[job], secrets.hidden))
            changes.append(ShownChange(planned.address, actions[job], lines, outcomes[job]))
    counts = Counter(actions.values())
    unsaved: tuple[str, ...] = ()
    if is_cut_short:  # An apply that never reached its last step has saved no output.
        unsaved = leftovers.unsaved_outputs if leftovers else changing_outputs(plan)
    return PlanPage(
        {action: counts[action] for action in _WORST_FIRST if counts[action]},
        len(held_back),
        changes,
        pager,
        _output_lines(plan, unsaved, secrets.hidden),
        unsaved,
    )


def _actions(runs: Runs, run: str, plan: SavedPlan) -> dict[str, str]:
    """Return each change's action, by its job."""
    actions = {}
    for job, action in runs.changes(run).items():
        if job not in plan.withheld:
            actions[job] = "replace" if action in REPLACEMENTS else action
    return actions


def _with_action(actions: dict[str, str], wanted: str) -> set[str]:
    return {job for job, action in actions.items() if wanted in ("", action)}


def _output_lines(
    plan: SavedPlan, unsaved: tuple[str, ...], hidden: Callable[[str], str]
) -> list[Line]:
    view = outputs_view(plan)
    for name in unsaved:
        view.outputs_before.pop(name, None)
        view.outputs_after.pop(name, None)
    lines = plan_lines(dataclasses.replace(view, hidden=hidden))
    return _cut((style, text) for style, text in lines if style != "heading" and text)


def _lines(
    runs: Runs, planned: Planned, action: str, hidden: Callable[[str], str]
) -> Iterator[Line]:
    change, drift = planned.result.change, planned.result.drift
    if drift:
        yield from islice(drift_lines([shown_change(runs, planned, drift, hidden)]), 2, None)
    if change and action != "drift":
        yield from change_lines(shown_change(runs, planned, change, hidden))


def _cut(lines: Iterable[Line]) -> list[Line]:
    kept = []
    for style, text in islice(lines, _MAX_LINES + 1):
        kept.append((style, text if len(text) <= _MAX_WIDTH else f"{text[:_MAX_WIDTH]}…"))
    if len(kept) > _MAX_LINES:
        kept[-1] = ("heading", "  … and more, which `shadowplan plan` prints in full")
    return kept[:-1] if kept and not kept[-1][1] else kept
