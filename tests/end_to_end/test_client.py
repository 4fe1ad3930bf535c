import base64
import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

import shadowplan
from shadowplan import Client, InputError, ProviderError, RunFailedError
from shadowplan.journal.connection import redis_of
from tests.support.project import actions, attributes

TENANT = {
    "variable": {"size": {"type": "number", "default": 2}},
    "resource": {"random_pet": {"name": {"length": "${var.size}"}}},
    "output": {"endpoint": {"value": "https://${random_pet.name.id}"}, "half": {"value": 0.5}},
}


@pytest.fixture
def client(either_way):
    return either_way.client


def test_a_stack_is_applied_read_refreshed_and_destroyed(client, stack):
    run = client.apply(TENANT, stack=stack, variables={"size": 3})
    assert client.run(run.id).wait().status == "succeeded"
    assert actions(run.plan) == {"random_pet.name": ["create"]}
    assert "1 to add" in str(run.plan)

    pet = attributes(client.state(stack))["random_pet.name"]["id"]
    assert pet.count("-") == 2
    assert json.dumps(client.outputs(stack)) == json.dumps(
        {"endpoint": f"https://{pet}", "half": 0.5}
    )

    refreshed = client.refresh(stack=stack, targets=["random_pet.name"]).wait()
    assert not refreshed.plan.json().get("resource_drift")
    assert not client.plan(stack=stack).wait().plan.has_changes

    client.destroy(stack=stack).wait()
    assert (client.state(stack)["resources"], client.outputs(stack)) == ([], {})


def test_a_repeated_idempotency_key_returns_the_same_run(client, stack, api):
    with ThreadPoolExecutor(8) as threads:
        enqueue = lambda _: client.apply(api.stack("a"), stack=stack, idempotency_key="order 7")  # noqa: E731
        runs = list(threads.map(enqueue, range(16)))
    assert len({run.id for run in runs}) == 1
    runs[0].wait()

    again = client.apply(api.stack("a", "b"), stack=stack, idempotency_key="order 7")
    assert (again.id, again.status, api.names()) == (runs[0].id, "succeeded", ["a"])
    assert client.apply(stack=stack, idempotency_key="order 8").wait().id != again.id


def test_a_failed_run_gives_a_typed_error_for_each_instance(client, stack, api):
    api.fail("create", "b", status=400)
    run = client.apply(api.stack("a", "b"), stack=stack)
    with pytest.raises(RunFailedError, match=r"restapi_object\.b") as raised:
        run.wait()

    failure = pickle.loads(pickle.dumps(raised.value))
    assert (failure.run_id, run.status) == (run.id, "failed")
    assert {address: type(error) for address, error in failure.errors.items()} == {
        "restapi_object.b": ProviderError
    }
    assert list(attributes(client.state(stack))) == ["restapi_object.a"]


def test_a_wait_that_times_out_leaves_the_run_going(client, stack, api):
    gate = api.hold("create")
    run = client.apply(api.stack("a"), stack=stack)
    gate.wait()
    with pytest.raises(TimeoutError, match=run.id):
        run.wait(timeout=0.05)
    gate.open()
    assert run.wait().status == "succeeded"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_one_client_serves_forks(client, stack):
    client.apply(TENANT, stack=stack).wait()
    fork = multiprocessing.get_context("fork")
    names = [f"{stack}-{number}" for number in range(3)]
    children = [
        fork.Process(target=lambda n=n: client.apply(TENANT, stack=n).wait()) for n in names
    ]
    for child in children:
        child.start()
    client.refresh(stack=stack).wait()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert all(client.outputs(name)["endpoint"] for name in names)


def test_the_client_ignores_the_hosts_celery_and_sentry_and_may_go_away(either_way, stack, api):
    gate = api.hold("create")
    program = (
        "import json, sys; from shadowplan import Client\n"
        "print(Client().apply(json.loads(sys.argv[1]), stack=sys.argv[2]).id)\n"
        "assert not {'celery', 'kombu', 'sentry_sdk', 'grpc'} & set(sys.modules)"
    )
    env = either_way.env | {"CELERY_BROKER_URL": "memory://"}
    command = [sys.executable, "-c", program, json.dumps(api.stack("a")), stack]
    run_id = subprocess.check_output(command, env=env, text=True).strip()
    gate.wait()
    gate.open()
    assert either_way.client.run(run_id).wait().stack == stack
    assert api.names() == ["a"]


def test_a_plan_saved_by_one_worker_is_applied_by_another(fleet, api):
    planner = fleet.worker("--queues", "diff")
    plan = fleet.client.plan(api.stack("a"), stack="shop").wait().plan
    planner.terminate()
    assert (planner.wait(), api.names()) == (0, [])

    fleet.worker("--queues", "apply")
    run = fleet.client.apply(plan_id=plan.id).wait()
    assert (run.plan.id, api.names()) == (plan.id, ["a"])


def test_a_message_is_msgpack_and_carries_only_the_runs_id(fleet):
    run = fleet.client.apply(TENANT, stack="shop")
    with fleet.journal() as journal:
        (message,) = map(json.loads, redis_of(journal).lrange("diff", 0, -1))
    assert message["content-type"] == "application/x-msgpack"
    assert message["headers"]["task"] == "shadowplan.diff"
    assert msgpack.unpackb(base64.b64decode(message["body"]))[:2] == [[run.id], {}]

    assert fleet.client.cancel(run.id).status == "cancelled"
    with pytest.raises(RunFailedError, match="cancelled"):
        run.wait()


def test_with_no_url_it_runs_the_embedded_fleet_and_closing_waits_for_its_runs(project):
    with project.inside(), Client() as client:
        client.apply(TENANT)
    assert project.run("output", "endpoint", "--raw").stdout.startswith("https://")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda client: client.apply(TENANT), "must be named"),
        (lambda client: client.apply(TENANT, stack="a/b"), "cannot name a stack"),
        (lambda client: client.apply({"resorce": {}}, stack="a"), 'mean "resource"'),
        (lambda client: client.apply(TENANT, stack="a", variables={"sise": 1}), "sise"),
        (lambda client: client.apply(TENANT, stack="a", targets=["pet"]), "not an address"),
        (lambda client: client.apply(TENANT, plan_id="plan-" + "0" * 20), "as it is"),
        (lambda client: client.apply(plan_id="plan-" + "0" * 20), "no plan"),
        (lambda client: client.run("latest"), "not the id of a run"),
        (lambda client: client.run("run-" + "0" * 20), "no run"),
        (lambda client: client.outputs("never-applied"), "no stack"),
        (lambda client: client.resolve("random_pet.a", stack="a"), "id, or say that it is absent"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_queued(client, call, words):
    with pytest.raises(InputError, match=words):
        call(client)


def test_every_public_name_can_be_imported():
    assert all(getattr(shadowplan, name) is not None for name in shadowplan.__all__)
