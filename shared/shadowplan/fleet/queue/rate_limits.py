"""Rate limits across the fleet, on the calls that reach a remote API.

A turn is a lease, so a dead worker's turns come free. A background refresh stands back while any
other call is waiting. Weak spot: one provider call may make any number of API requests.
"""

import hashlib
import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from shadowplan.addresses.sources import short_source
from shadowplan.journal.connection import RedisHolder, Script, redis_of
from shadowplan.journal.failures import RedisError
from shadowplan.journal.keys import FLEET
from shadowplan.journal.server import now_milliseconds
from shadowplan.lifecycle.jobs import Subject
from shadowplan.lifecycle.provider import APPLY, IMPORT, PLAN, READ, READ_DATA
from shadowplan.settings import RateLimit, Settings
from shadowplan.values.globs import matches

_TAKE_TURN = Script(Path(__file__).with_name("lua") / "take_turn.lua")
_PREFIX = f"{FLEET}{{limits}}:"
_REMOTE = (READ, READ_DATA, IMPORT, APPLY)

Budget = dict[str, Any]
Turn = Callable[[str], AbstractContextManager[object]]  # Held around one call of a method.


class Draining(Exception):
    def __init__(self) -> None:
        super().__init__("the worker was stopping")


class RateLimits:
    def __init__(self, journal: RedisHolder, settings: Settings, draining: threading.Event) -> None:
        self._redis = redis_of(journal)
        self._limits = settings.rate_limits
        self._lease_ms = int(settings.lease_seconds * 1000)
        self._draining = draining
        self._held: dict[str, tuple[list[str], threading.Event]] = {}

    def turns(
        self, subject: Subject, config_key: str, background: bool, abandoned: threading.Event
    ) -> Turn:
        """Return what to hold around each of a job's calls. It waits for the call's turn."""
        limits = [limit for limit in self._limits if _covers(limit, subject)]
        if not limits:
            return nullcontext
        return partial(self._turn, limits, subject, config_key, background, abandoned)

    def renew(self) -> None:
        """Extend the turns that this worker holds, and give back those of abandoned jobs."""
        if held := self._held.copy():
            deadline = now_milliseconds(self._redis) + self._lease_ms
            pipeline = self._redis.pipeline(transaction=False)
            for token, (keys, abandoned) in held.items():
                for key in keys:
                    if abandoned.is_set():  # Its call may never return.
                        pipeline.zrem(key, token)
                    else:
                        pipeline.zadd(key, {token: deadline}, xx=True)
            pipeline.execute()

    @contextmanager
    def _turn(
        self,
        limits: list[RateLimit],
        subject: Subject,
        config_key: str,
        background: bool,
        abandoned: threading.Event,
        method: str,
    ) -> Iterator[None]:
        budgets = [
            _budget(limit, subject, config_key)
            for limit in limits
            if method in _REMOTE or (method == PLAN and limit.count_plans)
        ]
        token = os.urandom(8).hex()
        asking = {
            "budgets": budgets,
            "token": token,
            "background": background,
            "lease": self._lease_ms,
        }
        while budgets and (milliseconds := _TAKE_TURN(self._redis, _PREFIX, asking)):
            if (
                self._draining.wait(milliseconds / 1000 + random.uniform(0, 0.003))
                or abandoned.is_set()
            ):
                raise Draining
        self._held[token] = (
            [f"{budget['key']}:holders" for budget in budgets if budget["concurrency"]],
            abandoned,
        )
        try:
            yield
        finally:
            # The call's answer must get past this, and a turn that is not given back runs out.
            with suppress(RedisError):
                for key in self._held.pop(token)[0]:
                    self._redis.zrem(key, token)


def _covers(limit: RateLimit, subject: Subject) -> bool:
    provider = limit.provider if limit.provider == "*" else short_source(limit.provider)
    return (
        matches(subject.source, provider)
        and matches(subject.type, limit.types)
        and matches(subject.stack, limit.stacks)
    )


def _budget(limit: RateLimit, subject: Subject, config_key: str) -> Budget:
    sharers = {
        "fleet": (),
        "configuration": (subject.source, config_key),
        "type": (subject.source, config_key, subject.type),
    }
    # The figures are left out, so that workers share a budget while a new figure rolls out.
    named = repr((limit.provider, limit.types, limit.stacks, sharers[limit.per]))
    return {
        "key": _PREFIX + hashlib.sha256(named.encode()).hexdigest()[:16],
        "concurrency": limit.concurrency,
        "spacing": limit.calls_per_second and 1000 / limit.calls_per_second,
    }
