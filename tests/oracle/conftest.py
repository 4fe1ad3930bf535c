import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.oracle.comparing import Comparison
from tests.oracle.sides import OurSide, TofuSide
from tests.support.replayed import replay_runs


@pytest.fixture(scope="session")
def sides(tmp_path_factory):
    root = tmp_path_factory.mktemp("sides")
    with TofuSide(root / "tofu") as tofu, OurSide(root / "ours") as ours:
        yield tofu, ours
        ours.fleet.check_replay()
        with ours.fleet.journal() as journal:
            replay_runs(journal)


@pytest.fixture
def both(sides, request):
    """Puts steps to tofu and to us, requires the same outcomes, and returns tofu's and ours."""

    def run(*steps, may_part=False):
        name = f"{re.sub(r'[^a-z]+', '-', request.node.name.lower())[5:35]}-{uuid.uuid4().hex[:6]}"
        with ThreadPoolExecutor(2) as pool:
            theirs, ours = pool.map(lambda side: side.run(name, steps), sides)
        comparison = Comparison(steps, theirs, ours)
        assert not comparison.difference, comparison.difference
        assert may_part or not comparison.parted, comparison.parted
        return theirs, ours

    return run
