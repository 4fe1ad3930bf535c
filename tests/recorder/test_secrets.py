import sys
from pathlib import Path

import msgspec
import pytest

from shadowplan.journal import keys
from shadowplan.journal.connection import redis_of
from shadowplan.providers.mirror import PLATFORM
from tests.support.estate import STACK, TOFU_THEN_TERRAFORM, restapi

SOURCE = """
    terraform {
      required_providers {
        restapi = { source = "hashicorp/restapi" }
        time    = { source = "hashicorp/time" }
      }
    }
    variable "uri" {}
    variable "hidden" { sensitive = true }
    locals { user = "x-${var.hidden}" }
    resource "random_password" "made" { length = 30 }
    provider "restapi" {
      uri                  = var.uri
      write_returns_object = true
      username             = local.user
      password             = "planted-password"
      id_attribute         = replace(ephemeral.tls_private_key.brief.algorithm, "ED25519", "id")
      xssi_prefix          = random_password.made.result
    }
    resource "restapi_object" "a" {
      path                    = "/objects"
      ignore_server_additions = true
      data                    = jsonencode({ name = "a" })
    }
    ephemeral "tls_private_key" "brief" { algorithm = "ED25519" }
    resource "local_file" "marked" {
      filename = provider::time::rfc3339_parse("2020-01-01T00:00:00Z").year
      content  = sensitive("marked")
    }
"""


def opened_blobs(journal):
    """But for the stack's own files and variables."""
    return b"".join(
        msgspec.msgpack.encode(journal.keyring.open(sealed, digest.decode(), object))
        for digest, sealed in redis_of(journal).hgetall(keys.BLOBS).items()
        if not digest.startswith((b"bundle:", b"stack:", b"file:"))
    )


@pytest.mark.parametrize("program", TOFU_THEN_TERRAFORM)
def test_credentials_and_ephemeral_values_never_reach_the_journal(estates, api, program):
    estate = estates(program)
    estate.init(SOURCE)
    estate.env |= {"TF_VAR_uri": api.url, "TF_VAR_hidden": "planted-user"}
    estate.apply()
    estate.record("plan")
    assert (estate.folder / "2020").exists()  # A function is a call that we do not know.
    made = estate.objects()["random_password.made"]["result"]
    with estate.journal() as journal:
        blobs = opened_blobs(journal)
    events = msgspec.msgpack.encode(estate.events())
    assert api.url.encode() in blobs and made.encode() not in blobs
    for secret in (b"planted", b"PRIVATE KEY", b"Ephemeral"):
        assert secret not in blobs + events
    assert b"id_attribute\xd9'digest:" in blobs
    assert not estate.replayed().skipped


def test_a_providers_credential_is_hidden_where_a_recorded_stack_uses_it_again(estate, api):
    settings = 'provider "restapi" {\n username = "me"\n password = local.word\n'
    sources = """
        locals { word = "planted-password" }
        resource "terraform_data" "again" { input = "me:${local.word}" }
    """
    estate.init(restapi(api).replace('provider "restapi" {', settings) + sources).apply()
    shown = estate.run("state", "show", "terraform_data.again", "--stack", STACK).stdout
    assert "(sensitive value)" in shown and "planted" not in shown


def test_a_setting_that_is_cut_from_a_sensitive_attribute_is_digested(estate, api):
    estate.write({"user": "planted-by-the-schema"}, "login.json")
    settings = """provider "restapi" {
        username      = jsondecode(data.local_sensitive_file.login.content).user
        xssi_prefix   = lower(null_resource.marked[0].triggers.a)
        create_method = data.local_sensitive_file.login.filename == "" ? "PUT" : "POST"
    """
    sources = """
        data "local_sensitive_file" "login" { filename = "login.json" }
        resource "null_resource" "marked" {
          count    = 1
          triggers = { a = sensitive("PLANTED-BY-A-MARK") }
        }
    """
    estate.init(restapi(api).replace('provider "restapi" {', settings) + sources).apply()
    with estate.journal() as journal:
        blobs = opened_blobs(journal)
    assert b"POST" in blobs and b"planted" not in blobs


@pytest.mark.parametrize("program", TOFU_THEN_TERRAFORM)
def test_a_secret_is_followed_through_a_resource_and_a_module_passed_on_whole(
    estates, api, program
):
    estate = estates(program)
    estate.write({"user": "planted-in-a-module"}, "login.json")
    (estate.folder / "login").mkdir()
    module = """
        data "local_sensitive_file" "login" { filename = "login.json" }
        locals { file = data.local_sensitive_file.login }
        output "name" { value = local.file.filename }
        output "user" {
          value     = jsondecode(local.file["content"]).user
          sensitive = true
        }
    """
    estate.write(module, "login/main.tf")
    settings = """provider "restapi" {
        username      = values(local.login)[1]
        xssi_prefix   = lower(local.marked.triggers.a)
        id_attribute  = lower(terraform_data.built_in.output)
        create_method = local.login.name == "" ? "PUT" : "POST"
        update_method = local.marked.id == "" ? "PUT" : "PATCH"
    """
    sources = """
        module "login" { source = "./login" }
        resource "null_resource" "marked" { triggers = { a = sensitive("PLANTED-BY-A-MARK") } }
        resource "terraform_data" "built_in" { input = sensitive("ID") }
        locals {
          login  = module.login
          marked = null_resource.marked
        }
    """
    estate.init(restapi(api).replace('provider "restapi" {', settings) + sources).apply()
    with estate.journal() as journal:
        blobs = opened_blobs(journal)
    assert b"POST" in blobs and b"PATCH" in blobs and b"planted" not in blobs
    assert b"id_attribute\xa2id" not in blobs and b"id_attribute\xd9'digest:" in blobs


def vault_mirror(folder, host):
    package = folder / host / "hashicorp/vault/1.0.0" / PLATFORM
    package.mkdir(parents=True)
    binary = package / "terraform-provider-vault"
    binary.write_text(f"#!/bin/sh\nexec {sys.executable} {Path(__file__).with_name('vault.py')}\n")
    binary.chmod(0o755)
    return folder


def test_a_write_only_value_is_digested_and_scrubbed_and_a_crash_is_shown(estates, tmp_path):
    estate = estates(plugin_dir=vault_mirror(tmp_path / "mirror", "registry.opentofu.org"))
    estate.init('resource "vault_entry" "a" {\n name = "a"\n secret = "planted"\n}')
    assert "Weak: planted" in estate.apply().stdout
    events = msgspec.msgpack.encode(estate.events())
    assert b"planted" not in events and b"digest:" in events and b"Weak: " in events

    estate.write('resource "vault_entry" "a" { name = "crash" }', "main.tf")
    assert "panic: told to crash" in estate.record("plan", code=1, warned=True).stderr
    assert estate.last_run() == {"vault_entry.a": ["skipped"]}


def test_a_replacement_by_terraform_replays_with_its_identity_and_its_digest(estates, tmp_path):
    estate = estates("terraform", vault_mirror(tmp_path / "mirror", "registry.terraform.io"))
    estate.init('resource "vault_entry" "a" {\n name = "a"\n secret = "planted"\n}').apply()
    estate.apply("-replace=vault_entry.a")
    second_plan = estate.events()["vault_entry.a"][2].calls[-1].request
    assert (second_plan["prior_state"], "prior_identity" in second_plan) == (b"\xc0", True)
    assert not estate.replayed().skipped
