"""A job worker: the Celery consumer, and the upkeep that lets it recover any run alone."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from shadowplan.access import Access
from shadowplan.cores import keep_to_one_core
from shadowplan.fleet.queue.broker import own_queue, queue_name
from shadowplan.fleet.queue.claims import Lease
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.fleet.queue.workers import (
    WorkerInfo,
    announce_worker,
    forget_dead_workers,
    withdraw_worker,
)
from shadowplan.fleet.recovery.sweeper import Sweeper
from shadowplan.fleet.rollouts.driver import RolloutDriver
from shadowplan.fleet.rollouts.reports import forget_old_rollouts
from shadowplan.fleet.runner import Runner, WorkerIdentity
from shadowplan.fleet.slow_jobs import SlowJobs
from shadowplan.journal.failures import NoPermissionError, OutOfMemoryError, RedisError, explain
from shadowplan.journal.keys import instance_id
from shadowplan.journal.links import link_earlier_stacks
from shadowplan.journal.store import Journal
from shadowplan.planning.model import JobId
from shadowplan.upkeep.retention import maintain
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.alerting.production import relay_alerts, report_fault
from shadowplan_workers.alerting.sender import Sender
from shadowplan_workers.app import worker_app
from shadowplan_workers.consumer import Consumer
from shadowplan_workers.journal_watch import JournalWatch
from shadowplan_workers.tasks.jobs import JobTasks
from shadowplan_workers.tuning import return_large_buffers, schedule_as_batch

_TIDY_SECONDS = 60
_ROLLOUT_POLL_SECONDS = 0.05
_CONNECT_SECONDS = 3
_LIST_BUILDS_SECONDS = 5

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
        self._access, self._journal = access, access.journal
        self._outbox = Outbox(self._journal, settings, "jobs")
        self._watch = JournalWatch(access, self._outbox)
        self._watch.require_fit()
        self._id = os.urandom(6).hex()
        self._queues, self._fleet = tuple(queues), fleet
        self._tick = min(1.0, settings.lease_seconds / 4)
        self._runner = Runner(
            access, WorkerIdentity(self._id, self._queues, fleet), self._report_fault
        )
        self._slow_jobs = SlowJobs(self._runner.runs)
        self._builds: tuple[str, ...] | None = None
        self._sweeper = Sweeper(self._runner.claims, is_gone)
        self._rollouts = RolloutDriver(self._runner.claims, fleet, is_gone)
        # A command's own worker is gone before anyone could ask.
        app = worker_app(settings.broker_url, inspectable=not fleet)
        self._tasks = JobTasks(app, self._runner, settings.concurrency, self._report_bug)
        names = [*(queue_name(queue, fleet) for queue in queues), own_queue(self._id)]
        self._own_queues = names if fleet else names[-1:]
        self._consumer = Consumer(app, names, self._tasks.threads, self._id)
        self._stopped = threading.Event()
        self._tidied = time.monotonic() - _TIDY_SECONDS + 1  # Not in the way of the first job.
        self._listed = float("-inf")
        self._troubles: dict[object, str] = {}
        self._renewing = Journal.connect(
            settings.journal_url,
            access.journal.keyring,
            timeout=max(0.5, settings.lease_seconds / 4),
        )

    def start(self) -> None:
        keep_to_one_core()
        schedule_as_batch()
        return_large_buffers()
        self._consumer.start()
        if not self._fleet:  # So that its first heartbeat does not call it unhealthy.
            self._consumer.connected.wait(_CONNECT_SECONDS)
        with suppress(OutOfMemoryError):  # It may have answers to deliver once there is room.
            self._beat()
        writer, sweeper = self._runner.writer, self._sweeper
        threads = {
            "leases": [self._renew],
            # The spool first, so that the sweeper doubts nothing whose answer is at hand.
            "recovery": [writer.deliver_waiting, sweeper.expire_leases, sweeper.tend_runs],
            "journal": [self._watch.look],
            "heartbeat": [self._beat],
            "broker": [self._follow_broker],
            "upkeep": [self._upkeep, self._alert_on_stuck, self._runner.release_ended_runs],
            "retention": [self._list_builds, self._tidy],
            "rollouts": [self._drive_rollouts],
            "alerts": [self._relay_alerts],
        }
        for name, chores in threads.items():
            threading.Thread(target=self._repeat, args=chores, name=name, daemon=True).start()
        log.info("Worker %s serves %s.", self._id, ", ".join(self._queues))

    def serve_until(self, stop: threading.Event) -> None:
        """Serve until told to stop. Then start nothing new, and wait for every call in flight."""
        with Sender(self._outbox) as sender:
            while not stop.wait(1) and not self._consumer.told_to_stop:
                pass
            self._runner.draining.set()
            self._consumer.stop()
            log.info("Draining %d jobs.", len(self._runner.held))
            self._tasks.wait_until_idle()
            while self._runner.writer.holds_only_copy:
                time.sleep(self._tick)
            self._stopped.set()
            self._runner.plugins.pool.close()
            with suppress(RedisError):
                self._runner.writer.deliver_waiting()
                self._runner.metrics.flush(self._journal)
                withdraw_worker(self._journal, self._id)
                self._runner.journal.identity.leave()
                relay_alerts(self._journal, self._outbox)
                sender.drain(patience=3)
        if not self._fleet:
            self._consumer.join(3)  # So that it tells those who monitor it.
        with suppress(RedisError):
            self._runner.broker.drop(self._own_queues)

    @property
    def has_spooled(self) -> bool:
        return bool(self._runner.writer.spool)

    def _repeat(self, *chores: Callable[[], object]) -> None:
        """Run chores again and again.

        One's failure stops no other, as each may use another server.
        """
        while not self._stopped.is_set():
            for chore in chores:
                self._try(chore)
            self._stopped.wait(self._tick)

    def _try(self, chore: Callable[[], object]) -> None:
        try:
            chore()
            if self._troubles.pop(chore, None) and not self._troubles:
                log.info("Redis is back.")
        except RedisError as error:
            self._runner.journal.forget_blobs()
            if self._is_news(chore, explain(error)):
                log.warning("Redis %s", explain(error))
        except Exception as error:
            if self._is_news(chore, type(error).__name__):
                self._report_bug(error, "worker upkeep")

    def _is_news(self, chore: object, trouble: str) -> bool:
        known = set(self._troubles.copy().values())
        self._troubles[chore] = trouble
        return trouble not in known

    def _follow_broker(self) -> None:
        if not self._settings.embedded:
            with suppress(NoPermissionError):
                self._consumer.follow(self._runner.broker.server_id())

    def _renew(self) -> None:
        self._runner.renew_leases(self._renewing)

    def _drive_rollouts(self) -> None:
        """Stay at it while any roll-out is this worker's, so that no wave waits for a tick."""
        draining = self._runner.draining
        while not draining.is_set() and self._rollouts.advance_all():
            draining.wait(_ROLLOUT_POLL_SECONDS)
        self._rollouts.hand_over()

    def _relay_alerts(self) -> None:
        relay_alerts(self._journal, self._outbox)

    def _beat(self) -> None:
        runner = self._runner
        info = WorkerInfo(
            id=self._id,
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=self._queues,
            fleet=self._fleet,
            concurrency=self._settings.concurrency,
            jobs=len(runner.held),
            providers=len(runner.plugins.pool.processes()),
            spooled=len(runner.writer.spool),
            draining=runner.draining.is_set(),
            consuming=self._consumer.is_up,
            key=runner.journal.keyring.ids[0],
            rules=runner.plugins.rules_digest,
            builds=self._builds,
            slow=self._slow_jobs.named(runner.held.copy().values()),
        )
        announce_worker(self._journal, info, max(3.0, min(10.0, self._settings.lease_seconds)))

    def _upkeep(self) -> None:
        self._runner.metrics.flush(self._journal)

    def _tidy(self) -> None:
        if time.monotonic() - self._tidied > _TIDY_SECONDS:
            self._tidied = time.monotonic()
            self._runner.broker.drop(
                [own_queue(worker_id) for worker_id in forget_dead_workers(self._journal)]
            )
            maintain(self._access)
            forget_old_rollouts(self._access.journal)
            link_earlier_stacks(self._access.journal)

    def _alert_on_stuck(self) -> None:
        self._slow_jobs.alert(self._runner.held.copy().values())

    def _list_builds(self) -> None:
        if not self._settings.embedded and time.monotonic() - self._listed > _LIST_BUILDS_SECONDS:
            builds = self._runner.plugins.catalog.installed()
            self._builds = tuple(sorted({f"{build} {build.digest}" for build in builds}))
            self._listed = time.monotonic()

    def _report_bug(self, error: Exception, where: str) -> None:
        log.error("The %s failed.", where, exc_info=error)
        report_fault(self._outbox, error, where)

    def _report_fault(self, error: Exception, lease: Lease) -> None:
        job = JobId.parse(lease.job)
        instance = instance_id(lease.stack, job.address)
        log.error("A %s job hit a bug.", job.operation, exc_info=error, extra=lease.log_ids)
        report_fault(self._outbox, error, f"{job.operation} job", example=instance)
