"""Plans and previews of many stacks of the public VPC module, on moto."""

from collections import defaultdict

from tests.bench.measuring import against_tofu, both, durable_fleet, timed
from tests.support import aws, parts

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


def vpcs(rounds):
    stacks, sample, plans, previews = 30, 2, defaultdict(list), defaultdict(list)
    old, new = "5.100.0", aws.NEW
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=[old, new])) as fleet:
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        text = _VPC.replace("URL", moto.url)
        files = {"main.tf": text.replace("VERSION", old)}
        tofu = both(fleet, files, vpc="terraform-aws-vpc@v5.21.0")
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
        yield against_tofu("Plan one stack of the VPC module", plans, 4)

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
    yield against_tofu(f"Preview an AWS upgrade on {stacks} such stacks", previews, 10)


def vpc_edit(rounds, stacks=100):
    took = defaultdict(list)
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=aws.NEW)) as fleet:
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        text = _VPC.replace("URL", moto.url).replace("VERSION", aws.NEW)
        tofu = both(fleet, {"main.tf": text}, vpc="terraform-aws-vpc")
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
    yield against_tofu(f"Preview a one-line edit on {stacks} stacks of the VPC module", took, 100)
