"""A worker keeps to one core, and what it starts does not."""

import os
from pathlib import Path

from shadowplan.cores import _roomiest
from tests.support.waiting import until

MAIN = """
resource "random_pet" "a" {
  provisioner "local-exec" { command = "nproc" }
}
"""


def test_a_worker_keeps_to_one_core_and_its_programs_get_them_all(fleet):
    worker, every = (
        fleet.worker(env={"SHADOWPLAN_ALLOW_PROVISIONERS": "true"}),
        os.sched_getaffinity(0),
    )
    until(lambda: len(os.sched_getaffinity(worker.pid)) == 1)
    fleet.write(MAIN, "main.tf")
    assert f"| {len(every)}\n" in fleet.run("apply", "--stack", "s", "--auto-approve").text
    providers = [
        int(folder.name)
        for folder in Path("/proc").glob("[0-9]*")
        if _is_provider_of(folder, worker.pid)
    ]
    assert [os.sched_getaffinity(pid) for pid in providers] == [every]


def _is_provider_of(folder, parent):
    try:
        return (
            f"PPid:\t{parent}\n" in (status := (folder / "status").read_text())
            and "terraform" in status
        )
    except OSError:
        return False


def test_a_process_leaves_its_core_only_for_one_with_clearly_more_room():
    def choices(room, own):
        return {_roomiest(0, room, own) for _ in range(200)}

    assert choices({0: 0.0, 1: 0.5}, own=0.5) == {0}
    assert choices({0: 0.0, 1: 0.5, 2: 0.3}, own=0.25) == {0, 1}
