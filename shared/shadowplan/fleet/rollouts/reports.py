"""How roll-outs stand now: the one answer that commands, the API and the console give."""

from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from shadowplan.fleet.queue.workers import WorkerInfo, live_workers
from shadowplan.fleet.rollouts.holds import is_mended
from shadowplan.fleet.rollouts.model import Rollout
from shadowplan.fleet.rollouts.store import RolloutStore
from shadowplan.journal.links import Graph
from shadowplan.journal.stacks import read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.journal.versions import deleted_at

_KEPT_MILLISECONDS = 7 * 86_400_000

RolloutState = Literal[
    "previewed",  # It has not been started.
    "running",
    "stalled",  # No worker is alive to drive it. It goes on when one starts.
    "done",  # Every stack has the change.
    "held",  # It went through all stacks, and held some.
    "failed",  # A stack failed, so it stopped.
    "cancelled",
    "interrupted",  # Its embedded fleet ended, or the journal was restored.
]


class RolloutStatus(msgspec.Struct, kw_only=True):
    """How far a roll-out has got.

    `held` and `failed` give each stack's reasons. `waiting` are the stacks not reached yet.
    """

    id: str
    pattern: str
    by: str
    status: RolloutState
    total: int
    applied: list[str]
    already: list[str]
    held: dict[str, list[str]]
    failed: dict[str, list[str]]
    waiting: list[str]
    # Those of the held, failed and waiting stacks that have since got the change or a newer one.
    mended: list[str] = []
    needs_attention: bool = False
    unserved: str = ""  # Why no worker takes its present run, if none does.
    version: int = 0  # It rises with every change.
    created: int = 0  # Milliseconds, by Redis's clock.
    updated: int = 0

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "stalled")


def rollout_statuses(
    journal: Journal, sees: Callable[[str], bool] = lambda _: True, *, deleted_too: bool = True
) -> list[RolloutStatus]:
    """Return the roll-outs that are kept, the newest first, with only the stacks that are seen."""
    rollouts = sorted(RolloutStore(journal).started(), key=lambda rollout: -rollout.created)
    workers = live_workers(journal) if rollouts else []
    statuses, taken_later = [], set[str]()
    for rollout in rollouts:
        seen = stacks_seen(journal, rollout, sees, deleted_too=deleted_too)
        status = describe(rollout, workers, seen.__contains__)
        _note_mended(journal, rollout, status, taken_later)
        if status.total:
            statuses.append(status)
        taken_later.update(rollout.stacks)
    return statuses


def stacks_seen(
    journal: Journal, rollout: Rollout, sees: Callable[[str], bool], *, deleted_too: bool
) -> set[str]:
    """Return a roll-out's stacks that are seen. A deleted one's name may be another's by now."""
    names = list(filter(sees, rollout.stacks))
    if deleted_too:
        return set(names)
    times = zip(names, deleted_at(journal, names), strict=True)
    return {name for name, deleted in times if deleted <= rollout.created}


def describe(
    rollout: Rollout, workers: Iterable[WorkerInfo], sees: Callable[[str], bool]
) -> RolloutStatus:
    """Return a roll-out's status, without looking at what has become of its stacks since."""
    entries = {name: entry for name, entry in rollout.stacks.items() if sees(name)}
    status = RolloutStatus(
        id=rollout.id,
        pattern=rollout.pattern,
        by=rollout.by,
        status=_state(rollout, workers),
        total=len(entries),
        applied=[],
        already=[],
        held={},
        failed={},
        waiting=[],
        version=rollout.version,
        created=rollout.created,
        updated=rollout.updated,
    )
    for name, entry in entries.items():
        if entry.status == "applied":
            status.applied.append(name)
        elif entry.status == "already":
            status.already.append(name)
        elif entry.status == "held":
            status.held[name] = entry.reasons or [_blocked(rollout, entry.blocked_by, sees)]
        elif entry.status == "failed":
            status.failed[name] = entry.reasons
        else:
            status.waiting.append(name)
    status.needs_attention = status.status == "stalled" or bool(_left_behind(status))
    return status


def forget_old_rollouts(journal: Journal) -> None:
    """Forget the roll-outs that ended a week ago, unless they still need attention."""
    store = RolloutStore(journal)
    oldest = store.now() - _KEPT_MILLISECONDS
    # The oldest go first, since a later roll-out may be what took over an earlier one's stacks.
    for status in reversed(rollout_statuses(journal)):
        if status.updated < oldest and not (status.is_open or status.needs_attention):
            store.forget(status.id)


def _state(rollout: Rollout, workers: Iterable[WorkerInfo]) -> RolloutState:
    if rollout.stage == "running":
        if any(worker.fleet == rollout.fleet for worker in workers):
            return "running"
        # Only the embedded default names its fleets, and one of those never comes back.
        return "interrupted" if rollout.fleet else "stalled"
    if rollout.stage != "ended":
        return rollout.stage
    if rollout.named("failed"):
        return "failed"
    return "held" if rollout.named("held") else "done"


def _blocked(rollout: Rollout, source: str, sees: Callable[[str], bool]) -> str:
    outcome = "failed" if rollout.stacks[source].status == "failed" else "was held"
    return f"it reads {source if sees(source) else 'another stack'}, which {outcome}"


def _left_behind(status: RolloutStatus) -> list[str]:
    is_over = not status.is_open and status.status != "previewed"
    return [*status.failed, *status.held, *(status.waiting if is_over else ())]


def _note_mended(
    journal: Journal, rollout: Rollout, status: RolloutStatus, taken_later: set[str]
) -> None:
    """Fill in the mended stacks. A later roll-out reports on those that it has taken on."""
    left_behind, graph = _left_behind(status), Graph(journal)
    for stack, deleted in zip(left_behind, deleted_at(journal, left_behind), strict=True):
        is_moot = stack in taken_later or deleted > rollout.created
        if is_moot or is_mended(rollout, stack, read_stack_record(journal, stack), graph):
            status.mended.append(stack)
    status.needs_attention = status.status == "stalled" or len(status.mended) < len(left_behind)
