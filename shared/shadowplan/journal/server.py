"""What a Redis server says of itself. Managed services allow INFO and TIME, and seldom CONFIG."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from redis import ResponseError

from shadowplan.journal.connection import Redis, connect

_IN_STEP_SECONDS = 2  # A replica reports every second.
_WAITAOF_SINCE = (7, 2)


class Server(NamedTuple):
    id: str  # It changes with a restart, too.
    version: tuple[int, ...]
    is_primary: bool
    is_cluster: bool
    replicas: int  # Those that are in step.
    sync: Literal["always", "on request", ""]  # When a write reaches its disk.
    has_config: bool
    disk_fails: bool
    evicts: bool


def describe_server(redis: Redis, before: Server | None = None) -> Server:
    info = redis.info()
    version = tuple(int(part) for part in str(info.get("redis_version", 0)).split(".")[:2])
    server_id = str(info.get("run_id", ""))
    refuses = before and before.id == server_id and not before.has_config
    config = {} if refuses else read_config(redis, "*appendfsync*")
    # A rewrite can suspend syncing for as long as it takes.
    policy = "no" if config.get("no-appendfsync-on-rewrite") == "yes" else config.get("appendfsync")
    sync: Literal["always", "on request", ""] = ""
    if info.get("aof_enabled") and policy == "always":
        sync = "always"
    elif info.get("aof_enabled") and policy != "no" and version >= _WAITAOF_SINCE:
        sync = "on request"
    return Server(
        id=server_id,
        version=version,
        is_primary=info.get("role") == "master",
        is_cluster=bool(info.get("cluster_enabled")),
        replicas=_replicas_in_step(info),
        sync=sync,
        has_config=bool(config),
        disk_fails=info.get("aof_last_write_status", "ok") != "ok",
        evicts=info.get("maxmemory_policy", "noeviction") != "noeviction",
    )


def read_config(redis: Redis, pattern: str) -> dict[str, str]:
    """Return the settings that match, or none if the server does not say."""
    with suppress(ResponseError):
        return dict(redis.config_get(pattern))
    return {}


def memory(redis: Redis) -> tuple[int, int]:
    """Return the bytes in use, and their limit or 0."""
    info = redis.info("memory")
    return info["used_memory"], info.get("maxmemory", 0)


def is_full(redis: Redis) -> bool:
    """Whether Redis is at its memory limit, or close enough to refuse some writes."""
    used, limit = memory(redis)
    return 0 < limit * 0.99 <= used


def now_milliseconds(redis: Redis) -> int:
    """Return the time by Redis's clock, which the whole fleet shares."""
    seconds, micros = redis.time()
    return int(seconds * 1000 + micros // 1000)


def _replicas_in_step(info: dict[str, Any]) -> int:
    listed = (info.get(f"slave{number}") for number in range(info.get("connected_slaves", 0)))
    return sum(
        replica.get("state") == "online" and replica.get("lag", 0) <= _IN_STEP_SECONDS
        for replica in listed
        if isinstance(replica, dict)
    )


def ping_within(url: str, seconds: float) -> None:
    """Raise unless the Redis at this URL answers a new connection in time."""
    client = connect(url, timeout=seconds)
    try:
        client.ping()
    finally:
        client.connection_pool.disconnect()
