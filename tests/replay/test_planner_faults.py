"""One journal of real runs. Each fault is planted in the planner, and a replay of it must show."""

import inspect
import textwrap
from contextlib import suppress
from pkgutil import resolve_name

import pytest

from shadowplan import RunFailedError
from shadowplan.language import functions
from tests.support.api import Api
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.replayed import replay_everything, replay_report, replay_runs

ROOT = """
variable "edition" {}
variable "uri" {}
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
provider "restapi" {
  uri                  = var.uri
  write_returns_object = true
  id_attribute         = lower("ID")
}
locals { names = { for name in ["a", "b"] : name => "${name}-${var.edition}" } }
resource "random_password" "db" { length = 12 }
resource "random_pet" "base" { keepers = { edition = var.edition } }
resource "random_pet" "user" {
  count   = 2
  keepers = { base = random_pet.base.id, size = count.index + 1 > 1 ? "large" : "small" }
  lifecycle { create_before_destroy = true }
}
resource "terraform_data" "follower" {
  input = random_pet.user[0].id
  lifecycle { replace_triggered_by = [random_pet.base] }
}
resource "terraform_data" "far" { input = terraform_data.follower.id }
module "site" {
  source   = "./site"
  for_each = local.names
  name     = each.value
}
resource "restapi_object" "last" {
  path                    = "/objects"
  data                    = jsonencode({ name = "last", sites = [for one in module.site : one.id] })
  ignore_server_additions = true
}
output "sites" { value = join(",", keys(module.site)) }
output "name" { value = title(random_pet.base.id) }
"""
SITE = """
variable "name" {}
resource "terraform_data" "disk" { triggers_replace = upper(var.name) }
resource "terraform_data" "mount" { triggers_replace = terraform_data.disk.id }
output "id" { value = terraform_data.mount.id }
"""
BEFORE = 'resource "terraform_data" "old" {}\nresource "terraform_data" "one" {}\n'
BEFORE += 'resource "terraform_data" "dropped" {}\n'
AFTER = """
resource "terraform_data" "new" {}
resource "terraform_data" "one" { count = 1 }
moved {
  from = terraform_data.old
  to   = terraform_data.new
}
"""

# Fault -> a function, a part of its source, what that becomes, and the kind of finding.
FAULTS = {
    "every instance gets the first each.value": (
        "planning.evaluation.repetition:expansion_of",
        "return members_of(value, span)",
        "return dict.fromkeys(found := members_of(value, span), found['a'])",
        "config",
    ),
    "count is one too many": (
        "planning.evaluation.repetition:_count",
        "return range(number",
        "return range(1 + number",
        "extra-job",
    ),
    "the last instance is left out": (
        "planning.order.plan:expand",
        "for address in wanted",
        "for address in wanted[:1]",
        "missing-job",
    ),
    "a block that is gone is not planned": (
        "planning.order.plan:_plan_gates",
        "if name not in planner.resources:",
        "if False:",
        "missing-job",
    ),
    "a plan waits for nothing": (
        "planning.order.plan:_plan_gates",
        "gates_of(resource.dependencies)",
        "set()",
        "missing-wait",
    ),
    "moved blocks are ignored": (
        "planning.moves:find_moves",
        "    for move in config.moves:",
        "    for move in ():",
        "config",
    ),
    "adding count moves nothing": (
        "planning.moves:_implied_key",
        "return 0",
        "return key",
        "config",
    ),
    "a change waits for nothing": (
        "planning.order.apply:_GateGraph.add",
        "for need in dependencies:",
        "for need in ():",
        "missing-wait",
    ),
    "a module instance waits for its siblings": (
        "planning.order.apply:_GateGraph._waits",
        "self._made[need] if module is None else self._within[need, module]",
        "self._made[need]",
        "extra-wait",
    ),
    "deletes have no order": (
        "planning.order.apply:_GateGraph.order_deletes",
        "if not self._deleted:",
        "if True:",
        "missing-wait",
    ),
    "a replacement does not wait for its delete": (
        "planning.order.apply:_GateGraph._chain",
        "after.add(self._delete(address, planned, CURRENT, last=False))",
        "self._delete(address, planned, CURRENT, last=False)",
        "missing-wait",
    ),
    "create_before_destroy does not spread": (
        "planning.selection:going_last",
        "forced |= resource.dependencies",
        "pass",
        "config",
    ),
    "replace_triggered_by does nothing": (
        "planning.tasks.diffs:_to_build",
        "if is_triggered(planner, resource, address):",
        "if False:",
        "config",
    ),
    "only direct dependencies are stored": (
        "planning.selection:Ancestry.behind",
        "set(direct), list(direct)",
        "set(direct), []",
        "config",
    ),
    "an output is dropped": (
        "planning.closing:_stored",
        "sorted(outputs.items())",
        "sorted(outputs.items())[1:]",
        "output",
    ),
}
# Fault -> a function of the language, the one that answers for it, and the kind of finding.
SWAPS = {
    "a function in a module is wrong": ("upper", "lower", "config"),
    "a function in a provider block is wrong": ("lower", "upper", "provider"),
    "a function in an output is wrong": ("title", "upper", "output"),
}


@pytest.fixture(scope="module")
def journal(tmp_path_factory):

    with RedisServer(tmp_path_factory.mktemp("redis")) as server, Api() as api:
        fleet = Fleet(tmp_path_factory.mktemp("fleet"), server.url)
        try:
            fleet.worker()
            fleet.write(SITE, "shop/site/main.tf")
            for edition, more in enumerate([BEFORE, AFTER, AFTER]):
                folder = fleet.write(ROOT + more, "shop/main.tf").parent
                if edition == 2:
                    api.fail("update", times=1, status=400)
                with suppress(RunFailedError):
                    given = {"edition": edition, "uri": api.url}
                    fleet.client.apply(folder, stack="shop", variables=given).wait()
            fleet.client.refresh(stack="shop").wait()
            fleet.client.destroy(stack="shop").wait()
            with fleet.journal() as journal:
                yield journal
        finally:
            fleet.close()


def test_the_sound_planner_goes_through_every_run_and_finds_nothing(journal):
    assert replay_everything(journal).skipped == {}
    assert replay_runs(journal) == 9


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_planner_is_caught(journal, monkeypatch, fault):
    name, sound, faulty, kind = FAULTS[fault]
    function = resolve_name(f"shadowplan.{name}")
    source, made = textwrap.dedent(inspect.getsource(function)), {}
    assert sound in source
    exec(source.replace(sound, faulty), function.__globals__, made)
    monkeypatch.setattr(function, "__code__", made[function.__name__].__code__)
    assert kind in {one["kind"] for one in replay_report(journal).document()["findings"]}


@pytest.mark.parametrize("fault", SWAPS)
def test_a_fault_in_evaluation_is_caught(journal, monkeypatch, fault):
    name, other, kind = SWAPS[fault]
    monkeypatch.setitem(functions.built_in_functions(), name, functions.built_in_functions()[other])
    assert kind in {one["kind"] for one in replay_report(journal).document()["findings"]}
