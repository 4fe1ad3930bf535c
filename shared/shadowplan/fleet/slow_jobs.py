"""Jobs that have long been at one thing. `status` names them, and one that is stuck alerts."""

import time
from collections.abc import Iterable
from weakref import WeakSet

from shadowplan.fleet.jobs.running import Running
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.queue.workers import TURN, SlowCall
from shadowplan.journal.alerts import Alert
from shadowplan.lifecycle.provider import SIDE_EFFECTS

SLOW_SECONDS = 3.0
STUCK_SECONDS = 300.0
STUCK_SIDE_EFFECT_SECONDS = 7200.0  # A database can take an hour to create.
_NAMED = 20


class SlowJobs:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._alerted: WeakSet[Running] = WeakSet()

    def named(self, jobs: Iterable[Running]) -> tuple[SlowCall, ...]:
        """Return the calls that have taken long, the slowest first."""
        calls = (call for call in map(_call_of, jobs) if call.seconds >= SLOW_SECONDS)
        return tuple(sorted(calls, key=lambda call: -call.seconds)[:_NAMED])

    def alert(self, jobs: Iterable[Running]) -> None:
        """Raise one alert for each job that is stuck."""
        for job in jobs:
            if job not in self._alerted and (call := _call_of(job)).stuck:
                stuck = Alert(
                    kind="stuck-call",
                    stack=call.stack,
                    address=call.address,
                    run=call.run,
                    type=job.type,
                    action=call.method or call.operation,
                )
                self._runs.alert(stuck)
                self._alerted.add(job)


def _call_of(job: Running) -> SlowCall:
    (method, since), claim = job.doing, job.claim
    seconds = time.monotonic() - since
    limit = STUCK_SIDE_EFFECT_SECONDS if method in SIDE_EFFECTS else STUCK_SECONDS
    return SlowCall(
        run=claim.lease.run,
        stack=claim.lease.stack,
        address=claim.job.address,
        operation=claim.job.operation,
        method=method,
        seconds=int(seconds),
        stuck=seconds >= limit and method != TURN,
    )
