"""Which workers are alive. Each keeps a key that expires, so no two clocks are compared."""

import msgspec

from shadowplan.journal.connection import Redis
from shadowplan.journal.keys import WORKERS
from shadowplan.lifecycle.jobs import Stored


class WorkerInfo(Stored, frozen=True, kw_only=True):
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
    key: str = ""  # The id of the key that it seals with.


def announce_worker(redis: Redis, info: WorkerInfo, seconds: float) -> None:
    pipeline = redis.pipeline(transaction=False)
    pipeline.set(f"{WORKERS}:{info.id}", msgspec.json.encode(info), px=int(seconds * 1000))
    pipeline.sadd(WORKERS, info.id).execute()


def withdraw_worker(redis: Redis, worker_id: str) -> None:
    pipeline = redis.pipeline(transaction=False)
    pipeline.delete(f"{WORKERS}:{worker_id}").srem(WORKERS, worker_id).execute()


def live_workers(redis: Redis) -> list[WorkerInfo]:
    return [msgspec.json.decode(raw, type=WorkerInfo) for raw in _listed(redis).values() if raw]


def forget_dead_workers(redis: Redis) -> None:
    if dead := [worker_id for worker_id, raw in _listed(redis).items() if not raw]:
        redis.srem(WORKERS, *dead)


def is_served(redis: Redis, queue: str, fleet: str) -> bool:
    return any(queue in one.queues and one.fleet == fleet for one in live_workers(redis))


def _listed(redis: Redis) -> dict[str, bytes | None]:
    ids = sorted(one.decode() for one in redis.smembers(WORKERS))
    found = redis.mget([f"{WORKERS}:{one}" for one in ids]) if ids else []
    return dict(zip(ids, found, strict=True))
