"""Real parts for every test. Each fixture's journal is replayed at the end."""

import gc
import re
import signal
import uuid

import pytest

from shadowplan.journal.connection import connect
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring, new_key
from tests.support import forking, tofu
from tests.support.api import Api
from tests.support.project import Fleet, Project, replayed
from tests.support.redis_server import RedisServer
from tests.support.sentry import SentryMock
from tests.support.served import ALL_RIGHTS, Served


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    forking.install()
    tofu.Tofu.shortcuts = tofu.SHORTCUTS


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the modules and tests again.


@pytest.fixture
def stock_tofu(monkeypatch):
    """Run tofu with none of its shortcuts, for a test of how it talks to providers."""
    monkeypatch.setattr(tofu.Tofu, "shortcuts", {})


@pytest.fixture
def new_interpreters(monkeypatch):
    """Start each command in a new interpreter, for a test that looks at processes in /proc."""
    monkeypatch.setattr(forking.Popen, "server", None)


@pytest.fixture(scope="session")
def _redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(_redis_server):
    """An empty Redis. A test that kills or reconfigures one starts its own RedisServer."""
    _redis_server.client.flushall()
    return _redis_server.url


@pytest.fixture
def journal(redis_url):
    redis = connect(redis_url)
    yield Journal(redis, Keyring(new_key()))
    redis.connection_pool.disconnect()


@pytest.fixture
def api():
    with Api() as server:
        yield server


@pytest.fixture
def sentry():
    with SentryMock() as mock:
        yield mock


@pytest.fixture
def project(tmp_path):
    yield from _replayed(Project(tmp_path / "shop"))


@pytest.fixture
def fleet(tmp_path, redis_url):
    """A shared journal of the test's own, with no worker yet."""
    yield from _replayed(Fleet(tmp_path / "fleet", redis_url))


@pytest.fixture(scope="session")
def running_fleet(tmp_path_factory):
    """One warm worker for all tests, and the quickest way to run a stack. Use it with `stack`."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        shared = Fleet(tmp_path_factory.mktemp("fleet"), server.url)
        shared.env["SHADOWPLAN_ALLOW_PROVISIONERS"] = "true"
        shared.is_shared = True
        shared.worker()
        yield from _replayed(shared)


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """A warm worker and the API. Stacks named `guarded-*` need one approval, `twice-*` two."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        shared = Fleet(tmp_path_factory.mktemp("served") / "fleet", server.url)
        shared.env["SHADOWPLAN_ALLOW_PROVISIONERS"] = "true"
        shared.write(
            '[[credentials]]\nstacks = "*"\n'
            '[[approvals]]\nstacks = ["guarded-*", "twice-*"]\n'
            '[[approvals]]\nstacks = "twice-*"\ncount = 2\n',
            "shadowplan.toml",
        )
        shared.is_shared = True
        shared.worker()
        with replayed(shared):
            yield Served(shared)


@pytest.fixture(scope="session")
def all_rights(served):
    """The holder of a token for every stack, with every right."""
    holder = served.holder("*", ALL_RIGHTS)
    holder.is_shared = True
    return holder


@pytest.fixture(params=["key", "token"])
def either_way(request):
    """Commands and a `.client` on a warm worker: once with the key, and once through the API."""
    return request.getfixturevalue("running_fleet" if request.param == "key" else "all_rights")


@pytest.fixture
def client(running_fleet):
    return running_fleet.client


@pytest.fixture
def stack(request):
    """A stack name that no other test uses."""
    return f"{re.sub(r'[^a-z]+', '-', request.node.name.lower())[5:45]}-{uuid.uuid4().hex[:6]}"


def _replayed(project):
    with replayed(project):
        yield project
