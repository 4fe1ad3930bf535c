"""When a write may be relied on.

    the journal has ever had a replica    once the replicas have it, and never with none
    otherwise                             once it is synced to Redis's disk
    `throwaway_journal` is set            at once

Any replica may be promoted, so all that were lately in step must confirm. One that has just left
may be the new primary already, while the old one still takes writes.

Weak spot: a primary that is cut off together with a replica goes on confirming. identity.py then
stops its workers once they meet the new primary, but by then a create may have run on both sides.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

import redis

from shadowplan.journal.connection import Redis, Script
from shadowplan.journal.identity import Identity, LostJournalError
from shadowplan.journal.keys import BLOBS
from shadowplan.journal.server import Server, describe_server
from shadowplan.journal.shared_trips import SharedTrips

_WAIT_MS, _WAIT_AGAIN_MS, _SYNC_MS = 500, 50, 3000
_REPLICA_GRACE_SECONDS = 5


class Obstacle(NamedTuple):
    """Why writes cannot be relied on. `text` completes "Redis …"."""

    kind: str
    text: str
    mend: str


NO_REPLICA = Obstacle(
    "no-replica",
    "has had replicas and has none now, so it may be a primary that is cut off.",
    "Bring a replica back. If they are gone for good, and none can be promoted, run "
    "`shadowplan journal forget-replicas`.",
)
NOT_DURABLE = Obstacle(
    "not-durable",
    "neither syncs its writes nor has a replica, so after a crash creates would run twice.",
    "Set `appendonly yes` and `appendfsync always`, or on a managed service add a replica. For a "
    "set-up whose state you can lose, set SHADOWPLAN_THROWAWAY_JOURNAL=true.",
)
MAY_EVICT = Obstacle(
    "may-evict",
    "has a maxmemory-policy that may evict keys, and with them state.",
    "Set it to noeviction, in redis.conf or a managed service's parameters.",
)


def obstacle_on(server: Server, *, replicated: bool, throwaway: bool) -> Obstacle | None:
    """Return why this server could lose an intent, or None if it could not."""
    if server.evicts:
        return MAY_EVICT
    if throwaway or server.replicas:
        return None
    if replicated:
        return NO_REPLICA
    return None if server.sync else NOT_DURABLE


def guarded(*parts: Path | str, flags: str = "") -> Script:
    """Make a script for `Durability`, which runs only on the caller's own journal."""
    guard = Path(__file__).with_name("lua") / "guard.lua"
    ending = "end return {writes, replicated, body()}"
    return Script(guard, "local function body()", *parts, ending, flags=flags)


_NOTHING = guarded("return 1")


class Durability:
    """Runs the scripts that write, and waits until their writes are durable.

    Only a worker looks at the server. A client waits for one replica, if there have been any.
    """

    def __init__(self, client: Redis, identity: Identity) -> None:
        self.throwaway = False
        self.obstacle: Obstacle | None = None
        self.server: Server | None = None
        self._redis = client
        self._trips = SharedTrips(client)
        self._identity = identity
        self._fewer_since: float | None = None  # Since when it has seen fewer than it wants.
        self._wanted = 1
        self._patience = _WAIT_MS
        self._owed: dict[str, bytes] = {}  # Blobs that a failover could lose, by digest.

    @property
    def needs_replicas(self) -> bool:
        return self._identity.replicated and not self.throwaway

    @property
    def _syncs_on_request(self) -> bool:
        return bool(self.server and self.server.sync == "on request" and not self.throwaway)

    def look(self) -> None:
        """Ask the server about its disk and its replicas, and note what a write must wait for."""
        server, now = describe_server(self._redis, self.server), time.monotonic()
        known, self.server = self.server, server
        if known is None:  # One may have left just before this process started.
            self._wanted = max(1, self._identity.replicas())
        if server.replicas < self._wanted and self._fewer_since is None:
            self._fewer_since = now
        waited = self._fewer_since is not None and now - self._fewer_since > _REPLICA_GRACE_SECONDS
        if server.replicas >= self._wanted or waited or (known and known.id != server.id):
            changed = self._wanted != server.replicas or not self._identity.replicated
            self._wanted, self._fewer_since = max(1, server.replicas), None
            if server.replicas and changed:
                self._identity.note_replicas(server.replicas)
        self.obstacle = obstacle_on(
            server, replicated=self._identity.replicated, throwaway=self.throwaway
        )
        if self._owed and not self.obstacle:
            self.confirm()

    def run(self, script: Script, anchor: str, arguments: dict[str, Any]) -> Any:
        """Run a guarded script and return its reply, without waiting for it to be durable."""
        guard = self._identity.guard(confirming=False)
        return self._send(script, anchor, arguments | guard, self._owed.copy(), ())[0][2]

    def run_durably(
        self, script: Script, anchor: str, arguments: dict[str, Any]
    ) -> tuple[Any, bool]:
        """Run a script and wait for it to be durable. Returns its reply, and whether it is."""
        guard, owed = self._identity.guard(confirming=True), self._owed.copy()
        wait: tuple[str, int, int] | tuple[str, int, int, int] | tuple[()] = ()
        if needs_replicas := self.needs_replicas:
            wait = "WAIT", self._wanted, self._patience
        elif self._syncs_on_request:
            wait = "WAITAOF", 1, 0, _SYNC_MS
        (writes, replicated, reply), copies = self._send(
            script, anchor, arguments | guard, owed, wait
        )
        self._identity.replicated = bool(replicated)
        confirmed = (not wait or copies >= wait[1]) and (needs_replicas or not self.needs_replicas)
        # Or each of a long spool's answers would wait in turn.
        self._patience = _WAIT_MS if confirmed else _WAIT_AGAIN_MS
        if not confirmed or self.obstacle == NOT_DURABLE:
            return reply, False
        self._identity.note_confirmed(guard, writes)
        for digest in owed:
            self._owed.pop(digest, None)
        return reply, True

    def confirm(self) -> bool:
        """Whether all that this server has taken so far is durable."""
        return self.run_durably(_NOTHING, BLOBS, {})[1]

    def put_blob(self, digest: str, sealed: bytes) -> None:
        """Store a blob. Until that is durable, it goes along with every write that may cite it."""
        if self.needs_replicas or self._syncs_on_request:
            self._owed[digest] = sealed
            self.confirm()
        else:
            self._redis.hsetnx(BLOBS, digest, sealed)

    def _send(
        self,
        script: Script,
        anchor: str,
        arguments: dict[str, Any],
        blobs: dict[str, bytes],
        wait: tuple[object, ...],
    ) -> tuple[list[Any], int]:
        if blobs:
            arguments |= {"blobs": blobs, "blob_key": BLOBS}
        call = script.given(anchor, arguments)
        try:
            if not wait:
                return self._trips.run(call), 0
            reply, copies = call.followed_by(self._redis, wait)
        except redis.ResponseError as error:
            if str(error).removeprefix("ERR ").startswith("LOSTJOURNAL"):
                raise LostJournalError from None
            raise
        return reply, copies[0] if isinstance(copies, list) else copies
