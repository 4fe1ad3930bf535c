"""schemathesis makes requests from the OpenAPI document, and none may get a server error."""

import subprocess
import sys

import pytest

from tests.support.served import ALL_RIGHTS, Served

SETTINGS = """
# The manual documents 503 for a preview that no shadow serves. Only a 500 is a fault.
[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", "503"]

[parameters]
"query.wait" = 0
"""


@pytest.mark.slow
@pytest.mark.parametrize("names", ["made up", "real"])
def test_no_generated_request_gets_a_500(fleet, tmp_path, names):
    fleet.replays_clean = False  # Generated recordings and states are nonsense.
    worker = fleet.worker()
    run = fleet.client.apply({"resource": {"terraform_data": {"a": {}}}}, stack="shop").wait()
    # Generated files must never be run, so no worker is left to take them.
    worker.terminate()
    worker.wait()
    real = f'"path.stack" = "shop"\n"path.id" = "{run.id}"\n"path.plan_id" = "{run.plan.id}"\n'
    (tmp_path / "schemathesis.toml").write_text(SETTINGS + (real if names == "real" else ""))
    served = Served(fleet)
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{served.url}/api/v1/openapi.json"),
            *("--header", f"Authorization: Bearer {served.holder('*', ALL_RIGHTS).token}"),
            *("--checks", "not_a_server_error,content_type_conformance"),
            *("--phases", "coverage,fuzzing", "--max-examples", "25", "--seed", "1"),
            *("--max-redirects", "0", "--generation-database", "none", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    log = served.web.process.log.read_text()
    assert done.returncode == 0, f"{done.stdout}{done.stderr}\n{log}"
    assert "raised" not in log
