"""A worker's running and recent jobs. They share providers, so a crash may quote any of them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from shadowplan.fleet.large_jobs import LARGE_BYTES, job_size
from shadowplan.lifecycle.jobs import AnyJob
from shadowplan.secrets.stored import job_secrets
from shadowplan.values.schema import Schema

_RECENT, _RECENT_LARGE = 64, 2


class RecentSecrets:
    def __init__(self) -> None:
        self._running: dict[int, tuple[AnyJob, Schema]] = {}
        self._recent: deque[tuple[AnyJob, Schema]] = deque(maxlen=_RECENT)
        self._recent_large: deque[tuple[AnyJob, Schema]] = deque(maxlen=_RECENT_LARGE)

    @contextmanager
    def including(self, job: AnyJob, schema: Schema) -> Iterator[None]:
        self._running[id(job)] = job, schema
        recent = self._recent if job_size(job) < LARGE_BYTES else self._recent_large
        try:
            yield
        finally:
            recent.append((job, schema))
            del self._running[id(job)]

    def secrets(self) -> set[str]:
        jobs = [*self._running.copy().values(), *self._recent.copy(), *self._recent_large.copy()]
        return {secret for job, schema in jobs for secret in job_secrets(job, schema)}
