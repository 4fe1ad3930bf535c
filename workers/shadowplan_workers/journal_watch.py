"""A worker's checks that its journal is still the same one, and that it keeps what is written."""

import logging
import time
import uuid

from shadowplan.access import Access
from shadowplan.errors import LOST_JOURNAL, InfrastructureError
from shadowplan.journal.durability import NO_REPLICA, Obstacle
from shadowplan.journal.urls import shown_url
from shadowplan_workers.alerting.causes import Issue, Occurrence
from shadowplan_workers.alerting.outbox import Outbox

_FAILOVER_SECONDS = 10  # An ordinary failover leaves a primary with no replica for a moment.
_LOST = Obstacle("journal-lost", LOST_JOURNAL, "")
_TITLES = {
    "journal-lost": "The journal has vanished or was swapped, and work has stopped",
    "no-replica": "Jobs wait for a replica of the journal",
    "not-durable": "Jobs wait for Redis to sync its writes",
    "may-evict": "Jobs wait for Redis to stop evicting keys",
}

log = logging.getLogger(__name__)


class JournalWatch:
    def __init__(self, access: Access, outbox: Outbox) -> None:
        self._journal = access.journal
        self._journal.durability.throwaway = access.settings.throwaway_journal
        self._named = f"Redis at {shown_url(access.settings.journal_url)}"
        self._outbox = outbox
        self._seen: object = None
        self._told = ""
        self._clear = time.monotonic()

    def require_fit(self) -> None:
        """Raise unless a worker may start.

        It may while replicas are away, and its jobs then wait.
        """
        if (obstacle := self._obstacle()) and obstacle != NO_REPLICA:
            raise InfrastructureError(f"{self._named} {obstacle.text} {obstacle.mend}".rstrip())

    def look(self) -> None:
        obstacle = self._obstacle()
        if obstacle is None:
            if self._told:
                log.info("The journal can be relied on again.")
            self._told, self._clear = "", time.monotonic()
        elif obstacle.kind != self._told and (
            obstacle != NO_REPLICA or time.monotonic() - self._clear > _FAILOVER_SECONDS
        ):
            self._tell(obstacle)

    def _obstacle(self) -> Obstacle | None:
        journal = self._journal
        if not (identity := journal.identity.recognise()):
            return _LOST
        journal.durability.look()
        seen = identity, journal.durability.server and journal.durability.server.id
        if seen != self._seen:
            journal.forget_blobs()
            self._seen = seen
        return journal.durability.obstacle

    def _tell(self, obstacle: Obstacle) -> None:
        log.error("%s %s %s", self._named, obstacle.text, obstacle.mend)
        title = _TITLES[obstacle.kind]
        cause = Issue(kind=obstacle.kind, title=title, level="fatal", command="shadowplan doctor")
        self._outbox.add([Occurrence(uuid.uuid4().hex, cause)])
        self._told = obstacle.kind
