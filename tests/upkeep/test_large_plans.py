"""Real processes, on journals and jobs that are far larger than the memory that they may take."""

import base64
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shadowplan import Client
from shadowplan.journal import blobs
from shadowplan.records.keyring import new_key
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ZIPPED = 'resource "terraform_data" "function" { input = filesha256("function.zip") }'
# The kernel's own count for a child starts from its parent's size, so the child reports its own.
MEASURED = """
import atexit, runpy, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
runpy.run_module("shadowplan_workers", run_name="__main__")
"""


def megabytes(status, measure):
    return int(re.search(rf"{measure}:\s+(\d+) kB", status)[1]) * 1024 / 1e6


def peak_of(fleet, *command):
    done = subprocess.run(
        [sys.executable, "-P", "-c", MEASURED, *map(str, command)],
        cwd=fleet.folder,
        env=fleet.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return megabytes(done.stderr, "VmHWM")


def stack_in(fleet, text):
    (folder := fleet.folder / "code").mkdir()
    (folder / "main.tf").write_text(text)
    return folder


def test_19_plans_of_56_mib_back_up_rekey_and_restore_in_under_500_mb(tmp_path, new_interpreters):
    with RedisServer(tmp_path / "redis") as server:
        fleet = Fleet(tmp_path / "fleet", server.url)
        try:
            folder = stack_in(fleet, ZIPPED)
            worker, peaks = fleet.worker(), {}
            for _ in range(19):
                (folder / "function.zip").write_bytes(os.urandom(56 << 20))
                plan = fleet.client.plan(folder, stack="s").wait().plan
            peaks["worker"] = megabytes(Path(f"/proc/{worker.pid}/status").read_text(), "VmHWM")
            fleet.client.apply(plan_id=plan.id).wait()
            worker.terminate()
            worker.wait()
            new = new_key()
            fleet.env["SHADOWPLAN_KEY"] = f"{new},{fleet.key}"
            peaks["rekey"] = peak_of(fleet, "rekey")
            fleet.env["SHADOWPLAN_KEY"] = new
            peaks["backup"] = peak_of(fleet, "backup", tmp_path / "saved")
            peaks["export"] = peak_of(fleet, "export", tmp_path / "export")
            with fleet.journal() as journal:
                sizes = blobs.blob_sizes(journal)
            server.client.flushall()
            peaks["restore"] = peak_of(fleet, "restore", tmp_path / "saved")
            with fleet.journal() as journal:
                assert blobs.blob_sizes(journal) == sizes
            peaks["compact"] = peak_of(fleet, "compact")
            print({name: round(peak) for name, peak in peaks.items()})

            assert sum(sizes.values()) > 19 * (56 << 20)
            assert max(peaks.values()) < 500, peaks
            assert server.client.info("memory")["used_memory"] < 2 * (56 << 20)
            fleet.worker()
            with Client(journal_url=server.url, key=new) as client:
                assert not client.plan(stack="s").wait().plan.has_changes
        finally:
            fleet.close()
            (tmp_path / "saved").unlink(missing_ok=True)


def test_a_worker_takes_turns_at_large_instances(tmp_path, new_interpreters):
    count, size = 40, 8_000_000
    with RedisServer(tmp_path / "redis") as server:
        fleet = Fleet(tmp_path / "fleet", server.url)
        try:
            folder = stack_in(
                fleet,
                f"""resource "terraform_data" "large" {{
                  count            = {count}
                  triggers_replace = "${{count.index}}${{file("large.txt")}}"
                }}""",
            )
            (folder / "large.txt").write_bytes(base64.b64encode(os.urandom(size * 3 // 4)))
            worker = fleet.worker()
            fleet.client.apply(folder, stack="s").wait(800)
            status = Path(f"/proc/{worker.pid}/status").read_text()
        finally:
            fleet.close()

    peak, idle = megabytes(status, "VmHWM"), megabytes(status, "VmRSS")
    print(f"Peak {peak:.0f} MB, then {idle:.0f} MB")
    assert peak < 1500
    assert idle < 400
