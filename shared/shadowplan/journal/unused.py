"""Dropping bundles and large values that nothing has used for a while."""

from pathlib import Path

from shadowplan.journal import keys
from shadowplan.journal.connection import Redis, Script
from shadowplan.journal.server import now_milliseconds

_DROP = Script(Path(__file__).with_name("lua") / "drop_unused.lua")


def drop_unused(redis: Redis, prefix: str, cited: set[str], since: int) -> int:
    """One that a restore brought has no time of use, and gets one."""
    stored = {name.decode() for name in redis.hkeys(keys.BLOBS) if name.startswith(prefix.encode())}
    if stored:
        redis.zadd(keys.BLOB_USES, dict.fromkeys(stored, now_milliseconds(redis)), nx=True)
    arguments = {"blobs": keys.BLOBS, "names": sorted(stored - cited), "before": since}
    return int(_DROP(redis, keys.BLOB_USES, arguments))
