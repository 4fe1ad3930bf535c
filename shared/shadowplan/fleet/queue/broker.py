"""Publishing Celery tasks by name.

A message carries a run's id and only wakes a worker, so it may be lost or repeated. It is written
here in Celery's message protocol 2, not through a Celery app: the client lives in other people's
services, where an app would read the host's CELERY_* settings, fire the host's signal handlers and
share its connection pools across forks.
"""

import base64
import json
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgpack

from shadowplan.access import Access
from shadowplan.journal.connection import RedisHolder, connect, redis_of
from shadowplan.journal.failures import reaching

_NO_CANVAS = {"callbacks": None, "errbacks": None, "chain": None, "chord": None}


class Wake(NamedTuple):
    run: str
    queue: str
    fleet: str = ""
    copies: int = 1
    worker: str = ""  # For this one alone.

    @property
    def destination(self) -> str:
        return own_queue(self.worker) if self.worker else queue_name(self.queue, self.fleet)


def task_name(queue: str) -> str:
    return f"shadowplan.{queue}"


def queue_name(queue: str, fleet: str = "") -> str:
    """Return a queue's name. On the embedded default, each command has a fleet of its own."""
    return f"{queue}.{fleet}" if fleet else queue


def own_queue(worker: str) -> str:
    return f"worker.{worker}"


class Broker(RedisHolder):
    """Celery's queues, which may be in the journal's Redis or in another."""

    @classmethod
    def of(cls, access: Access) -> "Broker":
        """Return the broker that the settings name. Raises if a separate one does not answer."""
        url = access.settings.broker_url
        if url == access.settings.journal_url:
            return cls.beside(access.journal)
        broker = cls(connect(url))
        with reaching(url):
            broker.ping()
        return broker

    @classmethod
    def beside(cls, store: RedisHolder) -> "Broker":
        """Return a broker in the Redis of the journal, or of the findings."""
        return cls(redis_of(store))

    def publish(self, wakes: Iterable[Wake]) -> None:
        for wake in wakes:
            messages = [_message(wake) for _ in range(wake.copies)]
            self._redis.lpush(wake.destination, *messages)

    def drop(self, names: Sequence[str]) -> None:
        """Delete queues that nobody will read again."""
        if names:
            self._redis.delete(*names)

    def server_id(self) -> str:
        return str(self._redis.info("server").get("run_id"))

    def depth(self, queue: str, fleet: str = "") -> int:
        return int(self._redis.llen(queue_name(queue, fleet)))


def _message(wake: Wake) -> str:
    task_id = os.urandom(16).hex()
    return json.dumps(
        {
            "body": base64.b64encode(msgpack.packb([[wake.run], {}, _NO_CANVAS])).decode(),
            "content-type": "application/x-msgpack",
            "content-encoding": "binary",
            "headers": {
                "lang": "py",
                "task": task_name(wake.queue),
                "id": task_id,
                "argsrepr": repr((wake.run,)),
                "kwargsrepr": "{}",
            },
            "properties": {
                "body_encoding": "base64",
                "correlation_id": task_id,
                "delivery_tag": task_id,
                "delivery_mode": 2,
                "delivery_info": {
                    "exchange": "",
                    "routing_key": wake.destination,
                },
                "priority": 0,
            },
        }
    )
