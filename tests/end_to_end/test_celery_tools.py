"""Celery's own tools see our workers."""

import re
import subprocess
import sys

from tests.support.waiting import until

CELERY = [sys.executable, "-m", "celery", "-A", "shadowplan_workers.app"]


def test_inspect_and_events_show_workers_and_tasks_with_ids_only(fleet, api):
    def celery(*arguments):
        options = {"env": fleet.env, "cwd": fleet.folder, "text": True}
        return subprocess.check_output([*CELERY, *arguments], **options)

    fleet.worker()
    answer = celery("inspect", "ping", "--timeout", "3")
    assert "pong" in answer
    # A command that names its worker ends at the answer, where a broadcast waits out its timeout.
    named = ("--destination", re.search(r"(\S+@\S+): OK", answer)[1], "--timeout", "30")
    assert "shadowplan.apply" in celery("inspect", "registered", *named)
    assert '"pid"' in celery("inspect", "stats", *named)
    celery("control", "enable_events", *named)
    dump = fleet.spawn("events", "--dump", command=CELERY, env={"PYTHONUNBUFFERED": "1"})
    until(lambda: "heartbeat" in dump.log.read_text())
    gate, run = api.hold("create"), fleet.client.apply(api.stack("private-name"), stack="s")
    gate.wait()
    active = celery("inspect", "active", *named)
    gate.open()
    run.wait()
    until(lambda: "task succeeded" in dump.log.read_text())
    for told in (active, dump.log.read_text()):
        assert run.id in told and "private-name" not in told
