"""Where users wait: one edit in a large stack, and many small stacks."""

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
_WITH_A_SECRET = """
variable "name" { type = string }
resource "random_pet" "host" { prefix = var.name }
resource "random_bytes" "key" {
  length  = 32
  keepers = { host = random_pet.host.id }
}
output "host" { value = random_pet.host.id }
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
    yield against_tofu("One edit among 3,000, with --max-age", took, 30)


def small_stacks(rounds):
    count, sample, took, trips = 500, 10, defaultdict(list), []
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        tofu = both(fleet, {"main.tf": _WITH_A_SECRET})
        for number in range(rounds):
            took["tofu"].append(timed(_apply_with_tofu, tofu, sample) / sample)
            before = _round_trips(fleet)
            took["shadowplan"].append(timed(_apply_tenants, fleet, number, count) / count)
            trips.append((_round_trips(fleet) - before) / count)
    yield against_tofu(f"Apply {count} stacks of two resources, one secret", took, 25)
    yield Figure("  Round trips to Redis for each, with the client's", trips, "", at_most=15)


def _apply_tenants(fleet, prefix, count):
    runs = [
        fleet.client.apply(fleet.folder, stack=f"{prefix}-{n}", variables={"name": f"T{n}"})
        for n in range(count)
    ]
    for run in runs:
        run.wait()


def _apply_with_tofu(tofu, count):
    for number in range(count):
        forget_state(tofu)
        tofu.apply(f"-var=name=T{number}")


def _round_trips(fleet):
    return fleet.redis.client.info("stats")["total_reads_processed"]


def _bundles(fleet):
    return sum(name.startswith(b"bundle:") for name in fleet.redis.client.hkeys(keys.BLOBS))


def tenants(rounds):
    count, sample, took = 2000, 10, defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        tofu = both(fleet, _TENANT)
        before = _bundles(fleet)
        for number in range(rounds):
            took["tofu"].append(timed(_apply_with_tofu, tofu, sample) / sample)
            took["shadowplan"].append(timed(_apply_tenants, fleet, number, count) / count)
        stored = _bundles(fleet) - before
    yield against_tofu(f"Apply {count:,} tenants of one module", took, 20)
    yield Figure("  Times that the module is stored", [stored], "", at_most=1)
