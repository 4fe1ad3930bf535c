"""What `doctor` finds by looking at the live workers, and by comparing them."""

from collections.abc import Iterator, Sequence

from shadowplan.fleet.queue.workers import WorkerInfo
from shadowplan.upkeep.doctor.checks import Check, Level

_NAMED = 3


def check_consumers(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    for one in workers:
        if not one.consuming and not one.draining:
            text = f"{_named([one])} takes no messages from the broker, and so runs nothing."
            yield Check("workers", "failed", text, "See its log, and check the broker's URL.")


def check_workers(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    # A command's own worker serves that command alone.
    shared = [one for one in workers if not one.draining and not one.fleet]
    yield from check_consumers(shared)
    yield from _compare_rules([one for one in shared if one.rules])
    yield from _compare_builds([one for one in shared if one.builds is not None])
    for call in (call for one in workers for call in one.slow if call.stuck):
        text = f"{call.stack}/{call.address} has been stuck for {call.seconds:,} s."
        yield Check("workers", "warning", text, "See `shadowplan status`.")


def _compare_rules(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    by_rules: dict[str, list[WorkerInfo]] = {}
    for one in workers:
        by_rules.setdefault(one.rules, []).append(one)
    if len(by_rules) > 1:
        groups = "; ".join(f"{_named(group)}: {rules}" for rules, group in by_rules.items())
        text = f"Workers have different rules, and a run gets those of its first worker. {groups}."
        mend = "Give all the same customizers, hooks, policies and provisioners."
        yield Check("workers", "failed", text, mend)


def _compare_builds(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    everyones = {build for one in workers for build in one.builds or ()}
    for one in workers:
        if lacking := sorted(everyones.difference(one.builds or ())):
            more = f" and {len(lacking) - _NAMED} more" if len(lacking) > _NAMED else ""
            builds = ", ".join(lacking[:_NAMED]) + more
            text = f"{_named([one])} lacks provider builds that others have: {builds}."
            level: Level = "warning" if _has_other_versions(one, lacking) else "failed"
            yield Check("workers", level, text, "Install the same binaries on every worker.")


def _has_other_versions(worker: WorkerInfo, lacking: Sequence[str]) -> bool:
    """Then it may only lack a candidate, rather than the provider or its usual binary."""
    own = {tuple(build.split()[:2]) for build in worker.builds or ()}
    sources = {source for source, _ in own}
    wanted = [tuple(build.split()[:2]) for build in lacking]
    return all(one[0] in sources and one not in own for one in wanted)


def _named(workers: Sequence[WorkerInfo]) -> str:
    more = f" and {len(workers) - 1} more" if len(workers) > 1 else ""
    return f"The worker on {workers[0].host} (pid {workers[0].pid}){more}"
