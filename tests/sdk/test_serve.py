import os
import subprocess
import sys

import pytest

from shadowplan.providers.surroundings import MAGIC_COOKIE
from tests.support import firewall
from tests.support.tofu import Tofu

SERVE = [sys.executable, "-m", "shadowplan.sdk.serve"]


def stack(**wall):
    return {
        "terraform": {"required_providers": {"firewall": {"source": "acme/firewall"}}},
        "resource": {"firewall_wall": {"a": wall}},
    }


@pytest.mark.usefixtures("stock_tofu")
@pytest.mark.parametrize("program", ["opentofu", pytest.param("terraform", marks=pytest.mark.slow)])
def test_a_python_provider_passes_the_strict_checks_over_tls(tmp_path, program):
    mirror = firewall.install(tmp_path / "mirror", "firewall", "tests.support.firewall:provider")
    wall = {
        "weight": 0.1,
        "extra": {"any": [1, "thing"]},
        "tags": {"owner": "ann"},
        "rule": [{"port": 80}],
        "log": {},
    }
    tool = Tofu(tmp_path / "work", mirror, program).write(stack(**wall)).init()
    tool.apply()
    (created,) = tool.state()["resources"][0]["instances"]
    assert created["attributes"]["rule"] == [{"handle": "h80", "port": 80, "protocol": "tcp"}]
    tool.write(stack(**wall | {"name": "WALL", "tags": {"owner": "bob"}}))
    (change,) = tool.plan()["resource_changes"]
    assert change["change"]["replace_paths"] == [["tags", "owner"]]


@pytest.mark.parametrize(
    ("entry", "cookie", "message"),
    [
        ("os:getcwd", "", "This is a plugin"),
        ("os:getcwd", MAGIC_COOKIE, "must be a shadowplan.sdk.Provider"),
    ],
)
def test_a_wrong_start_gets_a_message_and_no_traceback(entry, cookie, message):
    environment = os.environ | {"TF_PLUGIN_MAGIC_COOKIE": cookie}
    done = subprocess.run([*SERVE, entry], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, message in done.stderr) == (1, "", True)
    assert "Traceback" not in done.stderr
