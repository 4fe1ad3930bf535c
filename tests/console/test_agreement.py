"""The overview, `status`, the metrics and the exit codes agree on what needs attention."""

import itertools
import random
from contextlib import suppress

import pytest

from shadowplan import RunFailedError
from tests.support.console import Console
from tests.support.watching import strict


def ended(run):
    with suppress(RunFailedError):
        run.wait()


class Troubles:
    """Each method brings on one kind of trouble, yields its kind, and then mends it."""

    def __init__(self, fleet, api):
        self.fleet, self.api, self.client = fleet, api, fleet.client
        self.numbers = itertools.count()

    def failed(self):
        self.api.fail("create", "failing", times=1)
        ended(self.client.apply(self.api.stack("failing"), stack="failing"))
        yield "failed"
        self.client.destroy(stack="failing").wait()

    def drifted(self):
        self.client.apply(strict(self.api.stack(drifting={"size": 1})), stack="drifting").wait()
        self.api.objects[self.api.ids("drifting")[0]]["size"] = 2
        self.client.refresh(stack="drifting").wait()
        yield "drifted"
        self.client.apply(stack="drifting").wait()

    def held_rollout(self):
        def files():
            return {"resource": {"terraform_data": {"a": {"triggers_replace": next(self.numbers)}}}}

        self.client.apply(files(), stack="tenant").wait()
        change = files()
        self.client.rollout(change, stack="ten*")
        yield "rollout"
        self.client.apply(change, stack="tenant").wait()

    def findings(self):
        self.fleet.write("def veto(diff):\n    raise ValueError('No.')", "rules.py")
        self.fleet.run("replay", "base", env={"SHADOWPLAN_CUSTOMIZERS": "rules:veto"}, code=2)
        yield "findings"
        self.fleet.run("replay")

    def dead_group(self):
        self.fleet.run("groups", "create", "next", "--start", "now")
        yield "no-shadow", "not-tried"
        self.fleet.run("groups", "delete", "next")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_they_agree_through_random_kinds_of_trouble(fleet, api, seed):
    chance, troubles, present = random.Random(seed), Troubles(fleet, api), {}
    fleet.worker()
    fleet.client.apply({"resource": {"terraform_data": {"a": {}}}}, stack="base").wait()
    console, names = Console(fleet), [name for name in vars(Troubles) if name[0] != "_"]

    def toggle(name):
        if name in present:
            next(present.pop(name)[0], None)
        else:
            story = getattr(troubles, name)()
            kinds = next(story)
            present[name] = story, kinds if isinstance(kinds, tuple) else (kinds,)
        expected = {kind for _, kinds in present.values() for kind in kinds}
        done = fleet.run("status", "--detailed-exitcode", code=2 if expected else 0)
        status, metrics, overview = (
            fleet.json("status", "--json"),
            console.metrics(),
            console.get("/"),
        )
        assert {concern["kind"] for concern in status["concerns"]} == expected
        assert {
            key[1] for key, n in metrics.items() if key[0].endswith("concerns") and n
        } == expected
        assert metrics["shadowplan_needs_attention",] == status["needs_attention"] == bool(expected)
        for text in (done.stdout, overview.text):
            assert ("Nothing needs attention" in text) == (not expected)

    for _ in range(10):
        toggle(chance.choice(names))
    for name in list(present):
        toggle(name)
