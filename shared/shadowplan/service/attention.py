"""The one answer to "is this all right?". The overview, `status` and the metrics all give it.

Whatever cannot be seen is a concern too: a group that has tried nothing is no all-clear.
"""

import shlex
import time
from collections.abc import Callable, Iterator
from typing import Literal, get_args

import msgspec

from shadowplan.errors import InfrastructureError
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.workers import WorkerInfo, live_workers, why_unserved
from shadowplan.fleet.rollouts.reports import RolloutStatus, rollout_statuses
from shadowplan.fleet.stacks import Trouble
from shadowplan.journal.keys import split_instance_id
from shadowplan.service.backend import Backend
from shadowplan.service.finding import visible_names
from shadowplan.service.groups import GroupHealth, read_groups
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.stacks import troubles_for
from shadowplan.values.globs import matches
from shadowplan.wording import counted, duration, some_of

ConcernKind = Literal[
    "outcome-unknown",
    "unserved",
    "stuck",
    "spooled",
    "failed",
    "blind",
    "drifted",
    "behind",
    "rollout",
    "findings-unreachable",
    "findings",
    "not-covered",
    "not-tried",
    "no-shadow",
    "lagging",
]
CONCERN_KINDS: tuple[ConcernKind, ...] = get_args(ConcernKind)

# Beyond this many, stacks or runs of one kind share a concern.
_NAMED = 3

_STACK_TROUBLES: dict[ConcernKind, tuple[str, str]] = {
    "failed": ("The last change or refresh of {} failed", "The run's errors say why."),
    "blind": ("The drift watch cannot read {}", "Drift there goes unseen."),
    "drifted": ("Objects of {} have drifted", "Apply to mend them."),
    "behind": (
        "Changed outputs have yet to reach {}",
        "Apply, or run `shadowplan rollout` with no path.",
    ),
}


class Concern(msgspec.Struct, omit_defaults=True):
    """Something that needs a person. At most one of the last four fields says where to look."""

    kind: ConcernKind
    level: Literal["error", "warning"]
    title: str
    advice: str
    stack: str = ""
    run: str = ""
    rollout: str = ""
    group: str = ""


class Attention(msgspec.Struct):
    needs_attention: bool
    concerns: list[Concern]  # The errors come first.


class GetAttention(Operation[Attention]):
    """Return all that needs a person: in the matching stacks, in the fleet and in the shadows."""

    right = "read"
    route = "GET attention"

    pattern: str = "*"

    def perform(self, backend: Backend, caller: Caller) -> Attention:
        def is_wanted(stack: str) -> bool:
            return caller.sees(stack) and matches(stack, self.pattern)

        concerns = list(_unknown_outcomes(backend, is_wanted))
        if not backend.journal.is_shadow_user:
            names = list(filter(is_wanted, visible_names(backend, caller)))
            concerns += _fleet_concerns(backend, is_wanted)
            concerns += _stack_concerns(troubles_for(backend, caller, names))
            for rollout in rollout_statuses(backend.journal, is_wanted, deleted_too=caller.has_key):
                concerns += _rollout_concerns(rollout)
        try:
            for health in read_groups(backend, caller):
                concerns += group_concerns(health, sees_all=caller.sees_all)
        except InfrastructureError as error:
            title = "Findings cannot be read"
            concerns.append(Concern("findings-unreachable", "error", title, str(error)))
        concerns.sort(key=lambda concern: concern.level != "error")
        return Attention(bool(concerns), concerns)


def _unknown_outcomes(backend: Backend, is_wanted: Callable[[str], bool]) -> Iterator[Concern]:
    stacks = [split_instance_id(instance)[0] for instance in backend.journal.outcome_unknown()]
    if count := sum(map(is_wanted, stacks)):
        title = f"The outcome of {counted(count, 'create')} is unknown"
        advice = "Look for each object, then run `shadowplan resolve`."
        yield Concern("outcome-unknown", "error", title, advice)


def _fleet_concerns(backend: Backend, is_wanted: Callable[[str], bool]) -> Iterator[Concern]:
    workers = live_workers(backend.journal)
    open_runs = [run for run in backend.runs.listed("open") if is_wanted(run.stack)]
    yield from _unserved_runs(open_runs, workers)
    for worker in workers:
        for call in worker.slow:
            if call.stuck and is_wanted(call.stack):
                title = f"A job of {call.stack} has been stuck for {duration(call.seconds)}"
                advice = f"It is on {worker.host}, pid {worker.pid}. See `shadowplan status`."
                yield Concern("stuck", "error", title, advice, run=call.run)
    if spooled := sum(worker.spooled for worker in workers):
        title = f"Workers hold {counted(spooled, 'result')} on disk"
        advice = "Check that Redis has room, and keep the workers' disks."
        yield Concern("spooled", "warning", title, advice)


def _unserved_runs(open_runs: list[Progress], workers: list[WorkerInfo]) -> Iterator[Concern]:
    """Yield a concern for each queue on which runs wait in vain, as when its worker has died."""
    by_queue: dict[str, list[Progress]] = {}
    for run in open_runs:
        if (run.has_turn or run.status == "running") and why_unserved(workers, run):
            by_queue.setdefault(run.queue, []).append(run)
    for queue, runs in sorted(by_queue.items()):
        title = f"No worker serves the {queue} queue"
        if any(queue in worker.queues for worker in workers):
            title = f"No worker can take {counted(len(runs), 'run')} on the {queue} queue"
        oldest = runs[-1]
        advice = why_unserved(workers, oldest)
        if len(runs) > 1:
            advice += f" So {counted(len(runs) - 1, 'more run')} must wait too."
        yield Concern("unserved", "error", title, advice, run=oldest.id)


def _stack_concerns(troubled: dict[str, Trouble]) -> Iterator[Concern]:
    for kind, (title, advice) in _STACK_TROUBLES.items():
        has_failed_run = kind in ("failed", "blind")
        level: Literal["error", "warning"] = "error" if has_failed_run else "warning"
        found = {name: trouble for name, trouble in troubled.items() if getattr(trouble, kind)}
        if len(found) > _NAMED:
            whole_title = title.format(counted(len(found), "stack"))
            yield Concern(kind, level, whole_title, f"They are {some_of(found)}. {advice}")
        elif not has_failed_run:
            for name in found:
                yield Concern(kind, level, title.format(name), advice, stack=name)
        else:
            for name, trouble in found.items():
                yield Concern(kind, level, title.format(name), advice, run=getattr(trouble, kind))


def _rollout_concerns(rollout: RolloutStatus) -> Iterator[Concern]:
    if not rollout.needs_attention:
        return
    reached = len(rollout.applied) + len(rollout.already)
    standing = "has failed" if rollout.status == "failed" else f"is {rollout.status}"
    share = f"{reached:,} of {counted(rollout.total, 'stack')}"
    title = f"The roll-out to {rollout.pattern} {standing}, at {share}"
    advice = []
    for label, stacks in (("Failed", rollout.failed), ("Held", rollout.held)):
        if left := [stack for stack in stacks if stack not in rollout.mended]:
            advice.append(f"{label}: {some_of(left)}.")
    if rollout.status == "stalled":
        advice.append("No worker is alive. Start `shadowplan worker`, and it goes on.")
    elif not rollout.is_open and set(rollout.waiting) - set(rollout.mended):
        advice.append("Roll out again to reach the other stacks.")
    is_error = rollout.status in ("failed", "stalled", "interrupted")
    yield Concern(
        "rollout", "error" if is_error else "warning", title, " ".join(advice), rollout=rollout.id
    )


def group_concerns(health: GroupHealth, *, sees_all: bool) -> Iterator[Concern]:
    """Yield what keeps a group, or a one-off replay, from being an all-clear."""
    if not health.is_elsewhere:
        yield from _verdict_concerns(health)
        # A token is not told how many of its jobs matched, so it cannot tell that none did.
        if sees_all:
            yield from _untried_concerns(health)
    name, waiting = health.group.name, f"{counted(health.lag, 'job')} waiting."
    if health.condition == "no shadow":
        advice = f"{waiting} Start `{health.start_command}`."
        if health.is_elsewhere:
            advice = f"{waiting} Start its shadow in staging, or delete the group."
        title = f"The group {name} has no live shadow"
        yield Concern("no-shadow", "error", title, advice, group=name)
    elif health.condition == "lagging":
        title = f"The group {name} is {duration(health.lag_seconds)} behind"
        advice = f"{waiting} Add shadows to it, or sample."
        yield Concern("lagging", "warning", title, advice, group=name)


def _verdict_concerns(health: GroupHealth) -> Iterator[Concern]:
    name, where = health.group.name, _where(health)
    if health.causes:
        named = [f"{summary.cause.title}." for summary in health.causes[:_NAMED]]
        if more := len(health.causes) - len(named):
            named.append(f"And {more:,} more.")
        is_error = any(summary.cause.level != "warning" for summary in health.causes)
        advice = " ".join([*named, where])
        level: Literal["error", "warning"] = "error" if is_error else "warning"
        yield Concern("findings", level, health.headline, advice, group=name)
    if not health.is_blind:
        return
    if health.missed and not health.group.candidate:
        title = f"The group {name} missed {counted(health.missed, 'job')}"
        advice = "Retention dropped them before they were replayed."
        yield Concern("not-covered", "warning", title, advice, group=name)
    if health.uncovered > health.missed or health.group.candidate:
        total = health.checked + health.uncovered
        what = f"{health.uncovered:,} of {total:,}" if health.checked else "everything"
        advice = f"That is not covered. {where}"
        yield Concern("not-covered", "warning", f"{name} skipped {what}", advice, group=name)


def _untried_concerns(health: GroupHealth) -> Iterator[Concern]:
    group = health.group
    if health.stacks_tried:
        tried, total = health.stacks_tried
        title = f"The group {group.name} is in its first sweep"
        advice = f"{tried:,} of {counted(total, 'stack')} tried."
        yield Concern("not-tried", "warning", title, advice, group=group.name)
    elif not (health.checked or health.causes or health.is_blind):
        advice = f"Nothing in {group.scope or 'any stack'} was there to try. Check its filters."
        if health.already:
            command = shlex.join(["shadowplan", "groups", "delete", group.name])
            advice = f"Every instance is on the candidate already. Run `{command}`."
        subject = group.name if group.one_off else f"The group {group.name}"
        title = f"{subject} has tried nothing"
        yield Concern("not-tried", "warning", title, advice, group=group.name)
    elif not health.has_caught_up and health.lag:
        title = f"The group {group.name} is still replaying what came before it"
        advice = f"{counted(health.lag, 'job')} not tried yet."
        yield Concern("not-tried", "warning", title, advice, group=group.name)


def _where(health: GroupHealth) -> str:
    if not health.group.one_off:
        return f"In the group {health.group.name}."
    age = duration(max(1, time.time() - health.updated / 1000))
    return f"Replayed {age} ago, on {health.group.scope or 'every stack'}."
