"""`python -m tests.oracle.upgrades 300` previews that many seeded stacks on newer providers.

Each preview must equal OpenTofu's plan on the new versions less that on the old.
"""

import json
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from shadowplan.settings import load_settings
from shadowplan.shadow_settings import ShadowSettings
from tests.oracle.modular import LAB, Kind, Series
from tests.oracle.sides import attached, write_folder
from tests.support import parts
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.replayed import replay_report
from tests.support.tofu import Tofu

OLD = {"random": "3.1.0", "tls": "4.1.0", "null": "3.3.0"}
NEW = OLD | {"random": "3.4.1", "tls": "4.2.0"}
KINDS = {name: LAB[name] for name in ("terraform_data", "null_resource")} | {
    "random_password": Kind(
        "length = 12\nmin_upper = {small}\nkeepers = {{ x = {0} }}", ("result",), 3
    ),
    "random_string": Kind("length = 12\nkeepers = {{ x = {0} }}", ("id",)),
    "random_pet": Kind("keepers = {{ x = {0} }}", ("id",), 2),
    "tls_self_signed_cert": Kind(
        "private_key_pem = tls_private_key.key.private_key_pem\nvalidity_period_hours = 999\n"
        "allowed_uses = []\nsubject {{ common_name = md5({0}) }}",
        ("id",),
    ),
}
_KEY = 'resource "tls_private_key" "key" { algorithm = "ED25519" }\n'


def stack_files(seed):
    files = Series(seed, KINDS, "").files()
    files = {name: text + _KEY * ("tls_" in text) for name, text in files.items()}
    pins = "".join(f'{name} = "{version}"\n' for name, version in OLD.items())
    return files | {"versions.tf": f"terraform {{\nrequired_providers {{\n{pins}}}\n}}\n"}


class Estate(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root = root
        mirror = parts.plugin_dir(**{name: {OLD[name], NEW[name]} for name in OLD})
        server = self.enter_context(RedisServer(root / "redis"))
        self.fleet = Fleet(root, server.url, mirror)
        self.callback(self.fleet.close)
        self.fleet.worker()
        installed = mirror / "registry.opentofu.org" / "hashicorp"
        self._tools = [
            attached(
                {f"hashicorp/{n}": next((installed / n / v).glob("*/*")) for n, v in side.items()},
                root,
                self,
            )
            for side in (OLD, NEW)
        ]

    def compare(self, seed):
        """What OpenTofu shows, and what each key's preview shows instead, if that differs."""
        name, client = f"s{seed}", self.fleet.client
        write_folder(folder := self.root / name, stack_files(seed))
        client.apply(folder, stack=name).wait()
        tool = Tofu(folder, self.root).write(client.state(name), "terraform.tfstate")
        tool.run("get")
        old, new = (self._planned(tool, environment) for environment in self._tools)
        expected = {address: kind for address, kind in new.items() if old.get(address) != kind}
        found = self._preview(name)
        return expected, None if found == (expected, 0) else found

    @staticmethod
    def _planned(tool, environment):
        tool.env |= environment
        plan = tool.plan()
        actions = {one["address"]: one["change"]["actions"] for one in plan["resource_changes"]}
        actions |= {
            f"output.{name}": ["output"]
            for name, one in plan["output_changes"].items()
            if one["actions"] != ["no-op"]
        }
        return {
            a: "replace" if one[1:] else one[0] for a, one in actions.items() if one != ["no-op"]
        }

    def _preview(self, name):
        candidates = tuple(f"hashicorp/{n}@{NEW[n]}" for n in NEW if NEW[n] != OLD[n])
        with self.fleet.journal() as journal:
            settings = replace(
                load_settings(), shadow=ShadowSettings(candidate=candidates, stacks=(name,))
            )
            report = replay_report(journal, settings).document()
        return {one["address"]: one["kind"] for one in report["findings"]}, report["skipped"]


def main(count, first=0):
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch, Estate(Path(scratch)) as estate:
        for seed in range(int(first), int(first) + int(count)):
            expected, wrong = estate.compare(seed)
            counts.update(["stacks", *expected.values(), *(["wrong"] if wrong else [])])
            if wrong:
                shown, skipped = wrong
                apart = sorted(expected.items() ^ shown.items())
                sides = {a: [expected.get(a), shown.get(a)] for a, _ in apart}
                print(f"seed {seed}, {skipped} skipped: {json.dumps(sides)}", flush=True)
    print(", ".join(f"{number} {what}" for what, number in sorted(counts.items())))
    return any(what.startswith("wrong") for what in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
