"""Connecting to Redis and running scripts. Only the stores may import this module."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import msgpack
import redis
from redis.backoff import ExponentialBackoff
from redis.exceptions import NoScriptError
from redis.retry import Retry

from shadowplan.journal.pools import connection_pool
from shadowplan.journal.urls import locate

# redis-py types every reply as a union with its awaitable twin, which no caller can use.
Redis: TypeAlias = Any

CONNECT_TIMEOUT_SECONDS = 3
SOCKET_TIMEOUT_SECONDS = 30


def connect(url: str, *, timeout: float = SOCKET_TIMEOUT_SECONDS) -> Redis:
    """Return a client. It may send a command twice, so every write must be idempotent."""
    defaults = {
        "protocol": 2,
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, CONNECT_TIMEOUT_SECONDS),
        "retry": Retry(ExponentialBackoff(cap=0.2, base=0.02), 2, (redis.ConnectionError,)),
    }
    return redis.Redis(connection_pool=connection_pool(locate(url), defaults))


class RedisHolder:
    """Holds a connection to Redis, and keeps it private. Only a store may take it out."""

    def __init__(self, client: Redis) -> None:
        self._redis = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def ping(self) -> None:
        """Raise a RedisError unless Redis answers."""
        self._redis.ping()

    def disconnect(self) -> None:
        """Close the connections. A later command would open new ones."""
        self._redis.connection_pool.disconnect()


def redis_of(holder: RedisHolder) -> Redis:
    """Return the connection of a journal or another holder.

    import-linter lets only the stores import this module, and so call this.
    """
    return holder._redis


class Script:
    """Lua files and text joined into one script, whose arguments arrive as the table `input`.

    The shebang makes a full Redis refuse the script before it starts rather than half way.
    """

    def __init__(self, *files: Path | str, flags: str = "") -> None:
        shebang = f"#!lua flags={flags}" if flags else "#!lua"
        parts = [shebang, "local input = cmsgpack.unpack(ARGV[1])"]
        for file in files:
            parts.append(file if isinstance(file, str) else file.read_text())
        self.source = "\n".join(parts)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def __call__(self, client: Redis, anchor: str, arguments: Any) -> Any:
        """Run the script. `anchor` is any key of the partition that it works in."""
        return self.given(anchor, arguments).run(client)

    def given(self, anchor: str, arguments: Any) -> "ScriptCall":
        # Redis's cmsgpack has no binary type.
        return ScriptCall(self, anchor, msgpack.packb(arguments, use_bin_type=False))


class ScriptCall(NamedTuple):
    """A script with its arguments, ready to be sent."""

    script: Script
    anchor: str
    packed: bytes

    @property
    def by_digest(self) -> tuple[object, ...]:
        return "EVALSHA", self.script.sha, 1, self.anchor, self.packed

    @property
    def by_source(self) -> tuple[object, ...]:
        return "EVAL", self.script.source, 1, self.anchor, self.packed

    def run(self, client: Redis) -> Any:
        try:
            return client.execute_command(*self.by_digest)
        except NoScriptError:
            return client.execute_command(*self.by_source)

    def followed_by(self, client: Redis, command: Sequence[object]) -> list[Any]:
        """Run the script and then a command on the same connection, and return both replies."""
        replies = _send(client, [self.by_digest, command])
        if isinstance(replies[0], NoScriptError):
            replies = _send(client, [self.by_source, command])
        for failure in (reply for reply in replies if isinstance(reply, Exception)):
            raise failure
        return replies


def run_scripts(client: Redis, calls: Sequence[ScriptCall]) -> list[Any]:
    """Run scripts in one round trip, and return the reply or the error of each."""
    replies = _send(client, [call.by_digest for call in calls])
    for number, call in enumerate(calls):
        if isinstance(replies[number], NoScriptError):
            (replies[number],) = _send(client, [call.by_source])
    return replies


def _send(client: Redis, commands: Sequence[Sequence[object]]) -> list[Any]:
    pipeline = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return list(pipeline.execute(raise_on_error=False))
