"""The Celery app, and a consumer that is started again whenever it stops.

Messages are acknowledged on receipt, and kombu keeps no copy of them in Redis meanwhile. Its
redelivery would add nothing: the claim in Redis decides who runs a job, and the sweeper publishes
again what is lost.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import redis
from celery import Celery
from celery.app.trace import setup_worker_optimizations
from celery.concurrency.thread import TaskPool
from celery.worker import WorkController, state
from kombu.transport.redis import Channel, Transport

from shadowplan.journal.connection import SOCKET_TIMEOUT_SECONDS, broker_url

_RESTART_SECONDS, _LONGEST_RESTART_SECONDS = 0.25, 4
# The consumer waits on its connection with no timeout, so only the kernel can notice a dead peer.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

log = logging.getLogger(__name__)


class _Channel(Channel):
    ack_emulation = False

    def _restore(self, message: Any, **_: object) -> None:
        # kombu would report an emergency, and save the message to a file.
        with suppress(redis.RedisError):
            super()._restore(message)


def make_app(url: str) -> Celery:
    Transport.Channel = _Channel
    # These would override the settings below.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("shadowplan", fixups=[])
    app.conf.update(
        broker_url=broker_url(url),
        accept_content=["msgpack"],
        task_serializer="msgpack",
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_transport_options={
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": 3,
            "socket_keepalive": True,
            "socket_keepalive_options": {
                getattr(socket, name): value
                for name, value in _KEEPALIVE.items()
                if hasattr(socket, name)
            },
            "priority_steps": [0],
        },
    )
    return app


class _Pool(TaskPool):
    executor: ThreadPoolExecutor

    def on_stop(self) -> None:
        # A create can take hours, and the next consumer must not wait for it.
        self.executor.shutdown(wait=False, cancel_futures=True)


class Consumer:
    """Celery 5.7 can exit when Redis restarts. Leases and providers must outlive that."""

    def __init__(self, app: Celery, queues: Sequence[str], threads: int, name: str) -> None:
        self._options: dict[str, Any] = {
            "app": app,
            "hostname": f"shadowplan@{name}",
            "queues": list(queues),
            "pool_cls": _Pool,
            "concurrency": threads,
            "without_gossip": True,
            "without_mingle": True,
            "without_heartbeat": True,
        }
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="celery", daemon=True)

    def start(self) -> None:
        # Without it, the pool's threads look for tasks in another app.
        setup_worker_optimizations(self._options["app"], self._options["hostname"])
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        state.should_stop = 0  # type: ignore[assignment]

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        pause = _RESTART_SECONDS
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                WorkController(**self._options).start()
            except (Exception, SystemExit):
                log.exception("The Celery consumer failed.")
            # It fails at once, again and again, for as long as Redis is full.
            soon = time.monotonic() - started < _LONGEST_RESTART_SECONDS
            pause = min(2 * pause, _LONGEST_RESTART_SECONDS) if soon else _RESTART_SECONDS
            self._stopping.wait(pause)
