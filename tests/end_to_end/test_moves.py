import pytest

from shadowplan.errors import OutcomeUnknownError, RunFailedError
from tests.support.project import actions, attributes

A, B = "restapi_object.a", "restapi_object.b"
MOVED = {"moved": [{"from": A, "to": B}]}


def counted(api, **counts):
    config = api.stack(*counts)
    for name, count in counts.items():
        config["resource"]["restapi_object"][name] = api.resource("same") | {"count": count}
    return config


def test_a_move_that_state_blocks_is_warned_of(running_fleet, client, stack, api):
    def plan(config):
        path = running_fleet.write(config, f"{stack}/main.tf.json")
        return running_fleet.run("plan", path, "--stack", stack).stderr

    client.apply(counted(api, a=2), stack=stack).wait()
    assert "Warning" not in plan(counted(api, b=2) | MOVED)
    client.apply(counted(api, a=2, b=1), stack=stack).wait()
    assert f"Warning: {A} does not move to {B}" in plan(counted(api, b=2) | MOVED)


def test_a_resource_with_an_unknown_outcome_moves_whole_once_that_is_resolved(fleet, api):
    fleet.env["SHADOWPLAN_LEASE_SECONDS"] = "1"
    doomed, client = fleet.worker(), fleet.client
    client.apply(counted(api, a=1), stack="s").wait()
    (first,), gate = api.ids("same"), api.hold("create", after=True)
    run = client.apply(counted(api, a=2), stack="s")
    gate.wait()
    doomed.kill()
    gate.open()
    fleet.worker()
    with pytest.raises(RunFailedError):
        run.wait()

    with pytest.raises(RunFailedError) as failure:
        client.apply(counted(api, b=2) | MOVED, stack="s").wait()
    assert [type(one) for one in failure.value.errors.values()] == [OutcomeUnknownError]
    assert list(attributes(client.state("s"))) == [f"{A}[0]"]

    (second,) = set(api.ids("same")) - {first}
    client.resolve(f"{A}[1]", stack="s", id=f"/objects/{second}").wait()
    plan = client.apply(counted(api, b=2) | MOVED, stack="s").wait().plan
    assert not {"create", "delete"} & {one for each in actions(plan).values() for one in each}
    moved = {address: one["id"] for address, one in attributes(client.state("s")).items()}
    assert moved == {f"{B}[0]": first, f"{B}[1]": second}
