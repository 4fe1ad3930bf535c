"""Celery's own tools see our workers."""

import subprocess
import sys

from tests.support.waiting import until

CELERY = [sys.executable, "-m", "celery", "-A", "shadowplan_workers.app"]


def test_inspect_and_events_show_workers_and_tasks_with_ids_only(fleet, api):
    def celery(*arguments):
        options = {"env": fleet.env, "cwd": fleet.folder, "text": True}
        return subprocess.check_output([*CELERY, *arguments], **options)

    fleet.worker()
    assert "pong" in celery("inspect", "ping", "--timeout", "3")
    assert "shadowplan.apply" in celery("inspect", "registered", "--timeout", "3")
    assert '"pid"' in celery("inspect", "stats", "--timeout", "3")
    celery("control", "enable_events", "--timeout", "3")
    dump = fleet.spawn("events", "--dump", command=CELERY, env={"PYTHONUNBUFFERED": "1"})
    until(lambda: "heartbeat" in dump.log.read_text())
    gate, run = api.hold("create"), fleet.client.apply(api.stack("private-name"), stack="s")
    gate.wait()
    active = celery("inspect", "active", "--timeout", "3")
    gate.open()
    run.wait()
    until(lambda: "task succeeded" in dump.log.read_text())
    for told in (active, dump.log.read_text()):
        assert run.id in told and "private-name" not in told
