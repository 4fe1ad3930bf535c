"""Plan options, moves, edits to state and siblings of the planning cases, each put to tofu too."""

import pytest

from tests.oracle.stacks import ref, step, things
from tests.support.project import actions, attributes

ZERO = {"label": "HERE/a"}
CHAIN = {"a": {}, "b": {"note": ref("a")}, "c": {"note": ref("b")}, "free": {"count": 2}}


def moved(*pairs):
    return {"moved": [{"from": f"lab_thing.{a}", "to": f"lab_thing.{b}"} for a, b in pairs]}


def short(plan):
    return {name.removeprefix("lab_thing."): "-".join(one) for name, one in actions(plan).items()}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (things(a={}), things(a=ZERO | {"count": 1}), {}),
        (things(a=ZERO | {"count": 2}), things(a={}), {"a[1]": "delete"}),
        (things(a={}), things(a={"for_each": {"x": 1}}), {"a": "delete", 'a["x"]': "create"}),
        (things(a={}), things(moved(("a", 'a["x"]')), a=ZERO | {"for_each": {"x": 1}}), {}),
        (things(a={}), things(moved(("b", "c"), ("a", "b")), c=ZERO), {}),
        (things(a={}), things(moved(("a", "b"))), {"b": "delete"}),
        (things(a={}, b={}), things(moved(("a", "b")), b={}), {"a": "delete"}),
        (
            things(a={"count": 2}, b={"count": 1}),
            things(moved(("a", "b")), b={"count": 2}),
            {"a[0]": "delete", "a[1]": "delete", "b[1]": "create"},
        ),
        (
            things(a={}, b={"count": 1}),
            things(moved(("a", "b")), b={"count": 1}),
            {"a": "delete"},
        ),
        (
            things(a={"for_each": {"x": 1}}, b={"for_each": {"y": 1}}),
            things(moved(("a", "b")), b={"for_each": {"x": 1, "y": 1}}),
            {'a["x"]': "delete", 'b["x"]': "create"},
        ),
        (
            things(a={}),
            things(moved(("a", "b")), b=ZERO | {"count": 1}),
            {"b": "delete", "b[0]": "create"},
        ),
        (
            things(a={"count": 2}),
            things(moved(("a[1]", "b")), a={"count": 1}, b={"label": "HERE/a1"}),
            {},
        ),
    ],
)
def test_instances_move(both, before, after, expected):
    _, ours = both(step(before), step(after))
    assert short(ours[1]["plan"]) == expected


@pytest.mark.parametrize("written", [list, reversed])
@pytest.mark.parametrize(
    ("moves", "counts"),
    [
        ([("x", "b[2]"), ("a", "b")], {"b": 3}),
        ([("a[1]", "x[1]"), ("x", "x[0]"), ("a", "b")], {"b": 1, "x": 2}),
        ([("x", "a[2]"), ("a", "b")], {"b": 3}),
        ([("a", "b"), ("b[1]", "x[1]"), ("x", "x[0]")], {"b": 1, "x": 2}),
    ],
)
def test_whole_and_single_moves_lose_nothing_in_any_order(both, moves, counts, written):
    blocks = {name: {"count": count} for name, count in counts.items()}
    after = things(moved(*written(moves)), **blocks)
    _, ours = both(step(things(a={"count": 2}, x={})), step(after))
    assert set(short(ours[1]["plan"]).values()) <= {"update"}


def test_a_move_from_an_instance_that_is_still_declared_is_refused(both):
    after = things(moved(("a[1]", "b")), a={"count": 2}, b={})
    _, ours = both(step(things(a={"count": 2})), step(after))
    assert "lab_thing.a[1] is still declared" in ours[1]["errors"]["plan"]


def test_a_target_brings_in_what_it_needs_and_a_destroy_what_needs_it(both):
    outputs = {"a": {"value": ref("a")}, "plain": {"value": 1}}
    config = things({"output": outputs}, **CHAIN)
    _, ours = both(
        step(config, plan={"targets": ["lab_thing.b", "lab_thing.free[1]"]}),
        step(config),
        step(config, plan={"targets": ["lab_thing.b"], "destroy": True}),
        step(config, plan={"destroy": True}),
    )
    assert sorted(short(ours[0]["plan"])) == ["a", "b", "free[1]"]
    assert ours[2]["operations"] == ["delete c", "delete b"]
    assert ours[3]["state"]["resources"] == []


def test_a_target_that_leaves_out_a_move_is_refused(both):
    after = things(moved(("a", "z")), z=ZERO, b={"size": 1})
    everything = ["lab_thing.a", "lab_thing.b", "lab_thing.z"]
    _, ours = both(
        step(things(a={}, b={})),
        step(after, plan={"targets": ["lab_thing.b"]}),
        step(after, plan={"targets": everything}),
    )
    assert "--target lab_thing.a --target lab_thing.z" in ours[1]["errors"]["plan"]
    assert short(ours[2]["plan"]) == {"b": "update"}


def test_replace_taint_untaint_and_state_rm(both):
    config = things(a={"count": 2})
    _, ours = both(
        step(config),
        step(config, plan={"replace": ["lab_thing.a[1]"]}),
        step(config, taint="lab_thing.a[0]", untaint="lab_thing.a[0]"),
        step(config, forget="lab_thing.a"),
        step(config, taint="lab_thing.a[2]"),
    )
    assert [short(one["plan"]) for one in ours[1:4]] == [
        {"a[1]": "delete-create"},
        {},
        {"a[0]": "create", "a[1]": "create"},
    ]
    assert "holds no lab_thing.a[2]" in ours[4]["errors"]["taint"]


def test_drift_is_seen_by_a_plan_and_a_refresh_but_not_without_one(both):
    config = things({"output": {"size": {"value": ref("a", "size")}}}, a={"size": 1}, b={})
    _, ours = both(
        step(config),
        step(config, "a.edited", "b.gone", plan={"refresh": False}),
        step(config, refresh=True),
        step(config, mended=["a.edited", "b.gone"], plan={"refresh": False}),
    )
    assert short(ours[1]["plan"]) == {}
    assert ours[2]["state"]["outputs"]["size"]["value"] == 99
    assert short(ours[3]["plan"]) == {"a": "update", "b": "create"}


def test_an_imported_object_is_planned_against_its_block(both):
    config = things(a={}, b={"for_each": {"x": 1}, "note": ref("a", "note"), "size": 2})
    given = {"lab_thing.a": "HERE/a", 'lab_thing.b["x"]': "HERE/bx"}
    _, ours = both(step(config, **{"import": given}), step(config, **{"import": given}))
    assert short(ours[0]["plan"]) == {'b["x"]': "update"}
    assert "already has an object" in ours[1]["errors"]["import"]


def test_for_each_over_another_resource(both):
    def config(*keys):
        followers = {"for_each": "${lab_thing.a}", "note": "${each.value.id}"}
        return things(a={"for_each": dict.fromkeys(keys, 1)}, b=followers)

    _, ours = both(step(config("x", "y")), step(config("y", "z")))
    stored = attributes(ours[1]["state"])
    assert stored['lab_thing.b["z"]']["note"] == stored['lab_thing.a["z"]']["id"]


def test_a_write_only_value_reaches_the_provider_and_nothing_else(both):
    _, ours = both(
        step(things(a={"password": "hunter2"})),
        step(things(a={"password": "hunter3"})),
        step(things(a={"password": "hunter3", "size": 2})),
    )
    called = [one.pop("operations") for one in ours]
    assert called == [["create a with hunter2"], [], ["update a with hunter3"]]
    assert "hunter" not in str(ours)


def test_outputs_come_change_and_go(both):
    def config(**outputs):
        return things({"output": outputs}, a={"secret": "s", "tags": {"k": "v"}})

    whole = {"value": "${lab_thing.a}", "sensitive": True}
    _, ours = both(
        step(config(id={"value": ref("a")}, whole=whole, none={"value": ref("a", "size")})),
        step(config(id={"value": ref("a"), "sensitive": True}, tags={"value": ref("a", "tags")})),
        step(config(leak={"value": ref("a", "secret")})),
    )
    assert sorted(ours[1]["state"]["outputs"]) == ["id", "tags"]
    assert "sensitive" in ours[2]["errors"]["plan"]


def test_prevent_destroy_guards_a_shrinking_count_and_a_destroy_but_not_a_removed_block(both):
    def config(count):
        return things(a={"count": count, "lifecycle": {"prevent_destroy": True}})

    _, ours = both(
        step(config(2)), step(config(1)), step(config(2), plan={"destroy": True}), step(things())
    )
    assert ["plan" in one["errors"] for one in ours] == [False, True, True, False]


@pytest.mark.parametrize(
    "trigger", ["lab_thing.a[count.index]", "lab_thing.a[count.index].tags", "lab_thing.a"]
)
def test_replace_triggered_by(both, trigger):
    def config(count, **more):
        follower = {"count": 2, "lifecycle": {"replace_triggered_by": [trigger]}}
        return things(a={"count": count, **more}, b=follower)

    both(
        step(config(2)),
        step(config(3)),
        step(config(2), "a0.gone"),
        step(config(2, size=1), mended=["a0.gone"]),
        step(config(2, size=1), "a1.edited", taint="lab_thing.b[1]"),
    )


def pets(**bodies):
    return {"resource": {"random_pet": {n: {"length": 4} | one for n, one in bodies.items()}}}


def ignoring(*paths, **body):
    return pets(a=body | {"lifecycle": {"ignore_changes": list(paths)}})


def nulls(sections=None, **triggers):
    return {"resource": {"null_resource": {"a": {"triggers": triggers}}}} | (sections or {})


def reading(name, **more):
    file = {"local_file": {"f": {"filename": "HERE/f", "content": name}}}
    data = {"local_file": {"f": {"filename": "${local.name}"} | more}}
    config = nulls({"data": data}, text="${data.local_file.f.content}")
    config["resource"] |= file
    return config | {"locals": {"name": "HERE/f"}}


def secret(marked, value):
    return nulls({"variable": {"v": {"default": value, "sensitive": marked}}}, k="${var.v}")


SIBLINGS = {
    "an ignored key comes and goes": [
        ignoring('keepers["a"]', keepers={"b": "1"}),
        ignoring('keepers["a"]', keepers={"a": "1", "b": "1"}),
        ignoring('keepers["a"]', keepers={"a": "2", "b": "2"}),
        ignoring('keepers["a"]'),
    ],
    "an ignored key is null": [
        ignoring('keepers["a"]', keepers={"a": None}),
        ignoring('keepers["a"]', keepers={"a": "1"}),
        ignoring('keepers["a"]', keepers={}),
    ],
    "an undeclared attribute is ignored": [ignoring("prefixes"), ignoring("id", "prefix")],
    "scalars become strings": [
        nulls(a=1.50, b=True, c=1e21),
        nulls(a="1.5", b="true", c="1000000000000000000000"),
        nulls(a=1e-7, b="${1.0}", c="${true}x", d="$${kept}"),
    ],
    "keys are normalised": [
        nulls(**{key: value}) for key, value in (("e\u0301", "A\u030a"), ("\u00e9", "\u212b"))
    ],
    "sensitivity changes alone and with the value": [
        secret(False, "a"),
        secret(True, "a"),
        secret(False, "b"),
    ],
    "a data source waits for what it depends on": [
        reading("one", depends_on=["local_file.f"]),
        reading("one", depends_on=["local_file.f"]),
        reading("two", depends_on=["local_file.f"]),
        reading("two", filename="${local_file.f.filename}"),
        reading("three", filename="${local_file.f.filename}"),
    ],
    "for_each keys that are unknown": [
        pets(a={}, b={"for_each": {"${random_pet.a.id}": 1}}),
        pets(a={}, b={"for_each": {"k": "${random_pet.a.id}"}, "prefix": "${each.value}"}),
    ],
    "a count from a known attribute": [
        pets(a={"length": 3}, b={"count": "${random_pet.a.length}"}),
        pets(a={"length": "4"}, b={"count": "${random_pet.a.length}"}),
        pets(a={}, b={"count": 1.5}),
        pets(a={}, b={"count": None}),
        pets(a={}, b={"count": "1"}),
    ],
    "an index past the end": [pets(a={"count": 1}, b={"prefix": "${random_pet.a[1].id}"})],
    "an unknown with a known prefix": [
        pets(a={}, b={"prefix": "x-${random_pet.a.id}"}),
        pets(a={"prefix": "p"}, b={"prefix": "x-${random_pet.a.id}"}),
    ],
}


@pytest.mark.parametrize("case", SIBLINGS)
def test_siblings_of_the_planning_cases(both, case):
    both(*map(step, SIBLINGS[case]))
