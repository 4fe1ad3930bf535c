import json

import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN
from shadowplan.lifecycle.hooks import Hooks
from shadowplan.lifecycle.jobs import ImportJob, Lifecycle, RefreshJob
from shadowplan.lifecycle.provider import (
    IMPORT,
    PLAN,
    POST_DIFF,
    PRE_DIFF,
    READ,
    READ_DATA,
    UPGRADE,
    UPGRADE_IDENTITY,
    VALIDATE,
    VALIDATE_DATA,
    CallFailed,
)
from shadowplan.values.codec import NULL
from shadowplan.values.schema import AttributeSchema, BlockSchema
from tests.support.machines import Bench, error, said

IDENTITY = BlockSchema(attributes={"arn": AttributeSchema(notation="string", required=True)})


@pytest.fixture
def bench():
    return Bench()


def watch(bench):
    events = []
    bench.hooks = Hooks((("pre", events.append),), (("post", events.append),))
    return events


def refuse(event):
    raise ValueError("not today")


def test_s21_ignore_changes_does_not_affect_a_creation(bench):
    result = bench.diff(None, {"size": 2}, ignore=["size"])
    assert (result.change.action, result.object) == ("create", None)
    assert (bench.after(result)["size"], bench.after(result)["id"]) == (2, UNKNOWN)


def test_s22_a_replacement_is_planned_twice_but_fires_each_hook_once(bench):
    stored, events = bench.create(zone="a"), watch(bench)
    answers = iter([b"first", b"second"])
    bench.bend[PLAN] = lambda response: response | {"planned_private": next(answers)}
    result = bench.diff(stored, {"zone": "b"})
    assert bench.methods == [READ, VALIDATE, PRE_DIFF, PLAN, PLAN, POST_DIFF]
    change, second = result.change, bench.requests(PLAN)[1]
    assert (change.action, change.reason) == ("delete-create", "replace_because_cannot_update")
    assert (change.replace_paths, change.private) == ((("zone",),), b"second")
    assert (second["prior_state"], second["prior_private"]) == (NULL, b"first")
    assert [(e.action, e.prior["zone"], e.new["id"]) for e in events] == [
        ("", "a", "m-1"),
        ("delete-create", "a", UNKNOWN),
    ]


def test_s23_a_failed_pre_hook_stops_the_diff_before_the_provider_plans(bench):
    stored = bench.create(size=1)
    bench.hooks = Hooks((("freeze:refuse", refuse),), (("post", pytest.fail),))
    result = bench.diff(stored, {"size": 2})
    assert (result.change, bench.methods[-1]) == (None, PRE_DIFF)
    assert [(one.summary, one.origin) for one in result.errors] == [("not today", "veto")]
    assert "freeze:refuse" in said(result)


def test_s24_a_failed_post_hook_leaves_no_change(bench):
    stored = bench.create(size=1)
    bench.hooks = Hooks((), (("refuse", refuse),))
    result = bench.diff(stored, {"size": 2})
    assert (result.change, result.object, len(result.errors)) == (None, stored, 1)


def test_s25_a_tainted_object_is_replaced_from_the_full_config_in_one_plan(bench):
    result = bench.diff(replace(bench.create(size=1), tainted=True), {"size": 2}, ignore=["size"])
    assert (result.change.action, result.change.reason) == (
        "delete-create",
        "replace_because_tainted",
    )
    assert (bench.after(result)["size"], bench.methods.count(PLAN)) == (2, 1)
    assert bench.schema.codec.decode(result.change.before.value)["size"] == 1


def test_s26_a_deposed_object_gets_its_own_delete(bench):
    deposed, current = bench.create(size=1), bench.create(size=1)
    assert bench.diff(current, {"size": 1}).change.action == "no-op"
    guarded = Lifecycle(prevent_destroy=True)
    assert (
        bench.diff(deposed, None, deposed="0a1b2c3d", lifecycle=guarded).change.action == "delete"
    )


def test_s27_ignore_changes_matches_whole_names(bench):
    stored = bench.create(name="a", name_prefix="a")
    after = bench.after(bench.diff(stored, {"name": "b", "name_prefix": "b"}, ignore=["name"]))
    assert (after["name"], after["name_prefix"]) == ("a", "b")


def test_s28_ignoring_the_only_reason_to_replace_leaves_an_update(bench):
    result = bench.diff(bench.create(zone="a", size=1), {"zone": "b", "size": 2}, ignore=["zone"])
    assert (result.change.action, bench.after(result)["id"]) == ("update", "m-1")


def test_s29_an_unknown_reason_replaces_and_ignored_values_come_back(bench):
    stored = bench.create(zone="a", size=1)
    result = bench.diff(stored, {"zone": UNKNOWN, "size": 2}, ignore=["size"])
    assert (result.change.action, bench.after(result)["size"]) == ("delete-create", 2)


def test_s30_ignoring_all_gives_no_change(bench):
    stored = bench.create(zone="a", size=1, password="old")
    new = {"zone": "b", "size": 2, "disk": [{"size": 1}]}
    assert bench.diff(stored, new, lifecycle=Lifecycle(ignore_all=True)).change.action == "no-op"


def test_s34_a_destroy_fires_hooks_only_if_there_is_an_object(bench):
    stored, events = bench.create(), watch(bench)
    assert (bench.diff(None, None).change, bench.calls) == (None, [])
    result = bench.diff(stored, None, delete_reason="delete_because_no_resource_config")
    assert (result.change.action, [event.action for event in events]) == ("delete", ["", "delete"])
    assert result.change.reason == "delete_because_no_resource_config"


@pytest.mark.parametrize(("plan_destroy", "private"), [(False, b"read"), (True, b"planned")])
def test_a_destroy_asks_the_provider_only_if_it_plans_destroys(plan_destroy, private):
    bench = Bench(plan_destroy=plan_destroy)
    stored = bench.create()
    bench.add(READ, private=b"read")
    bench.add(PLAN, planned_private=b"planned")
    assert bench.diff(stored, None).change.private == private


@pytest.mark.parametrize(("config", "action"), [({}, "create"), (None, None)])
def test_a_vanished_object_is_drift(bench, config, action):
    stored = bench.create()
    bench.remote["m-1"] = None
    result = bench.diff(stored, config)
    assert (result.object, result.drift.action) == (None, "delete")
    assert (result.change and result.change.action) == action


@pytest.mark.parametrize(
    ("config", "tainted", "refused"),
    [
        ({"zone": "a", "size": 2}, False, False),
        ({"zone": "b"}, False, True),
        ({"zone": "a"}, True, True),
        (None, False, True),
    ],
)
def test_prevent_destroy_refuses_deletes_and_replacements(bench, config, tainted, refused):
    stored = replace(bench.create(zone="a"), tainted=tainted)
    result = bench.diff(stored, config, lifecycle=Lifecycle(prevent_destroy=True))
    assert [one.origin for one in result.errors] == ["input"] * refused
    assert ("prevent_destroy" in said(result), result.change is None) == (refused, refused)


def test_a_forced_replacement_keeps_its_reason_and_order(bench):
    forced = {"replace_reason": "replace_by_request"}
    first = Lifecycle(create_before_destroy=True)
    change = bench.diff(bench.create(), {}, lifecycle=first, **forced).change
    assert (change.action, change.reason) == ("create-delete", "replace_by_request")
    assert bench.diff(None, {}, **forced).change.action == "create"


def test_another_builds_object_is_upgraded_and_comes_back_untouched_if_equal(bench):
    own = bench.create(size=1)
    spaced = json.dumps(json.loads(own.attributes), indent=2).encode()
    foreign = replace(own, attributes=spaced, build="", sensitive=(), extra=b'{"x":1}')
    result = bench.diff(foreign, {"size": 1})
    assert (bench.methods[0], result.object, result.change.action) == (UPGRADE, foreign, "no-op")
    bench.remote["m-1"] = {"size": 5}
    drifted = bench.diff(foreign, {"size": 1}).object
    assert (drifted.build, drifted.extra, bench.state(drifted)["size"]) == ("one", b'{"x":1}', 5)


def test_undeclared_attributes_are_stripped_before_an_upgrade(bench):
    stored = replace(bench.create(), build="", attributes=b'{"id":"m-1","gone":1,"disk":[{"x":1}]}')
    bench.diff(stored, {})
    assert bench.requests(UPGRADE)[0]["raw_state"] == {"json": b'{"id":"m-1","disk":[{}]}'}


def test_state_from_a_newer_schema_is_refused_without_a_call(bench):
    stored = replace(bench.create(), schema_version=3)
    result = bench.diff(stored, {})
    assert ("newer provider" in said(result), bench.calls, result.object) == (True, [], stored)


def test_an_older_identity_is_upgraded_and_passed_on():
    bench = Bench(identity=IDENTITY, identity_version=1)
    stored = replace(bench.create(), identity=b'{"name":"a"}')
    upgraded = IDENTITY.codec.encode({"arn": "arn:a"})
    bench.add(UPGRADE_IDENTITY, upgraded_identity=upgraded)
    result = bench.diff(stored, {})
    assert bench.requests(READ)[0]["current_identity"] == upgraded
    assert bench.requests(PLAN)[0]["prior_identity"] == upgraded
    assert (result.object.identity, result.object.identity_version) == (b'{"arn":"arn:a"}', 1)


def test_requests_carry_capabilities_and_meta_and_no_empty_field():
    bench = Bench(provider_meta=True)
    bench.diff(None, {})
    (request,) = bench.requests(PLAN)
    assert request["client_capabilities"] == {"write_only_attributes_allowed": True}
    assert (request["provider_meta"], all(request.values())) == (NULL, True)


@pytest.mark.parametrize(
    ("method", "fields", "expected"),
    [
        (READ, {"diagnostics": error("throttled")}, "throttled"),
        (READ, {"new_state": b"\x81\xa1a\x01"}, "invalid new state"),
        (READ, {"new_state": b"\xd4\x00\x00"}, "whole object is unknown"),
        (READ, {"deferred": {"reason": 1}}, "put off its answer"),
        (PLAN, {"planned_state": NULL}, "planned no object"),
        (PLAN, {"planned_state": "{"}, "not valid JSON"),
        (PLAN, {"requires_replace": [["tags", "nope"]]}, "does not exist"),
    ],
)
def test_a_bad_answer_fails_the_diff_and_keeps_the_object(bench, method, fields, expected):
    stored = bench.create()
    bench.add(method, **fields)
    result = bench.diff(stored, {})
    assert (result.change, result.object) == (None, stored)
    assert expected in said(result)


def test_only_the_legacy_sdk_may_plan_against_the_config(bench):
    stored = bench.create(name="a", size=1)
    bench.answer_with(PLAN, "planned_state", name="HASHED", size=7)
    assert {one.path for one in bench.diff(stored, {"name": "b"}).errors} == {("name",), ("size",)}
    bent = bench.bend[PLAN]
    bench.bend[PLAN] = lambda response: bent(response) | {"legacy_type_system": True}
    after = bench.after(bench.diff(stored, {"name": "b"}, ignore=["name"]))
    assert (after["name"], after["size"]) == ("a", 7)


def test_a_providers_message_is_scrubbed_of_sensitive_values(bench):
    bench.add(VALIDATE, diagnostics=error('bad "hunter2" in plain-zone, k3y-name'))
    config = {"password": "hunter2", "zone": "plain-zone", "tags": {"k3y-name": "v"}}
    result = bench.diff(None, config, sensitive=[("tags",)])
    assert result.errors[0].summary == 'bad "(sensitive value)" in plain-zone, (sensitive value)'


def test_a_refresh_reports_drift_and_whether_it_matters(bench):
    stored, config = bench.create(zone="a"), bench.config({"zone": "a"})
    assert bench.run(RefreshJob, stored=stored).object == stored
    bench.remote["m-1"] = {"zone": "b"}
    result = bench.run(RefreshJob, stored=stored, config=config, replan=True)
    assert (result.drift.action, result.change.action) == ("update", "delete-create")


def test_a_failed_plan_after_a_refresh_is_only_a_warning(bench):
    def hang_up(response):
        raise CallFailed("gone")

    stored = bench.create()
    bench.remote["m-1"] = {"size": 3}
    for bend in (lambda response: {"diagnostics": error()}, hang_up):
        bench.bend[PLAN] = bend
        result = bench.run(RefreshJob, stored=stored, config=bench.config({}), replan=True)
        assert [one.severity for one in result.diagnostics] == ["warning"]
        assert (result.change, bench.state(result.object)["size"]) == (None, 3)


def test_an_import_reads_the_object_and_marks_it_from_its_config(bench):
    bench.remote["m-9"] = {"name": "found"}
    config = bench.config({"name": "found"}, [("name",)])
    stored = bench.run(ImportJob, id="m-9", config=config, dependencies=("x.y",)).object
    assert (bench.methods, stored.dependencies, stored.build) == ([IMPORT, READ], ("x.y",), "one")
    assert bench.diff(stored, {"name": "found"}, sensitive=[("name",)]).change.action == "no-op"
    assert "no object with this id" in said(bench.run(ImportJob, id="m-0"))
    assert "already has an object" in said(bench.run(ImportJob, id="m-9", stored=stored))


def test_a_data_source_is_read_while_planning_when_it_can_be():
    bench = Bench(mode="data")
    result = bench.diff(None, {"zone": "a"})
    assert (result.change.action, bench.methods) == ("no-op", [VALIDATE_DATA, READ_DATA])
    assert bench.after(result)["total"] == bench.state(result.object)["total"] == 0
    bench.remote["m-1"] = {}
    refreshed = bench.run(RefreshJob, stored=result.object, config=bench.config({"zone": "a"}))
    assert refreshed.drift.action == "update"
    removal = bench.diff(result.object, None)
    assert (removal.change.action, bench.calls) == ("delete", [])
    assert (bench.apply("delete", removal).object, bench.calls) == (None, [])


@pytest.mark.parametrize(
    ("zone", "pending", "reason"),
    [
        (UNKNOWN, True, "read_because_config_unknown"),
        ("a", True, "read_because_dependency_pending"),
    ],
)
def test_a_deferred_data_source_is_read_at_apply(zone, pending, reason):
    bench = Bench(mode="data")
    planned = bench.diff(None, {"zone": zone}, dependency_pending=pending)
    assert (planned.change.action, planned.change.reason, bench.calls) == ("read", reason, [])
    assert bench.after(planned)["total"] == UNKNOWN
    assert bench.state(bench.apply("read", planned, {"zone": "a"}).object)["total"] == 0
