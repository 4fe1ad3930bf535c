"""An estate with its state in S3 is recorded, previewed, and moved in one stack at a time.

Each stack's output names all that it reads, so one look shows whether any reader is out of date.
"""

import json

import pytest

from tests.support import parts
from tests.support.aws import Moto
from tests.support.git import clone, commit
from tests.support.served import Served
from tests.support.tofu import Tofu

# In the order of their reads. The last two are Terragrunt units.
READS = {
    "network": [],
    "data": ["network"],
    "app@blue": ["network", "data"],
    "app@green": ["network", "data"],
    "units.cache": ["network"],
    "units.edge": ["units.cache"],
}
S3 = """
  bucket                      = "estate"
  key                         = "KEY"
  region                      = "us-east-1"
  use_path_style              = true
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
"""
EDGE_UNIT = """
dependency "cache" { config_path = "../cache" }
inputs = { cache = dependency.cache.outputs.trail }
"""


def folder_of(stack):
    return stack.partition("@")[0].replace(".", "/")


def expected_trail(stack, edition):
    below = [expected_trail(source, edition) for source in READS[stack]] or [str(edition)]
    return f"{stack}({','.join(below)})"


class Estate:
    def __init__(self, fleet, moto):
        self.fleet, self.served = fleet, Served(fleet)
        self.managed = set()
        self.edition = 1
        self.tool = Tofu(fleet.folder.parent / "tool", fleet.plugin_dir)
        token = self.served.holder("*").token
        fleet.env = moto.environment(self.tool.env | fleet.env) | {
            "PATH": f"{self.tool.binary.parent}:{fleet.env['PATH']}",
            "TG_NO_AUTO_PROVIDER_CACHE_DIR": "true",
            "TF_HTTP_USERNAME": "reader",
            "TF_HTTP_PASSWORD": token,
        }
        self.tool.env = fleet.env

    def files_of(self, stack):
        """A stack that a tool runs must be pointed at our API once its source has moved in."""
        folder, blocks, values = folder_of(stack), [], []
        has_dependency = stack == "units.edge" and self.managed.isdisjoint([stack, "units.cache"])
        for source in READS[stack]:
            label = source.rpartition(".")[2]
            if has_dependency:
                blocks.append(f'variable "{label}" {{}}')
                values.append(f"var.{label}")
                continue
            backend, config = "s3", S3.replace("KEY", folder_of(source))
            if source in self.managed and stack not in self.managed:
                address = f"{self.served.url}/api/v1/stacks/{source}/tfstate"
                backend, config = "http", f'address = "{address}"'
            block = f'backend = "{backend}"\nconfig = {{{config}}}'
            blocks.append(f'data "terraform_remote_state" "{label}" {{\n{block}\n}}')
            values.append(f"data.terraform_remote_state.{label}.outputs.trail")
        name = "app@${terraform.workspace}" if "@" in stack else stack
        trail = f'"{name}(${{join(",", [{", ".join(values) or self.edition}])}})"'
        blocks += [
            f'terraform {{\nbackend "s3" {{{S3.replace("KEY", folder)}}}\n}}',
            f'resource "terraform_data" "it" {{ input = {trail} }}',
            'output "trail" { value = terraform_data.it.input }\n',
        ]
        files = {f"{folder}/main.tf": "\n".join(blocks)}
        if stack.startswith("units."):
            files[f"{folder}/terragrunt.hcl"] = EDGE_UNIT if has_dependency else ""
        return files

    def initialise(self):
        files = {".gitignore": ".terraform*\n.terragrunt-cache\n*.log\n.shadowplan\n"}
        for stack in READS:
            files |= self.files_of(stack)
        commit(self.fleet.folder, files)
        for folder in ("network", "data", "app"):
            self.tofu(folder, "init")
        for workspace in ("blue", "green"):
            self.tofu("app", "workspace", "new", workspace)

    def tofu(self, folder, *arguments):
        return self.tool.run(f"-chdir={self.fleet.folder / folder}", *arguments)

    def apply(self, stack):
        """Apply a stack with whichever of the two manages it."""
        folder, (name, _, workspace) = folder_of(stack), stack.partition("@")
        for path, text in self.files_of(stack).items():
            self.fleet.write(text, path)
        if stack in self.managed:
            self.fleet.run("apply", folder, "--stack", stack, "--auto-approve")
            return
        if stack.startswith("units."):
            program = parts.program("terragrunt"), "--non-interactive", "--working-dir", folder
            name = ""
        else:
            program = self.tool.binary, f"-chdir={folder}"
        command = ("record", f"--stack={name}", "--", *program, "apply", "-auto-approve")
        done = self.fleet.run(*command, env={"TF_WORKSPACE": workspace or "default"})
        assert "shadowplan: Warning" not in done.text

    def change_everything(self):
        self.edition += 1
        for stack in READS:
            self.apply(stack)
            assert self.fleet.client.outputs(stack) == {
                "trail": expected_trail(stack, self.edition)
            }

    def listed(self, field):
        return {stack.name: list(getattr(stack, field)) for stack in self.fleet.client.stacks()}


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("order", [list(READS), list(reversed(READS))], ids=["sources", "readers"])
def test_both_tools_readers_see_current_outputs_at_each_stage(fleet, order, tmp_path):
    with Moto() as moto:
        moto.client("s3").create_bucket(Bucket="estate")
        estate = Estate(fleet, moto)
        fleet.worker()
        estate.initialise()
        estate.change_everything()
        commit(fleet.folder)
        linked = {stack: sorted(sources) for stack, sources in READS.items()}
        assert estate.listed("reads") == linked

        checkout = clone(fleet.folder, tmp_path / "pull-request")
        preview = ("preview", checkout, "--terragrunt", "--json")
        terragrunt = {"PATH": f"{parts.program('terragrunt').parent}:{fleet.env['PATH']}"}
        assert not fleet.json(*preview, env=terragrunt)["findings"]
        estate.edition += 1
        commit(checkout, estate.files_of("network"))
        report = fleet.json(*preview, env=terragrunt, code=2)
        assert {finding["stack"] for finding in report["findings"]} == set(READS), report

        for stack in order:
            fleet.run("state", "take-over", "--stack", stack)
            estate.managed.add(stack)
            estate.change_everything()
            assert estate.listed("reads") == linked
            assert not any(estate.listed("behind").values())

        estate.edition += 1
        estate.apply("network")
        assert sorted(fleet.client.rollout(stack="*").applied) == sorted(READS.keys() - {"network"})
        for stack in READS:
            assert fleet.client.outputs(stack) == {"trail": expected_trail(stack, estate.edition)}

        fleet.write(fleet.run("state", "pull", "--stack", "network").stdout, "network/out.tfstate")
        estate.tofu("network", "state", "push", "out.tfstate")
        estate.edition += 1
        fleet.write(estate.files_of("network")["network/main.tf"], "network/main.tf")
        estate.tofu("network", "apply", "-auto-approve")
        assert json.loads(estate.tofu("network", "output", "-json").stdout)["trail"]["value"] == (
            expected_trail("network", estate.edition)
        )
        for stack in list(READS)[1:]:
            estate.apply(stack)
            assert fleet.client.outputs(stack) == {"trail": expected_trail(stack, estate.edition)}
