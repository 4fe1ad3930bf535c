"""The task shadowplan.preview, which every shadow serves: one stack of a preview by token.

Its broker is the findings Redis. A shadow never connects to production's.
"""

import logging
import threading
import time
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from shadowplan.errors import ShadowplanError, raised_at
from shadowplan.fleet.queue.broker import task_name
from shadowplan.journal.failures import NoPermissionError, RedisError, explain
from shadowplan.journal.keys import instance_id
from shadowplan.recent import Recent
from shadowplan.replay.findings.store import Findings
from shadowplan.replay.findings.verdicts import SHADOW_FAILED, skipped
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.model import Proposal, StackResult, StackTask
from shadowplan.replay.preview.stack import preview_stack
from shadowplan.replay.preview.store import LEASE_SECONDS, QUEUE, Claimed, PreviewStore, TaskOutcome
from shadowplan_workers.app import worker_app
from shadowplan_workers.consumer import Consumer

_STACKS_AT_ONCE = 4
_MOST_TRIES = 3
_FORGET_SECONDS = 10

log = logging.getLogger(__name__)


class PreviewTasks:
    """Serves previews for as long as its block lasts, on the warm providers of `context`."""

    def __init__(self, context: PreviewContext, findings: Findings, name: str) -> None:
        self._context = context
        self._name = name
        self._store = PreviewStore(findings, context.records.keyring)
        self._proposals: Recent[Proposal | None] = Recent(32)
        self._held: set[tuple[str, int]] = set()
        self._stopping = threading.Event()
        self._forgot_at = time.monotonic()
        self._beating = threading.Thread(target=self._beat, name="previews", daemon=True)
        app = worker_app(context.settings.findings_url, inspectable=False)
        self._consumer = Consumer(app, [QUEUE], _STACKS_AT_ONCE, name)

        @app.task(name=task_name(QUEUE), shared=False)
        def task(preview: str) -> None:
            self._serve_reporting(preview)

    def __enter__(self) -> Self:
        self._beating.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop serving. Another shadow takes over what is under way, once its lease has ended."""
        self._stopping.set()
        self._consumer.stop()
        self._beating.join(LEASE_SECONDS)

    def _beat(self) -> None:
        if not self._may_serve():
            return
        self._consumer.start()
        self._consumer.connected.wait(LEASE_SECONDS / 6)
        while not self._stopping.is_set():
            with suppress(RedisError):  # The shadow's own loop reports that Redis is away.
                if self._consumer.is_up or self._held:
                    self._store.beat(self._name, list(self._held))
            self._stopping.wait(LEASE_SECONDS / 6)
        with suppress(RedisError):
            self._store.leave(self._name)

    def _may_serve(self) -> bool:
        try:
            self._store.status("")
        except NoPermissionError:
            log.warning(
                "This shadow serves no previews, since its user on the findings Redis may not. "
                "Give that user the rules in config/users.acl."
            )
            return False
        except RedisError:
            pass
        return True

    def _serve_reporting(self, preview: str) -> None:
        """Serve one task. Celery would log an exception's text, which could quote a value."""
        try:
            self._serve(preview)
        except RedisError as error:
            log.warning("Redis %s The stack will be previewed again.", explain(error))
        except Exception as error:
            log.error("A preview raised %s.", raised_at(error))

    def _serve(self, preview: str) -> None:
        claimed = None if self._stopping.is_set() else self._store.claim(preview)
        if claimed is None:
            return
        self._held.add((preview, claimed.number))
        try:
            outcome = self._outcome(preview, claimed)
            # A shadow that is stopping has ended its providers, and that is no finding.
            if outcome and not self._stopping.is_set():
                self._store.finish(preview, outcome)
        finally:
            self._held.discard((preview, claimed.number))

    def _outcome(self, preview: str, claimed: Claimed) -> TaskOutcome | None:
        """Return what became of a task, or None if its preview has ended meanwhile."""
        task, cited = claimed.queued.task, claimed.queued.proposal
        if claimed.tries > _MOST_TRIES:
            detail = f"{_MOST_TRIES} shadows stopped while they previewed it."
            verdict = skipped(instance_id(task.stack, ""), 0, SHADOW_FAILED, detail)
            return TaskOutcome(claimed.number, StackResult(task.stack, [verdict]))
        if cited is not None:
            proposal = self._proposals.get(
                (preview, cited), lambda: self._store.proposal(preview, cited)
            )
            if proposal is None:
                return None
            task = replace(task, proposal=proposal)
        if time.monotonic() - self._forgot_at > _FORGET_SECONDS:
            self._forgot_at = time.monotonic()
            self._context.forget()
        try:
            result = preview_stack(self._context, self._with_own_settings(task))
        except ShadowplanError as error:
            return TaskOutcome(claimed.number, error=type(error).__name__, message=str(error))
        return TaskOutcome(claimed.number, result)

    def _with_own_settings(self, task: StackTask) -> StackTask:
        """Add what this shadow's settings ignore and allow to read."""
        own, asked = self._context.settings.shadow, task.options
        options = replace(
            asked, ignore=(*own.ignore, *asked.ignore), read_data=(*own.read_data, *asked.read_data)
        )
        return replace(task, options=options)
