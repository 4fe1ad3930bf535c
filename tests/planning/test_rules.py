"""The planner's rules, one row for each. `hcl` explains the shorthand."""

import pytest
from msgspec.structs import replace

from shadowplan.errors import InputError, OutcomeUnknownError
from shadowplan.records.events import Intent
from tests.planning.memory_stack import MemoryStack, hcl, short

CALL = 'module "m" { source = "./m";%s };'
FIRST = "lifecycle { create_before_destroy = true }"


@pytest.fixture
def stack():
    return MemoryStack()


def moved(source, target):
    return f";moved {{ from = {source};to = {target} }};"


@pytest.mark.parametrize(
    ("repetition", "instances"),
    [
        ("", ["@a"]),
        ("count = 0", []),
        ('count = "2"', ["@a[0]", "@a[1]"]),
        ("count = sensitive(1)", ["@a[0]"]),
        ('for_each = toset(["y", "x", "x"])', ['@a["x"]', '@a["y"]']),
        ("for_each = {k = timestamp()}", ['@a["k"]']),
        ("for_each = toset([])", []),
        ("lifecycle { enabled = true }", ["@a"]),
        ("lifecycle { enabled = false }", []),
    ],
)
def test_the_instances_of_a_block(stack, repetition, instances):
    assert stack.plan(f"@a {{ {repetition} }}") == dict.fromkeys(instances, "create")


@pytest.mark.parametrize(
    ("repetition", "message"),
    [
        ("count = -1", "whole number"),
        ("count = 1.5", "whole number"),
        ("count = null", "cannot be null"),
        ("count = length(@b.id)", "known only after apply"),
        ("count = 500001", "the limit"),
        ('for_each = ["x"]', "Use toset"),
        ("for_each = toset([1])", "strings are required"),
        ("for_each = toset([@b.id])", "known only after apply"),
        ("for_each = sensitive({k = 1})", "sensitive"),
        ("lifecycle { enabled = sensitive(true) }", "cannot be sensitive"),
    ],
)
def test_instances_that_cannot_be_listed(stack, repetition, message):
    with pytest.raises(InputError, match=message):
        stack.plan(f"@b {{ }};@a {{ {repetition} }}")


@pytest.mark.parametrize(
    ("before", "after", "reasons"),
    [
        ("@a { }", "", {"@a": "no_resource_config"}),
        ("@a { count = 2 }", "@a { count = 1 }", {"@a[1]": "count_index"}),
        ("@a { for_each = {k = 1} }", "@a { for_each = {} }", {'@a["k"]': "each_key"}),
        ("@a { count = 1 }", "@a { for_each = {} }", {"@a[0]": "wrong_repetition"}),
        ("@a { }", "@a { lifecycle { enabled = false } }", {"@a": "enabled_false"}),
        ("@a { }", moved("@a", "@b"), {"@b": "no_move_target"}),
        (CALL % "count = 1", CALL % "count = 0", {"module.m[0].@c": "no_module"}),
    ],
)
def test_why_an_instance_is_deleted(stack, before, after, reasons):
    stack.apply(before, "@c { }")
    assert stack.plan(after, "@c { }") == dict.fromkeys(reasons, "delete")
    for name, reason in reasons.items():
        assert stack.plans[name].result.change.reason == f"delete_because_{reason}"


@pytest.mark.parametrize(
    ("before", "after", "moves", "changes"),
    [
        ("@a { }", "@b { }" + moved("@a", "@b"), {"@b": "@a"}, {}),
        ("@a { }", "@c { }" + moved("@b", "@c") + moved("@a", "@b"), {"@c": "@a"}, {}),
        ("@a { }", "@a { count = 1 }", {"@a[0]": "@a"}, {}),
        ("@a { count = 2 }", "@a { }", {"@a": "@a[0]"}, {"@a[1]": "delete"}),
        ("@a { }", "@a { for_each = {k = 1} }", {}, {"@a": "delete", '@a["k"]': "create"}),
        (
            "@a { count = 2 }",
            "@b { count = 2 }" + moved("@a", "@b"),
            {"@b[0]": "@a[0]", "@b[1]": "@a[1]"},
            {},
        ),
        (
            "@a { count = 1 }",
            "@a { for_each = {k = 1} }" + moved("@a[0]", '@a["k"]'),
            {'@a["k"]': "@a[0]"},
            {},
        ),
        ("@a { };@b { }", "@b { }" + moved("@a", "@b"), {}, {"@a": "delete"}),
        ("@c { }", CALL % "" + moved("@c", "module.m.@c"), {"module.m.@c": "@c"}, {}),
        (CALL % "", CALL % "count = 1", {"module.m[0].@c": "module.m.@c"}, {}),
    ],
)
def test_what_moves(stack, before, after, moves, changes):
    stack.apply(before, "@c { }")
    assert stack.plan(after, "@c { }") == changes
    found = {name: short(plan.moved_from) for name, plan in stack.plans.items() if plan.moved_from}
    assert found == moves
    assert any("does not move" in text for text in stack.run.warnings) == ("@b { }" in before)


@pytest.mark.parametrize(
    ("after", "goal", "message"),
    [
        ("@a { };@b { }" + moved("@a", "@b"), {}, "still declared"),
        ("@b { }" + moved("@a", "@b"), {"targets": ["@b"]}, "add --target terraform_data.a"),
        ("@a { }", {"targets": ["@aa"]}, "neither in the stack nor in its state"),
        ("@a { }", {"replace": ["@a[0]"]}, "no instance"),
        ("@a { count = 1 };import { to = @a[1];id = 1 }", {}, "is not declared"),
    ],
)
def test_a_goal_that_is_refused(stack, after, goal, message):
    stack.apply("@a { }")
    with pytest.raises(InputError, match=message):
        stack.plan(after, **goal)


CHAIN = "@a { count = 2 };@b { input = @a[0].id };@c { input = @b.id };@other { };"
CHAIN += CALL % "count = 2"
IN_MODULE = "@x { };@y { input = @x.id }"


@pytest.mark.parametrize(
    ("target", "built", "destroyed"),
    [
        ("@a[1]", ["@a[1]"], ["@a[1]", "@b", "@c"]),
        ("@b", ["@a[0]", "@a[1]", "@b"], ["@b", "@c"]),
        ("@c", ["@a[0]", "@a[1]", "@b", "@c"], ["@c"]),
        ("module.m[1]", ["module.m[1].@x", "module.m[1].@y"], ["module.m[1].@x", "module.m[1].@y"]),
    ],
)
def test_what_a_target_brings_in(stack, target, built, destroyed):
    assert sorted(stack.plan(CHAIN, IN_MODULE, targets=[target])) == built
    stack.apply(CHAIN, IN_MODULE)
    assert sorted(stack.plan(CHAIN, IN_MODULE, targets=[target], mode="destroy")) == destroyed


@pytest.mark.parametrize(
    ("trigger", "replaced"),
    [
        ("@a", [0, 1]),
        ("@a[0]", []),
        ("@a[1]", [0, 1]),
        ("@a[count.index]", [1]),
        ("@a[1].input", [0, 1]),
        ("@a[1].id", []),
    ],
)
def test_what_replace_triggered_by_replaces(stack, trigger, replaced):
    follower = f"@b {{ count = 2;lifecycle {{ replace_triggered_by = [{trigger}] }} }}"
    stack.apply("@a { count = 2;input = count.index };" + follower)
    changes = stack.plan("@a { count = 2;input = count.index * 5 };" + follower)
    assert changes == {"@a[1]": "update"} | {f"@b[{key}]": "delete-create" for key in replaced}


@pytest.mark.parametrize(
    ("argument", "deferred"),
    [
        ("", False),
        ("depends_on = [@changes]", True),
        ("depends_on = [@stays]", False),
        ("workspace = @changes.input", True),
        ("workspace = local.known", False),
        ("workspace = local.unknown", True),
    ],
)
def test_which_reads_wait_for_the_apply(stack, argument, deferred):
    stack.apply('@changes { input = "a" };@stays { }')
    main = '@changes { input = "b" };@stays { };'
    main += f"locals {{ known = @changes.input;unknown = @changes.output }};?d {{ {argument} }}"
    assert ("?d" in stack.plan(main)) == deferred


@pytest.mark.parametrize(
    ("argument", "goal", "deferred"),
    [
        ("depends_on = [module.m]", {}, True),
        ("depends_on = [module.m]", {"targets": ["data.terraform_remote_state.d"]}, False),
        ("defaults = {id = module.m.id}", {}, False),
    ],
)
def test_a_read_waits_for_a_module_that_loses_a_block(stack, argument, goal, deferred):
    kept = '@stays { };output "id" { value = @stays.id };'
    stack.apply(CALL % "", kept + "@goes { }")
    main = CALL % "" + f"?d {{ {argument} }}"
    assert ("?d" in stack.plan(main, kept, **goal)) == deferred
    stack.apply(main, kept, **goal)
    assert "?d" not in stack.plan(main, kept, **goal)


def pair(version, first="", second=""):
    return (
        f"@a {{ triggers_replace = {version};{first} }};@b {{ triggers_replace = @a.id;{second} }}"
    )


@pytest.mark.parametrize(
    ("before", "after", "calls"),
    [
        ("", pair(1), ["create @a", "create @b"]),
        (pair(1), "", ["delete @b", "delete @a"]),
        (pair(1), pair(2), ["delete @b", "delete @a", "create @a", "create @b"]),
        (pair(1), pair(2, FIRST), ["delete @b", "create @a", "create @b", "delete @a"]),
        (pair(1), pair(2, "", FIRST), ["create @a", "create @b", "delete @b", "delete @a"]),
        ("@a { };@b { input = @a.id }", "@b { }", ["delete @a", "update @b"]),
        (f"@a {{ {FIRST} }};@b {{ input = @a.id }}", "@b { }", ["update @b", "delete @a"]),
        ("@a { }", "removed { from = @a;lifecycle { destroy = false } }", []),
        ("@a { }", "removed { from = @a;lifecycle { destroy = true } }", ["delete @a"]),
    ],
)
def test_the_order_of_an_apply(stack, before, after, calls):
    stack.apply(before)
    assert stack.apply(after) == calls
    assert stack.plan(after) == {}


@pytest.mark.parametrize(
    ("user", "held_back"),
    [("@a[0].id", True), ("@a[1].id", False), ("@a[*].id", True), ("1", False)],
)
def test_what_a_failed_instance_holds_back(stack, user, held_back):
    stack.failing = {"create @a[0]"}
    calls = stack.apply(f"@a {{ count = 2 }};@b {{ input = {user} }}")
    assert "create @a[1]" in calls
    assert ("create @b" not in calls) == held_back


def test_a_failed_delete_leaves_a_deposed_object_for_the_next_plan(stack):
    stack.apply(pair(1, FIRST))
    stack.failing = {"delete @a"}
    stack.apply(pair(2, FIRST))
    assert stack.plan(pair(2, FIRST)) == {"@a deposed": "delete"}


def outputs(version):
    return (
        f"@a {{ input = {version} }};@b {{ input = {version} }};"
        'output "a" { value = @a.output };output "b" { value = @b.output };'
    )


@pytest.mark.parametrize(
    ("after", "goal", "failing", "stored"),
    [
        (outputs(2), {}, "", {"a": 2, "b": 2}),
        (outputs(2), {"targets": ["@a"]}, "", {"a": 2, "b": 1}),
        (outputs(2), {}, "update @a", {"a": 1, "b": 2}),
        (outputs("null"), {}, "", {}),
        ("@a { input = 1 };@b { input = 1 }", {}, "", {}),
        (outputs(1), {"mode": "destroy"}, "", {}),
        (outputs(1), {"mode": "destroy", "targets": ["@a"]}, "", {"b": 1}),
    ],
)
def test_the_outputs_that_an_apply_stores(stack, after, goal, failing, stored):
    stack.apply(outputs(1))
    stack.failing = {failing}
    stack.apply(after, **goal)
    assert {name: output["value"] for name, output in stack.outputs.items()} == stored


def test_nothing_is_deleted_or_replaced_under_an_instance_whose_outcome_is_unknown(stack):
    stack.apply(pair(1) + ";@free { }")
    held = stack.states[hcl("@b")]
    unanswered = Intent(step="create", run="lost", job="", dependencies=held.current.dependencies)
    stack.states[hcl("@b")] = replace(held, objects={}, intents={"token": unanswered})
    assert stack.plan("") == {"@free": "delete"}
    assert list(stack.saved.held) == [hcl("@b")]
    with pytest.raises(OutcomeUnknownError, match="would be replaced under"):
        stack.plan(pair(2))
