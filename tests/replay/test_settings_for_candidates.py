import pytest

from shadowplan.errors import InputError
from shadowplan.replay.filters import Filters
from shadowplan.replay.preview.impacts import Impact, beyond
from shadowplan.replay.preview.provider_settings import ProviderOverrides
from shadowplan.replay.preview.recoding import recode
from shadowplan.secrets.digests import credential_paths
from shadowplan.shadow_settings import IgnoreRule, ProviderOverride, ShadowSettings
from shadowplan.values.blocks import empty_object
from shadowplan.values.from_plain import from_plain
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import Typed, plain


def block(**members):
    """A member is a type's notation, an Attribute or a Nested block."""
    blocks = {name: one for name, one in members.items() if isinstance(one, Nested)}
    attributes = {
        name: one
        if isinstance(one, AttributeSchema)
        else AttributeSchema(notation=one, optional=True)
        for name, one in members.items()
        if name not in blocks
    }
    return BlockSchema(attributes=attributes, blocks=blocks)


def blocks(nesting="list", max_items=0, min_items=0, **members):
    return Nested(nesting=nesting, block=block(**members), max_items=max_items, min_items=min_items)


def value(of, **members):
    return from_plain(of.type, empty_object(of) | members)


ONE, TWO = [{"p": 1}], [{"p": 1}, {"p": 2}]


@pytest.mark.parametrize(
    ("old", "given", "new", "expected"),
    [
        ("string", "5", "number", 5),
        ("number", 5, "string", "5"),
        ("string", "${not.a.reference}", "string", "${not.a.reference}"),
        ("string", "x", "dynamic", "x"),
        (["list", "string"], ["b", "a", "b"], ["set", "string"], ["a", "b"]),
        (["map", "string"], {"k": None}, ["map", "string"], {"k": None}),
        (blocks(p="number"), ONE, blocks(p="number", q="string"), [{"p": 1, "q": None}]),
        (blocks(p="number", gone="string"), ONE, blocks("set", p="number"), ONE),
        (blocks(p="number"), ONE, blocks("single", p="number"), {"p": 1}),
        (blocks("single", p="number"), {"p": 1}, blocks(p="number"), ONE),
        (blocks(p="number"), [], ["list", ["object", {"p": "number"}]], None),
        (
            blocks(p="number"),
            TWO,
            AttributeSchema(nested=blocks(p="string")),
            [{"p": "1"}, {"p": "2"}],
        ),
        ("string", None, blocks(p="number"), []),
    ],
)
def test_a_config_is_carried_over_to_the_new_schema(old, given, new, expected):
    before, after = block(a=old, unused="string"), block(a=new, added="bool")
    recoded = recode(value(before, a=given), old=before, new=after)
    assert plain(after.codec.decode(after.codec.encode(recoded))) == {"a": expected, "added": None}


@pytest.mark.parametrize(
    ("old", "given", "new", "path"),
    [
        ("string", "x", None, ("a",)),
        ("string", "x", "number", ("a",)),
        ("string", "x", ["list", "string"], ("a",)),
        (blocks(p="number"), ONE, blocks(q="number"), ("a", 0, "p")),
        (blocks(p="number"), TWO, blocks(max_items=1, p="number"), ("a",)),
        (blocks(p="number"), [], blocks(min_items=1, p="number"), ("a",)),
    ],
)
def test_a_config_that_no_longer_fits_names_its_path(old, given, new, path):
    before = block(a=old)
    with pytest.raises(TypeMismatch) as raised:
        recode(value(before, a=given), old=before, new=block(a=new) if new else block(b="bool"))
    assert raised.value.path == path


CLOUD = block(
    region="string",
    profile="string",
    secret_key="string",
    labels=["map", "string"],
    assume_role=blocks(role_arn="string"),
    endpoints=blocks("set", ec2="string", secretsmanager="string"),
    cluster=blocks(host="string", token="string", exec=blocks(command="string")),
)
PRODUCTION = {
    "region": "north",
    "profile": "production",
    "secret_key": "hush",
    "labels": {"team": "a", "api_key": "hush"},
    "assume_role": [{"role_arn": "admin"}],
    "endpoints": [{"ec2": "e", "secretsmanager": "https://s.test"}],
    "cluster": [{"host": "h", "token": "hush", "exec": [{"command": "login"}]}],
}
ANONYMOUS = {
    "region": "north",
    "profile": None,
    "secret_key": None,
    "labels": {"team": "a"},
    "assume_role": [],
    "endpoints": [{"ec2": "e", "secretsmanager": "https://s.test"}],
    "cluster": [{"host": "h", "token": None, "exec": []}],
}


def configured(*overrides, stack="shop", alias="", other=CLOUD):
    config = value(CLOUD, **PRODUCTION)
    paths = credential_paths(CLOUD, Typed(CLOUD.type, config))
    given = [ProviderOverride(**{"source": "acme/cloud"} | one) for one in overrides]
    entries = ProviderOverrides(given, {"READ_ONLY_KEY": "reader"})
    shadowed = entries.shadowed(config, CLOUD, paths, entries.matching("acme/cloud", stack, alias))
    return plain(CLOUD.codec.decode(shadowed.encoded_for(CLOUD, other_version=other)))


@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        ([], {}),
        (
            [{"keep_identity": True}],
            {"profile": "production", "assume_role": [{"role_arn": "admin"}]},
        ),
        ([{"settings": {"assume_role": {"role_arn": "r"}}}], {"assume_role": [{"role_arn": "r"}]}),
        ([{"from_environment": {"secret_key": "READ_ONLY_KEY"}}], {"secret_key": "reader"}),
        ([{"unset": ("region",)}], {"region": None}),
        ([{"settings": {"region": "a"}}, {"settings": {"region": "b"}}], {"region": "b"}),
        ([{"stack": "sh*", "settings": {"region": "a"}}], {"region": "a"}),
        ([{"stack": "other-*", "settings": {"region": "a"}}], {}),
        ([{"alias": "west", "settings": {"region": "a"}}], {}),
        ([{"source": "acme/other", "settings": {"region": "a"}}], {}),
    ],
)
def test_a_candidate_gets_no_credential_identity_or_program_of_production(overrides, changed):
    assert configured(*overrides) == ANONYMOUS | changed


@pytest.mark.parametrize(
    ("name", "written", "kept"),
    [
        ("secret_manager_custom_endpoint", "https://private.test:8443/v1/", True),
        ("auth_url", "https://keystone.test/", True),
        ("token_url", "https://hooks.test/T0/hush", False),
        ("token_endpoint", "https://me:hush@login.test", False),
        ("token_endpoint", "https://login.test/?code=hush", False),
        ("token_endpoint", "hush", False),
        ("password", "https://hush.test", False),
    ],
)
def test_an_address_is_no_credential_whatever_its_service_is_called(name, written, kept):
    for sensitive in (False, True):
        one = block(
            **{name: AttributeSchema(notation="string", optional=True, sensitive=sensitive)}
        )
        withheld = credential_paths(one, Typed(one.type, {name: written}))
        assert withheld == ([] if kept and not sensitive else [(name,)])


def test_an_override_that_only_the_other_version_knows_is_left_to_it():
    override = {"settings": {"retries": 3}}
    assert configured(override, other=block(retries="number")) == ANONYMOUS
    with pytest.raises(InputError, match="retries"):
        configured(override)


def test_a_missing_variable_is_named():
    with pytest.raises(InputError, match="NOT_SET"):
        configured({"from_environment": {"secret_key": "NOT_SET"}})


def impact(kind="", *paths):
    return Impact(kind, tuple(tuple(path.split(".")) for path in paths))


@pytest.mark.parametrize(
    ("candidate", "control", "left"),
    [
        (impact("replace", "a"), impact(), impact("replace", "a")),
        (impact("replace", "a"), impact("replace", "a"), impact()),
        (impact("replace", "a", "b"), impact("replace", "a"), impact("replace", "b")),
        (impact("replace", "a"), impact("update", "a"), impact("replace", "a")),
        (impact("replace"), impact("replace"), impact()),
        (
            impact("update", "tags.x", "tags.y"),
            impact("update", "tags.x"),
            impact("update", "tags.y"),
        ),
        (
            impact("update", "name_prefix"),
            impact("update", "name"),
            impact("update", "name_prefix"),
        ),
        (impact("create"), impact("create"), impact()),
        (impact("create"), impact(), impact("create")),
        (impact(), impact("replace", "a"), impact()),
    ],
)
def test_noise_is_cancelled_by_kind_and_path(candidate, control, left):
    assert beyond(candidate, [control]) == left


@pytest.mark.parametrize(
    ("wanted", "is_left"),
    [
        ([{"p": 1}, {"p": 2}], False),
        ([{"p": 2, "added": False}, {"p": 1}], False),
        ([{"p": 1}, {"p": 3}], True),
        ([{"p": 1}], True),
    ],
)
def test_drift_in_a_set_does_not_hide_another_change_to_it(wanted, is_left):
    def update(rules, **members):
        schema = block(rule=blocks("set", p="number", **members))
        return impact("update", "rule")._replace(after=value(schema, rule=rules))

    candidate = update([{"added": None} | rule for rule in wanted], added="bool")
    assert bool(beyond(candidate, [update(TWO)]).kind) is is_left


def test_a_sample_is_by_instance_and_a_larger_one_holds_a_smaller():
    instances = [f"shop/random_pet.a[{index}]" for index in range(2000)]
    small, large = (
        set(filter(Filters(ShadowSettings(sample=n)).has, instances)) for n in (0.1, 0.5)
    )
    assert small < large and 150 < len(small) < 250 and 900 < len(large) < 1100


def test_filters_match_stacks_and_types_also_inside_modules():
    filters = Filters(ShadowSettings(stacks=("sh*",), types=("random_*",)))
    assert filters.has('shop/module.m["a/b"].random_pet.a') and filters.has("shop/data.random_x.a")
    assert not filters.has("shop/local_file.random_a") and not filters.has("bar/random_pet.a")


def test_a_malformed_ignore_rule_is_refused():
    with pytest.raises(InputError, match=r"shadow\.ignore"):
        Filters(ShadowSettings(ignore=(IgnoreRule(path="a..b", reason="why"),)))
