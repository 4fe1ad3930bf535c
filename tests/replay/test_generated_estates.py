"""One generated estate. `make differential` tries 200."""

import pytest

from tests.oracle.downstream import try_seed


@pytest.mark.parametrize("seed", [4])
def test_a_preview_finds_what_tofu_does_in_each_reader(checked_fleet, seed):
    outcome = try_seed(checked_fleet, seed)
    assert outcome.verdict.startswith("agrees") and outcome.is_notable, outcome.story
