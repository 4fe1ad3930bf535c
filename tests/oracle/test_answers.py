"""Templates, ignore_changes, the plan JSON's checks and ephemeral resources, against OpenTofu."""

import pytest

from tests.oracle.test_blocks import hcl

BOM = "\ufeff"


def test_a_template_loses_one_leading_bom_and_a_file_keeps_it(both):
    step = hcl(
        """
        locals { text = file("${path.module}/once") }
        output "all" {
          value = [
            templatefile("${path.module}/once", {}),
            templatefile("${path.module}/twice", {}),
            templatefile("${path.module}/typed", {}),
            templatestring(local.text, {}),
            local.text,
          ]
        }
        """
    )
    step["config"]["hcl"] |= {"once": BOM + "a${1}", "twice": BOM * 2, "typed": BOM + "${[1]}"}
    _, ours = both(step)
    assert ours[0]["state"]["outputs"]["all"]["value"] == ["a1", BOM, [1], "a1", BOM + "a${1}"]


# What follows `triggers_replace` in ignore_changes, its two values, and whether it is replaced.
IGNORED_TRIGGERS = [
    ('["b"]', "{a = 1, b = 1}", "{a = 2, b = 1}", False),
    ('["b"]', '{a = sensitive("x"), b = 1}', "{a = 2, b = 1}", False),
    ('["b"]', "[1]", "[2]", False),
    ('["b"]', '"x"', '"y"', False),
    ('["b"]', "null", "{a = 1}", False),
    ('["b"]', "{a = 1}", "null", False),
    ('["b"]', "{a = 1}", "{a = timestamp()}", False),
    ('["b"]', "tomap({a = 1, b = 1})", "{a = 3, b = 2}", False),
    ('["b"]', "tomap({a = 1, b = 1})", "tomap({a = 1, b = 2})", False),
    ('["b"]', "tomap({a = 1, b = 1})", "tomap({a = 2, b = 2})", True),
    ('["0"]', "[1, 1]", "[1, 2]", False),
    ('.a["x"]', "{a = {x = 1, y = 1}}", "{a = {x = 1, y = 2}}", False),
    ('["a"].x', "{a = {x = 1}}", "{a = {x = 2}}", True),
    (".b", "{a = 1, b = 1}", "{a = 2, b = 1}", True),
    (".b", "{a = 1, b = 1}", '{a = 1, b = "x"}', False),
    (".b", "{a = 1, b = 1}", "{a = 1}", True),
    (".b", "{a = 1}", "{a = 1, b = 1}", True),
    ("[0]", "[1, 1]", '["x", 1]', False),
]


def actions(outcome):
    return {
        entry["address"]: entry["change"]["actions"]
        for entry in outcome["plan"]["resource_changes"]
    }


def test_ignore_changes_within_a_value_of_any_type(both):
    def step(side):
        return hcl(
            "".join(
                f'resource "terraform_data" "case{number}" {{\n'
                f"triggers_replace = {case[side]}\n"
                f"lifecycle {{ ignore_changes = [triggers_replace{case[0]}] }}\n}}\n"
                for number, case in enumerate(IGNORED_TRIGGERS)
            )
        )

    _, ours = both(step(1), step(2))
    replaced = {address for address, planned in actions(ours[1]).items() if "delete" in planned}
    assert replaced == {
        f"terraform_data.case{number}" for number, case in enumerate(IGNORED_TRIGGERS) if case[3]
    }


def test_ignore_changes_with_a_quoted_key_on_blocks_and_nested_attributes(both):
    ignored = {
        "list": 'route["via"]',
        "index": 'route["0"]',
        "middle": 'route["0"].via',
        "object": 'limits["used"]',
    }

    def step(value):
        blocks = []
        for name, path in ignored.items():
            argument = f'route {{ via = "{value}" }}'
            if name == "object":
                argument = f'limits = {{ cpu = "{value}" }}'
            blocks.append(
                f'resource "lab_thing" "{name}" {{\nlabel = "HERE/{name}"\n{argument}\n'
                f"lifecycle {{ ignore_changes = [{path}] }}\n}}\n"
            )
        return hcl("".join(blocks))

    _, ours = both(step("one"), step("two"))
    changed = [address for address, planned in actions(ours[1]).items() if planned != ["no-op"]]
    assert changed == ["lab_thing.middle"]


def condition(kind, test, message="No."):
    return f'{kind} {{\ncondition = {test}\nerror_message = "{message}"\n}}\n'


CHECKED_MODULE = f"""
variable "name" {{
  {condition("validation", 'var.name != "z"')}
}}
variable "id" {{ default = "" }}
resource "terraform_data" "x" {{ input = var.id }}
resource "terraform_data" "y" {{ input = terraform_data.x.id }}
check "inner" {{
  {condition("assert", 'var.name == "a"', "Not ${var.name}.")}
}}
output "out" {{
  value = terraform_data.y.id
  {condition("precondition", 'var.name != "z"')}
}}
"""
CHECKED = f"""
variable "one" {{
  default = 1
  {condition("validation", "var.one > 0")}
}}
variable "secret" {{
  default   = "hunter2"
  sensitive = true
}}
resource "terraform_data" "a" {{
  count = 2
  input = {{ x = [var.one, 2], y = 2 }}
  lifecycle {{
    {condition("postcondition", 'count.index == 0 || self.id != ""')}
  }}
}}
resource "terraform_data" "none" {{
  count = 0
  lifecycle {{
    {condition("precondition", "var.one > 0")}
  }}
}}
data "lab_lookup" "found" {{
  lifecycle {{
    {condition("postcondition", 'self.answer != ""')}
  }}
}}
ephemeral "random_password" "fleeting" {{
  length = 3
  lifecycle {{
    {condition("precondition", "var.one > 0")}
  }}
}}
resource "terraform_data" "whole" {{ input = data.lab_lookup.found.answer }}
resource "terraform_data" "b" {{
  input = [
    terraform_data.a[0].input.x[1],
    terraform_data.a[1].input["y"],
    terraform_data.a[*].id,
    terraform_data.whole,
    module.m["b"].out,
  ]
}}
check "fails" {{
  {condition("assert", "var.one == 2", " First  one. ")}
  {condition("assert", "var.one == 3", "Second ${var.secret}")}
  {condition("assert", 'terraform_data.b.id == ""', "Third")}
}}
check "later" {{
  {condition("assert", 'terraform_data.b.id != ""')}
}}
check "unread" {{
  data "local_file" "missing" {{ filename = "missing" }}
  {condition("assert", 'data.local_file.missing.content == ""')}
}}
module "m" {{
  source   = "./m"
  for_each = toset(["a", "b"])
  name     = each.key
  id       = terraform_data.whole.id
}}
module "absent" {{
  source = "./m"
  count  = 0
  name   = "a"
}}
output "b" {{ value = terraform_data.b.id }}
"""


def test_the_plan_json_has_tofus_checks_and_relevant_attributes(sides, stack):
    step = hcl(CHECKED, m=CHECKED_MODULE)
    targeted = step | {"plan": {"targets": ["terraform_data.a[0]"]}}
    steps = [targeted, step, step, step | {"plan": {"destroy": True}}]
    theirs, ours = (side.run(stack, steps) for side in sides)
    for expected, actual in zip(theirs, ours, strict=True):
        assert actual["plan"]["checks"] == expected["plan"]["checks"]
    for expected, actual in zip(theirs[1:3], ours[1:3], strict=True):
        # tofu lists the attributes of one resource in no fixed order.
        listed = expected["plan"]["relevant_attributes"]
        in_order = sorted(listed, key=lambda entry: (entry["resource"], entry["attribute"]))
        assert actual["plan"]["relevant_attributes"] == in_order
    failed = [check for check in ours[1]["plan"]["checks"] if check["status"] == "fail"]
    assert [check["address"]["name"] for check in failed] == ["fails", "unread", "inner"]


def test_an_assertion_that_cannot_be_evaluated_fails_the_plan(both):
    assertion = condition("assert", "[true][var.index]")
    _, ours = both(hcl(f'variable "index" {{ default = 1 }}\ncheck "c" {{\n{assertion}}}'))
    assert "check.c" in ours[0]["errors"]["plan"]


LEASE = 'ephemeral "lab_lease" "a" { label = "HERE/lease" }\n'
SLOW_READ = """
data "lab_lookup" "slow" {
  key = "await:HERE/lease.renewed"
  lifecycle {
    precondition {
      condition     = ephemeral.lab_lease.a.token != ""
      error_message = "No."
    }
  }
}
"""
SLOW_CREATE = """
resource "lab_thing" "slow" {
  label    = "HERE/slow"
  note     = "await:HERE/lease.renewed"
  password = ephemeral.lab_lease.a.token
}
"""


@pytest.mark.parametrize(
    ("call", "message"), [("renew", "could not be renewed"), ("close", "could not be closed")]
)
def test_a_plan_fails_if_an_ephemeral_resource_does(both, call, message):
    _, ours = both(hcl(LEASE + SLOW_READ) | {"files": {f"HERE/lease.fail-{call}": ""}})
    assert f"ephemeral.lab_lease.a {message}: Told to fail" in ours[0]["errors"]["plan"]


def test_an_apply_fails_after_a_failed_renewal_and_keeps_what_it_created(both):
    gate = 'resource "lab_thing" "gate" { label = "HERE/gate" }\n'
    lease = LEASE.replace("{ label", "{\ndepends_on = [lab_thing.gate]\nlabel").replace(" }", "\n}")
    _, ours = both(hcl(gate + lease + SLOW_CREATE) | {"files": {"HERE/lease.fail-renew": ""}})
    assert "could not be renewed" in ours[0]["errors"]["apply"]
    assert ours[0]["operations"] == ["create gate", "create slow with token"]
