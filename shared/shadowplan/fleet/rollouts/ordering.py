"""The order of a roll-out's stacks: each goes after the stacks that it reads."""

from collections.abc import Collection

from shadowplan.config.ordering import order
from shadowplan.fleet.rollouts.model import Rollout
from shadowplan.journal.links import Graph


def follow_reads(rollout: Rollout, graph: Graph) -> None:
    """Put each stack after those that it reads, and note these in its entry.

    Of stacks that read each other, one must go first, and so it does not wait for the others. A
    stack that has its files already is taken up again if it is behind, or may be once its sources
    have been applied.
    """
    graph.prefetch(list(rollout.stacks))
    sources = {
        stack: [source for source in graph.sources_of(stack) if source in rollout.stacks]
        for stack in rollout.stacks
    }
    entries, rollout.stacks = rollout.stacks, {}
    for stack in order(sources)[0]:
        entry = entries[stack]
        entry.reads = [source for source in sources[stack] if source in rollout.stacks]
        if entry.status == "already":
            may_change = any(entries[source].status != "already" for source in entry.reads)
            if may_change or graph.behind(stack):
                entry.status, entry.only_if_behind = "waiting", True
        rollout.stacks[stack] = entry


def put_first(rollout: Rollout, *groups: Collection[str]) -> None:
    """Move the stacks of these groups to the front, the first group's before the second's."""
    names = sorted(rollout.stacks, key=lambda name: [name not in group for group in groups])
    rollout.stacks = {name: rollout.stacks[name] for name in names}


def go_after(rollout: Rollout, earlier: Rollout) -> None:
    """Have a roll-out wait for an earlier one that is still running, if they share a stack.

    A shared stack that is done now may not be by then, so it is judged again.
    """
    shared = rollout.stacks.keys() & earlier.stacks.keys()
    if shared:
        rollout.after[earlier.id] = earlier.bundle
    for stack in shared:
        entry = rollout.stacks[stack]
        if entry.status == "already" or entry.only_if_behind:
            entry.status, entry.only_if_behind = "waiting", not rollout.bundle
