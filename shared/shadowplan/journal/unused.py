"""Dropping bundles and large values that nothing has used for a while."""

from pathlib import Path

from shadowplan.journal import keys
from shadowplan.journal.connection import Redis, Script
from shadowplan.journal.server import now_milliseconds

_DROP = Script(Path(__file__).with_name("lua") / "drop_unused.lua", flags="allow-oom")


def drop_unused(redis: Redis, prefix: str, cited: set[str], since: int) -> int:
    """One that a restore brought has no time of use, and gets one."""
    stored = {name.decode() for name in redis.hkeys(keys.BLOBS) if name.startswith(prefix.encode())}
    arguments = {
        "blobs": keys.BLOBS,
        "names": sorted(stored - cited),
        "before": since,
        "now": now_milliseconds(redis),
    }
    return int(_DROP(redis, keys.BLOB_USES, arguments))
