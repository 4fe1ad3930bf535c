"""Counts of causes, kept in Redis until Sentry has accepted them.

  sp:shadow:outbox:LANE:tallies    hash    scope and cause -> its count, and how much is sent
                       :due        zset    tallies with something unsent, by when it may go
                       :idle       zset    the others, by age; the oldest make room
                       :seen       zset    digests of the latest occurrence ids
                       :paused     string  until when Sentry is to be left alone
                       :turn:NAME  string  a check-in that another process has just sent

A cause's first event is due at once. The gaps after it start at 2 s and triple up to an hour.
A sender leases a tally, so a later event never has a lower count.

Weak spots: an id is counted again if MAX_SEEN others came in between. With MAX_TALLIES causes
unsent, further ones are counted together under one.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from shadowplan.errors import InputError
from shadowplan.journal import keys
from shadowplan.journal.connection import RedisHolder, Script, redis_of
from shadowplan.journal.store import pages
from shadowplan.settings import Settings
from shadowplan_workers.alerting.causes import Issue, Notice, Occurrence, Tally

OUTBOX_LUA = Path(__file__).with_name("outbox.lua")
MAX_SEEN = 100_000
MAX_TALLIES = 5_000
LEASE_SECONDS = 30.0

_STEPS_LUA = OUTBOX_LUA.with_name("steps.lua")
_ADD = Script(OUTBOX_LUA, _STEPS_LUA)
# These hardly grow the outbox, and that Redis is full is no reason to keep quiet.
_SEND = Script(OUTBOX_LUA, _STEPS_LUA, flags="allow-oom")
_DSN = re.compile(r"https?://[^@/\s]+@[^@/\s]+/(\S*/)?[0-9]+/?")
_MAX_EXAMPLE = 400
_OVERFLOW = Issue(
    kind="overflow",
    title="More causes than the outbox holds; these are counted together",
    link="/findings",
)


class Outbox:
    """The counts that wait for Sentry.

    Job workers and shadows may share a Redis and yet have different DSNs, so each kind has its own
    `lane` of keys.
    """

    def __init__(
        self,
        holder: RedisHolder,
        settings: Settings,
        lane: Literal["findings", "jobs"] = "findings",
    ) -> None:
        check_dsn(settings)
        self._redis = redis_of(holder)
        self.settings = settings
        self._prefix = f"{keys.SHADOW}outbox:{lane}:"

    @property
    def enabled(self) -> bool:
        return bool(self.settings.sentry_dsn)

    def add(self, occurrences: Iterable[Occurrence]) -> None:
        for page in pages(occurrences if self.enabled else ()):
            self._step("add", _ADD, batch=self.prepare(page))

    def prepare(self, occurrences: Iterable[Occurrence]) -> dict[str, Any]:
        """Group occurrences into the argument that `outbox_add` in outbox.lua takes."""
        grouped: dict[tuple[str, tuple[str, ...]], list[Occurrence]] = {}
        for occurrence in occurrences:
            grouped.setdefault((occurrence.scope, occurrence.cause.fingerprint), []).append(
                occurrence
            )
        tallies = [self._counted(same) for same in grouped.values()]
        return {
            "prefix": self._prefix,
            "tallies": tallies,
            "overflow": self._counted([Occurrence("", _OVERFLOW)]),
            "max_seen": MAX_SEEN,
            "max_tallies": MAX_TALLIES,
        }

    def take(self, tally_id: str | None = None) -> tuple[Tally, str] | None:
        """Lease a due tally, or the named one even if it is not due.

        Return it with the lease's token.
        """
        token = os.urandom(8).hex()
        taken = self._step("take", id=tally_id, token=token, lease=int(LEASE_SECONDS * 1000))
        if not taken:
            return None
        found_id, packed, total, new, examples, first = taken
        notice = msgspec.msgpack.decode(packed, type=Notice)
        shown = [example.decode(errors="replace") for example in examples]
        return Tally(found_id.decode(), notice, total, new, shown, first), token

    def sent(self, tally: Tally, token: str) -> None:
        self._step("sent", id=tally.id, token=token, count=tally.total)

    def failed(self, tally: Tally, token: str, seconds: float, *, pause: bool) -> None:
        """Put a tally off for some seconds. With `pause`, every tally and every sender waits."""
        self._step("failed", id=tally.id, token=token, wait=int(seconds * 1000) + 1, pause=pause)

    def waiting(self, scope: str | None = None) -> tuple[list[str], float]:
        """Return the tallies that have something unsent, and the seconds for which
        sending is paused.
        """
        paused, ids = self._step("waiting")
        start = "" if scope is None else _digest(scope)
        tally_ids = [raw.decode() for raw in ids]
        return [tally_id for tally_id in tally_ids if tally_id.startswith(start)], paused / 1000

    def take_turn(self, name: str, seconds: float) -> bool:
        """Return True to one caller in each period, among all the processes that share
        this Redis.
        """
        return bool(self._step("turn", name=name, wait=int(seconds * 1000) + 1))

    def _counted(self, same: list[Occurrence]) -> dict[str, Any]:
        last, settings = same[-1], self.settings
        tally_id = _digest(last.scope) + _digest(*last.cause.fingerprint)
        notice = Notice(
            cause=last.cause,
            environment=settings.environment,
            release=settings.release,
            console_url=settings.console_url,
        )
        return {
            "id": tally_id,
            "notice": msgspec.msgpack.encode(notice),
            "ids": [_digest(tally_id, occurrence.id) for occurrence in same],
            "examples": [occurrence.example[:_MAX_EXAMPLE] for occurrence in same],
        }

    def _step(self, step: str, script: Script = _SEND, **arguments: Any) -> Any:
        arguments |= {"step": step, "prefix": self._prefix}
        return script(self._redis, f"{self._prefix}due", arguments)


def check_dsn(settings: Settings) -> None:
    if settings.sentry_dsn and not _is_dsn(settings.sentry_dsn):
        raise InputError(
            "SENTRY_DSN is not a DSN. Copy it from the Sentry project's client keys; it looks "
            "like https://KEY@HOST/NUMBER."
        )


def _is_dsn(written: str) -> bool:
    try:
        parts = urlsplit(written)
        return bool(
            _DSN.fullmatch(written) and parts.username and parts.hostname and parts.port != 0
        )
    except ValueError:
        return False


def _digest(*parts: str) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()
