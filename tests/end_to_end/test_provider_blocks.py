"""Provider aliases, configurations that refer to resources, and versions."""

from itertools import pairwise

import pytest

from shadowplan.errors import RunFailedError
from tests.support import parts
from tests.support.api import Api
from tests.support.project import Fleet, actions

TOKEN = "${data.local_file.token.content}"


def calls(api, since=0):
    return [
        (one.operation, one.headers.get("Authorization", "").removeprefix("Bearer "))
        for one in api.requests[since:]
    ]


def with_token(api, file, *names):
    config = api.stack(*names, provider={"bearer_token": TOKEN})
    return config | {"data": {"local_file": {"token": {"filename": str(file)}}}}


def test_each_object_goes_to_its_alias_also_after_it_has_left_the_stack(client, stack, api):
    with Api() as other:
        config = api.stack("a", "b")
        config["provider"]["restapi"] = [api.provider(), other.provider(alias="other")]
        config["resource"]["restapi_object"]["b"]["provider"] = "restapi.other"
        client.apply(config, stack=stack).wait()
        assert (api.names(), other.names()) == (["a"], ["b"])
        with pytest.raises(RunFailedError, match="Put its provider block back"):
            client.apply(api.stack("a"), stack=stack).wait()
        del config["resource"]["restapi_object"]["b"]
        client.apply(config, stack=stack).wait()
        assert (api.names(), other.names()) == (["a"], [])


def test_a_provider_is_configured_from_a_resource_that_the_run_makes(client, stack, api):
    def config(*names, length):
        made = api.stack(*names, provider={"bearer_token": "${random_string.t.result}"})
        made.setdefault("resource", {})["random_string"] = {
            "t": {"length": length, "special": False}
        }
        return made | {"output": {"token": {"value": "${random_string.t.result}"}}}

    client.apply(config("a", length=8), stack=stack).wait()
    token = client.outputs(stack)["token"]
    assert set(calls(api)) <= {("create", token), ("read", token)}
    client.destroy(stack=stack).wait()
    assert calls(api)[-1] == ("delete", token)
    assert client.state(stack)["resources"] == []


def test_a_token_from_a_data_source_is_always_read_afresh(client, stack, api, tmp_path):
    file = tmp_path / "token"
    api.objects["old"] = {"id": "old", "name": "c"}
    everything = with_token(api, file, "a", "b", "c")
    runs = {
        "import": lambda: client.import_(
            "restapi_object.c", "/objects/old", everything, stack=stack
        ),
        "apply": lambda: client.apply(everything, stack=stack),
        "refresh": lambda: client.refresh(stack=stack),
        "remove": lambda: client.apply(with_token(api, file, "a", "b"), stack=stack),
        "target": lambda: client.destroy(stack=stack, targets=["restapi_object.a"]),
        "destroy": lambda: client.destroy(stack=stack),
    }
    for token, run in runs.items():
        seen = len(api.requests)
        file.write_text(token)
        run().wait()
        assert {sent for _, sent in calls(api, seen)} == {token}
    assert (api.names(), client.state(stack)["resources"]) == ([], [])


def test_a_delete_waits_for_the_new_resource_that_configures_its_provider(client, stack, api):
    client.apply(api.stack("a"), stack=stack).wait()
    config = api.stack(provider={"bearer_token": "${random_pet.t.id}"})
    config["resource"] = {"random_pet": {"t": {}}}
    config["output"] = {"token": {"value": "${random_pet.t.id}"}}
    client.apply(config, stack=stack, refresh=False).wait()
    assert calls(api)[-1] == ("delete", client.outputs(stack)["token"])


def test_the_api_sees_each_call_end_before_the_next_in_order_begins(client, stack, api):
    def chain(path):
        config = api.stack(
            "a", b={"a": "${restapi_object.a.id}"}, c={"b": "${restapi_object.b.id}"}
        )
        config["resource"]["restapi_object"]["a"] |= {
            "force_new": [path],
            "lifecycle": {"create_before_destroy": True},
        }
        return config

    api.delay(0.05)
    client.apply(chain("one"), stack=stack).wait()
    client.apply(chain("one"), stack=stack, replace=["restapi_object.a"]).wait()
    client.apply(api.stack(), stack=stack).wait()
    changes = [one for one in api.requests if one.operation != "read"]
    assert [f"{one.operation} {one.name}" for one in changes] == [
        *("create a", "create b", "create c"),
        *("create a", "update b", "delete a"),
        *("delete c", "delete b", "delete a"),
    ]
    assert all(one.ended <= after.time for one, after in pairwise(changes))


def test_a_stack_stays_on_its_provider_version_until_upgrade(tmp_path, redis_url):
    old, new = "3.7.2", parts.CURRENT["random"]
    fleet = Fleet(tmp_path, redis_url, parts.plugin_dir(random=[old, new]))

    def applied(constraint, **options):
        required = {"random": {"source": "hashicorp/random", "version": constraint}}
        config = {"terraform": {"required_providers": required}}
        config["resource"] = {"random_pet": {"a": {}}}
        plan = fleet.client.apply(config, stack="shop", **options).wait().plan
        with fleet.journal() as journal:
            version = journal.head("shop", "random_pet.a").state.applied.subject.version
        return version, list(actions(plan))

    try:
        fleet.worker()
        assert applied(old) == (old, ["random_pet.a"])
        assert applied("~> 3.0") == (old, [])
        assert applied("~> 3.0", upgrade=True) == (new, [])
        assert applied("~> 3.0") == (new, [])
        assert applied("< 3.8") == (old, [])
        fleet.check_replay()
    finally:
        fleet.close()
