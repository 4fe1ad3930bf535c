"""The language's blocks, in HCL, against OpenTofu."""

import pytest

HEAD = 'terraform {\nrequired_providers {\nlab = { source = "acme/lab" }\n}\n}\n'
THING = 'resource "lab_thing" "a" { label = "HERE/a" }\n'
CHILD = HEAD + 'resource "lab_thing" "a" { label = "HERE/child" }\n'


def hcl(main, **others):
    files = {f"{name}/main.tf": text for name, text in others.items()}
    return {"config": {"hcl": {"main.tf": HEAD + main, **files}}}


SERIES = {
    "import with for_each, into a module too": [
        hcl(
            """
            resource "lab_thing" "a" {
              for_each = toset(["x", "y"])
              label    = "HERE/${each.key}"
            }
            module "m" { source = "./m" }
            import {
              for_each = toset(["x"])
              to       = lab_thing.a[each.key]
              id       = "HERE/${each.key}"
            }
            import {
              to = module.m.lab_thing.a
              id = "HERE/child"
            }
            """,
            m=CHILD,
        )
    ],
    "a move across types": [
        hcl('resource "null_resource" "a" { triggers = { a = "b" } }'),
        hcl(
            'resource "terraform_data" "a" { triggers_replace = { a = "b" } }\n'
            "moved {\nfrom = null_resource.a\nto = terraform_data.a\n}"
        ),
    ],
    "providers with for_each, handed to modules": [
        hcl(
            """
            locals { regions = toset(["x", "y"]) }
            provider "lab" {
              alias    = "each"
              for_each = local.regions
            }
            module "m" {
              source    = "./m"
              for_each  = setintersection(local.regions, ["x", "y"])
              providers = { lab = lab.each[each.key] }
            }
            """,
            m=CHILD,
        )
    ],
    "configuration_aliases": [
        hcl(
            'provider "lab" { alias = "b" }\n'
            'module "m" {\nsource = "./m"\nproviders = { lab.other = lab.b }\n}',
            m=CHILD.replace(
                '"acme/lab"', '"acme/lab", configuration_aliases = [lab.other]'
            ).replace(
                '{ label = "HERE/child" }', '{\nlabel = "HERE/child"\nprovider = lab.other\n}'
            ),
        )
    ],
    "a check only warns": [
        hcl(
            THING + 'check "c" {\ndata "lab_lookup" "a" { key = lab_thing.a.id }\n'
            'assert {\ncondition = data.lab_lookup.a.answer == ""\nerror_message = "No."\n}\n}'
        )
    ]
    * 2,
    "a postcondition fails after the create, and holds back what follows": [
        hcl(
            """
            resource "lab_thing" "a" {
              label = "HERE/a"
              lifecycle {
                postcondition {
                  condition     = self.revision == "9"
                  error_message = "No."
                }
              }
            }
            resource "lab_thing" "b" {
              label = "HERE/b"
              note  = lab_thing.a.id
            }
            """
        )
    ],
    "a validation refuses": [
        hcl(
            'variable "a" {\ndefault = 1\nvalidation {\ncondition = var.a > 1\n'
            'error_message = "No."\n}\n}'
        )
    ],
    "a block with no instance is checked": [
        hcl('resource "lab_thing" "a" {\ncount = 0\nlabel = try(lab_thing.b.nope, "")\n}')
    ],
    "a removed module is forgotten": [
        hcl('module "m" { source = "./m" }', m=CHILD),
        hcl("removed {\nfrom = module.m\nlifecycle { destroy = false }\n}"),
    ],
    "an override file and a .tofu file": [
        {
            "config": {
                "hcl": {
                    "main.tf": HEAD + THING,
                    "a_override.tf": 'resource "lab_thing" "a" { note = "over" }',
                    "b.tf": THING,
                    "b.tofu": 'output "a" { value = lab_thing.a.note }',
                }
            }
        }
    ],
}


@pytest.mark.parametrize("name", SERIES)
def test_it_ends_as_in_tofu(both, name):
    theirs, _ = both(*SERIES[name])
    assert bool(theirs[-1]["errors"]) == any(
        word in name for word in ("fails", "refuses", "checked")
    )


def test_impure_functions_are_unknown_in_a_plan_and_differ_by_instance(client, stack, tmp_path):
    (tmp_path / "main.tf").write_text(
        'resource "terraform_data" "a" {\ncount = 2\ninput = [uuid(), timestamp(), bcrypt("a", 4), '
        'provider::time::rfc3339_parse("2020-01-01T00:00:00Z").year]\n}\n'
        'terraform {\nrequired_providers { time = ">= 0.12" }\n}\n'
        'output "all" { value = terraform_data.a[*].output }'
    )
    change = client.apply(tmp_path, stack=stack).wait().plan.json()["resource_changes"][0]["change"]
    assert change["after_unknown"]["input"] == [True, True, True, False]
    first, second = client.outputs(stack)["all"]
    assert (first[0] != second[0], first[2] != second[2], first[3]) == (True, True, 2020)
