import pytest

from shadowplan.errors import InputError, RunFailedError, StalePlanError
from tests.support.project import actions

A, B = "restapi_object.a", "restapi_object.b"


def planned(client, stack, config, **options):
    return client.plan(config, stack=stack, **options).wait().plan


def refusal(client, plan):
    with pytest.raises(RunFailedError) as failure:
        client.apply(plan_id=plan.id).wait()
    (error,) = failure.value.errors.values()
    assert isinstance(error, StalePlanError)
    return str(error)


def test_a_plans_id_is_bound_to_its_content_and_the_state_that_it_read(client, stack, api):
    def plan_id(config, **options):
        return planned(client, stack, config, **options).id

    client.apply(api.stack("a", "b"), stack=stack).wait()
    bigger = api.stack("b", a={"size": 2})
    first = plan_id(bigger)
    assert plan_id(bigger) == first
    others = [plan_id(api.stack("b", a={"size": 3})), plan_id(bigger, targets=[A])]
    client.taint(B, stack=stack).wait()
    client.untaint(B, stack=stack).wait()
    assert len({first, *others, plan_id(bigger)}) == 4


def drift(client, stack, api):
    del api.objects[api.ids("b")[0]]
    return client.refresh(stack=stack)


@pytest.mark.parametrize(
    ("meddle", "moved"),
    [
        (lambda client, stack, api: client.apply(api.stack("a", b={"size": 9}), stack=stack), B),
        (lambda client, stack, api: client.apply(api.stack("a", "b", "c"), stack=stack), ".c "),
        (lambda client, stack, api: client.taint(B, stack=stack), B),
        (lambda client, stack, api: client.forget(B, stack=stack), B),
        (drift, B),
    ],
    ids=["update", "create", "taint", "state rm", "drift"],
)
def test_a_stale_plan_is_refused_naming_what_moved(client, stack, api, meddle, moved):
    client.apply(api.stack("a", "b"), stack=stack).wait()
    plan = planned(client, stack, api.stack("b", a={"size": 2}))
    meddle(client, stack, api).wait()
    seen = len(api.requests)
    message = refusal(client, plan)
    assert moved in message
    assert A not in message
    assert len(api.requests) == seen


def test_what_changes_nothing_makes_no_plan_stale_and_a_plan_is_applied_once(client, stack, api):
    client.apply(api.stack("a"), stack=stack).wait()
    plan = planned(client, stack, api.stack("a", "b"))
    client.refresh(stack=stack).wait()
    planned(client, stack, api.stack())
    client.apply(api.stack("a"), stack=stack).wait()
    client.apply(plan_id=plan.id).wait()
    assert "applied it" in refusal(client, plan)
    assert api.creates == {"a": 1, "b": 1}


def test_a_plan_that_failed_to_apply_is_not_tried_again(client, stack, api):
    plan = planned(client, stack, api.stack("a"))
    api.fail("create", times=1, status=400)
    with pytest.raises(RunFailedError):
        client.apply(plan_id=plan.id).wait()
    assert "applied it" in refusal(client, plan)


def test_a_targeted_plan_outlives_changes_elsewhere(client, stack, api):
    config = api.stack("a", "b")
    plans = [planned(client, stack, config, targets=[one]) for one in (A, B)]
    for plan in plans:
        client.apply(plan_id=plan.id).wait()
    assert api.names() == ["a", "b"]


def test_s36_a_later_plan_keeps_nothing_of_an_earlier_diff(client, stack, api):
    client.apply(api.stack("a"), stack=stack).wait()
    assert planned(client, stack, api.stack(a={"size": 2})).has_changes
    empty = planned(client, stack, api.stack("a"))
    assert not empty.has_changes
    client.apply(plan_id=empty.id).wait()
    assert "update" not in [one.operation for one in api.requests]
    with pytest.raises(InputError, match="There is no plan"):
        client.apply(plan_id=empty.id[:7] + "0" * 18)


def test_s37_a_destroy_plan_needs_no_earlier_plan_and_leaves_others_alone(client, stack, api):
    creating = planned(client, stack, api.stack("a"))
    destroying = planned(client, stack, api.stack("a"), destroy=True)
    assert (actions(destroying), actions(creating)) == ({}, {A: ["create"]})
    client.apply(plan_id=destroying.id).wait()
    client.apply(plan_id=creating.id).wait()
    assert api.names() == ["a"]


def test_runs_of_one_stack_queue_in_order_and_hold_up_no_other_stack(client, stack, api):
    gate = api.hold("create", "a")
    runs = [client.apply(api.stack(a={"size": size}), stack=stack) for size in range(4)]
    gate.wait()
    client.apply(api.stack("other"), stack=f"{stack}-other").wait()
    assert [run.status for run in runs] == ["running", "queued", "queued", "queued"]
    gate.open()
    runs[-1].wait()
    sent = [one.body["size"] for one in api.requests if one.body and one.name == "a"]
    assert sent == [0, 1, 2, 3]
