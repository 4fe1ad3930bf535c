"""The ephemeral resources that one phase of a run has open. Their values stay in this process."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from shadowplan.addresses import Address
from shadowplan.errors import ProviderError, ShadowplanError
from shadowplan.fleet.driving.configured import ConfiguredProvider
from shadowplan.journal.failures import RedisError
from shadowplan.lifecycle.ephemeral import (
    Ephemeral,
    close_ephemeral,
    open_ephemeral,
    renew_ephemeral,
)
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.provider import ProviderProtocol
from shadowplan.planning.tasks.messages import describe_all
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed

_LOOK_SECONDS = 0.5


@dataclass(slots=True)
class _Held:
    address: Address
    schema: Schema
    process: ProviderProtocol
    lease: ExitStack
    opened: Ephemeral


class Ephemerals:
    """The open ephemeral resources of one phase, which a thread renews.

    `is_open` tells whether the run goes on. A cancelled run has no closing step, so the thread
    closes its resources.
    """

    def __init__(self, run: str, is_open: Callable[[], bool]) -> None:
        self._run = run
        self._is_open = is_open
        self._lock = threading.Lock()
        self._held: dict[tuple[Address, str, bytes], _Held] = {}
        self._failures: list[str] = []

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

    @property
    def error(self) -> ProviderError | None:
        """The renewals and closes that have failed. As in OpenTofu, they fail the phase."""
        return ProviderError("\n".join(self._failures)) if self._failures else None

    def close(self) -> None:
        with self._lock:
            held, self._held = self._held, {}
            for resource in reversed(held.values()):
                with resource.lease:
                    self._step(resource, close_ephemeral, "closed")

    def _tend(self, held: dict[tuple[Address, str, bytes], _Held]) -> None:
        while held is self._held:
            time.sleep(_LOOK_SECONDS)
            with suppress(RedisError, ShadowplanError):
                if not self._is_open():
                    self.close()
            with self._lock:
                for resource in self._held.values():
                    if (resource.opened.renew_at or float("inf")) <= time.time() + _LOOK_SECONDS:
                        self._step(resource, renew_ephemeral, "renewed")

    def _step(
        self,
        held: _Held,
        step: Callable[[Schema, ProviderProtocol, Ephemeral], Ephemeral],
        outcome: str,
    ) -> None:
        """Renew or close one resource. After a failure it is not renewed again."""
        subject = f"{held.address} could not be {outcome}"
        try:
            held.opened = step(held.schema, held.process, held.opened)
            errors = [found for found in held.opened.diagnostics if found.severity == "error"]
            failure = describe_all(subject, errors, held.schema)
        except ShadowplanError as error:
            failure = f"{subject}: {error}"
        if failure:
            self._failures.append(failure)
            held.opened = replace(held.opened, renew_at=None)
