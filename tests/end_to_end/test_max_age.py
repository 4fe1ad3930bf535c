"""`--max-age` trusts only what was found unchanged, with the same inputs."""

import time

import pytest

from shadowplan import RunFailedError
from tests.oracle.modular import LAB, Kind, Series
from tests.oracle.sides import write_folder
from tests.support.project import actions
from tests.support.watching import strict, watch_once

KINDS = {name: LAB[name] for name in ("terraform_data", "null_resource")} | {
    "random_password": Kind("length = 9\nkeepers = {{ x = {0} }}", ("id",)),
    "random_pet": Kind("keepers = {{ x = {0} }}", ("id",)),
}


def trusted(plan):
    return plan.json().get("trusted", {}).get("instances", 0)


@pytest.mark.parametrize("seed", range(4))
def test_with_no_drift_it_equals_the_full_plan(client, stack, tmp_path, seed):
    series, counts = Series(seed, KINDS, ""), []
    for _ in range(4):
        write_folder(tmp_path, series.files())
        quick = client.plan(tmp_path, stack=stack, max_age="15m").wait().plan
        full = client.plan(tmp_path, stack=stack).wait().plan.json()
        for part in ("resource_changes", "output_changes"):
            assert quick.json()[part] == full[part]
        client.apply(plan_id=quick.id).wait()
        assert not client.plan(stack=stack).wait().plan.has_changes
        counts.append(trusted(quick))
        series.step()
    assert counts[0] == 0 < sum(counts)


def test_drift_age_and_other_inputs_each_end_the_trust(fleet, api):
    def plan(files=None, age=900):
        api.requests.clear()
        made = fleet.client.plan(files, stack="s", max_age=age).wait().plan
        return trusted(made), sorted(one.name for one in api.requests), list(actions(made))

    worker = fleet.worker()
    fleet.client.apply(strict(api.stack("a", b={"size": 1})), stack="s").wait()
    assert plan() == (0, ["a", "b"], [])
    assert plan() == (2, [], [])
    assert (
        "Trusted 2 instances as unchanged"
        in fleet.run(
            "plan",
            "--stack",
            "s",
            "--max-age",
            "1h",
            "--var-file",
            fleet.write("{}", "none.tfvars.json"),
        ).stdout
    )
    assert plan(strict(api.stack("a", b={"size": 2}))) == (1, ["b"], ["restapi_object.b"])
    time.sleep(2.1)
    assert plan(age=2)[0] == 0

    api.objects[api.ids("b")[0]]["size"] = 5
    watch_once(fleet, "s")
    assert plan() == (1, ["b"], ["restapi_object.b"])
    assert plan(strict(api.stack("a", b={"size": 1}, provider={"timeout": 9})))[0] == 0

    assert plan()[0] == 0 < plan()[0]
    worker.terminate()
    worker.wait()
    fleet.write('[[policies]]\ndeny = ["delete"]', "shadowplan.toml")
    fleet.worker()
    assert plan()[0] == 0


def test_what_a_failure_has_put_in_doubt_is_not_trusted(client, stack, api):
    files = api.stack("a", "b")
    client.apply(files, stack=stack).wait()
    client.plan(files, stack=stack).wait()
    api.fail("delete", "a", status=400, after=True)
    with pytest.raises(RunFailedError):
        client.apply(api.stack("b"), stack=stack, refresh=False).wait()
    del api.requests[:]
    client.plan(files, stack=stack, max_age=900).wait()
    assert [one.operation for one in api.requests] == ["read"]


def test_a_new_dependency_reaches_state_though_the_instance_is_unchanged(client, stack):
    files = {"resource": {"terraform_data": {"a": {}, "b": {}}}}
    client.apply(files, stack=stack).wait()
    client.plan(files, stack=stack).wait()
    files["resource"]["terraform_data"]["b"] = {"depends_on": ["terraform_data.a"]}
    client.apply(files, stack=stack, max_age=900).wait()
    assert client.state(stack)["resources"][1]["instances"][0]["dependencies"] == [
        "terraform_data.a"
    ]
