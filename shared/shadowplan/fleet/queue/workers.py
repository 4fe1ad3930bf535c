"""Which workers are alive. Each keeps a key that expires, so no two clocks are compared."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from shadowplan.fleet.queue.model import Progress
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import WORKERS
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import Stored

TURN = "turn"  # In place of a method: it waits under a rate limit, which is slow by design.
_CLOCK_SLACK_SECONDS = 2


class SlowCall(Stored, frozen=True, kw_only=True):
    run: str
    stack: str
    address: str
    operation: str
    method: str  # Empty between calls: in a customizer, say, or while a provider starts.
    seconds: int
    stuck: bool


class WorkerInfo(Stored, frozen=True, kw_only=True, omit_defaults=False):
    id: str
    host: str
    pid: int
    queues: tuple[str, ...]
    fleet: str = ""
    concurrency: int = 0
    jobs: int = 0
    providers: int = 0
    spooled: int = 0
    draining: bool = False
    consuming: bool = True  # Whether it takes messages from the broker.
    key: str = ""  # The id of the key that it seals with.
    rules: str = ""  # Their digest.
    builds: tuple[str, ...] | None = None  # "SOURCE VERSION DIGEST", once it has listed them.
    slow: tuple[SlowCall, ...] = ()
    lasts: float = 0  # The seconds for which this record stands.

    def serves(self, queue: str, fleet: str = "") -> bool:
        return queue in self.queues and self.fleet == fleet and self.consuming and not self.draining


def announce_worker(journal: Journal, info: WorkerInfo, seconds: float) -> None:
    written = msgspec.json.encode(replace(info, lasts=seconds))
    pipeline = redis_of(journal).pipeline(transaction=False)
    pipeline.set(f"{WORKERS}:{info.id}", written, px=int(seconds * 1000))
    pipeline.sadd(WORKERS, info.id).execute()


def withdraw_worker(journal: Journal, worker_id: str) -> None:
    pipeline = redis_of(journal).pipeline(transaction=False)
    pipeline.delete(f"{WORKERS}:{worker_id}").srem(WORKERS, worker_id).execute()


def live_workers(journal: Journal) -> list[WorkerInfo]:
    return [worker for worker in _listed(journal).values() if worker]


def forget_dead_workers(journal: Journal) -> list[str]:
    """Strike the workers whose heartbeats have ended off the list, and return their ids."""
    if dead := [worker_id for worker_id, worker in _listed(journal).items() if not worker]:
        redis_of(journal).srem(WORKERS, *dead)
    return dead


def takers(workers: Iterable[WorkerInfo], run: Progress) -> list[WorkerInfo]:
    """Return the workers that may take the run's next job."""
    return [
        worker
        for worker in workers
        if worker.serves(run.queue, run.fleet) and worker.id not in run.declined
    ]


def why_unserved(workers: list[WorkerInfo], run: Progress) -> str:
    """Say why no worker can take the run, and what to do. It is empty if one can, or has."""
    serving = [
        worker for worker in workers if run.queue in worker.queues and worker.fleet == run.fleet
    ]
    if takers(serving, run) or (run.claimed and serving):
        return ""
    reasons = [
        f"The worker on {worker.host}, pid {worker.pid}, {reason}"
        for worker in serving
        if (reason := run.declined.get(worker.id) or _trouble(worker))
    ]
    if not reasons:
        return (
            f'No worker serves the "{run.queue}" queue, so {run.id} is waiting. Start one with '
            f"`shadowplan worker --queues {run.queue}` and the run goes on, or drop it with "
            f"`shadowplan cancel {run.id}`."
        )
    return (
        f"No worker can serve {run.id}, so it is waiting. {' '.join(reasons)} The run goes on "
        f"once a worker can, or drop it with `shadowplan cancel {run.id}`."
    )


def _trouble(worker: WorkerInfo) -> str:
    return "" if worker.draining else "takes no messages from the broker. See its log."


def _listed(journal: Journal) -> dict[str, WorkerInfo | None]:
    ids = sorted(worker_id.decode() for worker_id in redis_of(journal).smembers(WORKERS))
    pipeline = redis_of(journal).pipeline(transaction=False)
    for worker_id in ids:
        pipeline.get(f"{WORKERS}:{worker_id}").pttl(f"{WORKERS}:{worker_id}")
    found = pipeline.execute()
    return dict(zip(ids, map(_if_fresh, found[::2], found[1::2]), strict=True))


def _if_fresh(written: bytes | None, milliseconds_left: int) -> WorkerInfo | None:
    """Decode a worker's heartbeat, unless it is gone or stale.

    One with more time left than it was given is from before Redis's clock stepped back.
    """
    info = msgspec.json.decode(written, type=WorkerInfo) if written else None
    outlived = info and info.lasts and milliseconds_left / 1000 > info.lasts + _CLOCK_SLACK_SECONDS
    return None if outlived else info
