"""A Redis URL as Celery's settings. kombu spells it otherwise, and fails on unknown options."""

from typing import Any
from urllib.parse import quote

from shadowplan.journal.connection import CONNECT_TIMEOUT_SECONDS, SOCKET_TIMEOUT_SECONDS
from shadowplan.journal.pools import KEEPALIVE, sentinel_options
from shadowplan.journal.urls import Location, locate


def broker_options(url: str, **transport: Any) -> dict[str, Any]:
    location = locate(url)
    transport |= KEEPALIVE | location.picked("health_check_interval", "client_name")
    transport |= {
        "socket_timeout": SOCKET_TIMEOUT_SECONDS,
        "socket_connect_timeout": CONNECT_TIMEOUT_SECONDS,
    }
    if location.sentinels:
        transport["master_name"] = location.service
        transport["sentinel_kwargs"] = sentinel_options(location)
    # kombu does not verify certificates unless told to.
    tls = {"ssl_cert_reqs": "required"} | location.picked("ssl_") if location.is_tls else False
    return {
        "broker_url": _kombu_url(location),
        "broker_use_ssl": tls,
        "broker_transport_options": transport,
    }


def _kombu_url(location: Location) -> str:
    options = location.options
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", options.get("db", 0)
    if "path" in options:
        return f"redis+socket://{login}{quote(options['path'])}?virtual_host={database}"
    scheme = "sentinel" if location.sentinels else "redis"
    places = location.sentinels or [(options.get("host", "localhost"), options.get("port", 6379))]
    return ";".join(
        f"{scheme}://{login}{f'[{host}]' if ':' in host else host}:{port}/{database}"
        for host, port in places
    )
