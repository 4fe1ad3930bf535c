from contextlib import ExitStack

import pytest

from tests.support.estate import Estate


@pytest.fixture
def estates(tmp_path, redis_url):
    """Makes one. Its journal is replayed when the test ends."""
    with ExitStack() as cleanup:
        made = []

        def make(program="opentofu", plugin_dir=None):
            made.append(Estate(tmp_path / "estate", redis_url, program, plugin_dir))
            cleanup.callback(made[-1].close)
            return made[-1]

        yield make
        for estate in made:
            estate.check_replay()


@pytest.fixture
def estate(estates):
    return estates()
