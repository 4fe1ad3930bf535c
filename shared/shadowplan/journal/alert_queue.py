"""The alerts that wait in the journal until a worker moves them to the outbox."""

import time
from typing import NamedTuple

from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import ALL_PARTITIONS
from shadowplan.journal.store import Journal

_FROM_THE_START = {partition.alerts: "0" for partition in ALL_PARTITIONS}
_BATCH = 500
# A worker with no DSN leaves alerts for this long, in case another has one.
_KEPT_SECONDS, _KEPT_ALERTS = 600, 1000


class WaitingAlert(NamedTuple):
    stream: str
    entry_id: str
    packed: bytes  # The msgpack of an Alert.


def waiting_alerts(journal: Journal) -> list[WaitingAlert]:
    """Return the oldest alerts of each partition. With none, it takes one command."""
    alerts = []
    for stream, entries in redis_of(journal).xread(_FROM_THE_START, count=_BATCH) or ():
        for entry_id, fields in entries:
            alerts.append(WaitingAlert(stream.decode(), entry_id.decode(), fields.get(b"a", b"")))
    return alerts


def delete_alerts(journal: Journal, alerts: list[WaitingAlert]) -> int:
    """Delete these alerts, and return how many were still there."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    for alert in alerts:
        pipeline.xdel(alert.stream, alert.entry_id)
    return sum(pipeline.execute())


def trim_alerts(journal: Journal) -> None:
    """Drop the alerts that no worker has taken in time."""
    redis, oldest = redis_of(journal), int((time.time() - _KEPT_SECONDS) * 1000)
    pipeline = redis.pipeline(transaction=False)
    for stream, _ in redis.xread(_FROM_THE_START, count=1) or ():
        pipeline.xtrim(stream, minid=oldest, approximate=False)
        pipeline.xtrim(stream, maxlen=_KEPT_ALERTS, approximate=False)
    pipeline.execute()
