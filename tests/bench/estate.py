"""Where users wait: one edit in a large stack, and many tenants of one module."""

from collections import defaultdict

from shadowplan.journal import keys
from tests.bench.measuring import (
    Figure,
    against_tofu,
    both,
    durable_fleet,
    forget_state,
    timed,
    warm_up,
)

_DIFFERENT = """
resource "random_string" "s" {
  count   = 3000
  length  = 16
  keepers = { number = count.index == 7 ? var.edit : count.index }
}
variable "edit" { default = 7 }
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


def one_edit(rounds):
    took = defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        tofu = both(fleet, {"main.tf": _DIFFERENT})
        fleet.run("apply", "--auto-approve", "--stack", "s")
        fleet.run("plan", "--stack", "s")
        tofu.write(fleet.client.state("s"), "terraform.tfstate")
        for number in range(rounds):
            edit = f"edit={-number - 1}"
            took["tofu"].append(timed(tofu.run, "plan", "-var", edit))
            took["shadowplan"].append(
                timed(fleet.run, "plan", "--stack", "s", "--max-age", "1h", "--var", edit)
            )
    yield against_tofu("One edit among 3,000, with --max-age", took, 20)


def _bundles(fleet):
    return sum(name.startswith(b"bundle:") for name in fleet.redis.client.hkeys(keys.BLOBS))


def tenants(rounds):
    count, sample, took = 2000, 10, defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        tofu = both(fleet, _TENANT)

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
    yield against_tofu(f"Apply {count:,} tenants of one module", took, 20)
    yield Figure("  Times that the module is stored", [stored], "", at_most=1)
