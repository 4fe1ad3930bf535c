"""The ephemeral resources that one phase of a run has open. Their values stay in this process."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import redis

from shadowplan.addresses import Address
from shadowplan.errors import ProviderError, ShadowplanError
from shadowplan.fleet.jobs.configured import ConfiguredProvider
from shadowplan.lifecycle.ephemeral import (
    Ephemeral,
    close_ephemeral,
    open_ephemeral,
    renew_ephemeral,
)
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.provider import Provider
from shadowplan.planning.tasks.messages import describe_all
from shadowplan.values.schema import Schema
from shadowplan.values.value import Typed

_LOOK_SECONDS = 0.5

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Held:
    address: Address
    schema: Schema
    process: Provider
    lease: ExitStack
    opened: Ephemeral


class Ephemerals:
    """`is_open` tells whether the run goes on: one that is cancelled has no closing step."""

    def __init__(self, run: str, is_open: Callable[[], bool]) -> None:
        self._run = run
        self._is_open = is_open
        self._lock = threading.Lock()
        self._held: dict[tuple[Address, str, bytes], _Held] = {}

    def open(
        self, address: Address, provider: ConfiguredProvider, schema: Schema, config: Marked
    ) -> Typed:
        key = address, provider.key, config.value
        with self._lock:
            if key not in self._held:
                with ExitStack() as lease:
                    process = lease.enter_context(provider.lease(self._run))
                    opened = open_ephemeral(schema, process, address.type, config)
                    if opened.value is None:
                        close_ephemeral(schema, process, opened)
                        raise ProviderError(describe_all(str(address), opened.diagnostics, schema))
                    self._held[key] = _Held(address, schema, process, lease.pop_all(), opened)
                if len(self._held) == 1:
                    threading.Thread(target=self._tend, args=(self._held,), daemon=True).start()
            value = self._held[key].opened.value
        assert value
        return value

    def close(self) -> None:
        with self._lock:
            held, self._held = self._held, {}
            for one in reversed(held.values()):
                with one.lease:
                    self._step(one, close_ephemeral)

    def _tend(self, held: dict[tuple[Address, str, bytes], _Held]) -> None:
        while held is self._held:
            time.sleep(_LOOK_SECONDS)
            with suppress(redis.RedisError, ShadowplanError):
                if not self._is_open():
                    self.close()
            with self._lock:
                for one in self._held.values():
                    if (one.opened.renew_at or float("inf")) <= time.time() + _LOOK_SECONDS:
                        self._step(one, renew_ephemeral)

    def _step(self, held: _Held, step: Callable[[Schema, Provider, Ephemeral], Ephemeral]) -> None:
        with suppress(ShadowplanError):
            held.opened = step(held.schema, held.process, held.opened)
            if not any(one.severity == "error" for one in held.opened.diagnostics):
                return
        log.warning(f"{step.__name__} failed for {held.address}.", extra={"run": self._run})
