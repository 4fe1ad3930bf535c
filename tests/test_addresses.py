import pytest

from shadowplan.addresses import (
    ProviderRef,
    parse_address,
    parse_config_resource,
    parse_endpoint,
)
from shadowplan.errors import InputError


@pytest.mark.parametrize(
    "written",
    [
        "a.b",
        "data.a.b[10]",
        "ephemeral.a.b",
        'module.m["x.module.y[0]"].module.n[2].data.a.b["\\"é"]',
        "module.module.a.module",
        "module.data.a.b",
    ],
)
def test_an_address_is_written_as_it_was_read(written):
    assert str(parse_address(written)) == written


@pytest.mark.parametrize(
    "written", ["", "a", "module.a", "module.a.", "module.a.b", "a.b.c", "a.b[x]", 'a.b["\\x"]']
)
def test_what_names_no_instance_is_refused(written):
    with pytest.raises(InputError, match="Write it like"):
        parse_address(written)


def test_a_block_has_no_keys():
    assert str(parse_config_resource('module.m["x"].module.n[0].a.b[1]')) == "module.m.module.n.a.b"


def test_instances_sort_by_the_value_of_their_keys():
    ordered = ["z.z", "module.m[2].a.b[2]", "module.m[2].a.b[10]", "module.m[10].a.b"]
    assert sorted(set(ordered), key=lambda one: parse_address(one).order) == ordered


@pytest.mark.parametrize(
    ("endpoint", "contained"),
    [
        ("a.b", {"a.b[0]", "a.b[1]"}),
        ("a.b[0]", {"a.b[0]"}),
        ("module.m", {"module.m[0].a.b", "module.m[1].module.n.a.b"}),
        ("module.m[0]", {"module.m[0].a.b"}),
        ("module.m[1].module.n", {"module.m[1].module.n.a.b"}),
        ("module.m.a.b", set()),
    ],
)
def test_only_the_last_step_of_an_endpoint_stands_for_all_instances(endpoint, contained):
    every = ["a.b[0]", "a.b[1]", "module.m[0].a.b", "module.m[1].module.n.a.b", "module.mm.a.b"]
    assert {x for x in every if parse_endpoint(endpoint).contains(parse_address(x))} == contained


def test_providers_of_different_modules_are_different():
    keyed = ProviderRef("registry.opentofu.org/hashicorp/aws", "by", "module.m").with_key("e[u]")
    assert keyed.key == "e[u]"
    assert keyed.block == ProviderRef("hashicorp/aws", "by", "module.m")
    assert keyed.block != ProviderRef("hashicorp/aws", "by").block
