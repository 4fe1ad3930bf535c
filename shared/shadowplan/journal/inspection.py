"""Asking a Redis about itself and about what its user may do. This needs no key.

Redis checks the ACL before it runs a command. Each probe that writes has an argument that is not
valid, so it is refused either way: by the ACL, or else for that argument.
"""

import redis

from shadowplan.journal import keys
from shadowplan.journal.connection import RedisHolder, connect, redis_of
from shadowplan.journal.identity import Identity
from shadowplan.journal.server import Server, describe_server, memory, read_config

_ANY = keys.ALL_PARTITIONS[0]

# What a user may be able to do, and the command that finds out.
_PROBES = {
    "write journals": ("XADD", _ANY.events("doctor", "probe"), "NOMKSTREAM", "0-0", "k", "v"),
    "write state": ("HSET", _ANY.states("doctor"), "field", "value", "field-with-no-value"),
    "write feeds": ("XADD", _ANY.feed, "NOMKSTREAM", "0-0", "k", "v"),
    "use the broker": ("LPOP", "apply", "-1"),
    "read runs": ("HGET", _ANY.stack_records, ""),
    "read journals": ("XRANGE", _ANY.events("doctor", "probe"), "-", "-"),
    "read feeds": ("XRANGE", _ANY.feed, "-", "-"),
    "create its group": ("XGROUP", "CREATE", _ANY.feed, "doctor", "no-id"),
    "acknowledge jobs": ("XACK", _ANY.feed, "doctor", "no-id"),
    "write findings": ("HINCRBY", f"{keys.SHADOW}group:doctor:counts", "field", "no-number"),
}


class Inspector(RedisHolder):
    @classmethod
    def of(cls, holder: RedisHolder) -> "Inspector":
        """Return an inspector on the connection of a journal or another holder."""
        return cls(redis_of(holder))

    @classmethod
    def connect(cls, url: str) -> "Inspector":
        return cls(connect(url))

    @property
    def identity(self) -> Identity:
        return Identity(self._redis)

    def server(self) -> Server:
        return describe_server(self._redis)

    def memory(self) -> tuple[int, int]:
        """Return the bytes in use, and their limit or 0."""
        return memory(self._redis)

    def setting(self, name: str) -> str:
        """Return one of Redis's settings. It is empty if the server does not say."""
        return read_config(self._redis, name).get(name, "")

    def may(self, action: str) -> bool:
        """Whether this user may do one of the things in `_PROBES`. Nothing is changed."""
        try:
            self._redis.execute_command(*_PROBES[action])
        except redis.exceptions.NoPermissionError:
            return False
        except redis.ResponseError:
            pass
        return True

    def lets(self, user: str, action: str) -> bool:
        """Whether another user may do it. False also if it is unknown, or this one may not ask."""
        try:
            answer = self._redis.execute_command("ACL", "DRYRUN", user, *_PROBES[action])
        except redis.ResponseError:
            return False
        return answer in (b"OK", "OK", True)
