"""Plans of public modules that do much computing and call no provider."""

from collections import defaultdict

from tests.bench.measuring import against_tofu, both, durable_fleet, timed, warm_up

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


def labels(rounds):
    took = defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        tofu = both(fleet, {"main.tf": _LABELS}, label="terraform-null-label")
        for number in range(rounds):
            took["tofu"].append(timed(tofu.run, "plan"))
            took["shadowplan"].append(timed(fleet.run, "plan", "--stack", number))
    yield against_tofu("Plan 200 instances of null-label", took, 2)
