"""A copy of a secret is hidden in whatever form it takes, and for as long as it is kept."""

import base64
import hashlib
import json

from tests.support.console import every_page
from tests.support.project import attributes

RESTAPI = """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
"""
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


def test_no_copy_or_checksum_of_a_secret_reaches_a_terminal_or_the_console(fleet, api):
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
    fleet.write(main, "main.tf")
    fleet.write("Zq10-token\n", "token.txt")
    fleet.write(given, "terraform.tfvars.json")
    fleet.worker()
    verbs = (["apply", "--auto-approve"], ["plan"], ["refresh"], ["plan", "--destroy"])
    shown = "".join(fleet.run(*verb, "--stack", "shop").text for verb in verbs)
    shown += every_page(fleet)
    state = attributes(fleet.client.state("shop"))
    planted = [
        *(given[name] for name in (*named, "short")),
        *("Zq5-lines", "Zq6-quoted", "Zq7-member", "Zq8-nested", "Zq11-plain-member"),
        base64.b64encode(f"user:{given['basic']}".encode()).decode(),
        hashlib.sha256(b"Zq10-token\n").hexdigest(),
        state["data.cloudinit_config.zipped"]["id"],
        state["data.archive_file.zip"]["output_base64sha256"],
        state["local_sensitive_file.key"]["content_sha256"],
    ]
    rendered = [
        state[f"data.cloudinit_config.{name}"]["rendered"] for name in ("zipped", "encoded")
    ]
    assert [text for text in (*planted, *rendered) if text in shown] == []


def test_an_error_does_not_quote_the_content_of_a_sensitive_resource(project):
    project.write('resource "local_sensitive_file" "a" {\n  content = "Zq1 ${var.no}"\n}', "a.tf")
    said = project.run("plan", code=1).text
    assert "content = " in said and "Zq1" not in said
