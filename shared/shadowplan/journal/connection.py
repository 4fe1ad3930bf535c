"""Connecting to Redis, running scripts, and turning its failures into our errors."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import msgpack
import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from shadowplan.errors import InfrastructureError, UnreachableError
from shadowplan.journal.pools import NotPrimaryError, connection_pool
from shadowplan.journal.urls import locate, shown_url

# redis-py types every reply as a union with its awaitable twin, which no caller can use.
Redis: TypeAlias = Any

REDIS_AWAY = (redis.ConnectionError, redis.TimeoutError, redis.OutOfMemoryError)
CONNECT_TIMEOUT_SECONDS = 3
SOCKET_TIMEOUT_SECONDS = 30
_VERIFY_FAILED = re.compile(r"certificate verify failed: (.+?)\.? \(_ssl")


class ExplainedError(redis.ConnectionError):
    """As good as away. Its text is ours, and completes "Redis …"."""


def connect(url: str, *, timeout: float = SOCKET_TIMEOUT_SECONDS) -> Redis:
    """A client that may send a command twice, so every write must be idempotent."""
    defaults = {
        "protocol": 2,
        "socket_timeout": timeout,
        "socket_connect_timeout": min(timeout, CONNECT_TIMEOUT_SECONDS),
        "retry": Retry(ExponentialBackoff(cap=0.2, base=0.02), 2, (redis.ConnectionError,)),
    }
    return redis.Redis(connection_pool=connection_pool(locate(url), defaults))


def let_go(client: Redis) -> None:
    """Its next command looks for the primary again."""
    client.connection_pool.let_go()


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except (redis.ConnectionError, redis.TimeoutError) as error:
        raise UnreachableError(f"Redis at {shown_url(url)} {explain(error)}") from None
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
    if isinstance(error, ExplainedError):
        return str(error)
    if reason := _VERIFY_FAILED.search(str(error)):
        return f"has a certificate that is not trusted: {reason[1]}. {_tls_advice(reason[1])}"
    if isinstance(error, MasterNotFoundError):
        return (
            "has no primary that a Sentinel can name. Unless a failover is under way, check the "
            "Sentinels' addresses and password, and the service's name."
        )
    if isinstance(error, NotPrimaryError):
        return "takes no writes: it is a replica, or lacks its own. Point the URL at the primary."
    if isinstance(error, redis.ConnectionError | redis.TimeoutError):
        return "cannot be reached. Start it, or check the URL."
    return f"refused a command ({type(error).__name__}). Run `shadowplan doctor`."


def _tls_advice(reason: str) -> str:
    if re.search("self.signed|issuer certificate", reason):
        return "Put the authority that signed it in the URL's ?ssl_ca_certs=FILE."
    if "mismatch" in reason:
        return "Put a name that the certificate has in the URL."
    if re.search("key usage|Key Identifier|Basic Constraints", reason):
        return (
            "Python 3.13 and newer hold certificates to RFC 5280. Issue them again, the authority "
            "with `-addext keyUsage=critical,keyCertSign`, or add "
            "ssl_exclude_verify_flags=VERIFY_X509_STRICT to the URL's options."
        )
    return "Issue it again."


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

    def followed_by(
        self, client: Redis, anchor: str, arguments: Any, command: Sequence[object]
    ) -> list[Any]:
        """Both replies, from one connection."""

        def send(*script: str) -> list[Any]:
            pipeline = client.pipeline(transaction=False)
            pipeline.execute_command(*script, 1, anchor, _pack(arguments))
            return list(pipeline.execute_command(*command).execute(raise_on_error=False))

        replies = send("EVALSHA", self.sha)
        if isinstance(replies[0], redis.exceptions.NoScriptError):
            replies = send("EVAL", self.source)
        for failure in (reply for reply in replies if isinstance(reply, Exception)):
            raise failure
        return replies


def _pack(arguments: Any) -> bytes:
    # Redis's cmsgpack has no binary type.
    packed: bytes = msgpack.packb(arguments, use_bin_type=False)
    return packed
