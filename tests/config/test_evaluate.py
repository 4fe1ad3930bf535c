import json
from decimal import Decimal

import pytest

from shadowplan.addresses import ProviderRef, parse_address, parse_config_resource
from shadowplan.config.early import EarlyScope
from shadowplan.errors import InputError
from shadowplan.language.decode import decode
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import parse_file
from shadowplan.planning.evaluation.bodies import config_of, provisioning, setup_of
from shadowplan.replay.preview.provider_settings import decode_settings
from shadowplan.values.blocks import empty_object
from shadowplan.values.bridge import from_typed, to_wire
from shadowplan.values.codec import Codec
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import UNKNOWN, Typed, plain
from tests.support.toy_stack import SETTINGS, THING, config, evaluation, read, things

SECRET = {"variable": {"s": {"default": "hunter2", "sensitive": True}}}


def instance(**values):
    return Typed(THING.type, empty_object(THING) | values, frozenset({("token",)}))


KNOWN = {
    "toy_thing.one": {None: instance(id="i", token="t", text=UNKNOWN)},
    "toy_thing.many": {1: instance(id="b", token="u"), 0: instance(id="a", token="v")},
}


def block(stack, name):
    return stack.config.resources[parse_config_resource(f"toy_thing.{name}")]


def decoded(body):
    return config(read(things(a=body, one={}, many={"count": 2}, later={}) | SECRET), known=KNOWN)


def test_an_empty_body_has_every_member():
    value, _ = decoded({"//": "${a comment"})
    present = {name: one for name, one in value.items() if one is not None}
    assert present == {"rule": [], "grant": [], "named": {}, "loose": [], "group": {"any": None}}


@pytest.mark.parametrize(
    ("name", "written", "expected", "marks"),
    [
        ("text", 1.50, "1.5", []),
        ("size", "0.10", Decimal("0.1"), []),
        ("flag", "0", False, []),
        ("zones", ["b", "a", "b"], ["a", "b"], []),
        ("anys", [1, "x"], ["1", "x"], []),
        ("pair", {"a": 1, "b": "2", "c": 3}, {"a": "1", "b": 2}, []),
        ("ports", [{"port": 1}], [{"port": 1, "note": None}], []),
        ("rule", {"port": 1, "//": "${"}, [{"port": 1, "note": None}], []),
        ("named", {"x": {"port": 1}}, {"x": {"port": 1, "note": None}}, []),
        ("loose", [{"any": 1}, {"any": ["x"]}], [{"any": 1}, {"any": ["x"]}], []),
        ("timeouts", [{"create": "5m"}], {"create": "5m"}, []),
        ("names", "${toy_thing.many[*].id}", ["a", "b"], []),
        ("text", "x${toy_thing.one.text}", UNKNOWN, []),
        ("tags", {"k": "${toy_thing.later.id}", "j": 1}, {"k": UNKNOWN, "j": "1"}, []),
        ("tags", {"${toy_thing.later.id}": 1}, UNKNOWN, []),
        ("text", "${toy_thing.one.token}${toy_thing.one.text}", UNKNOWN, [()]),
        ("names", ["x", "y${var.s}"], ["x", "yhunter2"], [(1,)]),
        ("names", "${toy_thing.many[*].token}", ["v", "u"], [(0,), (1,)]),
        ("zones", ["${var.s}"], ["hunter2"], [()]),
        ("tags", {"${var.s}": 1}, {"hunter2": "1"}, [()]),
        ("any", {"k": ["${toy_thing.one.token}"]}, {"k": ["t"]}, [("k", 0)]),
        ("rule", {"port": 1, "note": "${var.s}"}, [{"port": 1, "note": "hunter2"}], [(0, "note")]),
        ("grant", {"port": 1, "note": "${var.s}"}, [{"port": 1, "note": "hunter2"}], [()]),
    ],
)
def test_a_member_decodes_with_its_sensitive_paths(name, written, expected, marks):
    value, sensitive = decoded({name: written})
    assert (value[name], sensitive) == (expected, tuple((name, *path) for path in marks))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"txet": 1}, 'argument "txet". Did you mean "text"?'),
        ({"id": "x"}, "id: Invalid value: it is read-only"),
        ({"size": "eight"}, "size: Invalid value: a number"),
        ({"size": "${var.s}"}, "size: Invalid value: a number"),
        ({"flag": 0}, "a bool is required, not a number"),
        ({"flag": "False"}, "write true or false"),
        ({"names": "x"}, "a list of string is required"),
        ({"tags": {"${var.s}": []}}, "tags: Invalid value: a string"),
        ({"text": "${toy_thing.one.names}"}, "not a list of string"),
        ({"text": "${toy_thing.one.idd}"}, 'no attribute "idd". Did you'),
        ({"names": "${toy_thing.many[*].idd}"}, 'no attribute "idd"'),
        ({"pair": {"a": "x"}}, 'the attribute "b" is required'),
        ({"ports": [{"port": None}]}, "at [0].port"),
        ({"rule": [{"port": 1}, {}]}, '"port" is required'),
        ({"rule": [{"port": 1}] * 3}, "at most 2"),
        ({"rule": "${toy_thing.one.rule}"}, "A block is no expression"),
        ({"timeouts": [{}, {}]}, "at most 1"),
        ({"for_each": "${var.s}"}, "a sensitive value cannot"),
        ({"count": 0, "size": "x"}, "size: Invalid value"),
        ({"lifecycle": {"ignore_changes": ["tag"]}}, 'no attribute "tag"'),
        ({"lifecycle": {"ignore_changes": ["zones[0]"]}}, "elements of a set"),
        ({"lifecycle": {"ignore_changes": ["rule[*].x"]}}, 'no attribute "x"'),
        ({"lifecycle": {"replace_triggered_by": ["toy_thing.one.x"]}}, 'no attribute "x"'),
    ],
)
def test_a_mistake_is_found_before_any_provider_is_asked(body, message):
    with pytest.raises(InputError) as raised:
        decoded(body)
    (line,) = str(raised.value).splitlines()
    assert line.startswith("toy_thing.a")
    assert message in line
    assert "hunter2" not in line


def test_the_check_reports_all_kinds_at_once():
    stack = {
        "provider": {"toy": {"regoin": "x"}},
        "locals": {"m": {}, "bad": "${local.m.k}"},
        "resource": {
            "toy_thnig": {"a": {}},
            "toy_facts": {"a": {}},
            "toy_thing": {
                "a": {"for_each": {"j": 1, "k": "x"}, "size": "${each.value}"},
                "b": {"text": "${local.bad}"},
            },
        },
        "output": {"o": {"value": "${toy_thing.b.token}"}},
    }
    with pytest.raises(InputError) as raised:
        read(stack)
    assert str(raised.value).splitlines() == [
        'local.bad: There is no attribute "k".',
        'toy_thnig.a: hashicorp/toy has no resource type "toy_thnig". Did you mean "toy_thing"?',
        'toy_facts.a: hashicorp/toy has no resource type "toy_facts". It belongs under "data".',
        'provider hashicorp/toy: Unsupported argument "regoin". Did you mean "region"?',
    ]


def test_a_block_that_is_switched_off_may_use_empty_variables():
    body = {"count": 0, "rule": {"port": "${var.ports[0]}"}}
    stack = read(things(a=body) | {"variable": {"ports": {"default": []}}})
    assert evaluation(stack).addresses(block(stack, "a")) == []


def test_keys_must_be_known_but_their_values_need_not_be():
    unknown = "${toy_thing.later.size}"
    stack = read(things(later={}, a={"count": unknown}, b={"for_each": {"z": unknown, "y": 1}}))
    assert [one.key for one in evaluation(stack).addresses(block(stack, "b"))] == ["y", "z"]
    with pytest.raises(InputError, match=r"toy_thing\.a: Invalid count .*only after apply"):
        evaluation(stack).addresses(block(stack, "a"))


def test_a_constant_body_is_encoded_once():
    stack = read(things(one={}, a={"count": 10_000, "text": "${toy_thing.one.id}"}))
    found, resource = evaluation(stack, KNOWN), block(stack, "a")
    configs = [config_of(found, resource, one) for one in found.addresses(resource)]
    assert (len(configs), len(set(map(id, configs)))) == (10_000, 1)


def test_provisioners_see_self_and_keep_yaml_text():
    stack = read("""
resource:
  toy_thing:
    a:
      for_each: {}
      provisioner:
        - local-exec: {command: true, environment: {MODE: 0644, T: "${self.token}"}}
        - local-exec: {command: "rm ${self.id} ${each.key}", when: destroy, on_failure: continue}
""")
    own, address = instance(id="i", token="t"), parse_address('toy_thing.a["gone"]')

    def run(when, own):
        value, steps = from_typed(own or Typed(THING.type, UNKNOWN)), block(stack, "a").provisioners
        (one,) = provisioning(evaluation(stack), steps, when, address, value)
        return plain(Codec(DYNAMIC).decode(one.config)), one.sensitive, one.continue_on_failure

    created = {"command": "true", "environment": {"MODE": "0644", "T": "t"}}
    assert run("create", own) == (created, True, False)
    assert run("destroy", own) == ({"command": "rm i gone"}, False, True)
    assert run("destroy", None) == ({"command": UNKNOWN}, False, True)


def test_settings_are_laid_over_a_providers_config():
    stack = read({"provider": {"toy": {"region": "${var.s}", "retries": 1}}} | SECRET)
    base = setup_of(evaluation(stack), ProviderRef("hashicorp/toy")).config
    assert base.sensitive == {("region",)}
    assert decode_settings(SETTINGS, {"region": "${x}"}) == {"region": "${x}"}
    with pytest.raises(InputError, match='Did you mean "retries"'):
        decode_settings(SETTINGS, {"retry": 1})


@pytest.mark.parametrize(("each", "expected"), [([], None), (["x"], [{"a": "x"}])])
def test_an_attribute_that_is_written_as_no_dynamic_block_stays_null(each, expected):
    legacy, problems = BlockSchema(attributes={"routes": THING.attributes["routes"]}), Problems()
    inside = f"for_each = {json.dumps(each)}\n content {{ a = routes.value }}"
    body = parse_file("main.tf", f'dynamic "routes" {{\n{inside}\n}}', problems)
    value = decode(body, legacy, EarlyScope(".", None, {}, problems), problems, "")
    assert (to_wire(value, legacy.type), problems.errors) == ({"routes": expected}, [])
