"""Plans of public modules that do much computing and call no provider."""

import json
import os
import random
import shutil
from collections import defaultdict
from pathlib import Path

from tests.bench.measuring import (
    against_tofu,
    both,
    cpu_of_commands,
    cpu_seconds,
    durable_fleet,
    timed,
    warm_up,
)
from tests.support.module_registry import ModuleRegistry
from tests.support.tofu import Tofu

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
_ARCHETYPES = """
locals {
  groups  = "/providers/Microsoft.Management/managementGroups"
  unnamed = [
    "azure_monitor_data_collection_rule_change_tracking_resource_id",
    "azure_monitor_data_collection_rule_sql_resource_id",
    "azure_monitor_data_collection_rule_vm_insights_resource_id",
    "connectivity_location_short", "private_dns_zone_prefix",
    "user_assigned_managed_identity_resource_id",
  ]
}
module "archetypes" {
  source = "./m"
  for_each = toset([
    "root", "platform", "connectivity", "management", "identity", "landing_zones", "corp", "online",
    "sandboxes", "decommissioned",
  ])
  root_id                 = "${local.groups}/es"
  scope_id                = "${local.groups}/es-${replace(each.key, "_", "-")}"
  archetype_id            = "es_${each.key}"
  default_location        = "eastus"
  template_file_variables = { for name in local.unnamed : name => "x" }
}
output "digest" { value = sha256(jsonencode(module.archetypes)) }
"""
_MERGE = """
module "deepmerge" {
  source = "./m"
  maps   = MAPS
}
output "merged" { value = module.deepmerge.merged }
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


def archetypes(rounds):
    module = "terraform-azurerm-caf-enterprise-scale/modules/archetypes"
    yield _plan_cpu("Plan ten of Azure's CAF archetypes", _ARCHETYPES, module, rounds)


def deepmerge(rounds):
    """The small maps are as large as those of the module's own example."""
    for depth, width in ((2, 3), (4, 4)):
        choices = random.Random(depth)
        maps = [_nested_map(choices, depth, width) for _ in range(3)]
        name = f"Plan Invicton-Labs' deepmerge of {sum(map(_keys_in, maps))} keys"
        text = _MERGE.replace("MAPS", json.dumps(maps))
        yield _plan_cpu(name, text, "terraform-null-deepmerge", rounds)


def _nested_map(choices, depth, width):
    members = {}
    for number in choices.sample(range(2 * width), width):
        is_leaf = depth == 1 or choices.random() < 0.15
        leaf = choices.choice([1, "x", True, [1, 2]])
        members[f"k{number}"] = leaf if is_leaf else _nested_map(choices, depth - 1, width)
    return members


def _keys_in(value):
    return len(value) + sum(map(_keys_in, value.values())) if isinstance(value, dict) else 0


def _plan_cpu(name, text, module, rounds):
    """Compare the CPU of tofu with that of our command and its worker.

    Each round has a new worker, which has not seen these files.
    """
    took, modules = defaultdict(list), Path(os.environ["MODULES"])
    for _ in range(rounds):
        with durable_fleet() as fleet, ModuleRegistry() as registry:
            worker = fleet.worker()
            warm_up(fleet)
            fleet.write(text, "main.tf")
            shutil.copytree(modules / module, fleet.folder / "m")
            assertion = modules / "terraform-null-assertion"
            registry.publish("Invicton-Labs/assertion/null", "0.2.8", assertion)
            tofu = registry.serve_to(Tofu(fleet.folder, fleet.plugin_dir)).init()
            took["tofu"].append(cpu_of_commands(tofu.run, "plan"))
            before = cpu_seconds(worker)
            command = cpu_of_commands(fleet.run, "plan", "--stack", "s")
            took["shadowplan"].append(command + cpu_seconds(worker) - before)
    return against_tofu(f"{name}, in CPU", took, 1)
