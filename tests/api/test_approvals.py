"""A stack that needs approvals changes only by a saved plan that enough others have approved."""

import json

import pytest

from shadowplan import ApprovalNeededError, InputError, RunFailedError, StalePlanError
from tests.support.project import attributes

THINGS = {
    "variable": {"size": {"default": 1}},
    "resource": {"terraform_data": {"a": {"input": "${var.size}"}, "b": {}}},
    "output": {"size": {"value": "${var.size}"}},
}


@pytest.fixture(scope="module")
def ci(served):
    return served.holder("*", "apply,files,secrets,approve")


@pytest.fixture(scope="module")
def reviewer(served):
    return served.holder("*", "approve")


@pytest.fixture
def guarded(stack, ci, reviewer):
    name = f"guarded-{stack}"
    plan = ci.client.plan(THINGS, stack=name).wait().plan
    reviewer.client.approve(plan.id)
    ci.client.apply(plan_id=plan.id).wait()
    return name


def error_of(run):
    with pytest.raises(RunFailedError) as raised:
        run.wait()
    return raised.value.errors[""]


def test_ci_saves_a_plan_is_refused_and_applies_it_once_it_is_approved(served, ci, reviewer, stack):
    name = f"guarded-{stack}"
    plan = ci.json("plan", ci.write(THINGS), "--stack", name, "--json")["plan_id"]
    assert f"shadowplan approve {plan}" in ci.run("apply", "--plan", plan, code=1).stderr
    assert "author" in ci.run("approve", plan, code=1).stderr
    assert served.fleet.client.stacks(name) == []

    assert "1 of 1" in reviewer.run("approve", plan).stdout
    assert (
        f"Approvals: 1 of 1: {reviewer.name}. Planned by {ci.name}" in ci.run("show", plan).stdout
    )
    ci.run("apply", "--plan", plan)
    assert ci.client.outputs(name) == {"size": 1}


def test_each_approver_counts_once_and_only_for_that_plan(served, ci, reviewer, stack):
    name, second = f"twice-{stack}", served.holder("*", "approve")
    plan, twin = (ci.client.plan(THINGS, stack=name).wait().plan.id for _ in range(2))
    for approver, approved in ((reviewer, plan), (reviewer, plan), (second, twin)):
        approver.client.approve(approved)
    assert "1 of the 2 approvals" in str(error_of(ci.client.apply(plan_id=plan)))

    second.client.approve(plan)
    second.revoke()
    assert "1 of the 2 approvals" in str(error_of(ci.client.apply(plan_id=plan)))
    served.fleet.client.approve(plan)
    ci.client.apply(plan_id=plan).wait()


def pushed_without_b(client, stack):
    state = client.state(stack)
    return client.push_state(state | {"resources": state["resources"][:1]}, stack=stack, force=True)


def importing(client, stack):
    resources = {"terraform_data": THINGS["resource"]["terraform_data"] | {"c": {}}}
    return client.import_("terraform_data.c", "id-c", THINGS | {"resource": resources}, stack=stack)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda client, stack: client.apply(stack=stack, variables={"size": 2}), "1 to change"),
        (lambda client, stack: client.destroy(stack=stack), "2 to destroy"),
        (lambda client, stack: client.taint("terraform_data.a", stack=stack), "will be tainted"),
        (lambda client, stack: client.forget("terraform_data.a", stack=stack), "will be removed"),
        (
            lambda client, stack: client.move("terraform_data.a", "terraform_data.z", stack=stack),
            "moved to",
        ),
        (pushed_without_b, "terraform_data.b: will be removed"),
        (importing, 'imported from "id-c"'),
    ],
)
def test_even_the_key_changes_nothing_until_its_plan_is_approved(
    served, reviewer, guarded, change, shown
):
    client = served.fleet.client
    before = client.state(guarded)
    run = change(client, guarded)
    assert isinstance(error_of(run), ApprovalNeededError)
    assert isinstance(error_of(client.apply(plan_id=run.plan.id)), ApprovalNeededError)
    assert client.state(guarded) == before and shown in str(run.plan)

    reviewer.client.approve(run.plan.id)
    client.apply(plan_id=run.plan.id).wait()
    assert client.state(guarded)["resources"] != before["resources"]
    assert isinstance(error_of(client.apply(plan_id=run.plan.id)), StalePlanError)
    with pytest.raises(InputError, match="already applied"):
        reviewer.client.approve(run.plan.id)


def test_an_approved_edit_is_stale_once_state_has_changed(ci, reviewer, guarded):
    runs = [ci.client.taint(f"terraform_data.{name}", stack=guarded) for name in "ab"]
    for run in runs:
        error_of(run)
        reviewer.client.approve(run.plan.id)
    ci.client.apply(plan_id=runs[0].plan.id).wait()
    assert isinstance(error_of(ci.client.apply(plan_id=runs[1].plan.id)), StalePlanError)


def test_a_refresh_stores_no_files_variables_or_outputs_of_its_own(ci, guarded):
    before = ci.client.state(guarded)
    ci.client.refresh(stack=guarded, variables={"size": 9}).wait()
    ci.client.refresh(THINGS | {"output": {"size": {"value": 7}}}, stack=guarded).wait()
    assert ci.client.state(guarded) == before
    assert not ci.client.plan(stack=guarded).wait().plan.has_changes


def test_an_apply_does_not_ask_when_it_could_not_go_ahead(ci, guarded):
    done = ci.run("apply", "--stack", guarded, "--var", "size=3", input="yes\n", code=1)
    assert 'Only "yes"' not in done.stdout and "shadowplan approve plan-" in done.stderr


def test_a_roll_out_saves_its_plans_and_holds_those_stacks(served, reviewer, guarded):
    client = served.fleet.client
    changed = json.loads(json.dumps(THINGS).replace('"b": {}', '"b": {"input": "new"}'))
    with served.fleet.inside():
        report = client.rollout(changed, stack=guarded)
    (reason,) = report.held[guarded]
    assert (report.applied, report.failed) == ([], {})

    plan = next(word.strip("`.") for word in reason.split() if word.startswith("plan-"))
    reviewer.client.approve(plan)
    client.apply(plan_id=plan).wait()
    assert attributes(client.state(guarded))["terraform_data.b"]["input"]["value"] == "new"


def test_a_stack_of_only_outputs_is_not_deleted_without_an_approved_destroy(ci, reviewer, stack):
    name = f"guarded-{stack}"

    def carry_out(*source, **options):
        plan = ci.client.plan(*source, stack=name, **options).wait().plan
        reviewer.client.approve(plan.id)
        ci.client.apply(plan_id=plan.id).wait()

    carry_out({"output": {"region": {"value": "eu"}}})
    with pytest.raises(InputError, match="only approved plans"):
        ci.client.delete_stack(name)
    carry_out(destroy=True)
    ci.client.delete_stack(name)


def test_the_apply_of_an_approved_import_takes_only_ephemeral_variables(ci, reviewer, stack):
    name = f"guarded-{stack}"
    variables = THINGS["variable"] | {"ticket": {"ephemeral": True}}
    files = THINGS | {"variable": variables}
    plan = ci.client.plan(files, stack=name, variables={"ticket": "a"}).wait().plan
    reviewer.client.approve(plan.id)
    assert ci.finish(name, kind="apply", plan_id=plan.id, variables={"ticket": "a"})["ended"]
    forgetting = ci.client.forget("terraform_data.b", stack=name)
    error_of(forgetting)
    reviewer.client.approve(forgetting.plan.id)
    ci.client.apply(plan_id=forgetting.plan.id).wait()
    saved = ci.finish(name, kind="import", targets=["terraform_data.b"], object_id="id-b")
    reviewer.client.approve(saved["plan_id"])

    def applying(text):
        given = [{"origin": "other.tfvars", "text": text}]
        return {"kind": "apply", "plan_id": saved["plan_id"], "given": given}

    refused = ci.request("POST", f"stacks/{name}/runs", applying("size = 9\n"))
    assert refused.status == 400 and "var.size" in refused.text
    assert ci.finish(name, **applying('size = 1\nticket = "b"\n'))["status"] == "succeeded"
    assert ci.get("preview-targets?patterns=" + name).json["stacks"][0]["variable_files"] == []
