"""A worker's eye on its journal: that it is the same one, that it keeps writes, and where it is."""

import logging
import time
import uuid
from collections.abc import Callable

from shadowplan.access import Access
from shadowplan.errors import InfrastructureError
from shadowplan.journal.connection import LOST_JOURNAL
from shadowplan.journal.durability import Obstacle
from shadowplan.journal.server import eviction_risk, server_id
from shadowplan.journal.urls import shown_url
from shadowplan_workers.alerting.causes import Cause, Occurrence
from shadowplan_workers.alerting.outbox import Outbox

_FAILOVER_SECONDS = 10  # An ordinary failover leaves a primary with no replica for a moment.
_TITLES = {
    "journal-lost": "The journal has vanished or was swapped, and work has stopped",
    "no-replica": "Jobs wait for a replica of the journal",
    "not-durable": "Jobs wait for Redis to sync its writes",
}

log = logging.getLogger(__name__)


class JournalWatch:
    def __init__(self, access: Access, outbox: Outbox, on_lost: Callable[[], object]) -> None:
        self.is_lost = False
        self._journal, self._throwaway = access.journal, access.settings.throwaway_journal
        self._named = f"Redis at {shown_url(access.settings.journal_url)}"
        self._outbox, self._on_lost = outbox, on_lost
        self._server = server_id(self._journal.redis)
        self._told = ""
        self._clear = time.monotonic()

    def require_fit(self) -> None:
        """With its replicas away a worker may start, and its jobs wait."""
        if risk := eviction_risk(self._journal.redis):
            raise InfrastructureError(f"{self._named} {risk}")
        if (obstacle := self._obstacle()) and obstacle.kind != "no-replica":
            raise InfrastructureError(f"{self._named} {obstacle.text}")

    def look(self) -> None:
        obstacle, server = self._obstacle(), server_id(self._journal.redis)
        if self.is_lost:
            self._server = ""
            self._on_lost()
        elif server != self._server:
            self._journal.put_blobs_again()
            self._server = server
        if obstacle is None:
            if self._told:
                log.info("The journal can be relied on again.")
            self._told, self._clear = "", time.monotonic()
        elif obstacle.kind != self._told and (
            obstacle.kind != "no-replica" or time.monotonic() - self._clear > _FAILOVER_SECONDS
        ):
            self._tell(obstacle)

    def _obstacle(self) -> Obstacle | None:
        identity, durability = self._journal.identity, self._journal.durability
        self.is_lost = identity.recognise() != "same"
        if self.is_lost:
            return Obstacle("journal-lost", LOST_JOURNAL)
        if not self._throwaway:
            durability.look()
        return durability.obstacle

    def _tell(self, obstacle: Obstacle) -> None:
        log.error("%s %s", self._named, obstacle.text)
        title = _TITLES[obstacle.kind]
        cause = Cause(kind=obstacle.kind, title=title, level="fatal", command="shadowplan doctor")
        self._outbox.add([Occurrence(uuid.uuid4().hex, cause)])
        self._told = obstacle.kind
