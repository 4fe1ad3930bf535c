"""Fixtures that run a test on Redis 7.0, Redis 8 and Valkey."""

import pytest

from tests.support.redis_server import RedisServer
from tests.support.servers import SERVERS


@pytest.fixture(scope="session", params=SERVERS)
def any_server(request, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), **SERVERS[request.param]) as server:
        yield server


@pytest.fixture
def redis_url(any_server):
    any_server.client.flushall()
    any_server.client.config_set("maxmemory", 0)
    return any_server.url
