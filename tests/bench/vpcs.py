"""Plans and previews of many stacks of the public VPC module, on moto.

The environment leads the provider to moto. An `endpoints` block, which real stacks seldom have,
would cost each start of the provider two seconds, and tofu starts it three times in a plan.
"""

from collections import defaultdict
from contextlib import contextmanager

from tests.bench.measuring import against_tofu, both, durable_fleet, timed
from tests.support import aws, parts
from tests.support.served import Served

_VPC = """
terraform {
  required_providers { aws = "VERSION" }
}
provider "aws" {
  region                      = "us-east-1"
  skip_metadata_api_check     = true
  skip_credentials_validation = true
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


@contextmanager
def applied_vpcs(stacks, version, module):
    """Yield a fleet with that many stacks, and tofu with the files and the state of the first."""
    versions = sorted({version, aws.NEW})
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=versions)) as fleet:
        fleet.env = moto.environment(fleet.env)
        fleet.worker()
        text = _VPC.replace("VERSION", version)
        tofu = both(fleet, {"main.tf": text}, vpc=module)
        tofu.env = moto.environment(tofu.env) | {"TF_VAR_number": "0"}
        with fleet.inside():
            runs = [
                fleet.client.apply(fleet.folder, stack=f"vpc-{n}", variables={"number": n})
                for n in range(stacks)
            ]
        for run in runs:
            run.wait()
        tofu.write(fleet.client.state("vpc-0"), "terraform.tfstate")
        yield fleet, tofu


def _edit(folder, old, new):
    text = (folder / "main.tf").read_text()
    assert old in text
    (folder / "main.tf").write_text(text.replace(old, new))


def vpcs(rounds, stacks=100):
    """Plan one stack, and preview an edit of all: with the key, and then with a token."""
    plans, with_key, with_token = defaultdict(list), defaultdict(list), defaultdict(list)
    with applied_vpcs(stacks, aws.NEW, "terraform-aws-vpc") as (fleet, tofu):
        plan = ("plan", "--stack", "vpc-0", "--var", "number=0")
        for _ in range(rounds):
            plans["tofu"].append(timed(tofu.run, "plan"))
            plans["shadowplan"].append(timed(fleet.run, *plan))
        yield against_tofu(f"Plan one stack of the VPC module, AWS {aws.NEW}", plans, 5)

        def preview(project, pattern="vpc-*", changes=stacks):
            report = project.json("preview", fleet.folder, "--stack", pattern, "--json", code=2)
            assert (report["mismatched"], report["skipped"]) == (changes, 0), report

        for folder in (fleet.folder, tofu.folder):
            _edit(
                folder,
                "  cidr               =",
                "  enable_dns_hostnames = false\n  cidr               =",
            )
        preview(fleet, "vpc-0", 1)  # A first command caches the provider's schemas.
        for _ in range(rounds):
            with_key["tofu"].append(timed(tofu.run, "plan") * stacks)
            with_key["shadowplan"].append(timed(preview, fleet))
        yield against_tofu(f"Preview a one-line edit on {stacks} such stacks", with_key, 100)

        holder = holder_with_two_shadows(fleet)
        preview(holder)  # This warms the shadows.
        for _ in range(rounds):
            with_token["tofu"].append(timed(tofu.run, "plan") * stacks)
            with_token["shadowplan"].append(timed(preview, holder))
        yield against_tofu("  Through the API, on two warm shadows", with_token, 150)


def holder_with_two_shadows(fleet):
    fleet.write('[[credentials]]\nstacks = "*"\ninherit = ["AWS_*"]\n', "shadowplan.toml")
    fleet.shadow()
    fleet.shadow()
    return Served(fleet).holder("*", "preview")


def vpc_upgrade(rounds, stacks=30):
    took = defaultdict(list)
    with applied_vpcs(stacks, aws.OLD, "terraform-aws-vpc@v5.21.0") as (fleet, tofu):

        def upgrade_one():
            (tofu.folder / ".terraform.lock.hcl").unlink()
            tofu.init("-upgrade").run("plan")

        def preview():
            report = fleet.json(
                "replay", "--candidate", f"hashicorp/aws@{aws.NEW}", "--json", code=None
            )
            assert report["matched"] and not report["skipped"], report

        _edit(tofu.folder, aws.OLD, aws.NEW)
        for _ in range(rounds):
            took["tofu"].append(timed(upgrade_one) * stacks)
            took["shadowplan"].append(timed(preview))
    yield against_tofu(f"Preview AWS {aws.OLD} to {aws.NEW} on {stacks} VPC stacks", took, 15)
