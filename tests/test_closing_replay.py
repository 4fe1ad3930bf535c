"""The replay that closes each end-to-end test must be able to fail."""

import pytest

from shadowplan.replay.engine import jobs, runs
from tests.support import replayed


def broken(*_):
    raise RuntimeError


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (jobs, "replay_job", broken),
        (runs.RunReplay, "findings", broken),
        (runs.RunReplay, "findings", lambda *_: None),
        (replayed, "replay_one_off", lambda *_: []),
    ],
    ids=["jobs raise", "runs raise", "runs are passed over", "nothing is replayed"],
)
def test_it_fails_if_the_replay_does_not_do_its_work(fleet, owner, name, replacement):
    fleet.worker()
    fleet.client.apply({"resource": {"terraform_data": {"a": {}}}}, stack="s").wait()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(owner, name, replacement)
        fleet.check_replay()
