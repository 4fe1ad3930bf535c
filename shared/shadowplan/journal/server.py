"""What a Redis server says of itself, through INFO and TIME, which managed services allow."""

from shadowplan.journal.connection import Redis


def eviction_risk(redis: Redis) -> str:
    """Why this server may drop keys, and how to mend that; empty if it never does."""
    policy = redis.info("memory").get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return ""
    return (
        f"has maxmemory-policy {policy}, so it may evict keys, and with them state. "
        "Set it to noeviction."
    )


def is_full(redis: Redis) -> bool:
    """Or so nearly that it refuses writes on and off."""
    memory = redis.info("memory")
    return bool(0 < memory.get("maxmemory", 0) * 0.99 <= memory["used_memory"])


def replica_count(redis: Redis) -> int:
    info = redis.info("replication")
    replicas = (info.get(f"slave{number}") for number in range(info.get("connected_slaves", 0)))
    return sum(1 for one in replicas if isinstance(one, dict) and one.get("state") == "online")


def now_milliseconds(redis: Redis) -> int:
    """The one clock that a whole fleet shares."""
    seconds, micros = redis.time()
    return int(seconds * 1000 + micros // 1000)
