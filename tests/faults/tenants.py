"""Tenants of one template, changed at random during a soak, and a model of what they must hold.

Every change takes the next number of one counter, and a stack's runs are served in order. So a
change is undone exactly when a tenant's number falls below that of one that was acknowledged.
A secret and a written file carry their tenant's name, so a mix-up shows in any request.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from itertools import count

import redis

from shadowplan import InfrastructureError, InputError
from shadowplan.client.session import Session
from shadowplan.config.inputs import unpack_sources
from shadowplan.config.variables import root_values
from shadowplan.journal.bundles import Configs, get_bundle
from shadowplan.journal.stacks import read_stack_record
from shadowplan.language.problems import Problems
from shadowplan.service.rollouts import CancelRollout, GetRollout, StartRollout
from shadowplan.settings import load_settings

TEMPLATE = """
terraform {
  required_providers {
    restapi = { source = "hashicorp/restapi" }
  }
}
variable "uri" {}
variable "name" {}
variable "secret" { default = "default/0" }
variable "size" { type = number }
variable "edition" { default = EDITION }
provider "restapi" {
  uri                  = var.uri
  write_returns_object = true
}
resource "local_file" "settings" {
  filename = "${path.module}/out/settings.txt"
  content  = "${var.secret} ${var.edition}"
}
data "archive_file" "code" {
  type        = "zip"
  source_file = local_file.settings.filename
  output_path = "${path.module}/out/fn.zip"
  depends_on  = [local_file.settings]
}
data "local_file" "settings" {
  filename   = local_file.settings.filename
  depends_on = [data.archive_file.code]
}
data "local_file" "code" {
  filename   = data.archive_file.code.output_path
  depends_on = [local_file.settings]
}
resource "restapi_object" "site" {
  path                    = "/objects"
  ignore_server_additions = true
  data = jsonencode({
    name    = var.name
    secret  = var.secret
    size    = var.size
    edition = var.edition
    file    = data.local_file.settings.content
    own_zip = data.local_file.code.content_md5 == data.archive_file.code.output_md5
  })
}
"""
MUST_BE_NONE = ("held another's value or file", "changes undone", "wrong at the end")
_OPEN = ("queued", "running")


class Tenants:
    def __init__(self, rig, api, random, tenants=5):
        self.rig, self.api, self.random = rig, api, random
        self.names = [f"tenant-{number}" for number in range(tenants)]
        self.done = Counter()
        self._numbers = count(1)
        self._folder = rig.folder / "template"
        self._floors = {name: Counter() for name in self.names}  # The highest acknowledged.
        self._runs = []  # Each with the numbers that it sets, until it is seen to end.
        self._plans = []
        self._rollouts = []
        self._undone = set()
        self._configs = Configs(lambda name: get_bundle(rig.store, name))
        with rig.inside():
            self._session = Session(load_settings())
        self._write_template()
        for name in self.names:
            self.apply_from_ci(name)
        for run, _ in self._runs:
            run.wait(120)

    def close(self):
        self._session.close()

    def act(self):
        """Check the model, and make one more change unless too many are under way."""
        with suppress(InfrastructureError, redis.RedisError):
            self.check()
            if len(self._runs) < len(self.names):
                self.resolve_doubts()
                action = self.random.choice(ACTIONS)
                action(self, self.random.choice(self.names))
                self.done[action.__name__] += 1

    def apply_from_ci(self, name):
        """CI writes the tenant's file into the folder that all tenants share, and leaves it."""
        number = next(self._numbers)
        values = {"uri": self.api.url, "name": name, "secret": f"{name}/{number}", "size": number}
        (self._folder / "terraform.tfvars.json").write_text(json.dumps(values))
        sets = {"secret": number, "size": number, "edition": self._edition}
        self._runs.append((self.rig.client.apply(self._folder, stack=name), sets))

    def resize(self, name):
        sets = {"size": next(self._numbers)}
        self._runs.append((self.rig.client.apply(stack=name, variables=sets), sets))

    def save_a_plan(self, name):
        number = next(self._numbers)
        run = self.rig.client.plan(stack=name, variables={"secret": f"{name}/{number}"})
        self._plans.append((run, {"secret": number}))

    def apply_a_saved_plan(self, _):
        if self._plans:
            run, sets = self._plans.pop(self.random.randrange(len(self._plans)))
            with suppress(InputError):  # Retention has dropped it as stale.
                if run.status == "succeeded":
                    self._runs.append((self.rig.client.apply(plan_id=run.progress.plan_id), sets))

    def roll_out(self, _):
        if len(self._rollouts) > 1:
            return
        self._write_template()
        if self.random.random() < 0.7:
            (self._folder / "terraform.tfvars.json").unlink(missing_ok=True)
        previewed = self._session.preview_rollout(
            self._folder, "tenant-*", (), canary=2, allow=["replace"]
        )
        self._session.call(StartRollout(previewed.rollout.id))
        self._rollouts.append((previewed.rollout.id, self._edition))

    def cancel(self, _):
        if self._rollouts and self.random.random() < 0.3:
            self._session.call(CancelRollout(self._rollouts[0][0]))
        elif self._runs:
            self.random.choice(self._runs)[0].cancel()

    def resolve_doubts(self):
        """Only files are created during the faults, and writing one again does no harm."""
        for instance in self.rig.store.outcome_unknown():
            name, address = instance.split("/")
            if name in self.names:
                self._runs.append((self.rig.client.resolve(address, stack=name, absent=True), {}))

    def is_idle(self):
        with suppress(InfrastructureError, redis.RedisError):
            self.check()
            return not (self._runs or self._rollouts)

    def check(self):
        """Raise the floors by what was acknowledged, and then compare what is stored with them."""
        for run, sets in list(self._runs):
            status = run.status
            if status == "succeeded":
                self._floors[run.stack] |= Counter(sets)
                self.done["runs acknowledged"] += 1
            if status not in _OPEN:
                self._runs.remove((run, sets))
        for rollout_id, edition in list(self._rollouts):
            rollout = self._session.call(GetRollout(rollout_id))
            for name in rollout.applied:
                self._floors[name] |= Counter(edition=edition)
            if not rollout.is_open:
                self._rollouts.remove((rollout_id, edition))
                self.done["stacks rolled out"] += len(rollout.applied)
        for name, floors in self._floors.items():
            stored = _numbers(self._stored(name)) if floors else {}
            self._undone |= {(name, key, low) for key, low in floors.items() if stored[key] < low}

    def converge(self):
        """Apply what each tenant has stored, which finishes whatever was cut short."""
        self.resolve_doubts()
        self._runs += [(self.rig.client.apply(stack=name), {}) for name in self.names]

    def mixed_up(self):
        sent = [request.body for request in self.api.requests if request.body]
        return [body for body in sent if not _is_its_own(body)]

    def audit(self):
        wrong = 0
        for name in self.names:
            wanted = self._stored(name)
            real = [self.api.objects[id_] for id_ in self.api.ids(name)]
            wrong += [{key: found[key] for key in wanted} for found in real] != [wanted]
            wrong += wanted["name"] != name
        return {
            **self.done,
            "requests": len(self.api.requests),
            "held another's value or file": self.mixed_up(),
            "changes undone": sorted(self._undone),
            "wrong at the end": wrong,
        }

    def _write_template(self):
        self._edition = next(self._numbers)
        self.rig.write(TEMPLATE.replace("EDITION", str(self._edition)), "template/main.tf")

    def _stored(self, name):
        sources = unpack_sources(read_stack_record(self.rig.store, name).sources)
        declared = self._configs.of(sources).root.variables
        values = root_values(declared, sources.variables, Problems())
        return {key: values[key].raw for key in ("name", "secret", "size", "edition")}


ACTIONS = [
    Tenants.apply_from_ci,
    Tenants.apply_from_ci,
    Tenants.resize,
    Tenants.save_a_plan,
    Tenants.apply_a_saved_plan,
    Tenants.roll_out,
    Tenants.cancel,
]


def _numbers(values):
    return values | {"secret": int(values["secret"].rpartition("/")[2])}


def _is_its_own(body):
    """The file must be the one that this very change wrote, and not an older one either."""
    has_own_secret = re.fullmatch(rf"{body['name']}/\d+", body["secret"])
    return (
        has_own_secret and body["file"] == f"{body['secret']} {body['edition']}" and body["own_zip"]
    )
