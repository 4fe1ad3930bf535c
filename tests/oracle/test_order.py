"""The order of calls, and what a failure holds back. tofu must do the same in every case."""

import pytest

from tests.oracle.stacks import LAST, ref, step, things
from tests.support.project import actions

B = {"note": ref("a")}
BOUND = {"zone": ref("a")}
NEW = {"zone": "new"}
MOVED = {"moved": [{"from": "lab_thing.a", "to": "lab_thing.z"}]}
ORDERS = {
    "leaving the stack": (
        things(a={}, b=B, c={"note": ref("b")}),
        things(),
        "delete c, delete b, delete a",
    ),
    "replaced together": (
        things(a={}, b=BOUND),
        things(a=NEW, b=BOUND),
        "delete b, delete a, create a, create b",
    ),
    "replaced under an update": (
        things(a={}, b=B),
        things(a=NEW, b=B),
        "delete a, create a, update b",
    ),
    "created first under an update": (
        things(a=LAST, b=B),
        things(a=LAST | NEW, b=B),
        "create a, update b, delete a",
    ),
    "create_before_destroy spreads to what is needed": (
        things(a={}, b=BOUND | LAST),
        things(a=NEW, b=BOUND | LAST),
        "create a, create b, delete b, delete a",
    ),
    "create_before_destroy does not spread to dependents": (
        things(a=LAST, b=BOUND),
        things(a=LAST | NEW, b=BOUND),
        "delete b, create a, create b, delete a",
    ),
    "a dependent leaves before an update": (
        things(a={}, b=B),
        things(a={"size": 1}),
        "delete b, update a",
    ),
    "a dependency leaves before an update": (
        things(a={}, b=B),
        things(b={"note": "alone"}),
        "delete a, update b",
    ),
    "a create_before_destroy dependency leaves after an update": (
        things(a=LAST, b=B),
        things(b={"note": "alone"}),
        "update b, delete a",
    ),
    "through a resource that does not change": (
        things(a={}, b={"depends_on": ["lab_thing.a"]}, c={"depends_on": ["lab_thing.b"]}),
        things(a=NEW, b={"depends_on": ["lab_thing.a"]}, c=NEW | {"depends_on": ["lab_thing.b"]}),
        "delete c, delete a, create a, create c",
    ),
    "a dependency that is new to the stack": (
        things(a={}, b={}),
        things(a=NEW, b=BOUND),
        "delete b, delete a, create a, create b",
    ),
    "a count shrinks under an update": (
        things(a={"count": 2}, b={"aliases": "${lab_thing.a[*].id}"}),
        things(a={"count": 1}, b={"aliases": "${lab_thing.a[*].id}"}),
        "delete a1, update b",
    ),
}


@pytest.mark.parametrize("case", ORDERS)
def test_calls_come_in_tofus_order(both, case):
    before, after, order = ORDERS[case]
    for side in both(step(before), step(after)):
        assert ", ".join(side[1]["operations"]) == order


def test_a_failed_create_holds_back_only_its_dependents(both):
    config = things(a={}, b=B, c={"note": ref("b")}, free={}, many={"count": 2})
    troubles = ("a.fail-create", "many0.fail-create")
    _, ours = both(step(config, *troubles), step(config, mended=troubles))
    assert sorted(ours[0]["operations"]) == [f"create {n}" for n in ("a", "free", "many0", "many1")]
    assert sorted(ours[1]["operations"]) == [f"create {n}" for n in ("a", "b", "c", "many0")]


def test_a_failed_delete_keeps_what_the_object_needs(both):
    _, ours = both(step(things(a={}, b=B, free={})), step(things(), "b.fail-delete"))
    assert sorted(ours[1]["operations"]) == ["delete b", "delete free"]


def test_a_create_that_fails_halfway_leaves_a_tainted_object(both):
    config = things(a={}, b=B)
    _, ours = both(step(config, "a.fail-halfway"), step(config, mended=["a.fail-halfway"]))
    assert ours[1]["plan"]["resource_changes"][0]["action_reason"] == "replace_because_tainted"


@pytest.mark.parametrize(
    ("trouble", "left_to_do"),
    [
        ("a.fail-create", {"a": ["create", "delete"], "b": ["update"]}),
        ("a.fail-halfway", {"a": ["create", "delete"], "a deposed": ["delete"], "b": ["update"]}),
        ("b.fail-update", {"a deposed": ["delete"], "b": ["update"]}),
        ("a.fail-delete", {"a deposed": ["delete"]}),
    ],
)
def test_no_object_is_lost_when_create_before_destroy_fails(both, trouble, left_to_do):
    after = things(a=LAST | NEW, b=B)
    _, ours = both(step(things(a=LAST, b=B)), step(after, trouble), step(after, mended=[trouble]))
    assert actions(ours[2]["plan"]) == {f"lab_thing.{n}": one for n, one in left_to_do.items()}


def test_a_deposed_object_stays_until_its_successor_has_been_made(both):
    after = things(a=LAST | NEW)
    halfway = step(after, "a.fail-halfway")
    _, ours = both(step(things(a=LAST)), halfway, halfway, step(after, plan={"destroy": True}))
    assert ours[2]["operations"] == ["create a"]
    assert ours[3]["operations"] == ["delete a"] * 3


def test_what_the_plan_read_is_saved_for_instances_that_were_held_back(both):
    before = things(a={}, b=B, c=B)
    after = things(a={"size": 1}, b=B, c=B)
    _, ours = both(step(before), step(after, "a.fail-update", "b.edited", "c.gone"))
    stored = {one["name"]: one["instances"][0] for one in ours[1]["state"]["resources"]}
    assert (stored["b"]["attributes"]["size"], "c" in stored) == (99, False)


def test_a_deferred_read_waits_for_a_delete(both):
    lookup = {"data": {"lab_lookup": {"all": {"key": "k", "depends_on": ["lab_thing.a"]}}}}
    reader = {"note": "${data.lab_lookup.all.answer}", "size": 1}
    _, ours = both(
        step(things(lookup, a={"count": 2}, b=reader)),
        step(things(lookup, a={"count": 1}, b=reader | {"size": 2})),
    )
    assert actions(ours[1]["plan"])["data.lab_lookup.all"] == ["read"]
    assert ours[1]["operations"] == ["delete a1", "update b"]


def test_dependencies_that_turn_around_are_deleted_as_state_has_them(both):
    turned = things(a=NEW | {"note": ref("b")}, b=NEW)
    _, ours = both(step(things(a={}, b=B)), step(turned), may_part=True)
    assert ours[1]["operations"] == ["delete b", "delete a", "create b", "create a"]


def test_a_moved_resource_is_still_deleted_after_its_dependents(both):
    after = things(MOVED, z={"label": "HERE/a"} | NEW)
    _, ours = both(step(things(a={}, b=B)), step(after))
    assert ours[1]["operations"] == ["delete b", "delete a", "create a"]
