"""Warm provider processes, one for each build, configuration, folder and grant.

- A process is configured once, and never again. One that has only given its schemas is still
  free to take any configuration.
- A process that is leased is never stopped. When it is due for recycling, new leases get a fresh
  one, and it ends with its last lease. If the cap leaves no room for a fresh one, it serves on.
- A run gets the credentials that a fresh process would. No lease is given on a process that is
  over five minutes old, or whose credential files have changed. A read or a plan that fails on a
  process that the run inherited is tried once on a fresh one.
- A process counts against the cap from before it starts until it has ended.
- Starting, configuring and stopping happen outside the lock.

Weak spot: at the cap, a thread that holds a lease and asks for a second process can wait for
itself. A lease loads its build's schemas first, so asking for those is always safe.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from shadowplan.lifecycle.provider import (
    IMPORT,
    OPEN,
    PLAN,
    READ,
    READ_DATA,
    CallFailed,
    Message,
    ProviderProtocol,
)
from shadowplan.providers import wire
from shadowplan.providers.builtin.provider import BuiltinProvider, builtin_schemas
from shadowplan.providers.cache import cache_dir
from shadowplan.providers.catalog import BUILTIN_BUILD, Build
from shadowplan.providers.credential_files import CredentialFiles, Named
from shadowplan.providers.grants import WORKERS_OWN, Grant
from shadowplan.providers.mirror import provider_name
from shadowplan.providers.plugin.process import PluginProcess
from shadowplan.providers.schemas import ProviderSchemas, cache_name
from shadowplan.providers.surroundings import (
    go_tuning,
    plugin_environment,
    with_safe_import_path,
)

T = TypeVar("T")


class _Key(NamedTuple):
    build: Build
    config: str | None  # None: not configured.
    folder: Path | None
    grant: Grant


# A schema can depend on which variables are set. None stands for the worker's own environment.
_SchemaKey = tuple[Build, tuple[str, ...] | None]

MAX_AGE_SECONDS = 300.0  # Providers mint tokens when configured, some good for only 15 minutes.
_RETRIED = frozenset({READ, READ_DATA, PLAN, IMPORT, OPEN})
_LOOK_SECONDS = 1.0
_TIDY_SECONDS = 30.0


class ProcessStatus(NamedTuple):
    pid: int
    config_key: str | None
    calls: int
    leases: int
    retiring: bool


@dataclass(eq=False, slots=True)
class _ProcessSlot:
    key: _Key
    process: PluginProcess | None = None
    reusable: bool = False  # The process that it took over was never configured.
    ready: bool = False
    configured: Any = None
    error: Exception | None = None
    leases: int = 1
    used: float = 0.0
    memory_checked: float = float("-inf")
    is_too_large: bool = False
    created: float = field(default_factory=time.monotonic)
    files: CredentialFiles | None = None
    checked: float = field(default_factory=time.monotonic)  # When its files were last unchanged.
    checking: threading.Lock = field(default_factory=threading.Lock)
    stale: bool = False

    def has_same_files(self, since: float) -> bool:
        """Whether its credential files were unchanged at some time after `since`."""
        assert self.files
        if self.checked >= since:
            return True
        with self.checking:  # One look serves all the runs that wait here.
            now = time.monotonic()
            if self.checked < since and not self.files.changed():
                self.checked = now
            return self.checked >= since


class _Lease:
    """A run's hold on a process, which it may trade for one that was configured during the run."""

    def __init__(
        self,
        acquire: Callable[[], _ProcessSlot],
        release: Callable[[_ProcessSlot], None],
        since: float,
    ) -> None:
        self._acquire = acquire
        self._release = release
        self._since = since
        self._bound = False  # Something is open in this very process.
        self.slot: _ProcessSlot | None = acquire()

    def call(self, method: str, request: Message) -> Message:
        slot = self.slot = self.slot or self._acquire()
        assert slot.process
        response = slot.process.call(method, request)
        failed = any(
            diagnostic["severity"] == "error" for diagnostic in response.get("diagnostics", ())
        )
        if failed and method in _RETRIED and slot.created < self._since and not self._bound:
            slot.stale = True
            self.end()
            return self.call(method, request)
        self._bound |= method == OPEN and not failed
        return response

    def end(self) -> None:
        slot, self.slot = self.slot, None
        if slot:
            self._release(slot)


class ProviderPool:
    def __init__(
        self,
        *,
        cache: Path | None = None,
        max_processes: int = 32,
        max_age_seconds: float = MAX_AGE_SECONDS,
        max_calls: int = 100_000,
        max_memory_mb: float = 2048,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._cache = (cache or cache_dir()) / "schemas-2"
        self._max_processes = max(1, max_processes)
        self._max_age_seconds = min(max_age_seconds, MAX_AGE_SECONDS)
        self._max_calls = max_calls
        self._max_memory_mb = max_memory_mb
        self._environment = environment
        self._schemas: dict[_SchemaKey, ProviderSchemas] = {}
        self._builtin_schemas = builtin_schemas()
        self._schema_locks: dict[_SchemaKey, threading.Lock] = {}
        self._changed = threading.Condition()
        self._slots: set[_ProcessSlot] = set()
        self._serving: dict[_Key, _ProcessSlot] = {}  # The slots that take new leases.
        self._first_seen = lru_cache(maxsize=4096)(lambda run: time.monotonic())
        self._closed = threading.Event()
        self._reaper: threading.Thread | None = None

    def __enter__(self) -> "ProviderPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def schemas(self, build: Build, grant: Grant = WORKERS_OWN) -> ProviderSchemas:
        if build == BUILTIN_BUILD:
            return self._builtin_schemas
        key = build, grant.variable_names
        if key not in self._schemas:
            with self._schema_locks.setdefault(key, threading.Lock()):
                if key not in self._schemas:
                    self._schemas[key] = self._load_schemas(build, grant)
        return self._schemas[key]

    def note_run(self, run: str) -> None:
        """Note that a run has begun, so that any later look at credential files also serves it."""
        self._first_seen(run)

    @contextmanager
    def lease(
        self,
        build: Build,
        config_key: str | None,
        configure: Callable[[ProviderProtocol], T],
        folder: Path | None = None,
        *,
        settings: Sequence[Named] = (),
        run: str = "",
        grant: Grant = WORKERS_OWN,
    ) -> Iterator[tuple[ProviderProtocol, T]]:
        """Lend a configured process, and yield it with what `configure` returned.

        `configure` runs once for each process. If it raises, all who waited for it get its error.
        `settings` are the configuration's texts, any of which may name a credential file. Without a
        `run`, those files are looked at once a second, and no call is tried again.
        """
        if build == BUILTIN_BUILD:
            builtin = BuiltinProvider()
            yield builtin, configure(builtin)
            return
        self.schemas(build, grant)
        key = _Key(build, config_key, folder, grant.for_provider(build.source, folder))
        since = self._first_seen(run) if run else time.monotonic() - _LOOK_SECONDS
        held = _Lease(
            partial(self._acquire_current, key, configure, settings, since), self._release, since
        )
        assert held.slot and held.slot.process
        try:
            yield held if run else held.slot.process, held.slot.configured
        finally:
            held.end()

    def processes(self) -> list[ProcessStatus]:
        with self._changed:
            running = [(slot, slot.process) for slot in self._slots if slot.process]
            serving = set(self._serving.values())
        return [
            ProcessStatus(
                process.pid, slot.key.config, process.calls, slot.leases, slot not in serving
            )
            for slot, process in sorted(running, key=lambda pair: pair[1].started)
            if process.alive
        ]

    def close(self) -> None:
        """End idle processes now, and the others with their last lease."""
        with self._changed:
            self._closed.set()
            idle = [slot for slot in self._serving.values() if not slot.leases]
            self._serving.clear()
            self._changed.notify_all()
        for slot in idle:
            self._discard(slot)

    def _load_schemas(self, build: Build, grant: Grant) -> ProviderSchemas:
        key = _Key(build, None, None, grant.for_provider(build.source, None))
        if grant.variable_names is None:
            environment = self._environment_of(key)
        else:  # Tenants differ only in their values, and no trace of those may be stored.
            environment = dict.fromkeys(grant.variable_names, "set")
        path = self._cache / cache_name(build.digest, environment)
        # A Python provider's schemas may come from libraries, which its digest leaves out.
        cacheable = build.is_binary
        if cacheable and (cached := ProviderSchemas.load(path)):
            return cached
        slot = self._acquire(key, lambda _: None, ())
        assert slot.process
        try:
            schemas = ProviderSchemas.fetch(slot.process, slot.process.protocol, str(build))
        finally:
            self._release(slot)
        if cacheable:
            schemas.save(path)
        return schemas

    def _acquire_current(
        self,
        key: _Key,
        configure: Callable[[ProviderProtocol], Any],
        settings: Sequence[Named],
        since: float,
    ) -> _ProcessSlot:
        """Acquire a process whose credential files were seen unchanged after `since`.

        Looking once in a run is enough. It also bounds the restarts of a provider that rewrites its
        own token cache.
        """
        while True:
            slot = self._acquire(key, configure, settings)
            if slot.has_same_files(since):
                return slot
            slot.stale = True
            self._release(slot)

    def _acquire(
        self, key: _Key, configure: Callable[[ProviderProtocol], Any], settings: Sequence[Named]
    ) -> _ProcessSlot:
        with self._changed:
            while not (slot := self._claim(key)):
                starting = self._serving.get(key)
                self._changed.wait()
                if starting and starting.error:
                    raise starting.error
        if not slot.ready:
            self._prepare(slot, configure, settings)
        return slot

    def _claim(self, key: _Key) -> _ProcessSlot | None:
        """Return a slot, which may still need preparing, or None if the caller must wait."""
        if self._closed.is_set():
            raise CallFailed("The worker is shutting down. Try again.", sent=False)
        if slot := self._serving.get(key):
            if not slot.ready:
                return None
            assert slot.process
            if not self._needs_recycling(slot) or (
                slot.leases and self._can_take_lease(slot) and self._is_full()
            ):
                slot.leases += 1
                return slot
            if not slot.leases:
                return self._take_over(slot, key)
            del self._serving[key]
        spare = self._serving.get(key._replace(config=None))
        if spare and not spare.leases:
            return self._take_over(spare, key)
        if len(self._slots) < self._max_processes:
            slot = self._serving[key] = _ProcessSlot(key)
            self._slots.add(slot)
            return slot
        idle = [slot for slot in self._serving.values() if not slot.leases]
        return self._take_over(min(idle, key=lambda slot: slot.used), key) if idle else None

    def _is_full(self) -> bool:
        busy = all(slot.leases for slot in self._serving.values())
        return busy and len(self._slots) >= self._max_processes

    def _take_over(self, old: _ProcessSlot, key: _Key) -> _ProcessSlot:
        """Put a new slot in an idle one's place. Preparing it reuses or stops the old process."""
        assert old.process
        reusable = old.key == key._replace(config=None) and not self._needs_recycling(old)
        del self._serving[old.key]
        self._slots.remove(old)
        slot = self._serving[key] = _ProcessSlot(
            key, old.process, reusable=reusable, files=old.files
        )
        self._slots.add(slot)
        return slot

    def _prepare(
        self,
        slot: _ProcessSlot,
        configure: Callable[[ProviderProtocol], Any],
        settings: Sequence[Named],
    ) -> None:
        try:
            key, before = slot.key, slot.files
            named = [*settings, *(("credentials", str(path)) for path in key.grant.files)]
            slot.files = CredentialFiles(named, self._environment_of(key), key.folder)
            if not slot.reusable or (before and before.changed()):
                self._start(slot)
            assert slot.process
            slot.configured = configure(slot.process)
        except BaseException as error:
            slot.error = error if isinstance(error, Exception) else None
            self._discard(slot)
            raise
        with self._changed:
            slot.ready = True
            self._changed.notify_all()
            if not self._reaper:
                self._reaper = threading.Thread(
                    target=self._reap_idle, name="providers", daemon=True
                )
                self._reaper.start()

    def _start(self, slot: _ProcessSlot) -> None:
        build, _, folder, grant = slot.key
        if slot.process:
            slot.process.stop()
            slot.process = None
        environment = self._environment_of(slot.key)
        if folder and not build.is_binary:
            environment = with_safe_import_path(environment)
        slot.process = PluginProcess(
            build.command, go_tuning(build.command) | environment, str(build), folder, grant
        )
        schemas = self._schemas.get((build, grant.variable_names))
        if schemas and not schemas.schema_call_optional:
            slot.process.call(wire.GET_SCHEMA, {})

    def _environment_of(self, key: _Key) -> dict[str, str]:
        given = self._environment if key.grant.variables is None else key.grant.environment
        return plugin_environment(given, provider_name(key.build.source))

    def _release(self, slot: _ProcessSlot) -> None:
        with self._changed:
            slot.leases -= 1
            if slot.leases:
                return
            if self._serving.get(slot.key) is slot:
                slot.used = time.monotonic()
                self._changed.notify_all()
                return
        self._discard(slot)

    def _discard(self, slot: _ProcessSlot) -> None:
        try:
            if slot.process:
                slot.process.stop()
        finally:
            with self._changed:
                if self._serving.get(slot.key) is slot:
                    del self._serving[slot.key]
                self._slots.remove(slot)
                self._changed.notify_all()

    def _needs_recycling(self, slot: _ProcessSlot) -> bool:
        process, now = slot.process, time.monotonic()
        assert process
        if not slot.is_too_large and now - slot.memory_checked >= _LOOK_SECONDS:
            slot.memory_checked, slot.is_too_large = now, process.memory_mb() > self._max_memory_mb
        return (
            slot.is_too_large or process.calls >= self._max_calls or not self._can_take_lease(slot)
        )

    def _can_take_lease(self, slot: _ProcessSlot) -> bool:
        """Whether it may take a lease at all."""
        assert slot.process
        young = slot.process.age < self._max_age_seconds
        return young and slot.process.healthy and not slot.stale

    def _reap_idle(self) -> None:
        """Keep ending processes that are due for recycling and that nobody asks for again."""
        while not self._closed.wait(_TIDY_SECONDS):
            with self._changed:
                due = [
                    slot
                    for slot in self._serving.values()
                    if not slot.leases and self._needs_recycling(slot)
                ]
                for slot in due:
                    del self._serving[slot.key]
            for slot in due:
                self._discard(slot)


class Unconfigured:
    """Answers validations and functions, on a process that has been given no settings."""

    def __init__(self, pool: ProviderPool, build: Build, grant: Grant = WORKERS_OWN) -> None:
        self._pool = pool
        self._build = build
        self._grant = grant

    def call(self, method: str, request: Message) -> Message:
        with self._pool.lease(self._build, None, lambda _: None, grant=self._grant) as (
            provider,
            _,
        ):
            return provider.call(method, request)
