"""How Redis can fail, and how to tell a person. Code outside the stores catches these."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.exceptions import NoPermissionError, OutOfMemoryError, RedisError
from redis.sentinel import MasterNotFoundError

from shadowplan.errors import InfrastructureError, UnreachableError
from shadowplan.journal.pools import NotPrimaryError
from shadowplan.journal.urls import shown_url

__all__ = [
    "REDIS_AWAY",
    "ExplainedError",
    "NoPermissionError",
    "OutOfMemoryError",
    "RedisError",
    "explain",
    "reaching",
]

# Failures that pass by themselves or with an operator's help, so that work should wait for Redis.
REDIS_AWAY = (redis.ConnectionError, redis.TimeoutError, OutOfMemoryError)

_VERIFY_FAILED = re.compile(r"certificate verify failed: (.+?)\.? \(_ssl")


class ExplainedError(redis.ConnectionError):
    """A failure that is handled as if Redis were away. Its text completes "Redis …"."""


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Inside the block, a failure of the Redis at `url` comes out as an error for users."""
    try:
        yield
    except (redis.ConnectionError, redis.TimeoutError) as error:
        raise UnreachableError(f"Redis at {shown_url(url)} {explain(error)}") from None
    except RedisError as error:
        raise InfrastructureError(f"Redis at {shown_url(url)} {explain(error)}") from None


def explain(error: RedisError) -> str:
    """Complete the sentence "Redis …" with the cause and the next step.

    Redis's own text is left out, since it can quote a command.
    """
    if isinstance(error, redis.AuthenticationError):
        return "refused the user name or password. Check them in the URL."
    if isinstance(error, NoPermissionError):
        return "does not allow this user to do that. Check the user in the URL against the ACL."
    if isinstance(error, OutOfMemoryError):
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
