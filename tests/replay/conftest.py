from functools import partial

import pytest

from tests.support import parts
from tests.support.checkouts import Repository
from tests.support.project import Fleet, replayed
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="session")
def checked_fleet(tmp_path_factory):
    """A warm worker for pull requests. It has other tests' stacks, so never preview `*` on it."""
    versions = parts.CURRENT | {"random": ["3.1.0", "3.4.1", "3.9.0"], "external": "2.4.0"}
    folder = tmp_path_factory.mktemp("checked")
    with RedisServer(folder / "redis") as server:
        fleet = Fleet(folder / "ci", server.url, parts.plugin_dir(**versions))
        fleet.write('[[remote_states]]\nstacks = "*"\nread = "*"\n', "workers.toml")
        fleet.is_shared = True
        fleet.worker(env={"SHADOWPLAN_CONFIG": str(fleet.folder / "workers.toml")})
        with replayed(fleet):
            yield fleet


@pytest.fixture
def managed(checked_fleet):
    """Makes a repository whose stacks run on the fleet."""
    return partial(Repository, checked_fleet, recorded=False)


@pytest.fixture
def recorded(checked_fleet):
    """Makes a repository whose stacks tofu runs."""
    return partial(Repository, checked_fleet, recorded=True)


@pytest.fixture(params=["managed", "recorded"])
def repository(request):
    return request.getfixturevalue(request.param)
