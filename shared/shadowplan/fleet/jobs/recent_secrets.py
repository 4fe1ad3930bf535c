"""A worker's running and recent jobs. They share providers, so a crash may quote any of them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from shadowplan.lifecycle.jobs import AnyJob
from shadowplan.secrets.stored import job_secrets
from shadowplan.values.schema import Schema

_RECENT = 64


class RecentSecrets:
    def __init__(self) -> None:
        self._running: dict[int, tuple[AnyJob, Schema]] = {}
        self._recent: deque[tuple[AnyJob, Schema]] = deque(maxlen=_RECENT)

    @contextmanager
    def including(self, job: AnyJob, schema: Schema) -> Iterator[None]:
        self._running[id(job)] = job, schema
        try:
            yield
        finally:
            self._recent.append((job, schema))
            del self._running[id(job)]

    def secrets(self) -> set[str]:
        jobs = [*self._running.copy().values(), *self._recent.copy()]
        return {secret for job, schema in jobs for secret in job_secrets(job, schema)}
