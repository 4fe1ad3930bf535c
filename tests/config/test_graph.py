import pytest

from shadowplan.addresses import ProviderRef, parse_config_resource
from shadowplan.errors import InputError
from tests.support.toy_stack import config, planner_of, read, things


def names(blocks):
    return set(map(str, blocks))


def test_dependencies_come_by_every_route():
    routes = ["body", "local", "count", "explicit", "trigger", "provisioner", "provider"]
    user = {
        "provider": "toy.west",
        "text": "${toy_thing.body.id}${local.outer}",
        "count": "${toy_thing.count.size}",
        "depends_on": ["toy_thing.explicit"],
        "lifecycle": {"replace_triggered_by": ["toy_thing.trigger"]},
        "provisioner": {"local-exec": {"command": "${toy_thing.provisioner.id}"}},
    }
    bodies = {name: {} for name in routes} | {"body": {"text": "${toy_thing.far.id}"}, "far": {}}
    stack = read(
        things(user=user, **bodies)
        | {
            "locals": {"outer": "${local.inner}", "inner": "${toy_thing.local.id}"},
            "provider": {"toy": {"alias": "west", "region": "${toy_thing.provider.id}"}},
            "output": {"o": {"value": "${local.outer}", "depends_on": ["toy_thing.far"]}},
        }
    )
    stack = stack.config
    found = stack.resources[parse_config_resource("toy_thing.user")]
    assert names(found.dependencies) == {f"toy_thing.{name}" for name in routes}
    assert list(stack.resources)[-1] == found.address
    assert not found.static_keys
    assert names(stack.root.outputs["o"].dependencies) == {"toy_thing.local", "toy_thing.far"}
    west = ProviderRef("registry.opentofu.org/hashicorp/toy", "west")
    assert names(stack.provider_dependencies(west)) == {"toy_thing.provider"}
    known = [stack.has_provider(west._replace(alias=alias)) for alias in ("west", "", "east")]
    assert known == [True, True, False]


def test_create_before_destroy_spreads_to_all_that_is_needed():
    stack = read(
        things(
            top={"text": "${data.toy_facts.d.id}", "lifecycle": {"create_before_destroy": True}},
            base={"lifecycle": {"create_before_destroy": False}},
            user={"text": "${toy_thing.top.id}"},
        )
        | {"data": {"toy_facts": {"d": {"text": "${toy_thing.base.id}"}}}}
    )
    lifecycle, blocks = planner_of(stack).lifecycle, stack.config.resources.items()
    flagged = names(name for name, one in blocks if lifecycle(one).create_before_destroy)
    assert flagged == {"toy_thing.top", "toy_thing.base"}


def test_long_chains_need_no_recursion():
    chain = {f"r{n}": {"text": f"${{toy_thing.r{n + 1}.id}}"} for n in range(2000)}
    values = {f"l{n}": f"${{local.l{n + 1}}}" for n in range(2000)} | {"l2000": "end"}
    stack = read(things(**chain, r2000={"text": "${local.l0}"}) | {"locals": values})
    assert list(map(str, stack.config.resources)) == [
        f"toy_thing.r{n}" for n in range(2000, -1, -1)
    ]
    assert config(stack, "r2000")[0]["text"] == "end"


def moved(*pairs):
    return {"moved": [{"from": f"toy_thing.{a}", "to": f"toy_thing.{b}"} for a, b in pairs]}


def test_moves_are_ordered_so_that_chains_resolve():
    stack = read(things(d={"count": 1}) | moved(('c["k"]', "d[0]"), ("b", "c"), ("a", "b")))
    assert [one.source.resource.name for one in stack.config.moves] == ["a", "b", "c"]


def at_destroy(command):
    return {"provisioner": {"local-exec": {"when": "destroy", "command": command}}}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            things(a={"text": "${local.x}"}) | {"locals": {"x": "${toy_thing.a.id}"}},
            "Reference cycle: local.x -> toy_thing.a -> local.x",
        ),
        (things(a={}) | {"provider": {"toy": {"region": "${toy_thing.a.id}"}}}, "cycle"),
        (things(a={"text": "${count.index}"}), "block that has count"),
        (things(a={"for_each": {}, "count": 1}), "not both"),
        (things(a={"for_each": "${each.key}"}), "block that has for_each"),
        (things(a={"text": "${self.id}"}), "only in a provisioner"),
        (things(a={"count": 1}, b={"text": "${toy_thing.a.id}"}), r"toy_thing.a\[0\].id"),
        (things(a={}, b={"text": "${toy_thing.a[0].id}"}), "takes no index"),
        (things(a={}, b={"depends_on": ["toy_thing.a.id"]}), "whole resource"),
        (things(a={}, b={"depends_on": "toy_thing.a"}), "A list is required"),
        (things(a={}, b=at_destroy("${toy_thing.a.id}")), "destroy-time"),
        (things(a={"provider": "toy.west"}), 'alias "west"'),
        (things(a={"count": -1}), "a whole number"),
        (things(a={"count": None}), "cannot be null"),
        (things(a={"for_each": ["x"]}), "a map or a set"),
        (things(a=[{}, {}]), "already declared"),
        (things(**{"a b": {}}), "Not a valid name"),
        (things(a={"lifecycle": {"prevent_destroy": "${true}"}}), "bool is required"),
        (things(a={"lifecycle": {"ignore_change": []}}), 'Did you mean "ignore_changes"'),
        (things(a={}) | moved(("a", "b")), "still declared"),
        (moved(("a", "b"), ("b", "a")), "cycle"),
        (moved(("a", "b"), ("a", "c")), "also moves from toy_thing.a"),
        ({"terraform": {"required_providers": {"toy": "latest"}}}, "version constraint"),
        ({"terraform": {"required_providers": {"toy": {"source": "../x"}}}}, "provider source"),
        ({"terraform": {"required_providers": {"toy": {"source": "a/_x"}}}}, "provider source"),
        ({"terraform": {"required_providers": {"toy": "1.0.0-a_b"}}}, "version constraint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stack_that_cannot_be_ordered_or_expanded_is_refused(source, words):
    with pytest.raises(InputError, match=words):
        read(source)
