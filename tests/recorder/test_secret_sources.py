"""Which provider settings come from a secret, as the files alone tell."""

import json
import random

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
    resource "terraform_data" "copy" { input = var.secret }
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
      maybe   = try(t.counted[0], null)
      either  = var.plain ? t.single : null
      by_name = { for one in t.counted : one.name => one }
      login = {
        host     = "a" # A comment.
        password = var.secret
      }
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
MANIFEST = {"Modules": [{"Key": key, "Source": "./m", "Dir": "m"} for key in ("m", "each")]}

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
    "1e3-var.secret",
    "-var.secret",
    'core::sensitive("x")',
    "var.secret != null",
    "local.login.password",
    "local.login[var.plain]",
    "local.login[*].password",
    "{ var.plain = var.secret }.a",
    "terraform_data.copy.output",
    "provider::p::length(t.keyed)",
    "local.maybe.hidden",
    "local.either.hidden",
    "local.by_name.a.hidden",
    "local.by_name[*].a.hidden",
    "var.secret ? 1 : 2",
    "var.plain ? 1 : var.plain ? var.secret : 2",
    'lookup(var.plain, "a", t.single).hidden',
    "element(t.counted, 0).hidden",
    "element(t.counted, var.secret).name",
    "values(t.keyed)[*].hidden",
    "merge([t.keyed]...).a.hidden",
    "keys(var.secret)[0]",
    "[for key, one in var.secret : key]",
    "[for one in t.counted : one.name if one.hidden != 1]",
    "{ for one in t.counted : one.hidden => one.name }",
    "{ for one in t.counted : one.name => one... }.a[0].hidden",
    "[for one in var.plain ? [] : t.counted : [for one in [one] : one.hidden]]",
    "[for one in t.counted : { a = one\n(1) = 2 }][0].a.hidden",
    '"%{ for one in t.counted ~}${one.hidden}%{ endfor }"',
    '"${~ t.single ~}".hidden',
    "{ (var.secret) = 1 }",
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
    '"$${var.secret} var.secret"',
    "terraform_data.copy.id",
    "local.login.host",
    'lookup(t.single, "name")',
    "t.counted[0] != null",
    "local.maybe.name",
    "local.either.name",
    "local.by_name.a.name",
    'lookup(t.keyed, "a", t.single).name',
    "one(t.counted[*]).name",
    "element(concat(t.counted, [t.single]), 0).name",
    "values(t.keyed)[*].name",
    "keys(t.keyed)[0]",
    "{ for key, one in module.each : key => one.fixed }.a",
    '{ for key, one in t.keyed : key => { one = "x${one.name}" } if one.name == key }',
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
    repeated = json.dumps(document).removesuffix("}") + ', "data": {"u": {"json": {}}}}'
    assert secret_settings(tmp_path, **{"p.tf.json": repeated}) == {"user"}


def holds_secret(value):
    inner = value.values() if isinstance(value, dict) else value
    return value if isinstance(value, bool) else any(map(holds_secret, inner))


def rearranged(choose, text, value, other):
    """One more operation on an expression, with the value that it then has. True is a secret."""
    other_text, other_value = other
    forms = [
        (f"{{\n a = {text}\n b : {other_text}\n}}", {"a": value, "b": other_value}),
        (f'{{ ("a") = {text}, "c" = {other_text} }}', {"a": value, "c": other_value}),
        (f"[{other_text}, {text}]", [other_value, value]),
        (f"(var.plain ? {other_text} : {text})", value),
        (f"try({text}, {other_text})", value),
        (f'"${{{text}}}"', value),
        (f"jsonencode({text})", holds_secret(value)),
    ]
    if isinstance(value, dict):
        key, members = choose(list(value)), list(value.values())
        forms += [
            (f"{text}{step}", value[key]) for step in (f".{key}", f'["{key}"]', "[var.plain]")
        ]
        forms += [
            (f'lookup({text}, "{key}", {other_text})', value[key]),
            (f"({text}[*].{key})", [value[key]]),
            (f"values({text})", members),
            (f"merge({{ a = {other_text} }}, {text})", {"a": other_value} | value),
            (f"{{ for k, v in {text} : k => [v] }}", {k: [v] for k, v in value.items()}),
            (f"{{ for k, v in {text} : k => v... }}", {k: [v] for k, v in value.items()}),
        ]
    elif isinstance(value, list):
        at = choose(range(len(value)))
        forms += [(one, value[at]) for one in (f"{text}[{at}]", f"element({text}, {at})")] * 3
        forms += [
            (f"concat([{other_text}], {text})", [other_value, *value]),
            (f"[for v in {text} : {{ b = v }}]", [{"b": one} for one in value]),
        ]
        for key in value[0] if all(isinstance(one, dict) for one in value) else ():
            if all(key in one for one in value):
                picked = [one[key] for one in value]
                forms += [(f"({text}[*].{key})", picked), (f"{text}.*.{key}[{at}]", picked[at])] * 3
    return choose(forms)


def test_no_rearrangement_hides_a_secret(tmp_path):
    choose, thing = random.Random(1).choice, {"name": False, "hidden": True}
    starts = [
        ("var.secret", True),
        ("var.plain", False),
        ("t.single", thing),
        ("t.counted", [thing, thing]),
        ("t.keyed", {"a": thing, "name": thing}),
        ("module.m", {"text": True, "thing": thing, "fixed": False, "brief": True}),
    ]
    made = []
    for _ in range(1500):
        expression = choose(starts)
        for _ in range(choose(range(1, 9))):
            expression = rearranged(choose, *expression, choose(starts))
        made.append(expression)
    settings = "".join(f"s{n} = {text}\n" for n, (text, _) in enumerate(made))
    found = secret_settings(tmp_path, **{"p.tf": f'provider "p" {{\n{settings}}}'})
    cleared = [one for n, one in enumerate(made) if f"s{n}" not in found]
    assert [text for text, value in cleared if holds_secret(value)] == []
    assert len(cleared) > 50


def test_what_cannot_be_read_may_be_secret(tmp_path):
    files = {
        "p.tf": 'provider "p" {\n a = local.late\n b = "x"\n}',
        "q.tf": "locals { ; late = 1 }",
    }
    assert secret_settings(tmp_path, **files) == {"a"}
