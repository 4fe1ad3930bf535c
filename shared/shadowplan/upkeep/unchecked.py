"""Reaching a journal whose key may be wrong or whose restore is unfinished, in order to mend it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from shadowplan.access import EmbeddedFleet, on_embedded
from shadowplan.journal.connection import Redis, connect, reaching
from shadowplan.settings import Settings


@contextmanager
def open_redis(settings: Settings) -> Iterator[tuple[Settings, Redis]]:
    """As `open_journal`, without a look at the key."""
    with ExitStack() as stack:
        if settings.embedded:
            embedded = EmbeddedFleet(key=settings.key)
            stack.callback(embedded.close)
            settings = on_embedded(settings, embedded.url, embedded.key)
        url = settings.journal_url
        redis = connect(url)
        stack.callback(redis.connection_pool.disconnect)
        filled = replace(
            settings,
            broker_url=settings.broker_url or url,
            findings_url=settings.findings_url or url,
        )
        with reaching(url):
            yield filled, redis
