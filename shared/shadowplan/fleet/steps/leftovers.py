"""What a failed apply left undone. Its gates are dropped when it ends, so this is noted before."""

from collections.abc import Collection, Sequence

from shadowplan.fleet.queue.store import Runs, Write
from shadowplan.lifecycle.jobs import Stored
from shadowplan.planning.closing import StoredOutputs
from shadowplan.planning.model import Gate, JobId

_NAMED = 20  # The most failures that are kept for one change.
_FIELD = "leftovers"


class Leftovers(Stored, frozen=True, kw_only=True):
    waiting_for: dict[str, tuple[str, ...]] = {}  # By address: the failures that held it back.
    unsaved_outputs: tuple[str, ...] = ()


def leftovers_write(
    runs: Runs,
    run: str,
    failed_jobs: Collection[str],
    changing_outputs: Collection[str],
    outputs: tuple[StoredOutputs, StoredOutputs],
) -> Write:
    """Work out what is left. `outputs` are those from before the apply, and those from after it."""
    before, after = outputs
    leftovers = Leftovers(
        waiting_for=_waiting_for(runs.gates(run), failed_jobs),
        unsaved_outputs=tuple(
            name for name in changing_outputs if before.get(name) == after.get(name)
        ),
    )
    return runs.secret_write(run, _FIELD, leftovers)


def read_leftovers(runs: Runs, run: str) -> Leftovers | None:
    """Return what an apply left, or None if it never reached its last step."""
    return runs.find_secret(run, _FIELD, Leftovers)


def _waiting_for(gates: Sequence[Gate], failed_jobs: Collection[str]) -> dict[str, tuple[str, ...]]:
    followers: dict[int, list[int]] = {}
    for number, gate in enumerate(gates):
        for earlier in gate.after:
            followers.setdefault(earlier, []).append(number)
    blockers: dict[int, set[str]] = {}
    for number, gate in enumerate(gates):
        failed = {JobId.parse(job).address for job in gate.jobs if job in failed_jobs}
        pending = list(followers.get(number, ())) if failed else []
        while pending:
            behind = pending.pop()
            if not failed <= blockers.setdefault(behind, set()):
                blockers[behind] |= failed
                pending += followers.get(behind, ())
    waiting: dict[str, set[str]] = {}
    for number, addresses in blockers.items():
        for job in gates[number].jobs:
            waiting.setdefault(JobId.parse(job).address, set()).update(addresses)
    return {address: tuple(sorted(found)[:_NAMED]) for address, found in waiting.items()}
