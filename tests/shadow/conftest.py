import pytest
from msgspec.structs import replace

from shadowplan.settings import Settings
from shadowplan.shadow_settings import ShadowSettings
from tests.support.recording import RecordingBench


@pytest.fixture
def bench():
    """It has recorded one job, which the customizer `retag` would plan differently."""
    bench = RecordingBench()
    bench.diff(None, {"size": 1})
    return bench


@pytest.fixture
def settings(redis_url, sentry):
    def make(*customizers, lease_seconds=30, **shadow):
        entries = tuple(f"tests.support.recording:{name}" for name in customizers)
        base = Settings(findings_url=redis_url, sentry_dsn=sentry.dsn, customizers=entries)
        return replace(base, lease_seconds=lease_seconds, shadow=ShadowSettings(**shadow))

    return make
