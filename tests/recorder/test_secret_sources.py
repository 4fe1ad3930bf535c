"""Which provider settings come from a secret, as the files alone tell."""

import json

import pytest

from tests.recorder.test_reading import declarations

SENSITIVE = frozenset({"t.hidden"})
ROOT = """
    variable "secret" { sensitive = true }
    variable "plain" { sensitive = false }
    variable "namesake" {}
    resource "t" "single" {}
    resource "t" "counted" { count = 2 }
    resource "t" "keyed" { for_each = var.plain }
    resource "u" "single" {}
    data "t" "read" {}
    module "m" {
      source = "./m"
      text   = local.second
      thing  = t.single
    }
    module "each" {
      source   = "./m"
      for_each = t.keyed
      text     = each.value.name
      thing    = each.value
    }
    module "lost" { source = "./lost" }
    locals {
      second  = upper(local.first)
      first   = "a${var.secret}"
      stored  = data.t.read.hidden
      single  = t.single
      quoted  = "${t.single}"
      keyed   = t.keyed
      listed  = t.counted[*]
      wrapped = { name = t.single }
      module  = module.m
      größe   = var.secret
      round   = local.about.a
      about   = local.round.b
    }
    provider "other" { setting = var.secret }
"""
MODULE = """
    variable "text" {}
    variable "thing" {}
    variable "namesake" { sensitive = true }
    output "text" { value = var.text }
    output "thing" { value = var.thing }
    output "fixed" { value = "x" }
    output "brief" {
      value     = "x"
      ephemeral = true
    }
"""
MANIFEST = {"Modules": [{"Key": "m", "Dir": "m"}, {"Key": "each", "Dir": "m"}]}

SECRET = [
    "var.secret",
    "1-var.secret",
    "length(var.secret)",
    "local.second",
    "local.größe",
    'sensitive("x")',
    "ephemeral.t.n.value",
    "jsondecode(local.stored).user",
    "resource.t.single.hidden",
    't.single["hidden"]',
    "t.single[var.plain]",
    'lookup(t.single, "hidden")',
    "base64encode(jsonencode(data.t.read))",
    't.keyed[var.plain["a"]].hidden',
    "t.keyed.name.hidden",
    "t.keyed[*].name[0].hidden",
    "t.keyed[var.secret].name",
    "t.counted.0.hidden",
    "one(t.counted.*.hidden)",
    "one(t.counted).hidden",
    "t.counted.*[0].hidden",
    "[for one in t.counted : one.hidden][0]",
    "local.single.hidden",
    "local.quoted.hidden",
    "local.keyed.name.hidden",
    "local.listed[0].hidden",
    "local.wrapped.name.hidden",
    "module.m.text",
    "module.m.brief",
    "module.m.thing.hidden",
    'module.each["fixed"].thing.hidden',
    "local.module.text",
    "local.module.thing.hidden",
    "values(module.m)[0]",
    "module.lost.anything",
]
PLAIN = [
    "var.plain",
    "var.plain.t.single.hidden",
    "var.namesake",
    "t.single.name",
    "u.single.hidden",
    "jsonencode(u.single)",
    'nonsensitive("x")',
    '"https://module.example.test/t.other.hidden"',
    't.keyed["hidden"].name',
    "t.keyed[var.plain].name",
    "t.counted[*].name[0]",
    "one(t.counted).name",
    'length(t.counted) > 0 ? t.counted[0].name : ""',
    "local.single.name",
    "local.quoted.name",
    "local.keyed.hidden.name",
    "local.round",
    "module.m.fixed",
    "module.m.thing.name",
    'module.each["a"].text',
    "local.module.thing.name",
]


def secret_settings(folder, **files):
    own = {"a.tf": ROOT, "m/a.tf": MODULE, ".terraform/modules/modules.json": json.dumps(MANIFEST)}
    return declarations(folder, own | files).secret_settings({"other"}, SENSITIVE)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("p.tf", lambda one: f'provider "p" {{ setting = {one} }}'),
        ("p.tf", lambda one: f'provider "p" {{\n inner {{ setting = "a. ${{{one}}}" }}\n}}'),
        ("p.tf", lambda one: f'provider "p" {{\n setting = <<END\n${{{one}}}\nEND\n}}'),
        ("p.tf.json", lambda one: json.dumps({"provider": {"p": {"setting": f"${{\n{one}}}"}}})),
    ],
    ids=["bare", "nested template", "heredoc", "json"],
)
def test_a_setting_is_secret_if_its_value_may_come_from_one(tmp_path, name, form):
    found = [one for one in SECRET + PLAIN if secret_settings(tmp_path, **{name: form(one)})]
    assert found == SECRET


def test_a_provider_is_followed_through_its_for_each_and_its_modules_variables(tmp_path):
    repeated = """provider "p" {
      for_each = t.keyed
      region   = each.value.name
      user     = each.value.hidden
    }"""
    inner = """provider "p" {
      zone  = var.thing.name
      login = var.thing.hidden
    }"""
    found = secret_settings(tmp_path, **{"p.tf": repeated, "m/p.tf": inner})
    assert found - {"for_each"} == {"user", "login"}


def test_blocks_are_found_in_json_files(tmp_path):
    document = {
        "data": {"t": {"json": {"count": 1}}},
        "locals": {"json": "${data.t.json[0]}"},
        "provider": {"p": {"region": "${local.json.name}", "user": "${local.json.hidden}"}},
    }
    assert secret_settings(tmp_path, **{"p.tf.json": json.dumps(document)}) == {"user"}
