"""The real AWS provider on moto. State crosses to tofu after every step, and back."""

import pytest

from shadowplan.fleet.drift.store import read_drift
from tests.support import aws, parts
from tests.support.project import Fleet, actions, attributes
from tests.support.tofu import Tofu
from tests.support.watching import watch_once

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(params=[aws.OLD, aws.NEW])
def cloud(request, tmp_path, redis_url):
    mirror = parts.plugin_dir(aws=request.param)
    with aws.Moto() as moto:
        fleet, tofu = Fleet(tmp_path / "ours", redis_url, mirror), Tofu(tmp_path / "tofu", mirror)
        fleet.env, tofu.env = moto.environment(fleet.env), moto.environment(tofu.env)
        try:
            tofu.write(moto.stack()).init()
            fleet.worker()
            yield moto, fleet, tofu
            fleet.check_replay()
        finally:
            fleet.close()


def test_a_stack_is_applied_updated_replaced_and_destroyed(cloud):
    moto, fleet, tofu = cloud
    client = fleet.client

    def hand_over():
        pulled = fleet.run("state", "pull", "--stack", "shop").stdout
        (tofu.folder / "terraform.tfstate").write_text(pulled)

    def apply(config):
        done = actions(client.apply(config, stack="shop").wait().plan)
        assert not client.plan(config, stack="shop").wait().plan.has_changes
        hand_over()
        tofu.write(config).run("plan", "-detailed-exitcode")
        assert moto.inventory() == {"vpcs": 1, "instances": 1, "roles": 1, "tables": 1}
        return done

    assert list(apply(moto.stack()).values()) == [["create"]] * 13
    assert apply(moto.stack(updated=True)) == {one: ["update"] for one in aws.UPDATED}
    replaced = apply(moto.stack(updated=True, replaced=True))
    assert replaced == {one: ["delete", "create"] for one in aws.REPLACED}
    client.destroy(stack="shop").wait()
    assert not moto.inventory()
    hand_over()
    tofu.run("plan", "-destroy", "-detailed-exitcode")


def test_a_state_that_tofu_made_plans_as_it_does_there(cloud):
    moto, fleet, tofu = cloud
    tofu.apply()
    fleet.run("state", "push", tofu.folder / "terraform.tfstate", "--stack", "shop")
    assert not fleet.client.plan(moto.stack(), stack="shop").wait().plan.has_changes

    def changes(plan):
        kept = ("actions", "replace_paths", "after_unknown")
        return {
            one["address"]: [one.get("action_reason"), *map(one["change"].get, kept)]
            for one in plan["resource_changes"]
        }

    changed = moto.stack(updated=True, replaced=True)
    ours = fleet.client.plan(changed, stack="shop").wait().plan.json()
    assert changes(ours) == changes(tofu.write(changed).plan())


def test_tags_that_read_back_as_empty_are_no_drift_and_a_new_one_is(cloud):
    moto, fleet, _ = cloud
    subnet = {"vpc_id": "${aws_vpc.a.id}", "cidr_block": "10.0.1.0/24", "tags": "${aws_vpc.a.tags}"}
    resources = {"aws_vpc": {"a": {"cidr_block": "10.0.0.0/16"}}, "aws_subnet": {"a": subnet}}
    fleet.client.apply(moto.stack() | {"resource": resources}, stack="shop").wait()

    def drift():
        watch_once(fleet, "shop")
        with fleet.journal() as journal:
            return {at: one.attributes for at, one in read_drift(journal, "shop").items()}

    assert drift() == {}
    assert str(fleet.client.plan(stack="shop").wait().plan) == "No changes."
    vpc = attributes(fleet.client.state("shop"))["aws_vpc.a"]["id"]
    moto.client("ec2").create_tags(Resources=[vpc], Tags=[{"Key": "by", "Value": "hand"}])
    assert drift() == {"aws_vpc.a": ("tags", "tags_all[*]")}
