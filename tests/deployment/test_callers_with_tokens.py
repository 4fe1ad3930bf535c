"""The manual's tenant script and CI workflow, against the compose file's services."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from shadowplan.providers.environment import child_environment
from tests.deployment.test_compose import Deployment, compose_config, filled_example, start_all
from tests.support import parts
from tests.support.project import Project
from tests.support.servers import ROOT

TENANT = """
variable "size" { type = number }
resource "random_pet" "name" { length = var.size }
output "size" { value = var.size }
"""
SHOP = 'resource "random_pet" "name" { length = %d }\n'


def titled_block(page, title):
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf'^```\w+ title="{re.escape(title)}"\n(.*?)^```', text, re.M | re.S)[1]


WORKFLOW = titled_block("approvals.md", ".github/workflows/shadowplan.yml")


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    services = compose_config(folder, filled_example(), "staging")
    settings = folder / "config/production/shadowplan.toml"
    settings.write_text(settings.read_text() + '[[approvals]]\nstacks = "prod-*"\n')
    wanted = ("redis", "findings", "worker", "console", "shadow")
    with closing(Deployment(folder, {name: services[name] for name in wanted})) as running:
        start_all(running)
        yield running


def as_operator(deployment, *arguments):
    done = deployment.run("worker", "shadowplan", *map(str, arguments))
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def shell_with_token(deployment, folder, name, *options):
    """Return what runs a script with a new token, and with nothing else of the fleet's."""
    environment = child_environment() | {
        "PATH": os.pathsep.join(
            [str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]
        ),
        "SHADOWPLAN_URL": f"http://127.0.0.1:{deployment.ports['console']}",
        "SHADOWPLAN_TOKEN": as_operator(deployment, "tokens", "create", name, *options),
        "NO_PROXY": "127.0.0.1",
    }

    def run(script, code=0, **variables):
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=folder,
            env=environment | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_a_script_with_curl_creates_resizes_refreshes_and_destroys_a_tenant(deployment, tmp_path):
    as_operator(
        deployment, "publish", "tenant", Project(tmp_path / "tenant").write(TENANT, "main.tf")
    )
    service = shell_with_token(
        deployment, tmp_path, "billing", "--stacks", "tenant-*", "--can", "apply"
    )
    said = service(titled_block("api.md", "tenant.sh"))
    assert said.count('"status":"succeeded"') == 4 and '"value":3' in said
    assert "destroyed" in as_operator(deployment, "stacks", "tenant-acme")


def test_ci_posts_a_preview_saves_a_plan_is_refused_and_applies_once_approved(deployment, tmp_path):
    steps = yaml.safe_load(WORKFLOW)["jobs"]["shadowplan"]["steps"]
    scripts = {step["name"]: step["run"] for step in steps if "run" in step}
    checkout = Project(tmp_path)
    checkout.write('#!/bin/sh\ncp "$5" posted.md\n', "gh").chmod(0o755)
    ci = shell_with_token(
        deployment, tmp_path, "ci", "--stacks", "prod-*", "--can", "preview,apply,files"
    )
    reviewer = shell_with_token(
        deployment, tmp_path, "dana", "--stacks", "prod-*", "--can", "approve"
    )

    def merge(summary):
        ci(scripts["Plan"], GITHUB_STEP_SUMMARY=summary)
        plan = re.search(r"plan-[0-9a-f]+", (tmp_path / summary).read_text())[0]
        assert "takes only approved plans" in ci(scripts["Apply"], code=1, PLAN=plan)
        reviewer(f"shadowplan approve {plan}")
        return ci(scripts["Apply"], PLAN=plan)

    checkout.write(SHOP % 2, "shop/main.tf")
    assert "1 added, 0 changed, 0 destroyed" in merge("first.md")

    checkout.write(SHOP % 3, "shop/main.tf")
    ci(scripts["Preview"], code=2, PULL_REQUEST="7")
    assert "random_pet.name" in (tmp_path / "posted.md").read_text()
    assert "1 added, 0 changed, 1 destroyed" in merge("second.md")


def test_actionlint_accepts_the_workflow(tmp_path):
    workflow = Project(tmp_path).write(WORKFLOW, "workflow.yml")
    done = subprocess.run([parts.program("actionlint"), workflow], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
