"""Runs `tofu` or `terraform` in a folder, with a local mirror and no network."""

import json
import os
import subprocess
from pathlib import Path

from shadowplan.providers.environment import child_environment
from tests.support import parts

# These halve the processor time of a short command. Benchmarks must run without them.
SHORTCUTS = {"TF_DISABLE_PLUGIN_TLS": "1", "GOGC": "400"}


class Tofu:
    shortcuts = {}  # pytest sets this to SHORTCUTS.

    def __init__(self, folder, plugin_dir, program="opentofu"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.binary = parts.program(program)
        settings = self.folder / ".offline.tfrc"
        settings.write_text(
            "provider_installation {\n"
            f"  filesystem_mirror {{\n    path = {json.dumps(str(plugin_dir))}\n  }}\n"
            "}\n"
        )
        inherited = {k: v for k, v in child_environment(os.environ).items() if k[:3] != "TF_"}
        self.env = (
            inherited
            | self.shortcuts
            | {
                "CHECKPOINT_DISABLE": "1",
                "TF_CLI_CONFIG_FILE": str(settings.absolute()),
                "TF_IN_AUTOMATION": "1",
                "TF_INPUT": "0",
                "TF_CLI_ARGS": "-no-color",
            }
        )

    def write(self, stack, name="main.tf.json"):
        (self.folder / name).write_text(json.dumps(stack))
        return self

    def run(self, *arguments, check=True) -> subprocess.CompletedProcess:
        done = subprocess.run(
            [self.binary, *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), f"{arguments}:\n{done.stdout}\n{done.stderr}"
        return done

    def init(self, *arguments):
        self.run("init", *arguments)
        return self

    def plan(self, *arguments) -> dict:
        """The plan's JSON. The plan itself stays in `saved.tfplan`."""
        self.run("plan", "-out=saved.tfplan", *arguments)
        return json.loads(self.run("show", "-json", "saved.tfplan").stdout)

    def apply(self, *arguments, check=True) -> subprocess.CompletedProcess:
        return self.run("apply", "-auto-approve", *arguments, check=check)

    def state(self) -> dict:
        return json.loads((self.folder / "terraform.tfstate").read_text())
