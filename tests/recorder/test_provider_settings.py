"""Which of a provider's settings are kept out of the journal."""

import json
from types import SimpleNamespace

import pytest

from shadowplan.addresses import parse_address
from shadowplan.config.gather import gather, read_given
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.planning.model import Goal
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan_workers.recorder.journalling.provider_settings import ProviderSettings

TEXT = AttributeSchema(notation="string", optional=True)
HIDDEN = AttributeSchema(notation="string", optional=True, sensitive=True)
THING = Schema(block=BlockSchema(attributes={"name": TEXT, "hidden": HIDDEN}))
SETTINGS = {
    "setting": TEXT,
    "region": TEXT,
    "tags": AttributeSchema(notation=["map", "string"], optional=True),
}
SCHEMAS = SimpleNamespace(
    provider=Schema(block=BlockSchema(attributes=SETTINGS)),
    resource=lambda _: THING,
    data_source=lambda _: THING,
    function=lambda _: None,
)
ROOT = """
    variable "secret" { sensitive = true }
    variable "plain" {}
    resource "t" "single" {}
    resource "t" "counted" { count = 2 }
    resource "t" "keyed" { for_each = toset(["a"]) }
    resource "t" "absent" {}
    data "t" "read" {}
    ephemeral "t" "brief" {}
    module "m" {
      source = "./m"
      text   = var.secret
      thing  = t.single
    }
    module "each" {
      source   = "./m"
      for_each = t.keyed
      text     = each.value.name
      thing    = each.value
    }
    locals {
      single  = t.single
      module  = module.m
      maybe   = try(t.counted[0], null)
      by_name = { for position, thing in t.counted : position => thing }
      login   = { host = "x", password = var.secret }
    }
"""
MODULE = """
    variable "text" {}
    variable "thing" {}
    output "text" { value = var.text }
    output "thing" { value = var.thing }
    output "marked" {
      value     = "x"
      sensitive = true
    }
"""
# Every text is "x", so only the marks can tell these two lists apart.
SECRET = [
    "var.secret",
    "lower(upper(var.secret))",
    'sensitive("x")',
    "ephemeral.t.brief.name",
    "jsondecode(jsonencode(data.t.read)).name",
    "t.counted[*].hidden[0]",
    "[for thing in t.counted : thing.hidden][0]",
    "local.single.hidden",
    "local.module.text",
    "local.maybe.hidden",
    "local.login.password",
    "module.m.marked",
    'module.each["a"].thing.hidden',
    'var.secret == "" ? "y" : "x"',
    "keys({ (var.secret) = 1 })[0]",
    "t.absent.name",
    'file("gone.txt")',
    '"not what the tool sent"',
]
PLAIN = [
    '"x"',
    "var.plain",
    "terraform.workspace",
    "nonsensitive(var.secret)",
    "t.single.name",
    "data.t.read.name",
    "values(t.keyed)[0].name",
    "local.single.name",
    "local.module.thing.name",
    "local.maybe.name",
    "local.by_name[1].name",
    "local.login.host",
    'module.each["a"].text',
]


def sensitive_paths(folder, files, sent):
    for name, text in {"main.tf": ROOT, "m/main.tf": MODULE, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    gathered = gather(folder, read_given({"secret": "x", "plain": "x"}))
    stored = StoredObject(attributes=b'{"name": "x", "hidden": "x"}')
    addresses = ["t.single", "t.counted[0]", "t.counted[1]", 't.keyed["a"]', "data.t.read"]
    moment = dict.fromkeys(map(parse_address, addresses), stored)
    goal = Goal(stack="", workspace="x")
    settings = ProviderSettings(gathered, goal, dict.fromkeys(["t", "p"], SCHEMAS), [moment])
    return settings.sensitive_paths("registry.opentofu.org/hashicorp/p", sent)


@pytest.mark.parametrize("expression", SECRET + PLAIN)
def test_a_setting_is_stored_only_if_it_is_worked_out_with_no_mark(tmp_path, expression):
    files = {"p.tf": f'provider "p" {{\n setting = {expression}\n region = "north"\n}}'}
    found = sensitive_paths(tmp_path, files, {"setting": "x", "region": "north"})
    assert found == ({("setting",)} if expression in SECRET else set())


def test_only_the_marked_part_of_a_map_is_left_out(tmp_path):
    block = {"tags": {"a": "${var.plain}", "b": "${var.secret}"}}
    files = {"p.tf.json": json.dumps({"provider": {"p": block}})}
    assert sensitive_paths(tmp_path, files, {"tags": {"a": "x", "b": "x"}}) == {("tags", "b")}


@pytest.mark.parametrize(
    "files",
    [
        {
            "p.tf": 'provider "p" {\n alias = "each"\n for_each = { a = t.single }\n'
            " region = each.value.name\n setting = each.value.hidden\n}"
        },
        {
            "p.tf": 'module "own" {\n source = "./own"\n thing = t.single\n}',
            "own/p.tf": 'variable "thing" {}\n'
            'provider "p" {\n region = var.thing.name\n setting = var.thing.hidden\n}',
        },
    ],
    ids=["for_each", "in a module"],
)
def test_every_provider_block_is_worked_out(tmp_path, files):
    assert sensitive_paths(tmp_path, files, {"setting": "x", "region": "x"}) == {("setting",)}


def test_with_files_that_cannot_be_read_every_setting_is_left_out():
    settings = ProviderSettings(None, Goal(stack=""), {}, [])
    assert settings.sensitive_paths("hashicorp/p", {"region": "x", "setting": None}) == {
        ("region",)
    }
