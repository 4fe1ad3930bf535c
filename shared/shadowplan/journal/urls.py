"""Redis URLs: all that redis-py takes, and ours for Sentinel.

redis+sentinel://[USER:PASSWORD@]HOST:PORT[,HOST:PORT…]/SERVICE[/DB][?OPTIONS]
"""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
from redis.connection import parse_url

from shadowplan.errors import InputError

_SENTINEL, _SENTINEL_PORT = "+sentinel", 26379
# A URL that is shared with another program may ask for text replies, or a small pool.
_NOT_FOR_US = {
    *("decode_responses", "encoding", "encoding_errors", "protocol", "legacy_responses"),
    *("max_connections", "timeout"),
}
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Location(NamedTuple):
    """Where a Redis is. `options` are the keywords of `connection_class`."""

    connection_class: type[Any]
    options: dict[str, Any]
    sentinels: tuple[tuple[str, int], ...] = ()
    service: str = ""
    sentinel_login: dict[str, str] | None = None  # If the URL gives the Sentinels their own.

    @property
    def is_tls(self) -> bool:
        return self.connection_class is redis.SSLConnection

    def picked(self, *prefixes: str) -> dict[str, Any]:
        """Return the options whose names start with any of these."""
        return {name: value for name, value in self.options.items() if name.startswith(prefixes)}


def locate(url: str) -> Location:
    """Parse a Redis URL, and refuse one whose options or files are wrong."""
    try:
        is_sentinel = url.partition("://")[0].lower().endswith(_SENTINEL)
        location = _behind_sentinels(url) if is_sentinel else _fixed(url)
    except ValueError:
        raise InputError(
            f"{shown_url(url)!r} is not a Redis URL. Write redis://HOST:PORT/DB, rediss://… for "
            "TLS, unix:///PATH or redis+sentinel://HOST:PORT,HOST:PORT/SERVICE/DB."
        ) from None
    for name, value in location.options.items():
        try:
            location.connection_class(**{name: value})
        except (TypeError, ValueError, redis.RedisError):
            raise InputError(
                f"The URL {shown_url(url)!r} has an option {name!r} that redis-py does not take "
                "like this. Mend or remove it."
            ) from None
        if name in _FILES and not Path(value).is_file():
            raise InputError(f"{value}: there is no such file. Mend {name} in the Redis URL.")
    return location


def shown_url(url: str) -> str:
    """Return the URL without its password."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return "…"
    # A password may stand before an "@" or in the query, and may itself hold either sign.
    before, _, query = rest.partition("?")
    return f"{scheme}://{'…' if '@' in query else before.rpartition('@')[2]}"


def without_login(url: str) -> str:
    """Return the URL without its user and password. The Sentinels' own login stays."""
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    authority, slash, path = place.partition("/")
    logins = ("username", "password")
    options = {name: value for name, value in parse_qsl(query) if name not in logins}
    return f"{scheme}://{authority.rpartition('@')[2]}{slash}{path}?{urlencode(options)}"


def _fixed(url: str) -> Location:
    options = parse_url(url)  # type: ignore[no-untyped-call]
    connection_class = options.pop("connection_class", redis.Connection)
    return Location(
        connection_class,
        {name: value for name, value in options.items() if name not in _NOT_FOR_US},
    )


def _behind_sentinels(url: str) -> Location:
    scheme, _, rest = url.partition("://")
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    login, at, hosts = authority.rpartition("@")
    service, _, database = path.rstrip("/").partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if (
        not service
        or not (database or "0").isdigit()
        or not all(place.hostname for place in places)
    ):
        raise ValueError
    plain = _fixed(f"{scheme[: -len(_SENTINEL)]}://{login}{at}/{database}?{query}")
    own = {
        name: plain.options.pop(f"sentinel_{name}")
        for name in ("username", "password")
        if f"sentinel_{name}" in plain.options
    }
    sentinels = tuple((str(place.hostname), place.port or _SENTINEL_PORT) for place in places)
    return plain._replace(sentinels=sentinels, service=unquote(service), sentinel_login=own or None)
