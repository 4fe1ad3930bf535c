"""A job worker: the Celery consumer, and the upkeep that lets it recover any run alone."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import redis

from shadowplan.access import Access
from shadowplan.errors import InfrastructureError
from shadowplan.journal.connection import connect, explain, shown_url
from shadowplan.journal.keys import instance_id
from shadowplan.journal.server import eviction_risk, replica_count
from shadowplan.runs.broker import queue_name
from shadowplan.runs.claims import Lease
from shadowplan.runs.fleet import WorkerInfo, announce_worker, forget_dead_workers, withdraw_worker
from shadowplan.runs.model import QUEUES, JobId
from shadowplan.runs.runner import Runner
from shadowplan.runs.sweeper import Sweeper
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.alerting.production import relay_alerts, report_fault
from shadowplan_workers.alerting.sender import Sender
from shadowplan_workers.app import Consumer, make_app
from shadowplan_workers.tasks.jobs import JobTasks

_TIDY_SECONDS = 600
_DAY_SECONDS = 86_400

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        access: Access,
        queues: Sequence[str] = QUEUES,
        fleet: str = "",
        is_gone: Callable[[str], bool] = lambda _: False,
    ) -> None:
        settings = self._settings = access.settings
        self._redis = access.journal.redis
        if risk := eviction_risk(self._redis):
            raise InfrastructureError(f"Redis at {shown_url(settings.journal_url)} {risk}")
        self._id = os.urandom(6).hex()
        self._queues, self._fleet = tuple(queues), fleet
        self._tick = min(1.0, settings.lease_seconds / 4)
        self._runner = Runner(access, self._report_fault)
        self._sweeper = Sweeper(self._runner.claims, is_gone)
        self._outbox = Outbox(connect(settings.findings_url), settings, "jobs")
        app = make_app(settings.broker_url)
        self._tasks = JobTasks(app, self._runner, queues, fleet, settings.concurrency)
        names = [queue_name(queue, fleet) for queue in queues]
        self._consumer = Consumer(app, names, self._tasks.threads, self._id)
        self._stopped = threading.Event()
        self._tidied = float("-inf")
        self._trouble = ""

    def start(self) -> None:
        self._runner.claims.replicas = replica_count(self._redis)
        self._beat()
        self._consumer.start()
        for name, chore in (("leases", self._beat), ("upkeep", self._upkeep)):
            threading.Thread(target=self._repeat, args=(chore,), name=name, daemon=True).start()
        log.info("Worker %s serves %s.", self._id, ", ".join(self._queues))

    def serve_until(self, stop: threading.Event) -> None:
        """Then drain: start nothing new, and wait for calls in flight however long they take."""
        with Sender(self._outbox) as sender:
            stop.wait()
            self._runner.draining.set()
            self._consumer.stop()
            log.info("Draining %d jobs.", len(self._runner.held))
            self._tasks.wait_until_idle()
            self._stopped.set()
            self._runner.toolkit.pool.close()
            with suppress(redis.RedisError):
                self._runner.courier.deliver_waiting()
                self._runner.metrics.flush(self._redis)
                withdraw_worker(self._redis, self._id)
                relay_alerts(self._redis, self._outbox)
                sender.drain(patience=3)
        if self._fleet:
            self._drop_queues()
        else:
            self._consumer.join(3)  # So that it hands back the messages that it has fetched.

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._stopped.is_set():
            try:
                chore()
            except redis.RedisError as error:
                self._sweeper.be_patient()
                self._runner.journal.forget_blobs()
                if self._trouble != (trouble := explain(error)):
                    log.warning("Redis %s", trouble)
                    self._trouble = trouble
            except Exception as error:
                log.exception("Upkeep failed.")
                report_fault(self._outbox, error, "worker upkeep")
            self._stopped.wait(self._tick)

    def _beat(self) -> None:
        runner = self._runner
        runner.renew_leases()
        info = WorkerInfo(
            id=self._id,
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=self._queues,
            fleet=self._fleet,
            concurrency=self._settings.concurrency,
            jobs=len(runner.held),
            providers=len(runner.toolkit.pool.processes()),
            spooled=len(runner.courier.spool),
            draining=runner.draining.is_set(),
        )
        announce_worker(self._redis, info, max(3.0, min(10.0, self._settings.lease_seconds)))

    def _upkeep(self) -> None:
        # The spool first, so that the sweeper doubts nothing whose answer is at hand.
        self._runner.courier.deliver_waiting()
        self._sweeper.sweep()
        self._runner.claims.replicas = replica_count(self._redis)
        self._runner.metrics.flush(self._redis)
        relay_alerts(self._redis, self._outbox)
        if time.monotonic() - self._tidied > _TIDY_SECONDS:
            self._tidied = time.monotonic()
            forget_dead_workers(self._redis)
            self._sweeper.prune(self._settings.run_retention_days * _DAY_SECONDS)
        if self._trouble:
            log.info("Redis is back.")
            self._trouble = ""

    def _drop_queues(self) -> None:
        names = [queue_name(queue, self._fleet) for queue in self._queues]
        with suppress(redis.RedisError):
            self._redis.delete(*names, *(f"_kombu.binding.{name}" for name in names))

    def _report_fault(self, error: Exception, lease: Lease) -> None:
        job = JobId.parse(lease.job)
        instance = instance_id(lease.stack, job.address)
        ids = {"run": lease.run, "instance": instance}
        log.error("A %s job hit a bug.", job.operation, exc_info=error, extra=ids)
        report_fault(self._outbox, error, f"{job.operation} job", example=instance)
