"""AWS upgrades of public modules, against OpenTofu: `python -m tests.modules.upgrades FOLDER`.

FOLDER also holds older checkouts, as NAME@TAG.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.support import parts
from tests.support.aws import Moto
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

HEAD = """
terraform {
  required_providers { aws = "VERSION" }
}
provider "aws" {
  region                      = "us-east-1"
  skip_metadata_api_check     = true
  skip_credentials_validation = true
  endpoints {
    ec2 = "URL"
    rds = "URL"
    sts = "URL"
    iam = "URL"
    ssm = "URL"
  }
}
"""
VPC = """
module "vpc" {
  source          = "../modules/terraform-aws-vpc@v3.19.0"
  name            = "shop"
  cidr            = "10.0.0.0/16"
  azs             = ["us-east-1a"]
  private_subnets = ["10.0.1.0/24"]
}
"""
RDS = """
module "db" {
  source                    = "../modules/terraform-aws-rds@v5.9.0"
  identifier                = "ledger"
  engine                    = "postgres"
  instance_class            = "db.t3.micro"
  allocated_storage         = 20
  username                  = "app"
  skip_final_snapshot       = true
  create_db_parameter_group = false
  create_db_option_group    = false
}
resource "aws_db_snapshot" "first" {
  db_instance_identifier = module.db.db_instance_id
  db_snapshot_identifier = "first"
}
"""
EC2 = """
resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
resource "aws_subnet" "main" {
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.0.1.0/24"
}
module "web" {
  source    = "../modules/terraform-aws-ec2-instance@v5.8.0"
  name      = "web"
  ami       = "ami-12c6146b"
  subnet_id = aws_subnet.main.id
}
"""
# The files, the provider's two versions, and the files with the module moved on.
UPGRADES = {
    "vpc": (VPC, "4.67.0", "5.100.0", None),
    "rds": (RDS, "4.67.0", "5.100.0", None),
    "ec2-instance": (EC2, "5.100.0", "6.46.0", EC2.replace("@v5.8.0", "")),
}


def shown_by(tool, files, version):
    """The changes by address, or else the places of the errors."""
    (tool.folder / "main.tf").write_text(files.replace("VERSION", version))
    tool.init("-upgrade")
    checked = json.loads(tool.run("validate", "-json", check=False).stdout)["diagnostics"]
    if errors := [one["range"] for one in checked if one["severity"] == "error"]:
        return {(Path(one["filename"]).name, one["start"]["line"]) for one in errors}
    changes = {one["address"]: one["change"] for one in tool.plan()["resource_changes"]}
    return {a: _described(one) for a, one in changes.items() if one["actions"] != ["no-op"]}


def _described(change):
    """Its kind, and the attributes that it changes. On moto, some updates never go away."""
    before, after = change["before"] or {}, change["after"] or {}
    names = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    return "replace" if change["actions"][1:] else change["actions"][0], names


def agrees(fleet, command, old, new):
    report = fleet.json(*command, "--stack", "s", "--json", code=None)
    findings = [one for one in report["findings"] if one["kind"] != "output"]
    if isinstance(new, set):
        ours = {(Path(one["file"]).name, one["line"]) for one in findings if one["kind"] == "error"}
        blocks = " ".join(one["message"] for one in findings)
        same = ours <= new and all(
            f"{file}:{line}" in blocks or (file, line) in ours for file, line in new
        )
    else:
        print(f"  tofu's plan of the old files and provider: {old}")
        new = {
            address: kind
            for address, (kind, names) in new.items()
            if address not in old or old[address][0] != kind or names - old[address][1]
        }
        ours = {one["address"]: one["kind"] for one in findings}
        same = ours == new
    print(
        f"  {command[0]}: tofu {new}\n    ours {ours}\n    {report['skipped_because']}", flush=True
    )
    return same


def check(files, before, after, bumped, scratch):
    mirror = parts.plugin_dir(aws=[before, after], random="3.9.0")
    with Moto() as moto, RedisServer(scratch / "redis") as server:
        fleet, tool = Fleet(scratch / "ours", server.url, mirror), Tofu(scratch / "tofu", mirror)
        fleet.env, tool.env = moto.environment(fleet.env), moto.environment(tool.env)
        head, candidate = HEAD.replace("URL", moto.url), ("--candidate", f"hashicorp/aws@{after}")
        try:
            fleet.worker()
            fleet.write(head.replace("VERSION", before) + files, "main.tf")
            fleet.run("apply", "--stack", "s", "--auto-approve")
            tool.write(fleet.client.state("s"), "terraform.tfstate")
            old, new = (shown_by(tool, head + files, version) for version in (before, after))
            same = agrees(fleet, ("replay", *candidate), old, new)
            if bumped:
                fleet.write(head.replace("VERSION", after) + bumped, "main.tf")
                new = shown_by(tool, head + bumped, after)
                same &= agrees(fleet, ("preview", *candidate), old, new)
            return same
        finally:
            fleet.close()


def main(modules, *names):
    failed = []
    for name in names or UPGRADES:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "modules").symlink_to(Path(modules).resolve())
            failed += [] if check(*UPGRADES[name], Path(scratch)) else [name]
    print(f"Failed: {', '.join(failed)}" if failed else "All agree.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
