"""Secrets are planted in every way that we know of. The shadow key must open none of them."""

import base64
import hashlib
import json
from contextlib import suppress
from urllib.parse import quote

import msgspec
import pytest

from shadowplan.errors import WrongKeyError
from shadowplan.journal.keyring import Keyring
from shadowplan.journal.keys import BLOBS, instance_id
from shadowplan.journal.store import Journal
from tests.support.replayed import replay_everything
from tests.support.tofu import Tofu

FILES = {
    "main.tf": """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
# The old password was Zq1-in-a-comment.
variable "uri" {}
variable "marked" { sensitive = true }
variable "unused" { default = "Zq2-unused-default" }
variable "ignored" {}
variable "account" { type = object({ user = string, password = string }) }
variable "wrapped" {}
locals { spare = "Zq3-unused-local" }

provider "restapi" {
  uri                  = var.uri
  write_returns_object = true
  password             = "Zq4-provider-credential"
  username             = var.account.user
}
resource "restapi_object" "a" {
  path                    = "/objects"
  data                    = jsonencode({ name = "a", password = var.marked })
  ignore_server_additions = true
}
resource "random_password" "made" { length = 30 }
resource "tls_private_key" "made" { algorithm = "ED25519" }
resource "terraform_data" "copy" { input = random_password.made.result }
resource "random_pet" "behind" { keepers = { a = terraform_data.copy.output } }
resource "null_resource" "hashed" { triggers = { a = nonsensitive(sha256(var.marked)) } }
resource "local_sensitive_file" "all" {
  for_each = toset(["a"])
  filename = "out/${each.key}"
  content  = "Zq5-literal-in-attribute"
}
resource "local_sensitive_file" "none" {
  count    = 0
  filename = "out/none"
  content  = "Zq6-uncounted-block"
}
resource "local_sensitive_file" "member" {
  filename = "out/member"
  content  = var.account.password
}
resource "local_sensitive_file" "encoded" {
  filename       = "out/encoded"
  content_base64 = base64encode(jsonencode({ a = var.wrapped, b = "Zq7-inside-jsonencode" }))
}
resource "local_sensitive_file" "read" {
  filename = "out/read"
  content  = file("${path.module}/token.txt")
}
resource "local_sensitive_file" "prefixed" {
  filename = "out/prefixed"
  content  = <<-EOT
    Zq9startofunknown ${random_pet.behind.id}
  EOT
}
output "password" {
  value     = random_password.made.result
  sensitive = true
}
""",
    "token.txt": "Zq8-through-file",
}
VARIABLES = {
    "marked": "Zq10-sensitive-variable",
    "ignored": "Zq11-unused-variable",
    "account": {"user": "someone", "password": "Zq12-object-member"},
    "wrapped": "Zq13-inside-base64encode",
}


def spellings(secret):
    raw = secret.encode()
    digests = [hashlib.new(name, raw).digest() for name in ("md5", "sha1", "sha256", "sha512")]
    for data in (raw, *digests):
        yield from (data.hex().encode(), base64.b64encode(data).rstrip(b"="))
    # Inside longer base64, at each of the three alignments.
    yield from (base64.b64encode(raw[skip:])[:12] for skip in range(3))
    yield from (raw, quote(secret).encode())


def all_that_opens(staging):
    """And every other key of Redis that the shadow's ACL lets it read, as it is."""
    opened = []

    def note(sealed, place):
        with suppress(WrongKeyError):
            opened.append(msgspec.msgpack.encode(staging.keyring.open(sealed, place, object)))

    for name, sealed in staging.redis.hgetall(BLOBS).items():
        note(sealed, name.decode())
    for stack in staging.stacks():
        for address, sealed in staging.sealed_states(stack):
            note(sealed, instance_id(stack, address))
        for address in staging.addresses(stack):
            for entry in staging.history(stack, address):
                note(entry.sealed, entry.instance)
    return b"".join([*opened, *staging.redis.keys("sp:journal:*")])


@pytest.mark.parametrize("recorded", [False, True], ids=["managed", "recorded"])
def test_staging_covers_every_job_and_holds_no_secret(fleet, api, recorded):
    for name, text in FILES.items():
        fleet.write(text, f"shop/{name}")
    fleet.write(json.dumps(VARIABLES | {"uri": api.url}), "shop/terraform.tfvars.json")
    if recorded:
        tool = Tofu(fleet.folder / "shop", fleet.plugin_dir).init()
        for verb in (["apply", "-auto-approve"], ["plan"]):
            command = (tool.binary, "-chdir=shop", *verb)
            fleet.run("record", "--stack", "shop", "--", *command, env=tool.env | fleet.env)
    else:
        fleet.worker()
        for verb in (["apply", "--auto-approve"], ["plan"], ["refresh"]):
            fleet.run(*verb, "shop", "--stack", "shop")
    state = {one["type"]: one["instances"][0] for one in fleet.client.state("shop")["resources"]}
    planted = [
        *("Zq1-in-a-comment", "Zq2-unused-default", "Zq3-unused-local", "Zq4-provider-credential"),
        *("Zq5-literal-in-attribute", "Zq6-uncounted-block", "Zq7-inside-jsonencode"),
        *("Zq8-through-file", "Zq9startofunknown", "Zq12-object-member"),
        *(VARIABLES[name] for name in ("marked", "ignored", "wrapped")),
        state["random_password"]["attributes"]["result"],
        state["tls_private_key"]["attributes"]["private_key_pem"].splitlines()[1][24:],
    ]
    with fleet.journal() as journal:
        staging = Journal(journal.redis, Keyring(journal.keyring.shadow_keys()))
        opened, real = all_that_opens(staging), all_that_opens(journal)
        report = replay_everything(staging)
    assert [secret for secret in planted if secret.encode() not in real] == []
    assert [secret for secret in planted if any(one in opened for one in spellings(secret))] == []
    assert b'resource "local_sensitive_file" "none"' in opened
    assert report.skipped == {}
