"""Leaving a job to another worker.

Whatever finds that this worker cannot run a job raises `Declined`, before any intent. The job goes
back, the reason is noted in its run, and a worker that has not declined is woken. If there is none,
the run waits and says why, since failing could leave a replacement half done. The sweeper offers
the job again every few seconds, so a worker that has been mended picks it up.
"""

import random

from shadowplan.fleet.queue.broker import Wake
from shadowplan.fleet.queue.claims import Claim, Claims
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.queue.workers import live_workers, takers
from shadowplan.providers.catalog import NotInstalledError
from shadowplan.providers.confinement import CannotConfineError


class Declined(Exception):
    """The message completes "The worker on HOST …", and holds no value."""


class Declining:
    def __init__(self, claims: Claims, runs: Runs) -> None:
        self._claims = claims
        self._runs = runs

    def reason(self, claim: Claim, error: Exception) -> str:
        """Say why this worker leaves the job to another, or return "" if the error is the
        job's own.
        """
        if isinstance(error, Declined):
            return str(error)
        if isinstance(error, CannotConfineError):
            return error.reason
        missing = error if isinstance(error, NotInstalledError) else error.__cause__
        if not isinstance(missing, NotInstalledError):
            return ""
        # A run that nobody can start has changed nothing, and may have misspelt a provider.
        if claim.job.operation == "start" and not self._others(claim.lease.run):
            return ""
        return f"lacks {missing.wanted}. Install it there with `shadowplan init`."

    def pass_on(self, run: str, queue: str, fleet: str) -> None:
        if others := self._others(run):
            self._claims.broker.publish([Wake(run, queue, fleet, worker=random.choice(others))])

    def _others(self, run: str) -> list[str]:
        (progress,) = self._runs.progresses([run])
        if progress is None:  # A failover has lost the run.
            return []
        found = takers(live_workers(self._runs.journal), progress)
        return [worker.id for worker in found if worker.id != self._claims.worker]
