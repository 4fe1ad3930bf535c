"""Connection pools that follow the primary.

Every new connection asks the Sentinels, or looks the name up again. What is left is to let go of
old ones: when the server says that it is a replica now, when it falls silent, when the Sentinels
name another while it still believes itself the primary, and in any case after a while.
"""

import socket
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import redis
from redis.sentinel import Sentinel, SentinelConnectionPool

from shadowplan.journal.urls import Location

# Only the kernel can notice a peer that is gone while we wait with no timeout.
_TCP = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 10_000}
KEEPALIVE = {
    "socket_keepalive": True,
    "socket_keepalive_options": {
        getattr(socket, name): value for name, value in _TCP.items() if hasattr(socket, name)
    },
}
_NO_PRIMARY = ("UNBLOCKED", "NOREPLICAS")
_SENTINEL_TIMEOUT_SECONDS, _ASK_SECONDS = 1, 0.5
_LIFE_SECONDS = 30
_UNLIMITED = 2**31  # The threads that use a pool are its limit.


class NotPrimaryError(redis.ConnectionError):
    """The server is a replica, or a primary that has lost its replicas and takes no write."""


class Pool(redis.ConnectionPool):
    _doubted = float("-inf")

    def reset(self) -> None:
        self._made: weakref.WeakSet[Any] = weakref.WeakSet()
        self._listing = threading.Lock()
        super().reset()

    def make_connection(self) -> Any:
        connection: Any = super().make_connection()
        connection.owner = weakref.ref(self)
        with self._listing:
            self._made.add(connection)
        return connection

    def let_go(self) -> None:
        """Stop using every connection that is open now."""
        self._doubted = time.monotonic()

    def ensure_connection(self, connection: Any) -> None:
        if self._is_stale(connection):
            connection.disconnect()
        super().ensure_connection(connection)

    def _is_stale(self, connection: Any) -> bool:
        opened: float = connection.opened
        return opened <= max(self._doubted, time.monotonic() - _LIFE_SECONDS)


class _SentinelPool(Pool, SentinelConnectionPool):
    """A thread asks the Sentinels while it is in use, so one that is away slows no command."""

    _used = 0.0
    _asking: threading.Thread | None = None

    def _is_stale(self, connection: Any) -> bool:
        self._used = time.monotonic()
        if not (self._asking and self._asking.is_alive()):
            self._asking = threading.Thread(target=self._ask, name="sentinel", daemon=True)
            self._asking.start()
        return super()._is_stale(connection)

    def _ask(self) -> None:
        while time.monotonic() - self._used < _LIFE_SECONDS:
            time.sleep(_ASK_SECONDS)
            with suppress(redis.RedisError):
                primary = self.get_master_address()  # type: ignore[no-untyped-call]
                with self._listing:
                    made = list(self._made)
                for connection in made:
                    if (connection.host, connection.port) != primary:
                        connection.cut()


def connection_pool(location: Location, defaults: dict[str, Any]) -> Pool:
    keepalive = {} if "path" in location.options else KEEPALIVE
    options: dict[str, Any] = (
        defaults | keepalive | location.options | {"max_connections": _UNLIMITED}
    )
    pool: Pool
    if location.sentinels:
        pool = _SentinelPool(location.service, _sentinels(location), ssl=location.is_tls, **options)  # type: ignore[no-untyped-call]
    else:
        pool = Pool(location.connection_class, **options)
    pool.connection_class = type("Connection", (_Connection, pool.connection_class), {})
    return pool


def sentinel_options(location: Location) -> dict[str, Any]:
    """Return the options that the Sentinels accept, for a library that takes only one set."""
    for options in (candidates := _sentinel_candidates(location))[:-1]:
        with suppress(redis.RedisError), _manager(location, options) as manager:
            manager.discover_master(location.service)
            return options
    return candidates[-1]


def _sentinel_candidates(location: Location) -> list[dict[str, Any]]:
    """Return the options to try. Sentinels commonly have no password, or else the primary's."""
    timeouts = ("socket_timeout", "socket_connect_timeout")
    common = dict.fromkeys(timeouts, _SENTINEL_TIMEOUT_SECONDS) | location.picked("ssl_")
    common |= {"ssl": location.is_tls, "protocol": 2}
    if location.sentinel_login:
        return [common | location.sentinel_login]
    login = location.picked("username", "password")
    return [common, common | login] if login else [common]


def _sentinels(location: Location) -> Any:
    """List each Sentinel once for each set of options. redis-py passes over any that refuses."""
    first, *others = (_manager(location, options) for options in _sentinel_candidates(location))
    first.sentinels += [sentinel for other in others for sentinel in other.sentinels]
    return first


def _manager(location: Location, options: dict[str, Any]) -> Any:
    return Sentinel(location.sentinels, sentinel_kwargs=options)


class _Connection(redis.connection.AbstractConnection):
    """Notes when it was opened, and lets its pool know when the primary may have moved.

    It is mixed in ahead of whichever connection class the URL calls for.
    """

    opened = float("-inf")
    owner: "weakref.ref[Pool]"
    _line: socket.socket | None = None

    def cut(self) -> None:
        """Make a command that waits for its reply fail at once. Any thread may call this."""
        self.opened = float("-inf")
        if line := self._line:
            with suppress(OSError):
                socket.socket.shutdown(line, socket.SHUT_RDWR)  # Beneath TLS, which is not ours.

    def disconnect(self, *arguments: Any, **options: Any) -> None:
        self.opened, self._line = float("-inf"), None
        super().disconnect(*arguments, **options)  # type: ignore[no-untyped-call]

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().read_response(*arguments, **options)
        except redis.TimeoutError:
            self._doubt_all()  # Or each of them would cost a timeout of its own.
            raise
        except redis.ResponseError as error:
            demoted = isinstance(error, redis.ReadOnlyError | redis.exceptions.MasterDownError)
            if not demoted and not str(error).startswith(_NO_PRIMARY):
                raise
            self.disconnect()
            self._doubt_all()
            raise NotPrimaryError from None

    def _connect(self) -> Any:
        self._line = super()._connect()  # type: ignore[no-untyped-call, safe-super]
        self.opened = time.monotonic()
        return self._line

    def _doubt_all(self) -> None:
        if pool := self.owner():
            pool.let_go()
