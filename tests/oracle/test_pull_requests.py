"""A few generated pull requests. `make differential` tries 500."""

import pytest

from tests.oracle.pull_requests import try_seed


@pytest.mark.parametrize("seed", [1, 2, 7])
def test_a_preview_agrees_with_tofu_after_the_merge(running_fleet, seed):
    outcome = try_seed(running_fleet, seed)
    assert outcome.verdict == "agrees", outcome.story
