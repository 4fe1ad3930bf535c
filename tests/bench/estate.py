"""Where users wait: one edit in a large stack, real modules, and an upgrade of many stacks.

MODULES names a folder of the public modules that tests/cases/roots/README.md lists.
"""

import os
import shutil
from collections import defaultdict
from pathlib import Path

from shadowplan.journal import keys
from tests.bench.measuring import Figure, durable_fleet, forget_state, ratios, timed, warm_up
from tests.support import aws, parts
from tests.support.tofu import Tofu

_DIFFERENT = """
resource "random_string" "s" {
  count   = 3000
  length  = 16
  keepers = { number = count.index == 7 ? var.edit : count.index }
}
variable "edit" { default = 7 }
"""
_VPC = """
terraform {
  required_providers { aws = "VERSION" }
}
provider "aws" {
  region                      = "us-east-1"
  skip_metadata_api_check     = true
  skip_credentials_validation = true
  endpoints {
    ec2 = "URL"
    sts = "URL"
    rds = "URL"
  }
}
variable "number" { type = number }
locals {
  cidr = "10.${var.number}.0.0/16"
  azs  = ["us-east-1a", "us-east-1b", "us-east-1c"]
}
module "vpc" {
  source             = "./vpc"
  name               = "tenant-${var.number}"
  cidr               = local.cidr
  azs                = local.azs
  private_subnets    = [for i, _ in local.azs : cidrsubnet(local.cidr, 8, i)]
  public_subnets     = [for i, _ in local.azs : cidrsubnet(local.cidr, 8, i + 4)]
  database_subnets   = [for i, _ in local.azs : cidrsubnet(local.cidr, 8, i + 8)]
}
"""
_LABELS = """
module "label" {
  source     = "./label"
  count      = 200
  namespace  = "Acme"
  stage      = "Prod"
  name       = "Service ${count.index}!"
  attributes = ["blue", ""]
  tags       = { Team = "web-${count.index}" }
}
output "ids" { value = module.label[*].id }
output "tags" { value = module.label[*].tags }
"""
_TENANT = {
    "main.tf": """
variable "name" { type = string }
module "tenant" {
  source = "./tenant"
  name   = var.name
}
output "host" { value = module.tenant.host }
""",
    "tenant/main.tf": """
variable "name" { type = string }
resource "random_pet" "host" { prefix = lower(var.name) }
output "host" { value = "${random_pet.host.id}.example.com" }
""",
}


def _both(fleet, files, **modules):
    """The same folder for the fleet and for tofu, which is returned."""
    tofu = Tofu(fleet.folder.with_name("tofu"), fleet.plugin_dir)
    for folder in (fleet.folder, tofu.folder):
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        for name, public in modules.items():
            source = Path(os.environ["MODULES"], public)
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns(".git"))
    return tofu.init()


def _against(name, took, at_least):
    faster = ratios(took["tofu"], took["shadowplan"])
    return Figure(f"{name}: against tofu", faster, at_least=at_least, seconds=dict(took))


def one_edit(rounds):
    took = defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        tofu = _both(fleet, {"main.tf": _DIFFERENT})
        fleet.run("apply", "--auto-approve", "--stack", "s")
        fleet.run("plan", "--stack", "s")
        tofu.write(fleet.client.state("s"), "terraform.tfstate")
        for number in range(rounds):
            edit = f"edit={-number - 1}"
            took["tofu"].append(timed(tofu.run, "plan", "-var", edit))
            took["shadowplan"].append(
                timed(fleet.run, "plan", "--stack", "s", "--max-age", "1h", "--var", edit)
            )
    yield _against("One edit among 3,000, with --max-age", took, 20)


def labels(rounds):
    took = defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        tofu = _both(fleet, {"main.tf": _LABELS}, label="terraform-null-label")
        for number in range(rounds):
            took["tofu"].append(timed(tofu.run, "plan"))
            took["shadowplan"].append(timed(fleet.run, "plan", "--stack", number))
    yield _against("Plan 200 instances of null-label", took, 2)


def vpcs(rounds):
    stacks, sample, plans, previews = 30, 2, defaultdict(list), defaultdict(list)
    old, new = "5.100.0", aws.NEW
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=[old, new])) as fleet:
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        text = _VPC.replace("URL", moto.url)
        files = {"main.tf": text.replace("VERSION", old)}
        tofu = _both(fleet, files, vpc="terraform-aws-vpc@v5.21.0")
        tofu.env = moto.environment(tofu.env) | {"TF_VAR_number": "0"}
        with fleet.inside():
            runs = [
                fleet.client.apply(fleet.folder, stack=f"vpc-{n}", variables={"number": n})
                for n in range(stacks)
            ]
        for run in runs:
            run.wait()
        tofu.write(fleet.client.state("vpc-0"), "terraform.tfstate")
        for _ in range(rounds):
            plans["tofu"].append(timed(tofu.run, "plan"))
            plans["shadowplan"].append(
                timed(fleet.run, "plan", "--stack", "vpc-0", "--var", "number=0")
            )
        yield _against("Plan one stack of the VPC module", plans, 4)

        def upgrade_sample():
            for _ in range(sample):
                (tofu.folder / ".terraform.lock.hcl").unlink()
                tofu.init("-upgrade").run("plan")

        def preview():
            report = fleet.json(
                "replay", "--candidate", f"hashicorp/aws@{new}", "--json", code=None
            )
            assert report["matched"] and not report["skipped"], report

        (tofu.folder / "main.tf").write_text(text.replace("VERSION", new))
        for _ in range(rounds):
            previews["tofu"].append(timed(upgrade_sample) * stacks / sample)
            previews["shadowplan"].append(timed(preview))
    yield _against(f"Preview an AWS upgrade on {stacks} such stacks", previews, 10)


def vpc_edit(rounds, stacks=100):
    took = defaultdict(list)
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=aws.NEW)) as fleet:
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        text = _VPC.replace("URL", moto.url).replace("VERSION", aws.NEW)
        tofu = _both(fleet, {"main.tf": text}, vpc="terraform-aws-vpc")
        tofu.env = moto.environment(tofu.env) | {"TF_VAR_number": "0"}
        with fleet.inside():
            runs = [
                fleet.client.apply(fleet.folder, stack=f"vpc-{n}", variables={"number": n})
                for n in range(stacks)
            ]
        for run in runs:
            run.wait()
        tofu.write(fleet.client.state("vpc-0"), "terraform.tfstate")
        edited = text.replace(
            "  azs                = l", "  enable_dns_hostnames = false\n  azs = l"
        )
        for folder in (fleet.folder, tofu.folder):
            (folder / "main.tf").write_text(edited)

        def preview():
            report = fleet.json("preview", "--stack", "vpc-*", "--json", code=2)
            assert (report["mismatched"], report["skipped"]) == (stacks, 0), report

        for _ in range(rounds):
            took["tofu"].append(timed(tofu.run, "plan") * stacks)
            took["shadowplan"].append(timed(preview))
    yield _against(f"Preview a one-line edit on {stacks} stacks of the VPC module", took, 100)


def _bundles(fleet):
    return sum(name.startswith(b"bundle:") for name in fleet.redis.client.hkeys(keys.BLOBS))


def tenants(rounds):
    count, sample, took = 2000, 10, defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        tofu = _both(fleet, _TENANT)

        def apply_all(prefix):
            runs = [
                fleet.client.apply(fleet.folder, stack=f"{prefix}-{n}", variables={"name": f"T{n}"})
                for n in range(count)
            ]
            for run in runs:
                run.wait()

        def apply_sample():
            for number in range(sample):
                forget_state(tofu)
                tofu.apply(f"-var=name=T{number}")

        before = _bundles(fleet)
        for number in range(rounds):
            took["tofu"].append(timed(apply_sample) / sample)
            took["shadowplan"].append(timed(apply_all, number) / count)
        stored = _bundles(fleet) - before
    yield _against(f"Apply {count:,} tenants of one module", took, 20)
    yield Figure("  Times that the module is stored", [stored], "", at_most=1)
