"""Connecting to Redis, running scripts, and turning its failures into our errors."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import msgpack
import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from shadowplan.errors import InfrastructureError, InputError

# redis-py types every reply as a union with its awaitable twin, which no caller can use.
Redis: TypeAlias = Any

SOCKET_TIMEOUT_SECONDS = 30
_MAX_CONNECTIONS, _KEPT_CONNECTIONS = 512, 64


class _Pool(redis.BlockingConnectionPool):
    """Keeps a few connections checked out, for `_Client`."""

    def reset(self) -> None:
        self._kept: list[Any] = []
        super().reset()  # type: ignore[no-untyped-call]

    def take(self) -> Any:
        self._checkpid()
        try:
            return self._kept.pop()
        except IndexError:
            return self.get_connection()  # type: ignore[no-untyped-call]

    def give_back(self, connection: Any) -> None:
        if len(self._kept) < _KEPT_CONNECTIONS:
            self._kept.append(connection)
        else:
            self.release(connection)  # type: ignore[no-untyped-call]

    def disconnect(self, inuse_connections: bool = True) -> None:
        with suppress(IndexError):
            for _ in range(len(self._kept)):
                self.release(self._kept.pop())  # type: ignore[no-untyped-call]
        super().disconnect(inuse_connections)


class _Client(redis.Redis):
    """Sends a command straight out, and leaves only a broken connection to redis-py, whose checks
    and instrumentation around one command cost more than the engine does for a small job."""

    connection_pool: _Pool

    def execute_command(self, *command: Any, **options: Any) -> Any:
        connection = self.connection_pool.take()
        try:
            connection.send_command(*command)
            return self.parse_response(connection, command[0], **options)  # type: ignore[no-untyped-call]
        except redis.ResponseError:
            raise
        except redis.ConnectionError:
            connection.disconnect()
        except BaseException:
            connection.disconnect()  # Its reply may still come, and must not pass for the next.
            raise
        finally:
            self.connection_pool.give_back(connection)
        return super().execute_command(*command, **options)  # type: ignore[no-untyped-call]


def connect(url: str, *, timeout: float = SOCKET_TIMEOUT_SECONDS) -> Redis:
    """A client that may send a command twice, so every write must be idempotent."""
    try:
        pool = _Pool.from_url(
            url,
            max_connections=_MAX_CONNECTIONS,
            timeout=SOCKET_TIMEOUT_SECONDS,
            protocol=2,
            socket_timeout=timeout,
            socket_connect_timeout=3,
            retry=Retry(ExponentialBackoff(cap=0.2, base=0.02), 2, (redis.ConnectionError,)),
        )
    except ValueError:
        raise InputError(
            f"{shown_url(url)!r} is not a Redis URL. Write redis://HOST:PORT/DB, "
            "rediss://… for TLS, or unix:///PATH."
        ) from None
    return _Client(connection_pool=pool)


def shown_url(url: str) -> str:
    """The URL without its password."""
    scheme, separator, rest = url.partition("://")
    return scheme + separator + rest.rpartition("@")[2].partition("?")[0] if separator else "…"


def broker_url(url: str) -> str:
    """The same server in kombu's spelling, which does not verify certificates unless told to."""
    parts = urlsplit(url)
    if parts.scheme == "unix":
        query = "&".join(
            f"virtual_host={pair[3:]}" if pair.startswith("db=") else pair
            for pair in parts.query.split("&")
        )
        return f"redis+socket://{parts.netloc}{parts.path}{'?' if query else ''}{query}"
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parts.query:
        return f"{url}{'&' if parts.query else '?'}ssl_cert_reqs=required"
    return url


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise InfrastructureError(f"Redis at {shown_url(url)} {explain(error)}") from None


def explain(error: redis.RedisError) -> str:
    """The cause and the next step. Redis's own text can quote a command, so it is left out."""
    if isinstance(error, redis.AuthenticationError):
        return "refused the user name or password. Check them in the URL."
    if isinstance(error, redis.exceptions.NoPermissionError):
        return "does not allow this user to do that. Check the user in the URL against the ACL."
    if isinstance(error, redis.OutOfMemoryError):
        return "is full. Raise its maxmemory, or run `shadowplan compact`."
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "has a certificate that is not trusted. Add ?ssl_ca_certs=FILE to the URL."
    if isinstance(error, redis.ConnectionError | redis.TimeoutError):
        return "cannot be reached. Start it, or check the URL."
    return f"refused a command ({type(error).__name__}). Run `shadowplan doctor`."


class Script:
    """Lua files and text joined into one script, whose arguments arrive as the table `input`.

    The shebang makes a full Redis refuse the script before it starts rather than half way.
    """

    def __init__(self, *files: Path | str, flags: str = "") -> None:
        shebang = f"#!lua flags={flags}" if flags else "#!lua"
        parts = [shebang, "local input = cmsgpack.unpack(ARGV[1])"]
        self.source = "\n".join(parts + [f if isinstance(f, str) else f.read_text() for f in files])
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, client: Redis, anchor: str, arguments: Any) -> Any:
        """`anchor` is any key of the partition that the script works in."""
        packed = _pack(arguments)
        try:
            return client.execute_command("EVALSHA", self.sha, 1, anchor, packed)
        except redis.exceptions.NoScriptError:
            return client.execute_command("EVAL", self.source, 1, anchor, packed)

    def replicated(
        self, client: Redis, anchor: str, arguments: Any, replicas: int, milliseconds: int
    ) -> tuple[Any, int]:
        """The reply, and how many replicas have the write. WAIT must share its connection."""
        pipeline = client.pipeline(transaction=False)
        pipeline.execute_command("EVAL", self.source, 1, anchor, _pack(arguments))
        reply, confirmed = pipeline.wait(replicas, milliseconds).execute()
        return reply, confirmed


def _pack(arguments: Any) -> bytes:
    # Redis's cmsgpack has no binary type.
    packed: bytes = msgpack.packb(arguments, use_bin_type=False)
    return packed
