"""What `doctor` finds by looking at the live workers, and by comparing them."""

from collections.abc import Iterator, Sequence
from itertools import chain

from shadowplan.fleet.queue.workers import WorkerInfo
from shadowplan.upkeep.doctor.checks import Check, Level

_NAMED = 3


def check_consumers(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    for worker in workers:
        if not worker.consuming and not worker.draining:
            text = f"{_named([worker])} takes no messages from the broker, and so runs nothing."
            yield Check("workers", "failed", text, "See its log, and check the broker's URL.")


def check_workers(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    # A command's own worker serves that command alone.
    shared = [worker for worker in workers if not worker.draining and not worker.fleet]
    yield from check_consumers(shared)
    yield from _compare_rules([worker for worker in shared if worker.rules])
    yield from _compare_builds([worker for worker in shared if worker.builds is not None])
    for call in chain.from_iterable(worker.slow for worker in workers):
        if call.stuck:
            text = f"{call.stack}/{call.address} has been stuck for {call.seconds:,} s."
            yield Check("workers", "warning", text, "See `shadowplan status`.")


def _compare_rules(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    by_rules: dict[str, list[WorkerInfo]] = {}
    for worker in workers:
        by_rules.setdefault(worker.rules, []).append(worker)
    if len(by_rules) > 1:
        groups = "; ".join(f"{_named(group)}: {rules}" for rules, group in by_rules.items())
        text = f"Workers have different rules, and a run gets those of its first worker. {groups}."
        mend = "Give all the same customizers, hooks, policies and provisioners."
        yield Check("workers", "failed", text, mend)


def _compare_builds(workers: Sequence[WorkerInfo]) -> Iterator[Check]:
    everyones = {build for worker in workers for build in worker.builds or ()}
    for worker in workers:
        if lacking := sorted(everyones.difference(worker.builds or ())):
            more = f" and {len(lacking) - _NAMED} more" if len(lacking) > _NAMED else ""
            builds = ", ".join(lacking[:_NAMED]) + more
            text = f"{_named([worker])} lacks provider builds that others have: {builds}."
            level: Level = "warning" if _has_other_versions(worker, lacking) else "failed"
            yield Check("workers", level, text, "Install the same binaries on every worker.")


def _has_other_versions(worker: WorkerInfo, lacking: Sequence[str]) -> bool:
    """Whether it has another version of each provider that it lacks, as with a candidate."""
    own = {tuple(build.split()[:2]) for build in worker.builds or ()}
    sources = {source for source, _ in own}
    wanted = [tuple(build.split()[:2]) for build in lacking]
    return all(source in sources and (source, version) not in own for source, version in wanted)


def _named(workers: Sequence[WorkerInfo]) -> str:
    more = f" and {len(workers) - 1} more" if len(workers) > 1 else ""
    return f"The worker on {workers[0].host} (pid {workers[0].pid}){more}"
