"""Small repositories, each planned on a shared journal with default settings and under tofu."""

import json
from pathlib import Path

import pytest

from shadowplan import ShadowplanError
from tests.oracle.plans import plan_differences
from tests.support import parts
from tests.support.git import commit
from tests.support.tofu import Tofu

CASES = json.loads((Path(__file__).parents[1] / "cases/repositories.json").read_text())
CASES = CASES if isinstance(CASES, list) else CASES["cases"]
# What the error must name, where a case may be refused.
LEFT_OUT = {
    "try-read-git-head": ".git/HEAD",
    "terraformignore-src": "src/a.py",
    "zip-ignored": "src/node_modules",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_repository_plans_as_under_the_tool(case, client, stack, tmp_path):
    for name, target in case.get("symlinks", {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)
    commit(tmp_path, case["files"])
    if case.get("may_refuse"):
        with pytest.raises(ShadowplanError, match=f"{LEFT_OUT[case['name']]} is left out"):
            client.plan(tmp_path / "live", stack=stack).wait()
        return
    ours = client.plan(tmp_path / "live", stack=stack).wait().plan.json()
    tool = Tofu(tmp_path / "live", parts.plugin_dir(**parts.CURRENT), case.get("tool", "opentofu"))
    assert not plan_differences(ours, tool.init().plan())
