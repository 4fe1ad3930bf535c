"""What OpenTofu accepts although it looks wrong, and what Terraform has added to the language."""

import pytest

from shadowplan.errors import ShadowplanError
from tests.oracle.sides import write_folder
from tests.oracle.test_blocks import HEAD, hcl
from tests.support.tofu import Tofu
from tests.support.toy_stack import read, things

STALE = [
    "local.nope",
    "var.nope",
    "module.nope.x",
    "module.m.nope",
    "lab_thing.nope.id",
    "terraform_data.other.nope",
    "nope",
    "other.value",
    "self.id",
    "count.index",
    "each.value",
    "path.nope",
    "nope(1)",
]
BESIDE = """
variable "none" { default = [] }
variable "some" { default = [1] }
resource "terraform_data" "other" {}
module "m" { source = "./m" }
"""


def with_dynamic(name, for_each, content, count=""):
    return (
        f'resource "lab_thing" "{name}" {{\n{count}\nlabel = "HERE/{name}"\n'
        f'dynamic "route" {{\nfor_each = {for_each}\ncontent {{\n{content}\n}}\n}}\n}}\n'
    )


def test_a_dynamic_block_that_does_not_iterate_may_hold_stale_references(both):
    blocks = [with_dynamic(f"a{n}", "var.none", f"via = {stale}") for n, stale in enumerate(STALE)]
    blocks.append(with_dynamic("literal", "[]", "nope = 1"))
    blocks.append(with_dynamic("absent", "var.some", "via = local.nope", "count = 0"))
    blocks.append(with_dynamic("valid", "var.none", "via = terraform_data.other.id"))
    theirs, _ = both(hcl(BESIDE + "".join(blocks), m=""))
    assert not theirs[0]["errors"]


@pytest.mark.parametrize(
    ("for_each", "value", "count"),
    [
        ("var.some", "local.nope", ""),
        ("var.some", 'try(local.nope, "x")', ""),
        ("[1]", "local.nope", "count = 0"),
    ],
)
def test_a_stale_reference_is_refused_once_its_block_iterates(both, for_each, value, count):
    _, ours = both(hcl(BESIDE + with_dynamic("a", for_each, f"via = {value}", count), m=""))
    assert "local.nope is not declared" in ours[0]["errors"]["plan"]


def test_what_has_no_instance_or_no_user_refuses_nothing(both):
    main = """
    provider "random" {
      alias    = "spare"
      nonsense = local.nope
    }
    provider "time" { nonsense = 1 }
    resource "terraform_data" "connected" {
      connection { host = local.nope }
    }
    resource "terraform_data" "absent" {
      count = 0
      connection { host = "127.0.0.1" }
      provisioner "remote-exec" { inline = ["true"] }
      provisioner "file" {
        content     = "a"
        destination = "b"
      }
      lifecycle { replace_triggered_by = [terraform_data.nope, terraform_data.connected.nope] }
    }
    data "terraform_remote_state" "absent" {
      count   = 0
      backend = "consul"
      config  = { path = "x" }
    }
    module "absent" {
      source = "./m"
      count  = 0
    }
    """
    child = 'locals { none = [] }\ncheck "c" {\nassert {\ncondition = local.none[0]\n'
    theirs, _ = both(hcl(main, m=child + 'error_message = "No."\n}\n}'))
    assert not theirs[0]["errors"]


@pytest.mark.parametrize(
    ("main", "message"),
    [
        (
            'provider "lab" { greeting = local.nope }\nresource "lab_thing" "a" { label = "a" }',
            "local.nope is not declared",
        ),
        (
            'resource "terraform_data" "a" {\ncount = 1\n'
            "lifecycle { replace_triggered_by = [terraform_data.nope] }\n}",
            "terraform_data.nope is not declared",
        ),
        ('output "a" { value = provider::lab::nope() }', 'has no function "nope"'),
    ],
    ids=["provider", "trigger", "function"],
)
def test_the_same_mistakes_are_refused_where_they_matter(both, main, message):
    _, ours = both(hcl(main))
    assert message in ours[0]["errors"]["plan"]


def test_a_connection_gives_dependencies_to_a_resource_with_a_provisioner(both):
    main = """
    resource "terraform_data" "host" {}
    resource "terraform_data" "a" {
      connection { host = terraform_data.host.id }
      provisioner "local-exec" { command = "true" }
    }
    """
    _, ours = both(hcl(main))
    assert ours[0]["state"]["resources"][0]["instances"][0]["dependencies"] == [
        "terraform_data.host"
    ]


def plan_of(client, stack, folder, main, **options):
    (folder / "main.tf").write_text(main)
    return client.plan(folder, stack=stack, **options).wait().plan.json()


@pytest.mark.parametrize("name", ["remote-exec", "file"])
def test_a_remote_provisioner_is_refused_only_by_a_plan_that_would_run_it(
    client, stack, tmp_path, name
):
    def main(when, version=1, given="a"):
        provisioner = f'provisioner "{name}" {{ when = {when} }}' if when else ""
        return (
            f'resource "terraform_data" "a" {{\ntriggers_replace = {version}\n'
            f'input = "{given}"\nconnection {{ host = "127.0.0.1" }}\n{provisioner}\n}}\n'
        )

    def refused(text, **options):
        with pytest.raises(ShadowplanError, match=f'provisioner "{name}" is not supported'):
            plan_of(client, stack, tmp_path, text, **options)

    refused(main("create"))
    (tmp_path / "main.tf").write_text(main("destroy"))
    client.apply(tmp_path, stack=stack).wait()
    for when in ("create", "destroy"):
        plan = plan_of(client, stack, tmp_path, main(when, given="b"))
        assert plan["resource_changes"][0]["change"]["actions"] == ["update"]
        refused(main(when, version=2))
    refused(main("destroy"), destroy=True)
    assert plan_of(client, stack, tmp_path, main("create"), destroy=True)["resource_changes"]


def test_a_backend_that_cannot_be_read_is_refused_before_any_change(client, stack, tmp_path):
    (tmp_path / "main.tf").write_text(
        'resource "terraform_data" "a" {}\ndata "terraform_remote_state" "later" {\n'
        'backend = "oss"\nconfig = { key = terraform_data.a.id }\n}'
    )
    with pytest.raises(ShadowplanError, match=r"terraform_remote_state\.later, at backend"):
        client.apply(tmp_path, stack=stack).wait()
    assert client.stacks(stack)[0].instances == 0


def test_a_deferred_read_is_validated_before_any_change(both):
    main = """
    resource "terraform_data" "a" {}
    data "tls_public_key" "neither_key" { depends_on = [terraform_data.a] }
    """
    _, ours = both(hcl(main))
    assert "neither_key" in ours[0]["errors"]["plan"]


def test_provider_functions_and_a_keyed_provider_called_null(both):
    main = """
    provider "null" {
      alias    = "by"
      for_each = toset(["a", "b"])
    }
    resource "null_resource" "a" {
      for_each = toset(["a"])
      provider = null.by[each.key]
    }
    output "all" {
      value = [
        provider::terraform::decode_tfvars("a = 1\\nb = [\\"x$${1 + 1}\\", { c = null }]\\n"),
        provider::terraform::decode_tfvars(""),
        [for text in ["a = b", "a {}", "a = upper(1)", "{}", "a ="] :
          can(provider::terraform::decode_tfvars(text))],
      ]
    }
    """
    head = 'terraform {\nrequired_providers {\nterraform = { source = "%s" }\n}\n}\n'
    files = {"main.tf": head % "terraform.io/builtin/terraform" + main}
    _, ours = both({"config": {"hcl": files}})
    assert ours[0]["state"]["outputs"]["all"]["value"][0] == {"a": 1, "b": ["x2", {"c": None}]}


def test_an_override_gives_a_provider_no_for_each(both):
    step = hcl('provider "lab" { alias = "a" }\ndata "lab_lookup" "a" { provider = lab.a }')
    step["config"]["hcl"]["override.tf"] = 'provider "lab" {\nalias = "a"\nfor_each = { k = 1 }\n}'
    theirs, _ = both(step)
    assert not theirs[0]["errors"]


def test_a_provider_offers_a_function_once_it_is_configured(both):
    main = """
    resource "random_pet" "word" { prefix = "Hello" }
    provider "lab" { greeting = random_pet.word.prefix }
    resource "terraform_data" "a" { input = provider::lab::greet("you") }
    output "a" { value = terraform_data.a.output }
    """
    _, ours = both(hcl(main))
    assert ours[0]["state"]["outputs"]["a"]["value"] == "Hello, you"


def test_a_preview_calls_the_function_of_a_configured_provider(sides, stack):
    def main(greeting):
        return (
            f'provider "lab" {{ greeting = "{greeting}" }}\n'
            'resource "terraform_data" "a" { input = provider::lab::greet("you") }'
        )

    ours = sides[1]
    ours.run(stack, [hcl(main("Hello"))])
    folder = ours.root / stack / "files"
    ours.fleet.run("preview", folder, "--stack", stack, code=0)
    (folder / "main.tf").write_text(HEAD + main("Goodbye"))
    assert "Goodbye, you" in ours.fleet.run("preview", folder, "--stack", stack, code=2).stdout


def test_a_providers_block_may_call_its_own_functions():
    stack = {
        "terraform": {"required_providers": {"toy": {"source": "acme/toy"}}},
        "provider": {"toy": {"region": "${provider::toy::region()}"}},
    }
    config = read(stack | things(a={}), checked=False).config
    assert list(map(str, config.resources)) == ["toy_thing.a"]


def test_the_plan_json_orders_sets_as_tofu_does(both, sides, stack):
    sets = [
        "[{n = 10}, {n = 9}, {n = 100}]",
        "[[10], [9], [100]]",
        '[tolist(["b"]), tolist(["a", "z"]), tolist(["a"]), tolist([])]',
        "[tomap({a = 1}), tomap({a = 1, b = 2}), tomap({b = -1.5})]",
        '[{a = "x y"}, {a = "x"}, {a = null}, {a = "x\\"y"}]',
        "[toset([2, 10]), toset([1, 9]), toset([10])]",
        "[10, 9, null, 100]",
        "[{a = slice(tolist([{b = 1}]), 0, 0)}, {a = tolist([{b = 1}])}]",
    ]
    value = ", ".join(f"toset({elements})" for elements in sets)
    main = f'resource "terraform_data" "a" {{ input = [{value}] }}\n'
    _, ours = both(hcl(main + f'output "a" {{ value = [{value}] }}'))
    maps = 'variable "a" {\ntype = set(list(map(number)))\ndefault = [[], [{b = 1}]]\n}\n'
    maps += 'output "a" { value = var.a }'
    theirs, planned = (side.run(stack, [hcl(maps)])[0]["plan"] for side in sides)
    assert planned["output_changes"] == theirs["output_changes"]
    assert ours[0]["plan"]["output_changes"]["a"]["after"][0] == [{"n": 100}, {"n": 10}, {"n": 9}]


TERRAFORM = {
    "main.tf": HEAD.replace("acme/", "registry.opentofu.org/acme/")
    + """
    variable "folder" {
      type    = string
      default = "m"
      const   = true
    }
    module "m" {
      source                     = "./${var.folder}"
      ignore_nested_deprecations = true
    }
    output "typed" {
      type  = object({ a = string, b = optional(number, 3), c = list(string) })
      value = { a = 1, c = module.m.set }
    }
    output "converted" {
      value = [
        convert([1, 1], set(string)),
        convert({ a = 1 }, object({ a = string, b = optional(number, -3), c = optional(bool) })),
        core::convert([1, "a"], list(any)),
        try(convert("x", number), "no number"),
        issensitive(convert(sensitive(1), string)),
        [for string in [1] : convert(string, string)],
      ]
    }
    resource "lab_named" "a" {
      label = "imported"
      note  = "found"
    }
    import {
      to       = lab_named.a
      identity = { label = "imported" }
    }
    """,
    "m/main.tf": 'output "set" {\ntype = set(number)\nvalue = ["2", 1, 1]\n}',
}


def test_what_terraform_added_plans_as_in_terraform(sides, stack, tmp_path):
    write_folder(tmp_path, TERRAFORM)
    theirs = Tofu(tmp_path, sides[0].root / "mirror", "terraform").init().plan()
    first, second = sides[1].run(stack, [{"config": {"hcl": TERRAFORM}}] * 2)
    assert not first["errors"]
    assert first["plan"]["planned_values"]["outputs"] == theirs["planned_values"]["outputs"]
    expected, actual = (plan["resource_changes"][0]["change"] for plan in (theirs, first["plan"]))
    for part in ("actions", "after", "importing"):
        assert actual[part] == expected[part]
    assert "importing" not in second["plan"]["resource_changes"][0]["change"]


def importing(arguments):
    return f'resource "terraform_data" "a" {{}}\nimport {{\nto = terraform_data.a\n{arguments}\n}}'


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ('output "a" {\ntype = number\nvalue = "x"\n}', "output.a: Invalid value"),
        ('output "a" { value = convert(1) }', "takes a value and a type"),
        ('output "a" { value = convert(1, strin) }', 'Did you mean "string"'),
        ('variable "a" {\nconst = true\nsensitive = true\n}', "cannot be sensitive"),
        (importing(""), '"id" is required'),
        (importing('id = "a"\nidentity = {}'), "not both"),
        (importing("identity = {}"), "no identity. Import it by id"),
        ('action "local_command" "a" {}', '"action" blocks are not supported'),
        (
            'resource "terraform_data" "a" {\nlifecycle {\naction_trigger {}\n}\n}',
            '"action_trigger" blocks are not supported',
        ),
    ],
)
def test_a_mistake_in_what_terraform_added_is_named(client, stack, tmp_path, main, message):
    with pytest.raises(ShadowplanError, match=rf"main\.tf:\d.*{message}"):
        plan_of(client, stack, tmp_path, main)
