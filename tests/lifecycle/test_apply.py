import msgpack
import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.lifecycle.provider import APPLY, PLAN, READ, VALIDATE, CallFailed
from shadowplan.values.codec import NULL
from tests.support.machines import Bench, error, said


@pytest.fixture
def bench():
    return Bench()


def test_a_create_plans_again_and_stores_what_the_stack_says(bench):
    planned = bench.diff(None, {"size": UNKNOWN})
    bench.add(PLAN, planned_private=b"again")
    lifecycle = Lifecycle(create_before_destroy=True)
    result = bench.apply("create", planned, {"size": 2}, dependencies=("a.b",), lifecycle=lifecycle)
    assert bench.methods == [VALIDATE, PLAN, APPLY]
    assert bench.requests(APPLY)[0]["planned_private"] == b"again"
    stored = result.object
    assert (stored.dependencies, stored.create_before_destroy) == (("a.b",), True)
    assert (stored.build, stored.tainted, bench.state(stored)["size"]) == ("one", False, 2)
    assert stored.sensitive == ((("get_attr", "password"),),)


def test_an_update_sends_the_original_config_and_skips_a_repeated_validation(bench):
    config, lifecycle = {"size": 2, "name": "b"}, Lifecycle(ignore_changes=("name",))
    planned = bench.diff(bench.create(size=1, name="a"), config, lifecycle=lifecycle)
    result = bench.apply("update", planned, config, lifecycle=lifecycle, validated=True)
    assert bench.methods == [PLAN, APPLY]
    assert bench.requests(APPLY)[0]["config"] == bench.config(config).value
    assert bench.state(result.object)["name"] == "a"


def test_s31_a_known_value_may_not_change_at_apply(bench):
    planned = bench.diff(bench.create(size=1), {"size": 2})
    result = bench.apply("update", planned, {"size": 3})
    assert ([one.path for one in result.errors], result.object) == ([("size",)], planned.object)
    assert (APPLY not in bench.methods, bench.after(planned)["size"]) == (True, 2)


def test_the_mismatch_error_holds_neither_secret(bench):
    planned = bench.diff(bench.create(), {"tags": {"key-one": "first"}}, sensitive=[("tags",)])
    result = bench.apply("update", planned, {"tags": {"key-one": "second"}}, sensitive=[("tags",)])
    assert [one.path for one in result.errors] == [("tags",)]
    assert not any(secret in said(result) for secret in ("key-one", "first", "second"))


def test_s32_an_unknown_that_resolves_to_the_prior_value_needs_no_apply(bench):
    planned = bench.diff(bench.create(size=1), {"size": UNKNOWN})
    result = bench.apply("update", planned, {"size": 1})
    assert (planned.change.action, APPLY in bench.methods) == ("update", False)
    assert (result.object, result.diagnostics) == (planned.object, ())


def test_s33_an_update_may_not_become_a_replacement(bench):
    planned = bench.diff(bench.create(size=1), {"size": 2})
    bench.add(PLAN, requires_replace=[["size"]])
    result = bench.apply("update", planned, {"size": 2})
    assert ("became a replacement" in said(result), APPLY in bench.methods) == (True, False)


@pytest.mark.parametrize("config", [{"zone": "b"}, None])
def test_s35_the_delete_of_a_replacement_or_destroy_keeps_value_and_private_data(config):
    bench = Bench(plan_destroy=True)
    stored = bench.create(zone="a")
    bench.add(PLAN, planned_private=b"timeouts")
    planned = bench.diff(stored, config)
    assert (bench.apply("delete", planned).object, bench.methods) == (None, [APPLY])
    assert bench.requests(APPLY)[0] == {
        "type_name": "machine",
        "prior_state": planned.change.before.value,
        "planned_state": NULL,
        "config": NULL,
        "planned_private": b"timeouts",
    }


def test_s35_an_update_deletes_nothing(bench):
    planned = bench.diff(bench.create(size=1), {"size": 2})
    bench.apply("update", planned, {"size": 2})
    assert [request["planned_state"] == NULL for request in bench.requests(APPLY)] == [False]


def test_a_replacement_stays_one_when_its_unknown_trigger_resolves_to_the_old_value(bench):
    planned = bench.diff(bench.create(zone="a"), {"zone": UNKNOWN})
    bench.apply("delete", planned)
    assert bench.state(bench.apply("create", planned, {"zone": "a"}).object)["id"] == "m-2"


def test_a_deposed_object_is_destroy_planned_afresh():
    bench = Bench(plan_destroy=True)
    planned = bench.diff(bench.create(zone="a"), {"zone": "b"})
    bench.add(PLAN, planned_private=b"afresh")
    assert bench.apply("delete", planned, deposed="0a1b2c3d").object is None
    assert bench.requests(APPLY)[0]["planned_private"] == b"afresh"


def test_a_change_of_sensitivity_alone_rewrites_state_without_an_apply(bench):
    planned = bench.diff(
        bench.create(tags={"k": "v"}), {"tags": {"k": "v"}}, sensitive=[("tags", "k")]
    )
    result = bench.apply("update", planned, {"tags": {"k": "v"}}, sensitive=[("tags", "k")])
    assert (planned.change.action, APPLY in bench.methods) == ("update", False)
    assert (("get_attr", "tags"), ("index", "k")) in result.object.sensitive


def test_keep_makes_no_call_and_changes_only_dependencies(bench):
    planned = bench.diff(bench.create(), {})
    assert bench.apply("keep", planned).object == planned.object
    kept = bench.apply("keep", planned, dependencies=("a.b",)).object
    assert (kept, bench.calls) == (replace(planned.object, dependencies=("a.b",)), [])


@pytest.mark.parametrize(
    ("step", "fields", "size", "tainted"),
    [
        ("create", {"diagnostics": error()}, 2, True),
        ("create", {"diagnostics": error(), "new_state": NULL}, None, None),
        ("create", {"new_state": NULL}, None, None),
        ("create", {"new_state": b"\xc1"}, 2, True),
        ("create", {"new_state": b"\xd4\x00\x00"}, 2, True),
        ("update", {"diagnostics": error()}, 2, False),
        ("update", {"diagnostics": error(), "new_state": NULL}, 1, False),
        ("update", {"new_state": NULL}, 1, False),
        ("update", {"new_state": "[1]"}, 1, False),
        ("delete", {"diagnostics": error()}, 1, False),
        ("delete", {"new_state": '{"id": "m-1", "size": 9}'}, 9, False),
        ("delete", {"new_state": b"\xc1"}, 1, False),
    ],
)
def test_what_a_failed_apply_leaves_in_the_state(bench, step, fields, size, tainted):
    config = None if step == "delete" else {"size": 2}
    planned = bench.diff(None if step == "create" else bench.create(size=1), config)
    bench.add(APPLY, **fields)
    result = bench.apply(step, planned, config)
    left = result.object and (bench.state(result.object)["size"], result.object.tainted)
    assert (len(result.errors), left) == (1, size and (size, tainted))


def test_the_id_in_an_ill_typed_answer_is_saved(bench):
    planned = bench.diff(None, {"size": 2})
    bench.add(APPLY, new_state=msgpack.packb({"id": "m-7", "size": [], "extra": 1}), private=b"p")
    stored = bench.apply("create", planned, {"size": 2}).object
    assert (bench.state(stored)["id"], stored.tainted, stored.private) == ("m-7", True, b"p")


@pytest.mark.parametrize(
    ("changes", "legacy", "path"),
    [
        ({"size": 3}, False, ("size",)),
        ({"size": 3}, True, None),
        ({"etag": UNKNOWN}, True, ("etag",)),
    ],
)
def test_an_inconsistent_create_is_saved_tainted(bench, changes, legacy, path):
    planned = bench.diff(None, {"size": 2})
    bench.answer_with(APPLY, "new_state", **changes)
    bent = bench.bend[APPLY]
    bench.bend[APPLY] = lambda response: bent(response) | {"legacy_type_system": legacy}
    result = bench.apply("create", planned, {"size": 2})
    assert [one.path for one in result.errors] == ([path] if path else [])
    assert (result.object.tainted, bench.state(result.object)["id"]) == (bool(path), "m-1")


def test_a_failed_update_keeps_the_old_secret_marked(bench):
    secret = {"name": "hunter2"}
    created = bench.diff(None, secret, sensitive=[("name",)])
    stored = bench.apply("create", created, secret, sensitive=[("name",)]).object
    planned = bench.diff(stored, {"name": "public"})
    bench.add(APPLY, new_state=planned.change.before.value, diagnostics=error())
    assert (("get_attr", "name"),) in bench.apply(
        "update", planned, {"name": "public"}
    ).object.sensitive


def test_an_unanswered_apply_propagates(bench):
    def hang_up(response):
        raise CallFailed("gone")

    planned = bench.diff(None, {})
    bench.bend[APPLY] = hang_up
    with pytest.raises(CallFailed):
        bench.apply("create", planned, {})


@pytest.mark.parametrize(
    ("step", "remote", "applies", "size", "failed"),
    [
        ("update", {}, True, 2, False),
        ("update", {"size": 2}, False, 2, False),
        ("update", None, False, None, False),
        ("update", {"zone": "moved"}, False, 1, True),
        ("update", {"etag": "surprise"}, False, 1, True),
        ("delete", {}, True, None, False),
        ("delete", None, False, None, False),
    ],
)
def test_an_interrupted_step_is_refreshed_and_planned_again(
    bench, step, remote, applies, size, failed
):
    config = {"size": 2} if step == "update" else None
    planned = bench.diff(bench.create(size=1), config)
    bench.remote["m-1"] = remote
    result = bench.apply(step, planned, config, recovering=True)
    assert (bench.methods[0], APPLY in bench.methods, bool(result.errors)) == (
        READ,
        applies,
        failed,
    )
    assert (result.object and bench.state(result.object)["size"]) == size
