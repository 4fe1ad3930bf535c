import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import Rig
from tests.support.sentry import SentryMock


@pytest.fixture
def rig(tmp_path, api):
    rig = Rig(tmp_path, api)
    try:
        yield rig
        rig.check_replay()
    finally:
        print(rig.logs())
        rig.close()


@pytest.fixture
def proxy(rig):
    with Proxy(rig.redis.port) as proxy:
        yield proxy


@pytest.fixture
def sentry(rig):
    with SentryMock() as mock:
        rig.env["SENTRY_DSN"] = mock.dsn
        yield mock
