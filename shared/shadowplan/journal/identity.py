"""Telling that a journal is still the one that was written to.

An empty journal plans to create everything again. So a worker names its journal in each script
that writes, with the count of its own writes that were confirmed as durable, and the script refuses
any other journal, or an older copy. A journal that has lost writes is also marked, so that clients
and restarted workers refuse it too, until it is restored or accepted.

Weak spot: only a live worker, or the embedded default's folder, remembers a journal.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from shadowplan.errors import LOST_JOURNAL
from shadowplan.journal.connection import Redis, Script
from shadowplan.journal.failures import ExplainedError
from shadowplan.journal.keys import IDENTITY
from shadowplan.records.keyring import random_bytes

_LUA = Path(__file__).with_name("lua")
_RECOGNISE = Script(_LUA / "recognise.lua", flags="allow-oom")
_RENEW = Script(_LUA / "renew_identity.lua", flags="allow-oom")
_EVENTS = "events"  # The count of everyone's appends.


class LostJournalError(ExplainedError):
    def __init__(self) -> None:
        super().__init__(LOST_JOURNAL)


class Identity:
    def __init__(self, redis: Redis) -> None:
        self.replicated = False  # Whether the journal has had replicas, when it was last asked.
        self._redis = redis
        self._writer = f"writes by {random_bytes(6).hex()}"
        self._known = "", 0  # The journal's id, once it is recognised, and our confirmed writes.
        self._lock = threading.Lock()

    def guard(self, *, confirming: bool) -> dict[str, Any]:
        """Return the arguments of guard.lua."""
        counter = self._writer if self._known[0] else "writes by others"
        return {
            "guard": [IDENTITY, self._writer, *self._known],
            "confirming": confirming and counter,
        }

    def recognise(self) -> str:
        """Return the journal's id, or "" if it is lost. The first call settles which it is."""
        found = self._recognised(self._writer, *self._known)
        with self._lock:
            if found and found != self._known[0]:
                self._known = found, 0
        return found

    def note_confirmed(self, guard: dict[str, Any], writes: int) -> None:
        """Remember that so many of this process's writes are durable, so that a loss will show."""
        with self._lock:
            if self._known[0] and self._known[0] == guard["guard"][2]:
                self._known = self._known[0], max(writes, self._known[1])

    def leave(self) -> None:
        """Stop counting this process's writes."""
        with self._lock:
            self._known = self._known[0], 0
        self._redis.hdel(IDENTITY, self._writer)

    def check_against(self, note: Path) -> None:
        """Mark the journal as lost if it is not the one that `note_in` wrote into this file."""
        known = "", 0
        with suppress(FileNotFoundError, ValueError):
            journal_id, events = note.read_text().split()
            known = journal_id, int(events)
        if self._recognised(_EVENTS, *known):
            self.note_in(note)
        else:
            self._redis.hsetnx(IDENTITY, "lost", known[0])

    def note_in(self, note: Path) -> None:
        """Write the journal's id and its count of events into a file, unless it is lost."""
        journal_id, events, lost = self._redis.hmget(IDENTITY, "id", _EVENTS, "lost")
        if lost is not None:
            return
        partial = note.with_suffix(f".{random_bytes(4).hex()}")
        partial.write_bytes(b"%s %s\n" % (journal_id or b"", events or b"0"))
        os.replace(partial, note)

    def is_lost(self) -> bool:
        lost, replicated = self._redis.hmget(IDENTITY, "lost", "replicated")
        self.replicated = replicated is not None
        return lost is not None

    def require_whole(self) -> None:
        if self.is_lost():
            raise LostJournalError

    def renew(self) -> None:
        """Accept what Redis now holds as the journal, also for workers that found it lost."""
        _RENEW(self._redis, IDENTITY, {"fresh": _new_id()})

    def replicas(self) -> int:
        """Return how many replicas were last in step."""
        return int(self._redis.hget(IDENTITY, "replicated") or 0)

    def note_replicas(self, count: int) -> None:
        self.replicated = True
        self._redis.hset(IDENTITY, "replicated", count)

    def forget_replicas(self) -> None:
        self._redis.hdel(IDENTITY, "replicated")
        self.replicated = False

    def _recognised(self, counter: str, known_id: str, count: int) -> str:
        arguments = {"guard": [IDENTITY, counter, known_id, count], "fresh": _new_id()}
        found, replicated = _RECOGNISE(self._redis, IDENTITY, arguments)
        self.replicated = bool(replicated)
        return str(found.decode())


def _new_id() -> str:
    return random_bytes(8).hex()
