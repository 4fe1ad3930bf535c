import os
import re
from pathlib import Path

import pytest

MIB = 1 << 20


@pytest.mark.slow
def test_a_worker_lets_go_of_the_files_of_ended_runs(fleet):
    text = 'resource "terraform_data" "function" { input = filesha256("function.zip") }'
    folder = fleet.write(text, "code/main.tf").parent
    worker, sizes = fleet.worker(), []
    for _ in range(9):
        (folder / "function.zip").write_bytes(os.urandom(33 * MIB))
        fleet.client.plan(folder, stack="s").wait()
        status = Path(f"/proc/{worker.pid}/status").read_text()
        sizes.append(int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) * 1024)

    # Its cache is full after three. The last run may be still in memory, or not.
    assert min(sizes[-2:]) - sizes[2] < 80 * MIB
