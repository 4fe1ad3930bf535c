"""The blobs that `citations` names, each under a keyed digest of its value."""

from typing import Any

import msgspec

from shadowplan.errors import RecordError
from shadowplan.journal import keys
from shadowplan.journal.connection import Redis
from shadowplan.journal.durability import Durability
from shadowplan.journal.server import now_milliseconds
from shadowplan.recent import Recent
from shadowplan.records.citations import PREFIX
from shadowplan.records.keyring import Keyring

_CACHED_BYTES = 32 << 20


class LargeValues:
    def __init__(self, redis: Redis, durability: Durability, keyring: Keyring) -> None:
        self._redis, self._durability, self._keyring = redis, durability, keyring
        self._recent: Recent[str | bytes] = Recent(_CACHED_BYTES, weigh=len)

    def put(self, value: str | bytes) -> str:
        """Store a value unless it is stored, and return its name. It is spared for a day."""
        name = PREFIX + self._keyring.digest(msgspec.msgpack.encode(value))
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.zadd(keys.BLOB_USES, {name: now_milliseconds(self._redis)})
        if not pipeline.hexists(keys.BLOBS, name).execute()[-1]:
            self._durability.put_blob(name, self._keyring.seal(value, name))
        self._recent.keep(name, value)
        return name

    def get(self, name: str) -> str | bytes:
        return self._recent.get(name, lambda: self._read(name))

    def _read(self, name: str) -> str | bytes:
        sealed = self._redis.hget(keys.BLOBS, name)
        if sealed is None:
            raise RecordError(f"The journal lacks {name}, which a record cites. Restore it.")
        value: str | bytes = self._keyring.open(sealed, name, Any)
        return value
