"""A Python provider that uses every kind of declaration, and a way to install one for tofu."""

import shlex
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

from shadowplan.providers.mirror import PLATFORM
from shadowplan.sdk import Attribute, Block, Provider, Resource

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"

print("A provider may print while it is imported.")


def not_telnet(port):
    if port == 23:
        raise ValueError("telnet is not allowed")


RULE = {
    "port": Attribute(int, required=True, validate=not_telnet),
    "protocol": Attribute(str, default="tcp", suppress=lambda old, new: old.lower() == new.lower()),
    "handle": Attribute(str, computed=True),
}


class Firewall(Resource):
    schema = {
        "name": Attribute(str, default="wall", suppress=lambda old, new: old == new.lower()),
        "weight": Attribute(Decimal, optional=True),
        "token": Attribute(str, optional=True, sensitive=True),
        "extra": Attribute(Any, optional=True),
        "tags": Attribute(dict[str, str], optional=True),
        "zones": Attribute(set[str], optional=True),
        "rule": Block(RULE, nesting="set"),
        "route": Block({"via": Attribute(str, required=True, force_new=True)}, max_items=2),
        "log": Block({"level": Attribute(int, default=3)}, nesting="single"),
        "status": Block({"up": Attribute(bool, computed=True)}, computed=True),
    }

    def customize_diff(self, diff):
        if diff.exists and diff.has_change("tags.owner"):
            diff.force_new("tags.owner")

    def create(self, data):
        data.id = "wall-1"
        data.set("status", [{"up": True}])
        self.update(data)

    def update(self, data):
        rules = data.get("rule")
        data.set("rule", [one | {"handle": f"h{one['port']}"} for one in rules])

    def read(self, data):
        pass

    def delete(self, data):
        pass


provider = Provider(resources={"firewall_wall": Firewall})


def install(mirror, name, entry):
    """Puts acme/NAME into a filesystem mirror, as the docs describe."""
    path = shlex.quote(f"{ROOT}:{EXAMPLES}")
    command = f"exec {shlex.quote(sys.executable)} -m shadowplan.sdk.serve {entry}"
    for host in ("registry.opentofu.org", "registry.terraform.io"):
        script = Path(mirror, host, "acme", name, "1.0.0", PLATFORM, f"terraform-provider-{name}")
        script.parent.mkdir(parents=True)
        script.write_text(f"#!/bin/sh\nexport PYTHONPATH={path}\n{command}\n")
        script.chmod(0o755)
    return mirror
