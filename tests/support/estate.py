"""An HCL project that tofu or terraform runs under `shadowplan record`, into a shared journal."""

import json

import pytest

from shadowplan.records.events import JobEvent
from tests.support import parts
from tests.support.project import COMMAND, Fleet
from tests.support.replayed import replay_everything
from tests.support.tofu import Tofu

STACK = "shop"
TOOLS = ("opentofu", "terraform")
TOFU_THEN_TERRAFORM = (TOOLS[0], pytest.param(TOOLS[1], marks=pytest.mark.slow))


def restapi(api, name="a", extra=""):
    """The provider and one object."""
    return f"""
        terraform {{
          required_providers {{ restapi = {{ source = "hashicorp/restapi" }} }}
        }}
        provider "restapi" {{
          uri                  = "{api.url}"
          write_returns_object = true
        }}
        {restapi_object(name, extra)}
    """


def restapi_object(name, extra="", size="1"):
    return f"""
        resource "restapi_object" "{name}" {{
          path                    = "/objects"
          ignore_server_additions = true
          data                    = jsonencode({{ name = "{name}", size = {size} }})
          {extra}
        }}
    """


class Estate(Fleet):
    def __init__(self, folder, url, program="opentofu", plugin_dir=None):
        super().__init__(folder, url, plugin_dir or parts.plugin_dir(**parts.CURRENT))
        self.tool = Tofu(self.folder, self.plugin_dir, program)
        own = {name: one for name, one in self.env.items() if name.startswith("SHADOWPLAN_")}
        self.env = self.tool.env | own

    def init(self, source):
        self.write(source, "main.tf")
        self.tool.init()
        return self

    def command(self, *arguments):
        return [
            *COMMAND,
            "record",
            "--stack",
            STACK,
            "--",
            *map(str, (self.tool.binary, *arguments)),
        ]

    def record(self, *arguments, warned=False, **options):
        done = self.run(*self.command(*arguments)[len(COMMAND) :], **options)
        assert done.stderr.count("shadowplan: ") == warned, done.stderr
        return done

    def apply(self, *arguments, **options):
        return self.record("apply", "-auto-approve", *arguments, **options)

    def states(self, stack=STACK):
        with self.journal() as journal:
            return dict(journal.states(stack))

    def objects(self, stack=STACK):
        """Address -> attributes of the current object."""
        states = self.states(stack).items()
        return {name: json.loads(one.current.attributes) for name, one in states if one.current}

    def events(self, stack=STACK):
        with self.journal() as journal:
            return {
                address: [entry.open(journal.keyring) for entry in journal.history(stack, address)]
                for address in journal.addresses(stack)
            }

    def last_run(self):
        """Address -> what each job of the latest run did, such as ["diff:update", "update"]."""
        with self.journal() as journal:
            entries = [e for one in journal.addresses(STACK) for e in journal.history(STACK, one)]
            run = max(entries, key=lambda entry: entry.milliseconds).open(journal.keyring).run
        found = {a: [_told(e) for e in each if e.run == run] for a, each in self.events().items()}
        return {address: told for address, told in found.items() if told}

    def replayed(self):
        """The report of an engine replay, which must have no finding."""
        with self.journal() as journal:
            return replay_everything(journal)


def tool_objects(state):
    found = {}
    for resource in state["resources"]:
        words = (resource.get("module"), resource["mode"] == "data" and "data", resource["type"])
        name = ".".join(filter(None, (*words, resource["name"])))
        for one in resource["instances"]:
            key = f"[{json.dumps(one['index_key'])}]" if "index_key" in one else ""
            if "deposed" not in one:
                found[name + key] = one["attributes"]
    return found


def _told(event):
    if not isinstance(event, JobEvent):
        return "edit"
    if not event.result:
        return "skipped"
    operation = getattr(event.job, "step", event.job.__struct_config__.tag)
    change = event.result.change
    words = [
        operation,
        change and change.action,
        change and change.reason,
        event.result.errors and "error",
    ]
    return ":".join(filter(None, words))
