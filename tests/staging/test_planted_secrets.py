"""Secrets are planted in every way that we know of. The shadow key must open none of them."""

import base64
import hashlib
import json
import re

import pytest

from tests.staging.searching import attributes, run_shop, staging_of

both_ways = pytest.mark.parametrize("recorded", [False, True], ids=["managed", "recorded"])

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


@both_ways
def test_staging_covers_every_job_and_holds_no_secret(fleet, api, recorded):
    run_shop(fleet, FILES, VARIABLES | {"uri": api.url}, recorded)
    state = attributes(fleet)
    planted = [
        *("Zq1-in-a-comment", "Zq2-unused-default", "Zq3-unused-local", "Zq4-provider-credential"),
        *("Zq5-literal-in-attribute", "Zq6-uncounted-block", "Zq7-inside-jsonencode"),
        *("Zq8-through-file", "Zq9startofunknown", "Zq12-object-member"),
        *(VARIABLES[name] for name in ("marked", "ignored", "wrapped")),
        state["random_password.made"]["result"],
        state["tls_private_key.made"]["private_key_pem"].splitlines()[1][24:],
    ]
    opened, report = staging_of(fleet, planted)
    assert b'resource "local_sensitive_file" "none"' in opened
    assert report.skipped == {}


RESTAPI = """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
"""
WRITTEN = """
variable "host" {}
variable "pin" { type = number }
variable "db" { type = object({ user = string, password = optional(string, "Zq01optional") }) }
provider "restapi" {
  alias = "spare"
  uri   = "http://admin:Zq02idle@127.0.0.1:9"
}
provider "restapi" {
  uri                  = "http://admin:Zq03used@${var.host}"
  write_returns_object = true
}
resource "restapi_object" "a" {
  path                    = "/objects"
  data                    = jsonencode({ name = "a" })
  ignore_server_additions = true
}
locals {
  overridden = "Zq04overridden"
  pins       = { a = 73914628 }
}
module "m" { source = "./m" }
resource "null_resource" "off" {
  count    = 0
  triggers = { a = module.m.marked }
}
resource "terraform_data" "provisioned" {
  provisioner "local-exec" {
    command     = "true"
    environment = { PGPASSWORD = "Zq05environment" }
  }
}
resource "local_sensitive_file" "each" {
  for_each = {
    format   = format("postgres://app:Zq06format@%s/db", "db.internal")
    escaped  = "postgres://app:p%40sZq10escaped@db.internal/db"
    optional = "pw=${var.db.password}"
    local    = local.overridden
    numbers  = "${var.pin} ${local.pins.a}"
  }
  filename = "out/${each.key}"
  content  = each.value
}
resource "local_sensitive_file" "overridden" {
  filename = "out/overridden"
  content  = "Zq07overridden"
}
"""


@both_ways
def test_no_way_of_writing_a_secret_leaves_it_in_the_files(fleet, api, recorded):
    in_json = {"filename": "out/json", "content": "key=sk_live_Zq08json.x host=${var.host}"}
    files = {
        "main.tf": RESTAPI + WRITTEN,
        "override.tf": 'resource "local_sensitive_file" "overridden" { content = "another" }\n'
        'locals { overridden = "replaced" }\n',
        "more.tf.json": {"resource": {"local_sensitive_file": {"json": in_json}}},
        "m/main.tf": 'output "marked" { value = sensitive("Zq09output") }\n',
    }
    given = {"host": api.url.removeprefix("http://"), "db": {"user": "u"}, "pin": 58203917}
    run_shop(fleet, files, given, recorded)
    planted = [*re.findall(r"Zq\d\d[a-z]+", json.dumps(files)), "58203917", "73914628"]
    opened, _ = staging_of(fleet, planted)
    assert b"%s/" in opened and b"%40s" not in opened


COPIED = """
provider "restapi" {
  uri                  = "URL"
  username             = terraform_data.via["setting"].output
  password             = "whatever-1"
  write_returns_object = true
}
resource "terraform_data" "via" {
  for_each = { setting = var.setting, basic = var.basic, short = var.short, lines = var.lines }
  input    = each.value
}
resource "restapi_object" "document" {
  path                    = "/objects"
  data                    = var.document
  ignore_server_additions = true
}
resource "restapi_object" "quoted" {
  path                    = "/objects"
  data                    = jsonencode({ name = "q", password = var.quoted })
  ignore_server_additions = true
}
data "cloudinit_config" "zipped" {
  part { content = "password: ${var.zipped}" }
}
data "cloudinit_config" "encoded" {
  gzip = false
  part { content = "password: ${var.encoded}" }
}
data "archive_file" "zip" {
  type        = "zip"
  output_path = "out/a.zip"
  source {
    filename = ".env"
    content  = "PASSWORD=${var.archived}"
  }
}
resource "random_bytes" "key" { length = 24 }
resource "local_sensitive_file" "key" {
  filename       = "out/key"
  content_base64 = random_bytes.key.base64
}
resource "local_sensitive_file" "token" {
  filename = "out/token"
  content  = trimspace(file("${path.module}/token.txt"))
}
resource "null_resource" "copy" {
  depends_on = [local_sensitive_file.token]
  for_each = {
    twice   = jsonencode({ r = restapi_object.quoted.api_response })
    part    = restapi_object.document.api_data["password"]
    plain   = restapi_object.document.api_data["motto"]
    zipped  = data.cloudinit_config.zipped.rendered
    encoded = data.cloudinit_config.encoded.rendered
    basic   = base64encode("user:${terraform_data.via["basic"].output}")
    short   = terraform_data.via["short"].output
    lines   = yamlencode({ k = terraform_data.via["lines"].output })
    archive = data.archive_file.zip.output_base64sha256
    file    = filesha256("${path.module}/token.txt")
  }
  triggers = { a = each.value }
}
"""


@both_ways
def test_no_copy_or_checksum_of_a_secret_reaches_staging_or_a_terminal(fleet, api, recorded):
    named = ("setting", "basic", "zipped", "encoded", "archived")
    given = {name: f"Zq{number}-{name}" for number, name in enumerate(named)} | {
        "short": "Zq9x7",
        "lines": "user=a\npass=Zq5-lines\n",
        "quoted": 'Zq6-quoted"and\\slashed',
        "document": json.dumps(
            {
                "password": "Zq7-member",
                "motto": "Zq11-plain-member",
                "db": {"password": "Zq8-nested"},
            }
        ),
    }
    declared = "".join(f'variable "{name}" {{ sensitive = true }}\n' for name in given)
    main = RESTAPI + declared + COPIED.replace("URL", api.url)
    shown = run_shop(fleet, {"main.tf": main, "token.txt": "Zq10-token\n"}, given, recorded)
    state = attributes(fleet)
    planted = [
        *(given[name] for name in (*named, "short")),
        *("Zq5-lines", "Zq6-quoted", "Zq7-member", "Zq8-nested", "Zq11-plain-member"),
        base64.b64encode(f"user:{given['basic']}".encode()).decode(),
        hashlib.sha256(b"Zq10-token\n").hexdigest(),
        state["cloudinit_config.zipped"]["id"],
        state["archive_file.zip"]["output_base64sha256"],
        state["local_sensitive_file.key"]["content_sha256"],
    ]
    rendered = [state[f"cloudinit_config.{name}"]["rendered"] for name in ("zipped", "encoded")]
    opened, _ = staging_of(fleet, planted)
    assert [one for one in rendered if one.encode() in opened] == []
    assert [one for one in (*planted, *rendered) if one in shown] == []


def test_a_copy_stays_hidden_after_its_source_is_rotated_and_the_worker_restarts(fleet):
    main = """
    variable "password" { sensitive = true }
    resource "terraform_data" "via" { input = var.password }
    resource "null_resource" "keeps" {
      triggers = { a = terraform_data.via.output }
      lifecycle { ignore_changes = [triggers] }
    }
    """
    run_shop(fleet, {"main.tf": main}, {"password": "Zq1-the-old-one"}, recorded=False)
    fleet.run("apply", "shop", "--stack", "shop", "--auto-approve", "--var", "password=Zq2-new")
    fleet.serving.terminate()
    fleet.serving.wait()
    fleet.worker()
    fleet.run("refresh", "--stack", "shop")
    assert "Zq1" not in fleet.run("plan", "--destroy", "--stack", "shop").text
    staging_of(fleet, ["Zq1-the-old-one"])


def test_copies_stay_hidden_when_their_source_leaves_state_after_one_apply(fleet):
    main = """
    resource "random_password" "a" {
      count  = 2
      length = 20
    }
    resource "tls_private_key" "a" { algorithm = "ED25519" }
    resource "terraform_data" "via" {
      input = [random_password.a[*].result, tls_private_key.a.private_key_pem]
    }
    resource "null_resource" "keeps" {
      triggers = {
        both     = base64encode(join(" ", terraform_data.via.output[0]))
        indented = indent(4, terraform_data.via.output[1])
      }
    }
    """
    fleet.write(main, "main.tf")
    worker = fleet.worker()
    fleet.run("apply", "--stack", "shop", "--auto-approve")
    passwords, key = attributes(fleet)["terraform_data.via"]["output"]["value"]
    sources = ("random_password.a", "tls_private_key.a", "terraform_data.via")
    fleet.run("state", "rm", *sources, "--stack", "shop")
    worker.terminate()
    worker.wait()
    with fleet.journal() as journal:
        assert journal.copies.known("shop").borrowed >= {*passwords, key}


@both_ways
def test_the_ordinary_words_of_a_secret_document_are_no_secrets(fleet, recorded):
    main = """
    variable "key" { sensitive = true }
    resource "null_resource" "service_account" { triggers = { a = var.key, project = "x" } }
    resource "null_resource" "other" { triggers = { project = "acme-prod" } }
    """
    key = {"type": "service_account", "project_id": "acme-prod", "private_key": "Zq1-private"}
    run_shop(fleet, {"main.tf": main}, {"key": json.dumps(key)}, recorded)
    opened, report = staging_of(fleet, ["Zq1-private"])
    assert report.skipped == {} and b'"null_resource" "service_account"' in opened


def test_an_error_does_not_quote_the_content_of_a_sensitive_resource(project):
    project.write('resource "local_sensitive_file" "a" {\n  content = "Zq1 ${var.no}"\n}', "a.tf")
    said = project.run("plan", code=1).text
    assert "content = " in said and "Zq1" not in said
