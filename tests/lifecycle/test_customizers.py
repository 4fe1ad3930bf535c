import sys

import msgspec
import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN, InputError, ResourceDiff, VetoError
from shadowplan.lifecycle.extensions.policies import Policy, check_delete_cap
from shadowplan.lifecycle.extensions.rules import Customizer, Rules, load_rules
from shadowplan.lifecycle.hooks import load_hooks
from shadowplan.lifecycle.provider import APPLY, PLAN
from shadowplan.values.blocks import empty_object
from shadowplan.values.from_plain import from_plain
from tests.support.machines import Bench, Machine, said

BLOCK = Bench().schema.block
PRIOR = {"id": "m-1", "size": 1, "etag": "x", "etag_v2": "x", "ips": [], "disk": [{"size": 1}]}


def diff_of(prior=PRIOR, **changes):
    old = prior and from_plain(BLOCK.type, prior)
    new = from_plain(BLOCK.type, (prior or empty_object(BLOCK)) | changes)
    return ResourceDiff(BLOCK, prior=old, planned=new, resource_type="machine")


def as_operator(function):
    return Bench(customizers=[function])


def as_provider(function):
    return Bench(type("Customized", (Machine,), {"customize_diff": staticmethod(function)}))


either_way = pytest.mark.parametrize("install", [as_operator, as_provider])


@either_way
@pytest.mark.parametrize(
    ("stored", "config", "at_plan", "steps", "at_apply"),
    [
        (None, {}, [""], ["create"], [""]),
        ("sound", {"size": 2}, ["m-1"], ["update"], ["m-1"]),
        ("sound", {}, ["m-1"], ["keep"], []),
        ("sound", {"zone": "b"}, ["m-1", ""], ["delete", "create"], [""]),
        ("tainted", {}, [""], ["delete", "create"], [""]),
        ("sound", None, [], ["delete"], []),
    ],
)
def test_s41_how_often_a_customizer_runs(install, stored, config, at_plan, steps, at_apply):
    ids = []
    bench = install(lambda diff: ids.append(diff.id))
    stored = stored and replace(bench.create(), tainted=stored == "tainted")
    ids.clear()
    planned = bench.diff(stored, config)
    assert ids == at_plan
    assert [bench.apply(step, planned, config).errors for step in steps] == [[]] * len(steps)
    assert ids == at_plan + at_apply


@either_way
def test_s42_raising_vetoes_the_plan_with_its_message_less_secrets(install):
    def picky(diff):
        raise ValueError(f"{diff.get('password')!r} is too weak for {diff.get('name')}")

    result = install(picky).diff(None, {"password": "hun'ter\n2", "name": "web"})
    assert result.change is None
    assert [one.summary for one in result.errors] == ['"(sensitive value)" is too weak for web']


@either_way
def test_s43_an_empty_string_is_a_known_value(install):
    seen = []

    def blank(diff):
        if diff.id:
            diff.set_new("etag", "")
            seen.append((diff.get_ok("etag"), diff.get_ok_exists("etag"), diff.updated_keys()))

    bench = install(blank)
    result = bench.diff(bench.create(), {})
    assert (result.change.action, bench.after(result)["etag"]) == ("update", "")
    assert seen == [(("", False), ("", True), ["etag"])]


@pytest.mark.parametrize(("key", "reason"), [("size", "not a computed"), ("nope", "invalid key")])
@pytest.mark.parametrize("call", [("set_new", 1), ("set_new_computed",), ("clear",)])
def test_s44_only_computed_attributes_can_be_edited(call, key, reason):
    with pytest.raises(InputError, match=rf"{call[0]}\('{key}'\): .*{reason}"):
        getattr(diff_of(), call[0])(key, *call[1:])


def test_s45_clear_leaves_a_sibling_with_the_same_prefix():
    diff = diff_of(etag="y", etag_v2="y")
    diff.clear("etag")
    assert (diff.get("etag"), diff.has_change("etag"), diff.has_change("etag_v2")) == (
        "x",
        False,
        True,
    )
    assert diff.updated_keys() == []


def test_clear_plans_unknown_on_creation():
    diff = diff_of(None, etag="y")
    diff.clear("etag")
    assert diff.get("etag") is UNKNOWN


def test_s46_the_last_override_wins_and_survives_clear():
    diff = diff_of()
    diff.set_new_computed("etag")
    diff.set_new("etag", "v")
    diff.clear("etag")
    assert (diff.get("etag"), diff.new_value_known("etag")) == ("v", True)


@pytest.mark.parametrize("value", [5, "ab", [1], {"a": "b"}])
def test_s47_a_wrong_type_leaves_the_diff_intact(value):
    diff = diff_of(ips=["a"])
    before = diff.edits()
    with pytest.raises(InputError, match=r"set_new\('ips'\): the value has the wrong type"):
        diff.set_new("ips", value)
    assert (diff.edits(), diff.updated_keys()) == (before, [])


def test_s48_an_empty_list_made_unknown_has_changed_and_has_no_count():
    diff = diff_of()
    diff.set_new_computed("ips")
    assert diff.has_change("ips")
    assert [diff.get(key) for key in ("ips", "ips.#", "ips.0")] == [UNKNOWN] * 3


@either_way
def test_s49_force_new_needs_a_change_and_keeps_an_unknown(install):
    def rebuild(diff):
        if diff.id:
            with pytest.raises(InputError, match=r"force_new\('size'\): it has no change"):
                diff.force_new("size")
            diff.force_new("disk.0.size")

    bench = install(rebuild)
    result = bench.diff(bench.create(disk=[{"size": 1}]), {"disk": [{"size": UNKNOWN}]})
    assert (result.change.action, bench.after(result)["disk"]) == (
        "delete-create",
        [{"size": UNKNOWN}],
    )
    assert result.change.replace_paths == (("disk", 0, "size"),)


@either_way
def test_s50_force_new_on_one_instance_does_not_reach_another(install):
    bench = install(lambda diff: diff.id == "m-1" and diff.force_new("size"))
    objects = [bench.create(size=1), bench.create(size=1)]
    actions = [bench.diff(one, {"size": 2}).change.action for one in objects]
    assert actions == ["delete-create", "update"]


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("size", (1, None)),
        ("disk.#", (1, 2)),
        ("disk[1].size", (None, 5)),
        ("disk.9.size", (None, None)),
        ("tags.%", (0, 2)),
        ('tags["a.b"]', (None, "dotted")),
        ("tags.7", (None, "digit")),
    ],
)
def test_keys_read_both_sides(key, change):
    tags = {"a.b": "dotted", "7": "digit"}
    diff = diff_of(size=None, disk=[{"size": 1}, {"size": 5}], tags=tags)
    assert (diff.get_change(key), diff.has_change(key)) == (change, change[0] != change[1])


@pytest.mark.parametrize(
    "key", ["", "siz", "size.x", "size.#", "disk.x", "disk[*]", "a b", 3, None]
)
def test_a_wrong_key_is_an_error_in_every_read(key):
    for method in ("get", "get_ok", "get_change", "has_change", "has_changes", "force_new"):
        with pytest.raises(InputError, match=rf"{method}\(.*invalid key"):
            getattr(diff_of(), method)(key)


def test_reads_are_copies_and_list_what_changed():
    diff = diff_of(disk=[{"size": 2}], etag=UNKNOWN)
    diff.get("disk").clear()
    assert diff.get_changed_keys_prefix() == ["disk[0].size", "etag"]
    assert diff.get_changed_keys_prefix("disk") == ["disk[0].size"]


def test_customizers_run_in_order_for_their_types_and_are_credited():
    bench = Bench()
    stored = bench.create()
    bench.rules = Rules(
        (
            Customizer("first", lambda diff: diff.set_new("etag", diff.stack), "mach*"),
            Customizer("other", pytest.fail, "aws_*"),
            Customizer("second", lambda diff: diff.set_new("etag_v2", diff.get("etag") + "!")),
        )
    )
    result = bench.diff(stored, {})
    assert bench.after(result)["etag_v2"] == "shop!"
    credits = [(one.by, one.method, one.path) for one in result.change.customizations]
    assert credits == [("first", "set_new", ("etag",)), ("second", "set_new", ("etag_v2",))]


def test_clear_drops_the_providers_reason_to_replace():
    bench = as_operator(lambda diff: diff.id and diff.clear("label"))
    stored = bench.create(label="a")
    bench.add(PLAN, requires_replace=[["label"]])
    assert bench.diff(stored, {"label": "b"}).change.action == "no-op"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda diff: {}["x"], "KeyError: 'x'"),
        (lambda diff: sys.exit(3), "SystemExit: 3"),
        (lambda diff: diff.get("sise"), "get('sise'): invalid key"),
        (lambda diff: diff.set_new("label", "mine"), "set_new on a configured attribute"),
    ],
)
def test_a_faulty_customizer_fails_the_plan_under_its_name(body, expected):
    bench = Bench()
    bench.rules = Rules((Customizer("house:rules", body),))
    result = bench.diff(None, {"label": "theirs"})
    assert [one.origin for one in result.errors] == ["veto"]
    assert expected in said(result) and "house:rules" in said(result)


def test_a_customizer_that_answers_differently_at_apply_is_caught():
    answers = iter("ab")
    bench = as_operator(lambda diff: diff.set_new("etag", next(answers)))
    result = bench.apply("create", bench.diff(None, {}), {})
    assert ([one.path for one in result.errors], APPLY in bench.methods) == ([("etag",)], False)


@pytest.mark.parametrize(
    ("policy", "config", "outcome"),
    [
        (Policy(deny=("delete",)), None, "veto"),
        (Policy(deny=("delete",)), {"zone": "b"}, "delete-create"),
        (Policy(deny=("replace",)), {"zone": "b"}, "veto"),
        (Policy(deny=("delete",), stacks="prod-*"), None, "delete"),
        (Policy(deny=("delete",), types=("aws_*", "machine")), None, "veto"),
        (Policy(replace_on=("size", "nope")), {"size": 2}, "delete-create"),
        (Policy(replace_on=("name",)), {"name_prefix": "b"}, "update"),
        (Policy(replace_on=('tags["aws:*"]',)), {"tags": {"aws:x": "1"}}, "delete-create"),
        (Policy(replace_on=('tags["aws:*"]',)), {"tags": {"own": "1"}}, "update"),
        (Policy(replace_on=("disk[*].size",)), {"disk": [{"size": UNKNOWN}]}, "delete-create"),
        (Policy(replace_on=("disk[*].size",)), {"disk": [{}]}, "update"),
        (Policy(replace_on=("size",), deny=("replace",)), {"size": 2}, "veto"),
    ],
)
def test_policies(policy, config, outcome):
    bench = Bench(policies=[policy])
    result = bench.diff(bench.create(), config)
    assert (result.change.action if result.change else result.errors[0].origin) == outcome


def test_a_policy_added_after_the_plan_stops_its_first_step_only():
    bench = Bench()
    planned = bench.diff(bench.create(), {"zone": "b"})
    bench.rules = Rules(policies=(Policy(deny=("replace",)),))
    assert (bench.apply("delete", planned).object, bench.calls) == (planned.object, [])
    assert bench.apply("create", planned, {"zone": "b"}).errors == []


def test_the_delete_cap_counts_only_the_types_and_stacks_that_it_covers():
    policies = [Policy(stacks="prod*", types="db_*", max_deletes=1)]
    check_delete_cap(policies, "prod", ["db_a", "web", "web"])
    check_delete_cap(policies, "test", ["db_a", "db_b"])
    with pytest.raises(VetoError, match=r"deletes 2 objects.*max_deletes"):
        check_delete_cap(policies, "prod", ["db_a", "db_b"])


@pytest.mark.parametrize(
    "written",
    [{}, {"denny": ["delete"]}, {"deny": ["update"]}, {"replace_on": ["a["]}, {"max_deletes": -1}],
)
def test_a_mistaken_policy_is_refused(written):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(written, Policy)


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "own_rules.py").write_text(
        "def fine(diff): pass\nasync def later(diff): pass\ndef two(a, b): pass\nnumber = 1\n"
    )
    (tmp_path / "broken_rules.py").write_text("def (")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_rules", None)


def test_customizers_and_hooks_load_from_the_current_folder(own_module):
    rules = load_rules(["own_rules:fine", " aws_* = own_rules:fine"], [])
    assert [(one.types, one.name) for one in rules.customizers] == [
        ("*", "own_rules:fine"),
        ("aws_*", "own_rules:fine"),
    ]
    assert load_hooks([], ["own_rules:fine"]) and not load_hooks([], [])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("own_rules", "module:name"),
        ("own_rules.py:fine", "Name a module, not a file"),
        ("./own_rules:fine", "Name a module, not a file"),
        ("random:fine", "random.py"),
        ("no_such_rules:fine", "ModuleNotFoundError"),
        ("broken_rules:fine", "SyntaxError"),
        ("own_rules:fin", 'Did you mean "fine"'),
        ("own_rules:later", "plain function"),
        ("own_rules:number", "plain function"),
        ("own_rules:two", "one argument"),
    ],
)
def test_a_customizer_that_cannot_run_is_refused_at_loading(own_module, entry, message):
    with pytest.raises(InputError, match=message):
        load_rules([entry], [])
