"""The rules that compare or combine values, each as a table."""

from decimal import Decimal

import msgpack
import pytest

from shadowplan import UNKNOWN, InputError
from shadowplan.lifecycle.checks.compatibility import compatibility_problems
from shadowplan.lifecycle.checks.validity import plan_problems
from shadowplan.lifecycle.checks.write_only import without_write_only, write_only_problems
from shadowplan.lifecycle.jobs import Lifecycle, StoredObject
from shadowplan.lifecycle.objects import marked, read_object, typed
from shadowplan.lifecycle.replace_paths import filter_replace_paths
from shadowplan.lifecycle.sensitivity import HIDDEN, hide, scrub
from shadowplan.lifecycle.steps.ignore_changes import check_pattern, ignore_changes
from shadowplan.lifecycle.steps.normalize import normalize_blocks
from shadowplan.lifecycle.steps.proposed import proposed_new
from shadowplan.values.blocks import decode_object, empty_object
from shadowplan.values.from_plain import from_plain
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested, Schema
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import WireUnknown, plain

U = UNKNOWN
PLAIN = AttributeSchema(notation="string", optional=True)
AUTO = AttributeSchema(notation="string", optional=True, computed=True)
INNER = BlockSchema(attributes={"a": PLAIN, "b": PLAIN, "c": AUTO})
LOOSE = BlockSchema(
    attributes={"any": AttributeSchema(notation="dynamic", optional=True), "c": AUTO}
)
BLOCK = BlockSchema(
    attributes={
        "plain": PLAIN,
        "auto": AUTO,
        "out": AttributeSchema(notation="string", computed=True),
        "n": AttributeSchema(notation="number", optional=True),
        "once": AttributeSchema(notation="string", optional=True, write_only=True),
        "any": AttributeSchema(notation="dynamic", optional=True),
        "tags": AttributeSchema(notation=["map", "string"], optional=True),
        "names": AttributeSchema(notation=["list", "string"], optional=True),
        "bag": AttributeSchema(notation=["set", "string"], optional=True),
        "obj": AttributeSchema(
            nested=Nested(nesting="single", block=INNER), optional=True, computed=True
        ),
        "objs": AttributeSchema(nested=Nested(nesting="set", block=INNER), optional=True),
    },
    blocks={kind: Nested(nesting=kind, block=INNER) for kind in ("single", "list", "set", "map")}
    | {"group": Nested(nesting="group", block=INNER), "loose": Nested(nesting="list", block=LOOSE)},
)


def value(members):
    if members is None:
        return None
    absent = empty_object(BLOCK)
    given = from_plain(BLOCK.type, members)
    return absent | {name: given[name] for name in members}


def refined(promises):
    return WireUnknown(msgpack.packb(promises))


A, B = {"a": "1"}, {"a": "2"}
AC, BC = A | {"c": "x"}, B | {"c": "y"}


@pytest.mark.parametrize(
    ("prior", "config", "proposed"),
    [
        (None, None, None),
        (None, {"plain": "a"}, {"plain": "a"}),
        ({"plain": "a", "auto": "b", "out": "c"}, {}, {"auto": "b", "out": "c"}),
        ({"auto": "b"}, {"auto": ""}, {"auto": ""}),
        ({"auto": "b"}, {"auto": U}, {"auto": U}),
        ({"obj": {"c": "x"}}, {}, {"obj": {"c": "x"}}),
        ({"obj": AC}, {}, {}),
        ({"obj": AC}, {"obj": B}, {"obj": B | {"c": "x"}}),
        ({"single": AC}, {}, {}),
        ({"group": AC}, {}, {"group": {"c": "x"}}),
        ({"list": [AC]}, {"list": [B, A]}, {"list": [B | {"c": "x"}, A]}),
        ({"list": [AC]}, {"list": U}, {"list": U}),
        ({"map": {"k": AC, "old": BC}}, {"map": {"k": A, "n": B}}, {"map": {"k": AC, "n": B}}),
        ({"set": [AC, BC]}, {"set": [B, {"a": "3"}]}, {"set": [BC, {"a": "3"}]}),
        ({"set": [AC]}, {"set": [A | {"c": "z"}]}, {"set": [A | {"c": "z"}]}),
        ({"set": [AC]}, {"set": [{"a": U}]}, {"set": [{"a": U}]}),
        ({"objs": [AC]}, {"objs": [A]}, {"objs": [AC]}),
        (
            {"loose": [{"any": 1, "c": "x"}]},
            {"loose": [{"any": "s", "c": None}]},
            {"loose": [{"any": "s", "c": "x"}]},
        ),
    ],
)
def test_proposed_new_state(prior, config, proposed):
    found = proposed_new(BLOCK, prior=value(prior), config=value(config))
    assert plain(BLOCK.codec.decode(BLOCK.codec.encode(found))) == plain(value(proposed))


def test_an_unknown_prior_makes_unset_computed_attributes_unknown():
    found = proposed_new(BLOCK, prior=U, config=value({"auto": "a", "list": [A]}))
    assert (found["auto"], found["out"], found["list"][0]["c"]) == ("a", U, U)


@pytest.mark.parametrize(
    ("prior", "config", "planned", "paths"),
    [
        (None, {"plain": "a"}, {"plain": "a", "auto": U, "out": "x"}, []),
        (None, {}, None, [()]),
        (None, None, {}, [()]),
        (None, {"plain": "a"}, {"plain": "b"}, [("plain",)]),
        (None, {"plain": U}, {"plain": "b"}, [("plain",)]),
        (None, {"plain": U}, {"plain": refined({1: False})}, []),
        (None, {"auto": "a"}, {"auto": U}, [("auto",)]),
        (None, {}, {"plain": "a", "n": 1}, [("plain",), ("n",)]),
        ({"plain": "A"}, {"plain": "a"}, {"plain": "A"}, []),
        ({"plain": "A"}, {}, {"plain": "A"}, [("plain",)]),
        ({}, {"plain": "a"}, {}, [("plain",)]),
        (None, {"once": "a"}, {}, []),
        (None, {"obj": A}, {"obj": AC}, []),
        (None, {"obj": A}, {"obj": BC}, [("obj", "a")]),
        (None, {"objs": [A, B]}, {"objs": [AC]}, [("objs",)]),
        (None, {"objs": [A, B]}, {"objs": [A | {"c": U}, B | {"c": U}]}, []),
        (None, {"list": [A]}, {"list": [BC]}, [("list", 0, "a")]),
        (None, {"list": [A]}, {"list": [A, A]}, [("list",)]),
        (None, {"list": [A]}, {"list": U}, [("list",)]),
        (None, {"list": U}, {"list": []}, [("list",)]),
        (None, {}, {"list": None}, [("list",)]),
        (None, {}, {"single": A}, [("single",)]),
        (None, {"map": {"k": A}}, {"map": {"j": A}}, [("map",)]),
        (None, {"set": [A]}, {"set": [BC]}, []),
        (None, {"set": [A]}, {"set": [U]}, [("set",)]),
    ],
)
def test_plan_validity(prior, config, planned, paths):
    found = plan_problems(BLOCK, prior=value(prior), config=value(config), planned=value(planned))
    assert [problem.path for problem in found] == paths


@pytest.mark.parametrize(
    ("name", "planned", "actual", "beneath"),
    [
        ("plain", U, "a", None),
        ("plain", U, None, None),
        ("plain", "a", "b", ()),
        ("plain", "a", U, ()),
        ("plain", None, "", ()),
        ("plain", "", None, ()),
        ("plain", refined({1: False}), None, ()),
        ("plain", refined({2: "arn:"}), "arn:x", None),
        ("plain", refined({2: "arn:"}), "x", ()),
        ("plain", WireUnknown(b"\xc1"), "x", None),
        ("n", refined({3: [1, True], 4: [5, False]}), 1, None),
        ("n", refined({3: [1, True], 4: [5, False]}), 5, ()),
        ("names", refined({5: 1}), [], ()),
        ("names", ["a", U], ["a", "b"], None),
        ("names", ["a", U], ["b", "b"], (0,)),
        ("names", [U], ["a", "b"], ()),
        ("tags", {"k": U}, {"j": "a"}, ()),
        ("bag", ["a", U], ["a"], None),
        ("bag", ["a", U], ["b", "c"], ()),
        ("bag", [U], ["a", "b"], ()),
        ("any", {"k": U}, {"k": [1]}, None),
        ("any", 1, True, ()),
        ("any", {"k": 1}, {"k": 2}, ("k",)),
        ("single", U, None, None),
        ("single", A, None, ()),
        ("list", [A], None, None),
        ("list", [A], [B], (0, "a")),
        ("set", U, [A], None),
        ("set", [A | {"c": U}, B | {"c": U}], [AC, BC], None),
        ("set", [A | {"c": U}], [BC], ()),
        ("map", {"k": A}, {}, ()),
    ],
)
def test_compatibility(name, planned, actual, beneath):
    found = compatibility_problems(
        BLOCK, planned=value({name: planned}), actual=value({name: actual})
    )
    assert [problem.path for problem in found] == ([] if beneath is None else [(name, *beneath)])


def rule(a, b):
    return {"a": a, "b": b}


@pytest.mark.parametrize(
    ("pattern", "prior", "config", "edited"),
    [
        ("plain", "a", U, "a"),
        ("plain", None, "b", None),
        ("tags", None, {"k": "v"}, None),
        ("tags", {"k": "v"}, U, U),
        ('tags["k"]', {"k": "1", "j": "1"}, {"k": "2", "j": "2"}, {"k": "1", "j": "2"}),
        ("tags.k", {"k": "1"}, None, {"k": "1"}),
        ("tags.k", None, {"k": "1"}, {}),
        ("tags.k", {"j": "1"}, None, None),
        ('tags["aws:*"]', {"aws:a": "1"}, {"aws:b": "2", "aws": "3"}, {"aws:a": "1", "aws": "3"}),
        ("names[1]", ["a", "b"], ["A", "B"], ["A", "b"]),
        ("names[1]", ["a"], ["A", "B"], ["A", "B"]),
        ("names[1]", ["a", "b"], ["A"], ["A"]),
        ("single.a", A, None, None),
        ("list[*].a", [rule("1", "1")], [rule("2", "2")] * 2, [rule("1", "2"), rule("2", "2")]),
        ("map[*].a", {"k": A, "gone": A}, {"k": B, "new": B}, {"k": A, "new": B}),
        (
            "set[*].b",
            [rule("80", "old") | {"c": "x"}, rule("22", "old")],
            [rule("80", "new"), rule("443", "new")],
            [rule("80", "old"), rule("443", "new")],
        ),
        (
            "set[*].b",
            [rule("1", "y")],
            [rule("1", "x"), rule("1", "y")],
            [rule("1", "x"), rule("1", "y")],
        ),
        ("any.k", {"k": 1, "j": 1}, {"k": "s", "j": [2]}, {"k": 1, "j": [2]}),
    ],
)
def test_ignore_changes(pattern, prior, config, edited):
    name = pattern.replace("[", ".").split(".")[0]
    check_pattern(pattern, BLOCK.type)
    old, new = (typed(BLOCK, value({name: side})) for side in (prior, config))
    found = ignore_changes(BLOCK, Lifecycle(ignore_changes=(pattern,)), prior=old, config=new)
    assert BLOCK.codec.encode(found.value) == BLOCK.codec.encode(value({name: edited}))


@pytest.mark.parametrize(
    ("pattern", "prior_marks", "config_marks", "marks"),
    [
        ("tags", [("tags", "k")], [], {("tags", "k")}),
        ("tags", [], [("tags", "k")], set()),
        ("tags.k", [("tags",)], [], {("tags", "k")}),
        ("tags.k", [], [("tags",)], {("tags",)}),
    ],
)
def test_an_ignored_value_keeps_its_prior_sensitivity(pattern, prior_marks, config_marks, marks):
    prior = typed(BLOCK, value({"tags": {"k": "old"}}), prior_marks)
    config = typed(BLOCK, value({"tags": {"k": "new", "j": "new"}}), config_marks)
    lifecycle = Lifecycle(ignore_changes=(pattern,))
    assert ignore_changes(BLOCK, lifecycle, prior=prior, config=config).sensitive == marks


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("plane", 'Did you mean "plain"'),
        ("list[*].z", "no attribute"),
        ("set[0].a", "no index"),
        ("list.a", "takes an index"),
        ("plain.x", "nothing inside"),
    ],
)
def test_an_ignored_path_must_fit_the_schema(pattern, message):
    with pytest.raises(InputError, match=message):
        check_pattern(pattern, BLOCK.type)


@pytest.mark.parametrize(
    ("path", "planned", "outcome"),
    [
        (("plain",), {"plain": "a"}, "dropped"),
        (("plain",), {"plain": U}, "kept"),
        (("once",), {}, "kept"),
        (("tags", "k"), {"tags": {"k": "v"}}, "kept"),
        (("tags", "k"), {"tags": {"k": None}}, "dropped"),
        (("tags", "k"), {"tags": U}, "kept"),
        (("tags", "k"), {}, "absent"),
    ],
)
def test_replace_paths_stand_only_where_something_changed(path, planned, outcome):
    prior = value({"plain": "a"})
    kept, absent = filter_replace_paths(BLOCK, [path, path], prior=prior, planned=value(planned))
    assert (kept, absent) == ((path,) * (outcome == "kept"), [path] * (outcome == "absent"))


def test_null_blocks_read_back_as_absent_ones():
    read = value({"list": None, "set": None, "group": None})
    assert normalize_blocks(BLOCK, read) == value({})


def test_a_returned_write_only_value_is_a_problem_and_is_never_stored():
    returned = value({"once": "secret", "list": [A]})
    assert [problem.path for problem in write_only_problems(BLOCK, returned)] == [("once",)]
    assert without_write_only(BLOCK, returned) == value({"list": [A]})


def test_marks_stop_at_sets_and_unknowns_and_vanish_with_their_value():
    marks = [("set", 0, "a"), ("tags", "k"), ("list", 3, "a"), ("plain",)]
    found = marked(BLOCK, value({"set": [A], "tags": U}), marks)
    assert found.sensitive == (("plain",), ("set",), ("tags",))


def test_a_stored_object_of_another_schema_is_read_as_far_as_it_fits():
    attributes = b'{"plain": "a", "names": {"was": "a map"}, "removed": 1}'
    stored = StoredObject(attributes=attributes, sensitive=((("get_attr", "plain"),),))
    found = read_object(stored, Schema(block=BLOCK))
    assert (found.value["plain"], found.value["names"], found.sensitive) == (
        "a",
        None,
        {("plain",)},
    )


@pytest.mark.parametrize("blocks", ["text", [1], [{"any": 1}], {"k": {"any": 1, "c": "x"}}])
def test_blocks_with_dynamic_members_must_still_have_their_declared_shape(blocks):
    sound = value({"loose": [{"any": [1], "c": None}, {"any": None, "c": U}]})
    assert decode_object(BLOCK, BLOCK.codec.encode(sound)) == sound
    with pytest.raises(TypeMismatch, match="declared shape"):
        decode_object(BLOCK, BLOCK.codec.encode(value({"loose": blocks})))


def test_secrets_that_overlap_in_a_message_are_both_hidden():
    assert hide("bad abcdefgh!", ["abcde", "defgh"]) == f"bad {HIDDEN}!"


def test_a_secret_is_hidden_whole_after_a_pass_that_knew_only_a_part_of_it():
    once = hide("bad db://ann:hunter2@host!", ["hunter2"])
    assert hide(once, ["hunter2", "db://ann:hunter2@host"]) == f"bad {HIDDEN}!"


def test_a_small_sensitive_number_is_hidden_as_a_provider_writes_it():
    secret = typed(BLOCK, empty_object(BLOCK) | {"n": Decimal("1.2E-7")}, [("n",)])
    assert scrub("0.00000012 or 1.2E-7", BLOCK, [secret]) == f"{HIDDEN} or {HIDDEN}"
