import os

import pytest

from shadowplan.providers import mirror
from shadowplan.providers.catalog import Catalog
from tests.support import parts
from tests.support.provider_registry import MockSite


@pytest.fixture(scope="session")
def builds():
    folder = parts.plugin_dir(random=["3.1.0", "3.9.0"], restapi="3.0.0", time="0.14.0")
    catalog = Catalog([folder])
    found = {name: catalog.find(name) for name in ("random", "restapi", "time")}
    return found | {"old": catalog.exact("random", "3.1.0")}


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "shadowplan"


@pytest.fixture
def place():
    """Writes a stand-in for a provider's binary into a mirror."""

    def write(root, source, version, content="binary", platform=mirror.PLATFORM):
        binary = root / source / version / platform / f"terraform-provider-{source.split('/')[-1]}"
        binary.parent.mkdir(parents=True, exist_ok=True)
        binary.write_text(content)
        binary.chmod(0o755)
        return binary

    return write


@pytest.fixture
def mock():
    with MockSite() as mock:
        mock.publish("1.0.0")
        mock.publish("1.1.0")
        yield mock


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where `init` installs. The test runs in an empty folder, with no settings of either tool."""
    for name in list(os.environ):
        if name.startswith(("SHADOWPLAN_", "TF_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", os.devnull)
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".shadowplan" / "plugins"
