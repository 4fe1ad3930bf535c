"""A shadow process: one member of a group that reads the feeds.

- A batch goes to the outbox, then to the findings, and is acknowledged last. Both count a job once,
  so a shadow may die at any point, and whoever reclaims the batch does no harm.
- It only reads the journal, and production never waits for it.
- It waits for a Redis that is away, and joins its group again if Redis has lost it.
- Check-ins come from this loop, so a shadow that hangs is as silent as one that died.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from shadowplan.journal.failures import RedisError, explain
from shadowplan.journal.feeds import Announcement, Feeds, is_missing_group
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.replay.engine.jobs import EngineReplay
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.groups import create_group, describe_group
from shadowplan.replay.findings.store import (
    Counted,
    Findings,
    Group,
    Heartbeat,
    UnknownGroupError,
    reach_findings,
)
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.local_runner import LocalRunner
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.alerting.sender import Sender
from shadowplan_workers.shadow import alerts
from shadowplan_workers.shadow.judges import JobJudge, Judge, StackJudge

_TICK_SECONDS = 2.0
_WAIT_MS = 500
_RETRY_SECONDS = 0.5
_FORGET_MS = 3600_000

log = logging.getLogger(__name__)


class Shadow:
    """One member of a shadow group.

    `previews` has its warm providers, on which it also serves the previews of tokens.
    """

    def __init__(
        self,
        journal: Journal,
        findings: Findings,
        judge: Judge,
        group: Group,
        previews: PreviewContext,
    ) -> None:
        settings = previews.settings
        self.previews = previews
        self.group = group
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
        self._feeds = Feeds(journal)
        self.findings = findings
        self._judge = judge
        self._settings = settings
        self._outbox = Outbox(findings, settings)
        self._sender = Sender(self._outbox)
        self._created = 0
        self._next_tick = 0.0
        self._unacknowledged = True
        self._has_caught_up = False
        self._logged: set[str] = set()

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set and the batch in hand is done."""
        self.join()
        log.info("Shadow %s has joined the group %s.", self.name, self.group.name)
        joined, problem = True, ""
        with self._sender:
            while not stop.is_set():
                try:
                    if not joined:
                        self.join()
                        joined = True
                    self.turn(wait=True)
                    if problem:
                        log.info("Redis is back.")
                    problem = ""
                except (RedisError, UnknownGroupError) as error:
                    joined, said, problem = False, problem, _problem(error)
                    if problem != said:
                        log.warning("%s The shadow will keep trying.", problem)
                    stop.wait(_RETRY_SECONDS)
        self.leave()

    def join(self) -> None:
        # A group that Redis has lost starts from the beginning, so that it misses nothing.
        from_now = self._settings.shadow.start == "now" and not self._created
        self._created = create_group(self._feeds, self.findings, self.group, from_now=from_now)
        self._judge.start_over()
        self._has_caught_up = False
        self._unacknowledged, self._next_tick = True, 0.0
        self._tick()
        self._feeds.forget_shadows(self.group.name, _FORGET_MS)
        self.findings.forget_shadows(self.group.name, _FORGET_MS)

    def turn(self, *, wait: bool = False) -> bool:
        """Do one batch, and return whether there was any work."""
        if time.monotonic() >= self._next_tick:
            self._tick()
        backlog = self._judge.backlog()
        self._record(backlog or ())
        if backlog is not None and not self._has_caught_up:
            # The first sweep comes before the feeds. Looking at them shows that this shadow lives.
            self._feeds.read_again(self.group.name, self.name, 1)
            return True
        entries = self._take(_WAIT_MS if wait and backlog is None else 0)
        if entries:
            # One with no instance is not counted, and so is reported as missed.
            self._record(self._judge.judge([entry for entry in entries if entry.instance]))
            self._feeds.acknowledge(self.group.name, entries)
        elif backlog is None and not self._has_caught_up:
            self.findings.note_caught_up(self.group.name)
            self._has_caught_up = True
        return bool(entries) or backlog is not None

    def leave(self) -> None:
        with suppress(RedisError, UnknownGroupError):
            self.findings.beat(self.group.name, self.name, None)
            if warning := self._sender.drain(self._scope, patience=3):
                log.warning("%s", warning)

    @property
    def _scope(self) -> str:
        """A group that is deleted and made again counts afresh in Sentry too."""
        return f"{self.group.name} {self._created}"

    def _take(self, wait_ms: int) -> list[Announcement]:
        group, batch = self.group.name, self._judge.batch
        if self._unacknowledged:
            idle_ms = int(self._settings.lease_seconds * 1000)
            entries = self._feeds.read_again(group, self.name, batch)
            if entries := entries or self._feeds.reclaim(group, self.name, batch, idle_ms):
                return entries
            self._unacknowledged = False
        return self._feeds.read(group, self.name, batch, wait_ms)

    def _record(self, counted: Sequence[Counted]) -> None:
        verdicts = (item.verdict for item in counted if item.verdict)
        unusual = [verdict for verdict in verdicts if verdict.outcome in ("mismatched", "skipped")]
        self._outbox.add(alerts.occurrences(unusual, self.group, self._scope))
        self.findings.count(self.group.name, counted)
        for verdict in unusual:
            what = verdict.cause.title if verdict.findings else verdict.reason
            if what not in self._logged:
                self._logged.add(what)
                ids = {"group": self.group.name, "instance": verdict.instance, "job": verdict.id}
                log.warning(
                    "%s: %s. Others like it are only counted.", verdict.outcome, what, extra=ids
                )

    def _tick(self) -> None:
        name = self.group.name
        positions = self._feeds.positions().get(name)
        if positions is None:
            raise UnknownGroupError(f"The feeds have lost the group {name!r}.")
        if missed := self.findings.settle(name, positions):
            log.error("Retention dropped %d jobs before this group had read them.", missed)
            self._outbox.add([alerts.gap(self.group, missed, self._scope)])
        now, oldest = int(time.time() * 1000), self._feeds.oldest_waiting(positions)
        # A new group that starts on an old journal is not late for what came before it.
        late = max(0, now - max(oldest, self._created)) / 1000 if oldest else 0
        lag = sum(position.lag for position in positions.values())
        self.findings.beat(name, self.name, Heartbeat(milliseconds=now, lag=lag, lag_seconds=late))
        limits = self._settings.shadow
        blind = self.findings.status(self.group).coverage.exceeds(limits.max_skipped)
        self._sender.check_in(name, healthy=late <= limits.max_lag_seconds and not blind)
        self._unacknowledged = True
        self._next_tick = time.monotonic() + min(_TICK_SECONDS, self._settings.lease_seconds)


@contextmanager
def open_shadow(journal: Journal, settings: Settings) -> Iterator[Shadow]:
    """Make a shadow, and raise any mistake in the settings, whose URLs are filled in."""
    filters, rules = Filters(settings.shadow), load_rules(settings.customizers, settings.policies)
    group, records = describe_group(settings), JournalRecords(journal)
    with (
        reach_findings(settings, journal.keyring) as findings,
        PreviewContext(records, settings) as previews,
        LocalRunner(previews) as runner,
    ):
        judge: Judge
        if group.candidate:
            judge = StackJudge(previews, runner, findings, group.name)
        else:
            judge = JobJudge(journal, EngineReplay(records, rules, filters), filters)
        yield Shadow(journal, findings, judge, group, previews)


def _problem(error: RedisError | UnknownGroupError) -> str:
    if isinstance(error, UnknownGroupError) or is_missing_group(error):
        return "Redis has lost the group, which will be made again."
    return f"Redis {explain(error)}"
